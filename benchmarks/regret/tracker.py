"""tracker's mean reward beside the best fixed arm's and river's, and how well its intervals cover.

Run from the project's root: python -m benchmarks.regret.tracker --help

A lead is tracker's mean reward less another's on the same seeds, with its standard error. The best
fixed arm and river's best policy are both picked in hindsight.
"""

import argparse
from functools import partial
from pathlib import Path
from statistics import fmean, median
from typing import Any

import numpy as np
from msgspec import Struct

from benchmarks.regret.harness import average, play, table
from benchmarks.regret.peers import RIVER
from stream_agent.offline.read.table import Table, read_table
from stream_agent.offline.simulate.scenarios import arms, incidents
from stream_agent.offline.simulate.scenarios.base import Environment, Scenario
from stream_agent.policies.base import ArmEstimate, NoOptions, Policy
from stream_agent.policies.spaces import Arm, Arms
from stream_agent.policies.tracker import Tracker

FIRST_SEED = 1000
"""tracker was tuned on seeds below this one."""

SCENARIOS = arms.SCENARIOS | incidents.SCENARIOS
SERIES = ("flights_airport", "nab_tweets", "github_status", "nab_adexchange_cpm", "seattle_rtt")
COSTS = {"seattle_rtt"}
LONGEST_EXP3_RUN = 20_000
LATEST_START = 24


class Recorded:
    """A real series. A seed orders the arms and skips a few rows, or all runs would be the same."""

    def __init__(self, series: Table, sign: float, seed: int, steps: int) -> None:
        rng = np.random.default_rng(seed)
        self.space = Arms(tuple(rng.permutation(series.arms).tolist()))
        start = rng.integers(LATEST_START + 1)
        rewards = sign * series.rewards[start : start + steps]
        self.reward_range = (float(rewards.min()), float(rewards.max()))
        self._rewards = dict(zip(series.arms, rewards.T.tolist(), strict=True))
        self._means = dict(zip(series.arms, rewards.mean(axis=0).tolist(), strict=True))
        self.best_arm = max(self._means, key=self._means.__getitem__)

    def mean(self, arm: Arm) -> float:
        return float(self._means[str(arm)])

    def pull(self, index: int, arm: Arm) -> float:
        return float(self._rewards[str(arm)][index])


class Logged:
    """An environment that keeps the rewards it gave."""

    def __init__(self, world: Environment) -> None:
        self.space, self.reward_range = world.space, world.reward_range
        self.best_arm, self.mean, self._pull = world.best_arm, world.mean, world.pull
        self.rewards: list[float] = []

    def pull(self, index: int, arm: Arm) -> float:
        self.rewards.append(self._pull(index, arm))
        return self.rewards[-1]


