"""Plots of running totals, with a line for each policy."""

from itertools import cycle

import numpy as np
from matplotlib.figure import Figure

from stream_agent.offline.report.style import GREY, INK, PALETTE, Plot, panels, short, step_axis
from stream_agent.offline.simulate.comparison import Comparison
from stream_agent.offline.simulate.runner import checkpoints
from stream_agent.offline.simulate.scenarios.base import Series
from stream_agent.offline.simulate.simulation import standard_error
from stream_agent.offline.simulate.weights import true_gains

_REFERENCES = {"uniform": GREY, "best-fixed": INK}


def regret(comparison: Comparison) -> Plot:
    return Plot(
        "regret",
        "Pseudo-regret",
        "Lower is better. A line that flattens has settled on the best long-run choice. Bands are "
        "one standard error over the seeds, and baselines are dashed.",
        _lines(comparison, comparison.regret, "pseudo-regret so far"),
    )


def gain(comparison: Comparison) -> Plot:
    return Plot(
        "gain",
        "Against the best fixed choice",
        "Higher is better. Below zero, this is the regret that was really suffered. Above zero, "
        "switching has done better than any one choice could.",
        _lines(comparison, comparison.gain, "total lead over the best fixed choice"),
    )


def measured_gain(comparison: Comparison) -> Plot:
    runs = [run for run in comparison.runs if run.weights is not None]
    figure, grid = panels(len(runs), 1, 2.4, sharex=True)
    steps = len(comparison.runs[0].picks)
    marks = checkpoints(steps)
    for axes, run in zip(grid, runs, strict=True):
        gains = (summary["gain"] for summary in run.summaries)
        ends = [(g["mean"], g["low"], g["high"]) if g else (np.nan,) * 3 for g in gains]
        mean, low, high = np.array(ends).T
        truth = true_gains(run, comparison.world, comparison.reward)
        axes.fill_between(marks, low, high, color=PALETTE[0], alpha=0.2, linewidth=0)
        axes.plot(marks, mean, color=PALETTE[0], linewidth=1.6)
        axes.plot(marks, truth, ":", color=INK, linewidth=1.2)
        axes.axhline(0, color=GREY, linewidth=0.8)
        # Early intervals are so wide that they would hide the late ones.
        late = np.nan_to_num([low, high, truth])[:, len(marks) // 4 :]
        bottom, top = min(0.0, late.min()), max(0.0, late.max())
        if room := 0.2 * (top - bottom):
            axes.set_ylim(bottom - room, top + room)
        axes.set_title(short(run.contender.label))
        axes.set_ylabel("gain a trial")
    step_axis(grid[-1], steps)
    return Plot(
        "measured-gain",
        "The gain as the agent measures it",
        "How much better than an even split a trial has been so far, with the interval that "
        "`status` would show. The dotted line is the truth, which the agent cannot see.",
        figure,
    )


def _lines(comparison: Comparison, totals: dict[str, Series], quantity: str) -> Figure:
    figure, (axes,) = panels(1, 1, 3.4)
    steps = len(comparison.runs[0].picks)
    marks, colours = [0, *checkpoints(steps)], cycle(PALETTE)
    lines, labels, extents = [], [], [0.0]
    for run in comparison.runs:
        label = run.contender.label
        seeds = np.pad(totals[label], ((0, 0), (1, 0)))
        mean, error = seeds.mean(axis=0), np.nan_to_num(standard_error(seeds))
        colour = _REFERENCES.get(label) or next(colours)
        dashes, width = ("--", 1.2) if run.contender.is_baseline else ("-", 2)
        lines += axes.plot(marks, mean, dashes, color=colour, linewidth=width)
        axes.fill_between(marks, mean - error, mean + error, color=colour, alpha=0.13, linewidth=0)
        labels.append((mean[-1], short(label)))
        # An even split can lose so much that it would flatten every other line.
        if label != "uniform":
            extents += [(mean - error).min(), (mean + error).max()]
    if room := 0.08 * (max(extents) - min(extents)):
        axes.set_ylim(min(extents) - room, max(extents) + room)
    order = sorted(range(len(lines)), key=lambda place: -labels[place][0])
    figure.legend(
        [lines[place] for place in order],
        [labels[place][1] for place in order],
        loc="outside right upper",
    )
    step_axis(axes, steps, comparison.row_name)
    axes.set_ylabel(quantity)
    axes.grid(axis="y", alpha=0.25)
    return figure
