"""Plots for named arms: where the traffic went, and what was known of each arm."""

from collections.abc import Iterator
from textwrap import fill

import numpy as np
from matplotlib import colormaps
from matplotlib.colors import ListedColormap

from stream_agent.offline.findings import direction, number_format
from stream_agent.offline.report import style
from stream_agent.offline.report.style import Plot
from stream_agent.offline.simulate.comparison import Comparison
from stream_agent.offline.simulate.runner import Playthrough, checkpoints
from stream_agent.offline.simulate.scenarios.base import ArmsWorld, Series


def plots(comparison: Comparison, world: ArmsWorld) -> Iterator[Plot]:
    """With many arms, only the most played are drawn."""
    pulls = np.sum([run.pulls for run in style.learners(comparison)], axis=0)
    shown = sorted(np.argsort(-pulls, kind="stable")[: len(style.PALETTE)].tolist())
    yield _traffic(comparison, world, shown)
    if runs := [run for run in comparison.runs if not run.contender.is_baseline]:
        yield _intervals(comparison, runs, shown)


def _binned(values: Series, edges: list[int]) -> Series:
    """The mean between each two edges; nan where every value is."""
    known = np.add.reduceat(~np.isnan(values), edges[:-1], dtype=int)
    return np.asarray(
        np.add.reduceat(np.nan_to_num(values), edges[:-1]) / np.where(known, known, np.nan)
    )


def _traffic(comparison: Comparison, world: ArmsWorld, shown: list[int]) -> Plot:
    runs = style.learners(comparison)
    steps, names = len(runs[0].picks), [str(runs[0].arms[place]) for place in shown]
    edges = [0, *checkpoints(steps)]
    offered = [_binned(world.series(name, runs[0].trials), edges) for name in names]
    low, high = np.nanpercentile(offered, [1, 99])
    shades = colormaps["OrRd"](np.linspace(0, 0.7, 64))[:: -direction(comparison.reward)]
    digits = number_format(float(np.nanmean(offered)))

    figure, grid = style.panels(len(runs), 1, 0.35 + 0.2 * max(3, len(shown)), sharex=True)
    lanes = np.arange(len(shown) + 1) - 0.5
    for axes, run in zip(grid, runs, strict=True):
        mesh = axes.pcolormesh(
            edges, lanes, offered, cmap=ListedColormap(shades), vmin=low, vmax=high, rasterized=True
        )
        for lane, place in enumerate(shown):
            picked = (run.picks == place).astype(float)
            half = 0.36 * (_binned(picked, edges) if run.weights is None else run.weights[:, place])
            axes.stairs(
                lane + half, edges, baseline=lane - half, fill=True, color=style.BLUE, snap=False
            )
        axes.hlines(lanes[1:-1], 0, steps, color="white", linewidth=1.5)
        axes.set_yticks(range(len(shown)), map(style.short, names))
        axes.set_ylim(lanes[-1], lanes[0])
        axes.tick_params(axis="y", length=0)
        axes.spines["left"].set_visible(False)
        axes.set_title(style.short(run.contender.label))
        axes.set_title(
            f"mean reward {run.mean_reward:{digits}}", loc="right", weight="normal", size=9.5
        )
    style.step_axis(grid[-1], steps)
    figure.colorbar(mesh, ax=grid, label="arm's reward", aspect=45, pad=0.02)
    return Plot(
        "traffic",
        "Traffic share",
        "A lane for each arm, red where the arm was doing badly. The thickness of the blue band is "
        "the arm's weight, or its share of the steps, so blue on red is traffic sent into trouble.",
        figure,
    )


def _intervals(comparison: Comparison, runs: list[Playthrough], shown: list[int]) -> Plot:
    world, steps = comparison.world, len(runs[0].picks)
    marks, names = checkpoints(steps), [str(runs[0].arms[place]) for place in shown]
    truths = [world.mean(name) for name in names]
    figure, grid = style.panels(len(runs), len(names), 1.75, sharex=True, sharey=True)
    late = []
    for row, run in enumerate(runs):
        for column, name in enumerate(names):
            axes, colour = grid[row * len(names) + column], style.PALETTE[row % len(style.PALETTE)]
            found = [summary["arms"][name] for summary in run.summaries]
            mean, low, high = np.array([(e["mean"], e["low"], e["high"]) for e in found], float).T
            axes.fill_between(marks, low, high, color=colour, alpha=0.2, linewidth=0)
            axes.plot(marks, mean, color=colour, linewidth=1.4)
            axes.axhline(truths[column], color=style.INK, linestyle=":", linewidth=1)
            style.narrow_step_axis(axes, steps)
            late += [value for value in mean[len(mean) // 4 :] if np.isfinite(value)]
            if row == 0:
                axes.set_title(fill(style.short(name), 95 // len(names)), loc="center", size=9)
        grid[row * len(names)].set_ylabel(style.short(run.contender.label), weight="bold")
    # Early intervals span the whole range, which would hide the late ones.
    bottom, top = min(truths + late), max(truths + late)
    if room := 0.5 * (top - bottom):
        reward = comparison.reward
        grid[0].set_ylim(
            max(bottom - room, min(reward.min, bottom)), min(top + room, max(reward.max, top))
        )
    figure.supxlabel("step", size=9.5)
    return Plot(
        "intervals",
        "Intervals over time",
        "Each policy's estimate of each arm's mean, with its interval. The dotted line is the true "
        "long-run mean, or in a replay the column's mean. A policy that plays an arm only in its "
        "good spells sees more than that.",
        figure,
    )
