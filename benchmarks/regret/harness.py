"""Plays policies on paired seeds, and sums up the runs with their standard errors."""

import math
from collections import deque
from collections.abc import Callable, Container, Iterable, Mapping, Sequence
from statistics import fmean, stdev
from typing import Any

from msgspec import Struct

from stream_agent.offline.simulate.scenarios.base import Environment, Scenario
from stream_agent.policies.base import Choice, Policy
from stream_agent.policies.registry import build_policy


class Outcome(Struct, frozen=True):
    """One run, in the scenario's units.

    `regret` is pseudo-regret: the sum of the gaps from the best long-run mean to that of each arm
    played. `mean_reward` is what was really earned, which a policy can raise by riding streaks.
    """

    regret: float
    mean_reward: float


class Figure(Struct, frozen=True):
    """An estimate and its standard error. A format such as `.2f` applies to both."""

    value: float
    error: float

    def __format__(self, spec: str) -> str:
        return f"{self.value:{spec}} ± {self.error:{spec}}"


def play(
    policy: Policy[Any, Any],
    world: Environment,
    steps: int,
    delay: int = 0,
    looks: Container[int] = (),
    look: Callable[[int], None] = lambda step: None,
) -> Outcome:
    """Play `steps` steps, and call `look` after each step, counted from 1, that is in `looks`.

    Each reward is learned after `delay` further choices.
    """
    low, high = world.reward_range
    choose, learn, pull = policy.choose, policy.learn, world.pull
    pending: deque[tuple[Choice, float]] = deque()
    earned = expected = arm_mean = 0.0
    arm = None
    for index in range(steps):
        choice = choose()
        if choice.arm is not arm:
            arm = choice.arm
            arm_mean = world.mean(arm)
        reward = pull(index, arm)
        earned += reward
        expected += arm_mean
        pending.append((choice, reward))
        if index >= delay:
            choice, reward = pending.popleft()
            learn(choice, (reward - low) / (high - low))
        if index + 1 in looks:
            look(index + 1)
    return Outcome(steps * world.mean(world.best_arm) - expected, earned / steps)


def run(
    kind: type[Policy[Any, Any]],
    scenario: Scenario,
    seeds: Iterable[int],
    steps: int,
    delay: int = 0,
    options: Mapping[str, Any] | None = None,
) -> list[Outcome]:
    """One outcome a seed. Calls with the same seeds meet the same worlds, so they are paired."""
    outcomes = []
    for seed in seeds:
        world = scenario.build(seed, steps)
        policy = build_policy(kind, world.space, options or {}, seed)
        outcomes.append(play(policy, world, steps, delay))
    return outcomes


def average(values: Iterable[float]) -> Figure:
    """The mean over seeds. One seed gives no standard error, shown as nan."""
    sample = list(values)
    error = stdev(sample) / math.sqrt(len(sample)) if len(sample) > 1 else math.nan
    return Figure(fmean(sample), error)


def ratio(ours: Sequence[float], theirs: Sequence[float]) -> Figure:
    """The ratio of two means over the same seeds, with its error by the delta method."""
    value = fmean(ours) / fmean(theirs)
    residuals = average(a - value * b for a, b in zip(ours, theirs, strict=True))
    return Figure(value, residuals.error / fmean(theirs))


def table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    """A Markdown table."""
    lines = [f"| {' | '.join(map(str, row))} |" for row in (header, *rows)]
    return "\n".join([lines[0], "|" + "---|" * len(header), *lines[1:]])
