"""hct-auto on `revenue` from a start at either end of the range, with `max_change` and without.

Run from the project's root: python -m benchmarks.regret.safe --help
"""

import argparse

from msgspec.structs import replace

from benchmarks.regret.harness import average, table
from stream_agent.offline.simulate.scenarios.curves import SCENARIOS
from stream_agent.policies.base import NoOptions
from stream_agent.policies.hct_auto import HctAuto
from stream_agent.policies.spaces import Box

FIRST_SEED = 1000


def measure(end: str, max_change: float | None, seed: int, steps: int) -> tuple[float, ...]:
    """The regret, the final best's share of the optimum, and the furthest setting from a best."""
    world = SCENARIOS["revenue"].build(seed, steps)
    assert isinstance(world.space, Box)
    price = world.space.parameters["price"]
    price = replace(price, start=getattr(price, end), max_change=max_change)
    policy = HctAuto(Box({"price": price}), NoOptions(), seed, None)
    top, regret, furthest = world.mean(world.best_arm), 0.0, 0.0
    for step in range(steps):
        choice = policy.choose()
        assert isinstance(choice.arm, dict)
        furthest = max(furthest, abs(choice.arm["price"] - policy.best()["price"]))
        regret += top - world.mean(choice.arm)
        policy.learn(choice, world.pull(step, choice.arm))
    return regret, world.mean(policy.best()) / top, furthest


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=20_000)
    parser.add_argument("--seeds", type=int, default=6)
    options = parser.parse_args()
    seeds, rows = range(FIRST_SEED, FIRST_SEED + options.seeds), []
    for end in "min", "max":
        for max_change in None, 0.1:
            runs = [measure(end, max_change, seed, options.steps) for seed in seeds]
            regrets, shares, distances = zip(*runs, strict=True)
            figures = f"{average(regrets):.0f}", f"{average(shares):.2f}", f"{min(shares):.2f}"
            rows.append([f"`{end}`", max_change or "none", *figures, f"{max(distances):.3f}"])
    header = ["Start", "`max_change`", "Regret", "Final `best` ÷ optimum", "Worst seed"]
    print(table([*header, "Furthest from `best`"], rows))


if __name__ == "__main__":
    main()
