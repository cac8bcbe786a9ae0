"""remix-auto's regret beside Thompson sampling's, and how honest its intervals and verdicts are.

Run from the project's root: python -m benchmarks.regret.arms --help
"""

import argparse
import math
from functools import partial
from statistics import fmean, median

import numpy as np
from msgspec import Struct

from benchmarks.regret import harness
from benchmarks.regret.arm_yardsticks import all_seeing_regret, thompson_regrets
from benchmarks.regret.harness import Outcome, average, ratio, table
from benchmarks.regret.peers import RIVER
from stream_agent.offline.simulate.scenarios import arms
from stream_agent.offline.simulate.scenarios.arms import (
    DrawnArms,
    alike,
    independent,
    sticky,
    swinging,
)
from stream_agent.offline.simulate.scenarios.base import Scenario
from stream_agent.policies.base import NoOptions
from stream_agent.policies.remix_auto import RemixAuto

FIRST_SEED = 1000
"""remix-auto was tuned on seeds below this one."""


def _latency(rng: np.random.Generator, mean: float, steps: int) -> arms.Series:
    """Log-normal latencies that swing over 50 steps, as a small part of a wide range."""
    swing, noise = rng.spawn(2)
    logs = 0.3 * arms.autoregression(swing, 50, steps) + 0.4 * noise.standard_normal(steps)
    return 1 - (1 - mean) * np.exp(logs - 0.5**2 / 2)


UNTUNED = {
    "latency": alike("100, 110 and 130 ms in a range of 10 s", _latency, (0.99, 0.989, 0.987)),
    "conversion": alike(
        "3%, 2.4% and 2%, with a common cycle", arms.cycling(0.015, 1440), (0.03, 0.024, 0.02)
    ),
    "mixed": Scenario(
        "Twelve arms, with streaks of 3 to 300 steps",
        partial(DrawnArms, [(0.7 - 0.03 * n, sticky((30, 300, 3)[n % 3])) for n in range(12)]),
    ),
}
VERDICTS = {
    "equal-iid": alike("Two equal arms", independent, (0.5, 0.5)),
    "equal-sticky": alike("Two equal arms with streaks", sticky(100), (0.5, 0.5)),
    "equal-ar": alike("Two equal arms with swings", swinging(0.2, 500), (0.5, 0.5)),
    "60-50": alike("60% and 50%", independent, (0.6, 0.5)),
    "sticky-wide": alike("80%, 50% and 40%, with streaks", sticky(100), (0.8, 0.5, 0.4)),
}
SCENARIOS = arms.SCENARIOS | UNTUNED | VERDICTS


class Audit(Struct):
    """One run of remix-auto, whose report was read each time the steps had grown by 30%.

    `covered` is the fraction of the final intervals that hold their arm's true mean.
    """

    outcome: Outcome
    all_seeing: float
    covered: float
    best_covered: bool
    wrong_at_end: bool
    ever_wrong: bool
    first_right: float


def audit(world: DrawnArms, seed: int, steps: int, delay: int) -> Audit:
    policy = RemixAuto(world.space, NoOptions(), seed, None)
    winners: dict[int, str | None] = {}
    looks = {round(steps / 1.3**back) for back in range(int(math.log(steps / 100, 1.3)) + 1)}
    outcome = harness.play(
        policy,
        world,
        steps,
        delay,
        looks,
        lambda step: winners.update({step: policy.report().winner}),
    )
    estimates = policy.report().arms
    covered = {arm: each.low <= world.mean(arm) <= each.high for arm, each in estimates.items()}
    # Between equal arms, every winner is wrong.
    tied = [world.mean(arm) for arm in estimates].count(world.mean(world.best_arm)) > 1
    right = [step for step, arm in winners.items() if arm == world.best_arm and not tied]
    wrong = [step for step, arm in winners.items() if arm is not None and step not in right]
    return Audit(
        outcome,
        all_seeing_regret(world),
        fmean(covered.values()),
        covered[world.best_arm],
        steps in wrong,
        bool(wrong),
        min(right, default=math.inf),
    )


def compare(scenario: str, options: argparse.Namespace) -> dict[str, str]:
    """One row of the table. Each ratio is over the seeds that both sides played."""
    seeds = range(FIRST_SEED, FIRST_SEED + options.seeds)
    build = partial(SCENARIOS[scenario].build, steps=options.steps)
    audits = [audit(build(seed), seed, options.steps, options.delay) for seed in seeds]
    ours = [each.outcome.regret for each in audits]
    row = {"Scenario": scenario, "Regret": f"{average(ours):.0f}"}
    if scenario not in VERDICTS:
        thompson = thompson_regrets(map(build, seeds), options.delay)
        row["Thompson"] = f"{average(thompson):.0f}"
        row["Ours ÷ Thompson"] = f"{ratio(ours, thompson):.2f}"
        all_seeing = [each.all_seeing for each in audits]
        row["All-seeing ÷ Thompson"] = f"{ratio(all_seeing, thompson).value:.2f}"
    if options.river_seeds and scenario not in VERDICTS:
        shared = seeds[: options.river_seeds]
        peer = RIVER[options.peer]
        runs = harness.run(peer, SCENARIOS[scenario], shared, options.steps, options.delay)
        theirs = [run.regret for run in runs]
        earned = fmean(each.outcome.mean_reward for each in audits[: len(shared)])
        row[options.peer] = f"{average(theirs):.0f}"
        row["Ours ÷ river"] = f"{ratio(ours[: len(shared)], theirs):.2f}"
        row["Earned, ours / river"] = f"{earned:.3f} / {fmean(r.mean_reward for r in runs):.3f}"
    named = median(each.first_right for each in audits)
    return row | {
        "Covered": f"{fmean(each.covered for each in audits):.1%}",
        "Best arm covered": f"{fmean(each.best_covered for each in audits):.1%}",
        "Wrong winner at the end": f"{fmean(each.wrong_at_end for each in audits):.1%}",
        "At any look": f"{fmean(each.ever_wrong for each in audits):.1%}",
        "Median step of the verdict": f"{named:.0f}" if math.isfinite(named) else "later",
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("scenarios", nargs="*", help=f"default: all of {', '.join(SCENARIOS)}")
    parser.add_argument("--steps", type=int, default=100_000)
    parser.add_argument("--delay", type=int, default=0)
    parser.add_argument("--seeds", type=int, default=20)
    parser.add_argument("--river-seeds", type=int, default=0, help="each takes seconds")
    parser.add_argument("--peer", choices=RIVER, default="river Thompson")
    options = parser.parse_args()
    if unknown := set(options.scenarios) - SCENARIOS.keys():
        parser.error(f"no scenario is named {', '.join(sorted(unknown))}")
    if options.steps < 100:
        parser.error("--steps must be at least 100")
    rows = [compare(scenario, options) for scenario in options.scenarios or SCENARIOS]
    header = list(max(rows, key=len))
    print(table(header, [[row.get(column, "") for column in header] for row in rows]))


if __name__ == "__main__":
    main()
