"""Plots for numeric parameters: the settings played, and the tree over the curve."""

from collections.abc import Iterator
from typing import Any, cast

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle
from matplotlib.ticker import NullFormatter, StrMethodFormatter

from stream_agent.offline.report import style
from stream_agent.offline.report.style import Plot
from stream_agent.offline.simulate.comparison import Comparison
from stream_agent.offline.simulate.runner import Playthrough
from stream_agent.policies.spaces import Box, Parameter, Setting

_DOTS = 3000
_ORANGE = style.PALETTE[1]


def plots(comparison: Comparison, space: Box) -> Iterator[Plot]:
    yield _settings(comparison, space)
    trees = [run for run in comparison.runs if "leaves" in run.summary]
    if trees and len(space.parameters) == 1:
        caption = (
            "Above: the true curve, and each leaf's mean reward with its interval; a larger dot "
            "has more pulls, and the dotted line is what the policy calls best. Below: the leaves' "
            "cells, darker where more steps were played."
        )
        yield Plot("tree", "The tree over the curve", caption, _line(comparison, space, trees))
    elif trees:
        caption = (
            "The true mean reward, darker where higher, under the leaves' cells. The star is the "
            "optimum, and the dot what the policy calls best. Further parameters are held at that."
        )
        yield Plot("tree", "The tree over the curve", caption, _plane(comparison, space, trees))


def _values(parameter: Parameter, count: int) -> list[float]:
    return [parameter.at(position) for position in np.linspace(0, 1, count).tolist()]


def _label_plainly(axis: Axis) -> None:
    """A log axis labels its ticks in TeX, which the style shows as raw text."""
    if axis.get_scale() == "log":
        axis.set_major_formatter(StrMethodFormatter("{x:,g}"))
        axis.set_minor_formatter(NullFormatter())


def _settings(comparison: Comparison, space: Box) -> Plot:
    runs, best = style.learners(comparison), cast(Setting, comparison.world.best_arm)
    steps, count = len(runs[0].picks), len(space.parameters)
    # At random, since a stride could fall in step with a policy's own rhythm.
    sample = np.random.default_rng(0).choice(steps, min(steps, _DOTS), replace=False)
    figure, grid = style.panels(count, len(runs), 2.3, sharex=True, sharey="row")
    for row, (name, parameter) in enumerate(space.parameters.items()):
        for column, run in enumerate(runs):
            axes = grid[row * len(runs) + column]
            values = np.array([cast(Setting, arm)[name] for arm in run.arms])[run.picks[sample]]
            axes.scatter(sample, values, s=4, color=style.BLUE, alpha=0.35, lw=0, rasterized=True)
            axes.axhline(best[name], color=_ORANGE, linestyle=":", linewidth=1.2)
            axes.set(yscale=parameter.scale, ylim=(parameter.min, parameter.max))
            _label_plainly(axes.yaxis)
            style.narrow_step_axis(axes, steps)
            if row == 0:
                axes.set_title(style.short(run.contender.label))
        grid[row * len(runs)].set_ylabel(name)
    figure.supxlabel("step", size=9.5)
    caption = "The settings played, for a sample of the steps. The dotted line is the optimum."
    return Plot("traffic", "Traffic share", caption, figure)


def _line(comparison: Comparison, space: Box, trees: list[Playthrough]) -> Figure:
    world = comparison.world
    [(name, parameter)] = space.parameters.items()
    across = _values(parameter, 1500)
    curve = [world.mean({name: value}) for value in across]
    room = 0.15 * (max(curve) - min(curve))
    figure, grid = style.panels(2, len(trees), 2, sharex=True, sharey="row", height_ratios=[5, 2])
    for run, above, below in zip(trees, grid, grid[len(trees) :], strict=False):
        leaves = run.summary["leaves"]
        above.plot(across, curve, color=style.GREY, linewidth=1.1)
        total = sum(leaf["pulls"] for leaf in leaves) or 1
        for leaf in leaves:
            if leaf["mean"] is not None:
                at, size = leaf["arm"][name], 8 + 160 * (leaf["pulls"] / total) ** 0.5
                above.vlines(at, leaf["low"], leaf["high"], color=style.BLUE, alpha=0.25)
                above.scatter(
                    at, leaf["mean"], s=size, color=style.BLUE, ec="white", lw=0.5, zorder=3
                )
        above.axvline(run.summary["best"][name], color=_ORANGE, linestyle=":", linewidth=1.2)
        above.set_ylim(min(curve) - room, max(curve) + room)
        above.set_title(style.short(run.contender.label))
        _cells(below, name, leaves)
        below.set(xlabel=name, xscale=parameter.scale, xlim=(parameter.min, parameter.max))
        _label_plainly(below.xaxis)
    grid[0].set_ylabel("mean reward")
    grid[len(trees)].set_ylabel("depth")
    deepest = max(leaf["depth"] for run in trees for leaf in run.summary["leaves"])
    grid[len(trees)].set_ylim(deepest + 0.3, 0)
    return figure


def _cells(axes: Axes, name: str, leaves: list[dict[str, Any]]) -> None:
    most = max(leaf["pulls"] for leaf in leaves) or 1
    for leaf in leaves:
        (low, high), shade = leaf["cell"][name], 0.15 + 0.85 * (leaf["pulls"] / most) ** 0.5
        face = (style.BLUE, shade)
        axes.add_patch(Rectangle((low, 0), high - low, leaf["depth"], fc=face, ec=face, lw=0.4))


def _plane(comparison: Comparison, space: Box, trees: list[Playthrough]) -> Figure:
    world = comparison.world
    optimum = cast(Setting, world.best_arm)
    (x, first), (y, second), *others = space.parameters.items()
    xs, ys = _values(first, 80), _values(second, 80)
    figure, grid = style.panels(1, len(trees), 3.9, sharey=True)
    for axes, run in zip(grid, trees, strict=True):
        best, leaves = run.summary["best"], run.summary["leaves"]
        means = [[world.mean(best | {x: a, y: b}) for a in xs] for b in ys]
        # Equal areas for each shade, or a broad summit would be one flat colour.
        levels = np.unique(np.quantile(means, np.linspace(0, 1, 13)))
        if len(levels) > 1:
            shades = colormaps["YlGn"](np.linspace(0, 0.6, len(levels) - 1))
            axes.contourf(xs, ys, means, levels=levels, colors=shades)
        for leaf in leaves:
            if all(
                leaf["cell"][name][0] <= best[name] <= leaf["cell"][name][1] for name, _ in others
            ):
                (left, right), (bottom, top) = leaf["cell"][x], leaf["cell"][y]
                corner, width, height = (left, bottom), right - left, top - bottom
                axes.add_patch(Rectangle(corner, width, height, fill=False, ec=style.INK, lw=0.5))
        axes.scatter(
            optimum[x], optimum[y], s=170, marker="*", color="white", ec=style.INK, zorder=3
        )
        axes.scatter(best[x], best[y], s=40, color=style.BLUE, ec="white", zorder=4, clip_on=False)
        axes.set(xlabel=x, xscale=first.scale, yscale=second.scale)
        _label_plainly(axes.xaxis)
        _label_plainly(axes.yaxis)
        axes.set_title(style.short(run.contender.label))
    grid[0].set_ylabel(y)
    return figure
