"""Policies side by side in a built-in scenario, on the same seeds."""

import math
from collections.abc import Sequence
from functools import partial

import numpy as np
from msgspec import Struct
from numpy.typing import ArrayLike

from stream_agent.engine.spec import RewardSpec
from stream_agent.offline.comparison import Comparison, number_format
from stream_agent.offline.contenders import line_up
from stream_agent.offline.runner import Progress, Run, Series, checkpoints, part_of, play
from stream_agent.offline.scenarios.base import Environment
from stream_agent.offline.scenarios.catalog import scenario_named
from stream_agent.policies.spaces import Arms

_TERMS = (
    "Pseudo-regret adds up how far each choice's long-run mean is below the best. The final gap is "
    "that distance for what the policy calls best at the end. best-fixed knows the best in advance."
)
_STREAKS = "Following streaks can earn more than any fixed arm, at a high pseudo-regret."
_GRID = "thompson, ucb1 and uniform choose among a grid of 16 to 32 settings."


class _Score(Struct, frozen=True):
    """One run. The series have a value for each checkpoint."""

    regret: Series
    gain: Series
    mean_reward: float
    final_gap: float


def simulate(
    name: str, labels: Sequence[str], *, steps: int, seeds: range, delay: int, progress: Progress
) -> Comparison:
    """Play every policy once on each seed."""
    scenario = scenario_named(name)
    first_world = partial(scenario.build, seeds[0], steps)
    contenders = line_up(labels, first_world())
    runs: list[Run] = []
    scores: dict[str, list[_Score]] = {contender.label: [] for contender in contenders}
    for number, seed in enumerate(seeds):
        world = scenario.build(seed, steps)
        reward = RewardSpec(*world.reward_range)
        fixed = np.array([world.pull(index, world.best_arm) for index in range(steps)])
        for place, contender in enumerate(contenders):
            part = part_of(part_of(progress, number, len(seeds)), place, len(contenders))
            world = scenario.build(seed, steps)
            run = play(contender, world, reward, steps=steps, delay=delay, seed=seed, progress=part)
            scores[contender.label].append(_score(run, world, fixed))
            if number == 0:
                runs.append(run)

    results = {label: _summary(each) for label, each in scores.items()}
    spread = f"Means over {len(seeds)} seeds, ± one standard error" if seeds[1:] else "One seed"
    return Comparison(
        title=f"Simulation of {name}",
        setup=[
            f"{scenario.description[0].upper()}{scenario.description[1:]}.",
            f"{spread}. Steps: {steps:,}. Delay: {delay:,}.",
        ],
        table=_table(results),
        notes=[_TERMS, _STREAKS if isinstance(world.space, Arms) else _GRID],
        figures={
            "scenario": name,
            "steps": steps,
            "delay": delay,
            "seed": seeds[0],
            "seeds": len(seeds),
            "policies": results,
        },
        reward=RewardSpec(*first_world().reward_range),
        world=first_world,
        runs=runs,
        regret={label: np.array([s.regret for s in each]) for label, each in scores.items()},
        gain={label: np.array([s.gain for s in each]) for label, each in scores.items()},
    )


def standard_error(samples: ArrayLike) -> Series:
    """The standard error of the mean over the first axis; nan for a single sample."""
    values = np.asarray(samples, dtype=float)
    if len(values) < 2:
        return np.full(values.shape[1:], np.nan)
    return np.asarray(values.std(axis=0, ddof=1) / math.sqrt(len(values)))


def _score(run: Run, world: Environment, fixed: Series) -> _Score:
    top = world.mean(world.best_arm)
    gaps = np.array([top - world.mean(arm) for arm in run.arms])
    marks = np.array(checkpoints(len(fixed))) - 1
    return _Score(
        regret=gaps[run.picks].cumsum()[marks],
        gain=(run.rewards - fixed).cumsum()[marks],
        mean_reward=run.mean_reward,
        final_gap=top - world.mean(run.best),
    )


def _summary(scores: list[_Score]) -> dict[str, float]:
    samples = {
        "regret": [score.regret[-1] for score in scores],
        "mean_reward": [score.mean_reward for score in scores],
        "final_gap": [score.final_gap for score in scores],
    }
    summary = {}
    for key, values in samples.items():
        summary[key] = float(np.mean(values))
        summary[f"{key}_error"] = float(standard_error(values))
    return summary


def _table(results: dict[str, dict[str, float]]) -> list[list[str]]:
    rewards = number_format(max(result["mean_reward"] for result in results.values()))
    regrets = number_format(max(result["regret"] for result in results.values()))
    formats = {"regret": regrets, "mean_reward": rewards, "final_gap": rewards}
    rows = [["Policy", "Pseudo-regret", "Mean reward", "Final gap"]]
    for label, result in results.items():
        rows.append([label])
        for key, style in formats.items():
            error = result[f"{key}_error"]
            margin = "" if math.isnan(error) else f" ± {error:{style}}"
            rows[-1].append(f"{result[key]:{style}}{margin}")
    return rows
