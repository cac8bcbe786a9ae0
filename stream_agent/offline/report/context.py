"""Plots of a replay with context: what it gained, and where it sent the requests."""

from collections import Counter
from collections.abc import Iterator

import numpy as np
from matplotlib.axes import Axes
from matplotlib.patches import Patch
from matplotlib.ticker import PercentFormatter

from stream_agent.offline.report.style import GREY, INK, PALETTE, Plot, panels, short, step_axis
from stream_agent.offline.simulate.context_replay import ContextReplay
from stream_agent.policies.split.context.bins import Bins

_MOST_FEATURES, _MOST_VALUES, _BINS, _POINTS = 4, 12, 6, 600


def plots(replay: ContextReplay) -> Iterator[Plot]:
    yield _gain(replay)
    if replay.requests.features:
        yield _traffic(replay)


def _gain(replay: ContextReplay) -> Plot:
    figure, (axes,) = panels(1, 1, 3.4)
    rows = len(replay.requests.contexts)
    marks = np.unique(np.linspace(0, rows, _POINTS).astype(int))
    for (label, run), colour in zip(replay.runs.items(), PALETTE, strict=False):
        totals = np.append(0, np.nancumsum(run.leads))
        axes.plot(marks, totals[marks], color=colour, linewidth=2, label=short(label))
    axes.axhline(0, color=INK, linestyle="--", linewidth=1.2, label="best-fixed")
    figure.legend(loc="outside right upper")
    step_axis(axes, rows)
    axes.set(xlabel="request", ylabel="total lead over the best fixed arm")
    axes.grid(axis="y", alpha=0.25)
    return Plot(
        "gain",
        "Against the best fixed arm",
        "Higher is better. A line falls while the policy pays for learning, and rises while its "
        "choices beat the best single arm.",
        figure,
    )


def _traffic(replay: ContextReplay) -> Plot:
    run, arms = next(iter(replay.runs.values())), replay.requests.table.arms
    found = run.report.context.features if run.report.context else {}
    features = sorted(replay.requests.features, key=lambda f: not (f in found and found[f].matters))
    features, half = features[:_MOST_FEATURES], len(run.picks) // 2
    figure, all_axes = panels(len(features), 1, 2.8)
    busiest = [arm for arm, _ in Counter(run.picks[half:].tolist()).most_common(len(PALETTE))]
    for axes, feature in zip(all_axes, features, strict=True):
        groups = _groups(replay, feature, half)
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


def _groups(replay: ContextReplay, feature: str, start: int) -> dict[str, list[int]]:
    """The rows from `start` on, counted from there, by the feature's value or range."""
    contexts = enumerate(replay.requests.contexts[start:])
    values = {row: context[feature] for row, context in contexts if feature in context}
    groups: dict[str, list[int]] = {}
    if replay.requests.features[feature] == "number" and values:
        numbers = np.array(list(values.values()), np.float64)
        bins = Bins.cut(numbers, _BINS)
        for place, row in sorted(zip(bins.of(numbers).tolist(), values, strict=True)):
            groups.setdefault(bins.span(place, place), []).append(row)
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
