"""Plots of a log or a live experiment: the estimates, and what was played and earned over time."""

from collections.abc import Iterator

import numpy as np
from matplotlib.axes import Axes
from matplotlib.dates import AutoDateLocator, ConciseDateFormatter
from matplotlib.ticker import PercentFormatter

from stream_agent.offline.findings import Review
from stream_agent.offline.report import style
from stream_agent.offline.report.style import Plot

_MOST_ESTIMATES = 40


def plots(found: Review) -> Iterator[Plot]:
    """With many arms, only the most played are drawn."""
    order = np.argsort(-found.counts.sum(axis=0), kind="stable").tolist()
    if known := [place for place in order if found.means[found.arms[place]]]:
        yield _estimates(found, known[:_MOST_ESTIMATES])
    if len(found.counts) > 1:
        shown = sorted(order[: len(style.PALETTE)])
        yield _rewards(found, shown)
        yield _traffic(found, shown)


def _estimates(found: Review, shown: list[int]) -> Plot:
    places = {found.arms[place]: place for place in shown}
    means = {arm: mean for arm, mean in found.means.items() if mean and arm in places}
    shown = [places[arm] for arm in means]
    rows = [(style.short(name), mean, style.BLUE) for name, mean in means.items()]
    rows += [(label, each, style.PALETTE[2]) for label, each in found.policies.items() if each]
    figure, (axes,) = style.panels(1, 1, 0.3 + 0.24 * len(rows))
    for lane, (_, interval, colour) in enumerate(rows):
        axes.plot([interval.low, interval.high], [lane, lane], color=colour, linewidth=2)
        axes.plot(interval.mean, lane, "o", color=colour)
    plain = found.totals.sum(axis=0) / np.maximum(1, found.counts.sum(axis=0))
    axes.plot(plain[shown], range(len(shown)), "x", color=style.INK, markersize=5)
    axes.set_yticks(range(len(rows)), [label for label, _, _ in rows])
    axes.set_ylim(len(rows) - 0.5, -0.5)
    if found.policies:
        axes.axhline(len(shown) - 0.5, color=style.GREY, linewidth=0.6)
    axes.set_xlabel("reward per request")
    axes.grid(axis="x", alpha=0.25)
    return Plot(
        "estimates",
        "What each would have earned",
        "Estimates with their 95% intervals. A cross is the plain average of the arm's trials. "
        "Where it lies far from the dot, the arm was given easier or harder requests.",
        figure,
    )


def _time_axis(axes: Axes, found: Review) -> None:
    if found.edges.dtype.kind == "M":
        locator = AutoDateLocator()  # type: ignore[no-untyped-call]
        axes.xaxis.set_major_locator(locator)
        axes.xaxis.set_major_formatter(ConciseDateFormatter(locator))  # type: ignore[no-untyped-call]
    axes.set_xlabel(found.axis)
    axes.margins(x=0)


def _rewards(found: Review, shown: list[int]) -> Plot:
    edges, means = found.edges, found.totals / np.where(found.counts > 0, found.counts, np.nan)
    figure, (axes,) = style.panels(1, 1, 3)
    middles = edges[:-1] + (edges[1:] - edges[:-1]) / 2
    lines = [
        axes.plot(middles, means[:, place], ".-", color=colour, linewidth=1.2, markersize=3)[0]
        for place, colour in zip(shown, style.PALETTE, strict=False)
    ]
    names = [style.short(found.arms[place]) for place in shown]
    figure.legend(lines, names, loc="outside right upper")
    axes.set_ylabel("mean reward")
    axes.grid(axis="y", alpha=0.25)
    _time_axis(axes, found)
    return Plot(
        "rewards",
        "Rewards over time",
        "The plain average of each arm's trials. A line has a gap where the arm was not played.",
        figure,
    )


def _traffic(found: Review, shown: list[int]) -> Plot:
    edges, tables = found.edges, {"": found.counts}
    if found.shadow is not None:
        tables = {"as logged": found.counts, "as split would have sent them": found.shadow}
    figure, grid = style.panels(len(tables), 1, 1.9, sharex=True)
    for axes, (title, binned) in zip(grid, tables.items(), strict=True):
        shares = binned[:, shown] / np.maximum(binned.sum(axis=1, keepdims=True), 1e-9)
        layers = np.vstack([shares, shares[-1:]]).T
        areas = axes.stackplot(edges, layers, step="post", colors=style.PALETTE, linewidth=0)
        axes.set_ylim(0, 1)
        axes.yaxis.set_major_formatter(PercentFormatter(1))
        axes.set_title(title)
        axes.margins(x=0)
    _time_axis(grid[-1], found)
    names = [style.short(found.arms[place]) for place in shown]
    figure.legend(areas[::-1], names[::-1], loc="outside right upper")
    return Plot(
        "traffic",
        "Traffic share",
        "Where the requests went. White stands for any arms beyond the most played.",
        figure,
    )
