"""Policies side by side in a built-in scenario, on the same seeds."""

import math
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
from msgspec import Struct
from numpy.typing import ArrayLike

from stream_agent.engine.spec import RewardSpec
from stream_agent.offline.simulate.comparison import Comparison, number_format
from stream_agent.offline.simulate.contenders import line_up
from stream_agent.offline.simulate.runner import Progress, Run, Series, checkpoints, part_of, play
from stream_agent.offline.simulate.scenarios.base import Environment
from stream_agent.offline.simulate.scenarios.catalog import scenario_named
from stream_agent.offline.simulate.splits import split_stories
from stream_agent.offline.simulate.traffic import step_worth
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
    *,
    steps: int,
    seeds: range,
    delay: int,
    progress: Progress,
    trials: int = 1,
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
        worth = step_worth(world, trials)
        fixed = np.array([worth(index, world.best_arm) for index in range(steps)])
        for place, contender in enumerate(contenders):
            part = part_of(part_of(progress, number, len(seeds)), place, len(contenders))
            world = scenario.build(seed, steps)
            run = play(
                contender,
                world,
                reward,
                steps=steps,
                delay=delay,
                seed=seed,
                progress=part,
                trials=trials,
            )
            scores[contender.label].append(_score(run, world, fixed))
            if number == 0:
                runs.append(run)

    results = {label: _summary(each) for label, each in scores.items()}
    stories = split_stories(runs, first_world(), reward)
    style = number_format(max(result["mean_reward"] for result in results.values()))
    for story in stories:
        results[story.run.contender.label] |= story.figures()
    spread = f"Means over {len(seeds)} seeds, ± one standard error" if seeds[1:] else "One seed"
    return Comparison(
        title=f"Simulation of {name}",
        setup=[
            f"{scenario.description[0].upper()}{scenario.description[1:]}.",
            f"{spread}. Steps: {steps:,}. Trials a step: {trials:,}. Delay: {delay:,}.",
        ],
        table=_table(results, style, isinstance(world.space, Arms)),
        notes=[_TERMS, _STREAKS if isinstance(world.space, Arms) else _GRID],
        sequel=[story.part(style, "On the first seed, " * (len(seeds) > 1)) for story in stories],
        figures={
            "scenario": name,
            "steps": steps,
            "trials": trials,
            "delay": delay,
            "seed": seeds[0],
            "seeds": len(seeds),
            "policies": results,
        },
        reward=RewardSpec(*first_world().reward_range),
        world=first_world,
        runs=runs,
        true_gains={story.run.contender.label: story.true_gains for story in stories},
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
        regret=run.running_total(gaps),
        gain=(run.rewards - fixed).cumsum()[marks],
        mean_reward=run.mean_reward,
        final_gap=top - world.mean(run.best),
        is_right=None if run.winner is None else world.mean(run.winner) >= top,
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