class Earnings(Struct, frozen=True):
    """The mean reward of a whole run, and of its second half."""

    whole: float
    later: float

    @classmethod
    def of(cls, rewards: list[float]) -> "Earnings":
        return cls(fmean(rewards), fmean(rewards[len(rewards) // 2 :]))


def earn(policy: Policy[Any, Any], world: Environment, steps: int, delay: int) -> Earnings:
    logged = Logged(world)
    play(policy, logged, steps, delay)
    return Earnings.of(logged.rewards)


def best_fixed(world: Environment, steps: int) -> Earnings:
    """The best arm for the whole run, and the best for its second half, which may be another."""
    assert isinstance(world.space, Arms)
    fixed = [Earnings.of([world.pull(i, arm) for i in range(steps)]) for arm in world.space.names]
    return Earnings(max(each.whole for each in fixed), max(each.later for each in fixed))


def measure(
    scenario: Scenario, steps: int, options: argparse.Namespace
) -> tuple[dict[str, list[Earnings]], list[tuple[float, ArmEstimate]]]:
    """Each contender's earnings by seed, and each arm's true mean beside tracker's estimate."""
    peers = {name: RIVER[name] for name in options.peer or RIVER}
    if steps > LONGEST_EXP3_RUN:
        peers.pop("river Exp3", None)
    runs: dict[str, list[Earnings]] = {name: [] for name in ("tracker", "fixed", *peers)}
    estimates = []
    for seed in range(FIRST_SEED, FIRST_SEED + options.seeds):
        world = scenario.build(seed, steps)
        assert isinstance(world.space, Arms)
        tracker = Tracker(world.space, NoOptions(), seed, None)
        runs["tracker"].append(earn(tracker, world, steps, options.delay))
        runs["fixed"].append(best_fixed(world, steps))
        estimates += [(world.mean(arm), each) for arm, each in tracker.report().arms.items()]
        if seed < FIRST_SEED + options.river_seeds:
            for name, kind in peers.items():
                peer = kind(world.space, NoOptions(), seed, None)
                runs[name].append(earn(peer, world, steps, options.delay))
    return runs, estimates


def earning_cells(runs: dict[str, list[Earnings]], part: str) -> list[str]:
    earned = {name: [getattr(each, part) for each in run] for name, run in runs.items() if run}
    ours, fixed = earned.pop("tracker"), earned.pop("fixed")

    def lead(theirs: list[float]) -> str:
        figure = average(a - b for a, b in zip(ours, theirs, strict=False))
        return f"{figure.value:+.4f} ± {figure.error:.4f}"

    peer = max(earned, key=lambda name: fmean(earned[name]), default=None)
    of_peer = ["", ""] if peer is None else [peer.removeprefix("river "), lead(earned[peer])]
    return [f"{fmean(ours):.4f}", f"{fmean(fixed):.4f}", lead(fixed), *of_peer]


def interval_cells(estimates: list[tuple[float, ArmEstimate]]) -> list[str]:
    return [
        f"{fmean(each.low <= mean <= each.high for mean, each in estimates):.1%}",
        f"{median(each.high - each.low for _, each in estimates):.2f}",
        f"{fmean((each.mean or 0.0) - mean for mean, each in estimates):+.3f}",
    ]


def compare(case: str, options: argparse.Namespace) -> list[list[str]]:
    """A row for a scenario. A series also gets one for its second half, which tuning never saw."""
    if case in SCENARIOS:
        runs, estimates = measure(SCENARIOS[case], options.steps, options)
        return [[case, *earning_cells(runs, "whole"), *interval_cells(estimates)]]
    series = read_table(options.data / f"{case}.csv")
    scenario = Scenario(case, partial(Recorded, series, -1.0 if case in COSTS else 1.0))
    runs, _ = measure(scenario, len(series.rewards) - LATEST_START, options)
    return [
        [case, *earning_cells(runs, "whole"), "", "", ""],
        [f"{case}, second half", *earning_cells(runs, "later"), "", "", ""],
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", help="scenarios or series; default: the series")
    parser.add_argument("--data", type=Path, help=f"the folder of {'.csv, '.join(SERIES)}.csv")
    parser.add_argument("--steps", type=int, default=100_000, help="of a scenario")
    parser.add_argument("--delay", type=int, default=0)
    parser.add_argument("--seeds", type=int, default=40)
    parser.add_argument("--river-seeds", type=int, default=5, help="the first so many seeds")
    parser.add_argument("--peer", action="append", choices=RIVER, help="default: all")
    options = parser.parse_args()
    cases = options.cases or SERIES
    if unknown := set(cases) - {*SCENARIOS, *SERIES}:
        parser.error(f"no scenario or series is named {', '.join(sorted(unknown))}")
    if options.data is None and set(cases) & set(SERIES):
        parser.error("a real series needs --data")
    header = ["Case", "tracker", "Best fixed", "Lead", "river's best", "Lead"]
    rows = [row for case in cases for row in compare(case, options)]
    print(table([*header, "Covered", "Width", "Bias"], rows))


if __name__ == "__main__":
    main()
