"""Policies side by side in a built-in scenario, on the same seeds."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from msgspec import Struct
from msgspec.structs import asdict, replace
from numpy.typing import ArrayLike

from stream_agent.engine.spec import RewardSpec
from stream_agent.offline.findings import number_format
from stream_agent.offline.simulate.comparison import Comparison
from stream_agent.offline.simulate.contenders import line_up
from stream_agent.offline.simulate.runner import (
    Conditions,
    Playthrough,
    Progress,
    part_of,
    play,
    totals_so_far,
)
from stream_agent.offline.simulate.scenarios.base import ArmsWorld, Environment, Series
from stream_agent.offline.simulate.scenarios.catalog import scenario_named
from stream_agent.offline.simulate.weights import tell_of_weights
from stream_agent.policies.spaces import Arms

_TERMS = (
    "Pseudo-regret adds up how far each choice's long-run mean is below the best. The final gap is "
    "that distance for what the policy calls best at the end. best-fixed knows the best in advance."
)
_STREAKS = (
    "Following streaks can earn more than any fixed arm, at a high pseudo-regret. Verdicts counts "
    "the seeds on which the policy had named a long-run winner by the end."
)
_GRID = "thompson, ucb1 and uniform choose among a grid of 16 to 32 settings."


class _Score(Struct, frozen=True):
    """One run. The series have a value for each checkpoint."""

    regret: Series
    gain: Series
    mean_reward: float
    final_gap: float
    is_right: bool | None
    """Whether its verdict names the best arm, if it has one."""


def simulate(
    name: str,
    labels: Sequence[str],
    steps: int,
    seeds: int,
    conditions: Conditions,
    progress: Progress,
) -> Comparison:
    """Play every policy once on each of so many seeds, counted from that of the conditions."""
    scenario, trials = scenario_named(name), conditions.trials
    first = scenario.build(conditions.seed, steps)
    contenders, reward = line_up(labels, first), RewardSpec(*first.reward_range)
    runs: dict[str, Playthrough] = {}
    scores: dict[str, list[_Score]] = {contender.label: [] for contender in contenders}
    for number in range(seeds):
        seeded = replace(conditions, seed=conditions.seed + number)
        for place, contender in enumerate(contenders):
            part = part_of(part_of(progress, number, seeds), place, len(contenders))
            world = scenario.build(seeded.seed, steps)
            run = play(contender, world, reward, steps, seeded, part)
            scores[contender.label].append(_score(run, world))
            runs.setdefault(contender.label, run)

    results = {label: _summary(each) for label, each in scores.items()}
    style = number_format(max(result["mean_reward"] for result in results.values()))
    sequel, remark = [], "On the first seed, " * (seeds > 1)
    for label, run in runs.items():
        if run.weights is not None:
            figures, told = tell_of_weights(run, first, reward, style, remark)
            results[label] |= figures
            sequel.append(told)
    spread = f"Means over {seeds} seeds, ± one standard error" if seeds > 1 else "One seed"
    return Comparison(
        title=f"Simulation of {name}",
        setup=[
            f"{scenario.description[0].upper()}{scenario.description[1:]}.",
            f"{spread}. Steps: {steps:,}. Trials a step: {trials:,}. "
            f"Seconds a step: {conditions.step_seconds:,.10g}. Delay: {conditions.delay:,}.",
        ],
        table=_table(results, style, isinstance(first.space, Arms)),
        notes=[_TERMS, _STREAKS if isinstance(first.space, Arms) else _GRID],
        sequel=sequel,
        figures={
            "scenario": name,
            "steps": steps,
            **asdict(conditions),
            "seeds": seeds,
            "policies": results,
        },
        reward=reward,
        world=first,
        runs=list(runs.values()),
        regret={label: np.array([s.regret for s in each]) for label, each in scores.items()},
        gain={label: np.array([s.gain for s in each]) for label, each in scores.items()},
    )


def standard_error(samples: ArrayLike) -> Series:
    """The standard error of the mean over the first axis; nan for a single sample."""
    values = np.asarray(samples, dtype=float)
    if len(values) < 2:
        return np.full(values.shape[1:], np.nan)
    return np.asarray(values.std(axis=0, ddof=1) / math.sqrt(len(values)))


def _score(run: Playthrough, world: Environment) -> _Score:
    top, winner = world.mean(world.best_arm), run.summary.get("winner")
    fixed = world.series(world.best_arm, run.trials) if isinstance(world, ArmsWorld) else top
    return _Score(
        regret=run.running_total(np.array([top - world.mean(arm) for arm in run.arms])),
        gain=totals_so_far(run.rewards - fixed),
        mean_reward=run.mean_reward,
        final_gap=top - world.mean(run.summary["best"]),
        is_right=None if winner is None else world.mean(winner) >= top,
    )


def _summary(scores: list[_Score]) -> dict[str, Any]:
    samples = {
        "regret": [score.regret[-1] for score in scores],
        "mean_reward": [score.mean_reward for score in scores],
        "final_gap": [score.final_gap for score in scores],
    }
    summary: dict[str, Any] = {}
    for key, values in samples.items():
        summary[key] = float(np.mean(values))
        summary[f"{key}_error"] = float(standard_error(values))
    verdicts = [score.is_right for score in scores]
    return summary | {
        "right_verdicts": verdicts.count(True),
        "wrong_verdicts": verdicts.count(False),
    }


def _table(results: dict[str, dict[str, Any]], rewards: str, has_verdicts: bool) -> list[list[str]]:
    regrets = number_format(max(result["regret"] for result in results.values()))
    formats = {"regret": regrets, "mean_reward": rewards, "final_gap": rewards}
    rows = [["Policy", "Pseudo-regret", "Mean reward", "Final gap"] + ["Verdicts"] * has_verdicts]
    for label, result in results.items():
        rows.append([label])
        for key, style in formats.items():
            error = result[f"{key}_error"]
            margin = "" if math.isnan(error) else f" ± {error:{style}}"
            rows[-1].append(f"{result[key]:{style}}{margin}")
        if has_verdicts:
            counts = ((result[f"{kind}_verdicts"], kind) for kind in ("right", "wrong"))
            rows[-1].append(", ".join(f"{count} {kind}" for count, kind in counts if count))
    return rows
