"""CPU microseconds for one choose and one learn: our five policies beside river's and PyXAB's.

Run from the project's root: python -m benchmarks.regret.speed --help

Each figure averages a whole run, building the policy included, so the short runs show what a young
experiment costs. It is the fastest of a few rounds. It includes drawing the reward, whose cost the
"no policy" rows show.
"""

import argparse
import time
from collections.abc import Callable
from functools import partial
from typing import Any, TypeAlias

from benchmarks.regret.curve_peers import PyXabHct
from benchmarks.regret.harness import table
from benchmarks.regret.peers import RIVER
from stream_agent.offline.simulate.scenarios import arms, curves
from stream_agent.offline.simulate.scenarios.base import Environment, Scenario
from stream_agent.policies.base import Choice, Policy
from stream_agent.policies.registry import build_policy, policy_class

Builder: TypeAlias = Callable[[Environment, int], Any]

ROUNDS = 3
ENOUGH_SECONDS = 3.0
"""A slow contender stops after this much CPU time, with fewer rounds."""


class NoPolicy:
    def __init__(self, world: Environment, seed: int) -> None:
        self._choice = Choice(world.best_arm, "exploit")

    def choose(self) -> Choice:
        return self._choice

    def learn(self, choice: Choice, reward: float) -> None:
        """Learns nothing."""


def _build(kind: type[Policy[Any, Any]], world: Environment, seed: int) -> Policy[Any, Any]:
    return build_policy(kind, world.space, {}, seed)


def _ours(*names: str) -> dict[str, Builder]:
    return {name: partial(_build, policy_class(name)) for name in names}


def _river(*names: str) -> dict[str, Builder]:
    return {name: partial(_build, RIVER[name]) for name in names}


def microseconds(build: Builder, scenario: Scenario, steps: int) -> float:
    """A round plays as many seeds as it takes to reach 10,000 steps."""
    seeds = range(max(1, 10_000 // steps))
    rounds: list[float] = []
    while len(rounds) < ROUNDS and sum(rounds) < ENOUGH_SECONDS:
        worlds = [scenario.build(seed, steps) for seed in seeds]
        start = time.process_time()
        for seed, world in enumerate(worlds):
            policy, pull, (low, high) = build(world, seed), world.pull, world.reward_range
            for index in range(steps):
                choice = policy.choose()
                policy.learn(choice, (pull(index, choice.arm) - low) / (high - low))
        rounds.append(time.process_time() - start)
    return min(rounds) / (len(seeds) * steps) * 1e6


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, nargs="+", default=[100, 2000, 100_000])
    lengths = parser.parse_args().steps
    for_arms = _ours("remix-auto", "remix-ucb", "tracker") | _river(
        "river Thompson", "river UCB1", "river ε-greedy"
    )
    for_parameters = _ours("hct-auto", "hct") | {"PyXAB HCT": PyXabHct}
    fields = [
        ("five arms, sticky-100", arms.SCENARIOS["sticky-100"], for_arms),
        ("one parameter, garland", curves.SCENARIOS["garland"], for_parameters),
    ]
    rows = [
        [name, problem, *(f"{microseconds(build, scenario, steps):.1f}" for steps in lengths)]
        for problem, scenario, contenders in fields
        for name, build in (contenders | {"no policy": NoPolicy}).items()
    ]
    print(table(["Policy", "Problem", *(f"µs over {steps:,} steps" for steps in lengths)], rows))


if __name__ == "__main__":
    main()
