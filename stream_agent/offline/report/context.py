"""The plot of where a replay with context sent the requests."""

from collections import Counter

import numpy as np
from matplotlib.axes import Axes
from matplotlib.patches import Patch
from matplotlib.ticker import PercentFormatter

from stream_agent.offline.report.style import GREY, PALETTE, Plot, panels, short
from stream_agent.offline.simulate.runner import Playthrough
from stream_agent.offline.simulate.scenarios.base import ArmsWorld

_MOST_FEATURES, _MOST_VALUES, _BINS = 4, 12, 6


def traffic(run: Playthrough, world: ArmsWorld) -> Plot:
    arms, found = world.space.names, run.summary.get("context", {}).get("features", {})
    features = sorted(dict(world.space.features), key=lambda f: not found.get(f, {}).get("matters"))
    features, half = features[:_MOST_FEATURES], len(run.picks) // 2
    figure, all_axes = panels(len(features), 1, 2.8)
    busiest = [arm for arm, _ in Counter(run.picks[half:].tolist()).most_common(len(PALETTE))]
    for axes, feature in zip(all_axes, features, strict=True):
        groups = _groups(world, feature, half)
        picks = [run.picks[half:][rows] for rows in groups.values()]
        left = np.zeros(len(groups))
        for arm, colour in zip(sorted(busiest), PALETTE, strict=False):
            shares = np.array([(each == arm).mean() for each in picks])
            axes.barh(range(len(groups)), shares, left=left, color=colour)
            left += shares
        axes.barh(range(len(groups)), 1 - left, left=left, color=GREY)
        labels = [f"{short(value)} ({len(rows):,})" for value, rows in groups.items()]
        _label(axes, feature, labels)
    handles = [Patch(color=colour) for colour in PALETTE[: len(busiest)]]
    figure.legend(handles, [short(arms[arm]) for arm in sorted(busiest)], loc="outside right upper")
    return Plot(
        "context",
        "Where the requests went",
        "Each arm's share of the second half of the table, for the most common values of each "
        "feature. The number of requests is in brackets.",
        figure,
    )


def _groups(world: ArmsWorld, feature: str, start: int) -> dict[str, list[int]]:
    """The rows from `start` on, counted from there, by the feature's value or range."""
    contexts = enumerate(world.contexts[start:])
    values = {row: context[feature] for row, context in contexts if feature in context}
    groups: dict[str, list[int]] = {}
    if dict(world.space.features)[feature] == "number" and values:
        numbers = np.array(list(values.values()), np.float64)
        lows = np.unique(np.quantile(numbers, np.arange(_BINS) / _BINS, method="lower"))
        places = np.searchsorted(lows, numbers, "right") - 1
        for place, row in sorted(zip(places.tolist(), values, strict=True)):
            groups.setdefault(f"from {lows[place]:,.6g}", []).append(row)
        return groups
    for row, value in values.items():
        groups.setdefault(str(value), []).append(row)
    return dict(sorted(groups.items(), key=lambda group: -len(group[1]))[:_MOST_VALUES])


def _label(axes: Axes, feature: str, labels: list[str]) -> None:
    axes.set_title(short(feature))
    axes.set_yticks(range(len(labels)), labels)
    axes.invert_yaxis()
    axes.set_xlim(0, 1)
    axes.xaxis.set_major_formatter(PercentFormatter(1))
