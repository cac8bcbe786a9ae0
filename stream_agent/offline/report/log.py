"""Plots of a log: the estimates, and what was played and earned over time."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.dates import AutoDateLocator, ConciseDateFormatter
from matplotlib.ticker import PercentFormatter, StrMethodFormatter
from numpy.typing import NDArray

from stream_agent.offline.evaluate.evaluation import Evaluation
from stream_agent.offline.report import style
from stream_agent.offline.report.style import Plot
from stream_agent.stats.arrays import Floats

_MOST_ESTIMATES = 40


def plots(found: Evaluation) -> Iterator[Plot]:
    """With many arms, only the most played are drawn."""
    order = np.argsort(-found.scorer.counts.sum(axis=0), kind="stable").tolist()
    yield _estimates(found, order[:_MOST_ESTIMATES])
    shown = sorted(order[: len(style.PALETTE)])
    yield _rewards(found, shown)
    yield _traffic(found, shown)


def _estimates(found: Evaluation, shown: list[int]) -> Plot:
    scorer, means = found.scorer, found.verdict.means
    shown = sorted(shown, key=lambda place: -means[scorer.log.arms[place]].mean)
    names = [scorer.log.arms[place] for place in shown]
    rows = [(style.short(name), means[name], style.BLUE) for name in names]
    labels = {"logged": "as logged", "uniform": "even split", "split": "split"}
    rows += [(labels[key], each, style.PALETTE[2]) for key, each in found.policies.items()]
    figure, (axes,) = style.panels(1, 1, 0.3 + 0.24 * len(rows))
    for lane, (_, interval, colour) in enumerate(rows):
        axes.plot([interval.low, interval.high], [lane, lane], color=colour, linewidth=2)
        axes.plot(interval.mean, lane, "o", color=colour)
    plain = scorer.totals.sum(axis=0) / np.maximum(1, scorer.counts.sum(axis=0))
    axes.plot(plain[shown], range(len(shown)), "x", color=style.INK, markersize=5)
    axes.set_yticks(range(len(rows)), [label for label, _, _ in rows])
    axes.set_ylim(len(rows) - 0.5, -0.5)
    axes.axhline(len(shown) - 0.5, color=style.GREY, linewidth=0.6)
    axes.set_xlabel("reward per request")
    axes.grid(axis="x", alpha=0.25)
    return Plot(
        "estimates",
        "What each would have earned",
        "Estimates with their 95% intervals. A cross is the plain average of the arm's rows. Where "
        "it lies far from the dot, the arm was given easier or harder requests than the rest.",
        figure,
    )


def _bins(found: Evaluation, most: int) -> tuple[NDArray[Any], NDArray[Any]]:
    """The first stretch of each bin, and the bins' edges on the axis."""
    scorer, log = found.scorer, found.scorer.log
    stretches = len(scorer.counts)
    count = max(1, min(most, stretches, log.trials // (20 * min(8, len(log.arms)))))
    starts = np.arange(count) * stretches // count
    rows = np.append(scorer.edges[starts], len(log) - 1)
    if log.times is None:
        return starts, rows
    return starts, (log.times[rows] * 1000).astype("M8[ms]") if log.is_dated else log.times[rows]


def _time_axis(axes: Axes, found: Evaluation) -> None:
    log = found.scorer.log
    if log.is_dated:
        locator = AutoDateLocator()  # type: ignore[no-untyped-call]
        axes.xaxis.set_major_locator(locator)
        axes.xaxis.set_major_formatter(ConciseDateFormatter(locator))  # type: ignore[no-untyped-call]
    elif log.times is None:
        axes.xaxis.set_major_formatter(StrMethodFormatter("{x:,.0f}"))
    axes.set_xlabel("time (UTC)" if log.is_dated else "row" if log.times is None else "time")
    axes.margins(x=0)


def _rewards(found: Evaluation, shown: list[int]) -> Plot:
    scorer, (starts, edges) = found.scorer, _bins(found, 80)
    counts, totals = (np.add.reduceat(table, starts) for table in (scorer.counts, scorer.totals))
    means = totals / np.where(counts > 0, counts, np.nan)
    figure, (axes,) = style.panels(1, 1, 3)
    middles = edges[:-1] + (edges[1:] - edges[:-1]) / 2
    lines = [
        axes.plot(middles, means[:, place], ".-", color=colour, linewidth=1.2, markersize=3)[0]
        for place, colour in zip(shown, style.PALETTE, strict=False)
    ]
    names = [style.short(scorer.log.arms[place]) for place in shown]
    figure.legend(lines, names, loc="outside right upper")
    axes.set_ylabel("mean reward")
    axes.grid(axis="y", alpha=0.25)
    _time_axis(axes, found)
    return Plot(
        "rewards",
        "Rewards over time",
        "The plain average of each arm's rows. A line has a gap where the arm was not played.",
        figure,
    )


def _traffic(found: Evaluation, shown: list[int]) -> Plot:
    scorer, (starts, edges) = found.scorer, _bins(found, 240)
    requests = scorer.counts.sum(axis=1, keepdims=True)
    tables: dict[str, Floats] = {
        "as logged": scorer.counts,
        "split": found.shadow.shares * requests,
    }
    figure, grid = style.panels(2, 1, 1.7, sharex=True)
    for axes, (title, table) in zip(grid, tables.items(), strict=True):
        binned = np.add.reduceat(table, starts)
        shares = binned[:, shown] / np.maximum(binned.sum(axis=1, keepdims=True), 1e-9)
        layers = np.vstack([shares, shares[-1:]]).T
        areas = axes.stackplot(edges, layers, step="post", colors=style.PALETTE, linewidth=0)
        axes.set_ylim(0, 1)
        axes.yaxis.set_major_formatter(PercentFormatter(1))
        axes.set_title(title)
        axes.margins(x=0)
    _time_axis(grid[-1], found)
    names = [style.short(scorer.log.arms[place]) for place in shown]
    figure.legend(areas[::-1], names[::-1], loc="outside right upper")
    return Plot(
        "traffic",
        "Traffic share",
        "Where the requests went, and where split would have sent them. White stands for any arms "
        "beyond the most played.",
        figure,
    )
