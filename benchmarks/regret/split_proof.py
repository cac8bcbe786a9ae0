"""How often `split` names a false winner, how soon a true one, and how well its intervals cover.

Run from the project's root: python -m benchmarks.regret.split_proof --help
"""

import argparse
from collections.abc import Callable, Iterator
from functools import partial
from statistics import fmean, median

import numpy as np

from benchmarks.regret import split_worlds as worlds
from benchmarks.regret.harness import table
from benchmarks.regret.split import FIRST_SEED
from benchmarks.regret.split_players import SplitPlayer, draw
from benchmarks.regret.split_worlds import Cells
from stream_agent.engine.split.gain import Gain

World = Callable[[np.random.Generator, int], tuple[Cells, list[float]]]
"""Gives the cells for a number of steps, and each arm's long-run mean."""


def steady(means: list[float], rng: np.random.Generator, steps: int) -> tuple[Cells, list[float]]:
    return np.tile(means, (steps, 1)), means


def streaky(
    means: list[float], swing: float, hold: float, rng: np.random.Generator, steps: int
) -> tuple[Cells, list[float]]:
    arms = [worlds.sticky(rng, steps, hold, mean - swing, mean + swing) for mean in means]
    return np.column_stack(arms), means


def outages(rng: np.random.Generator, steps: int) -> tuple[Cells, list[float]]:
    healthy = np.linspace(0.88, 0.95, 5)
    return worlds.outages(rng)[:steps], ((600 * healthy + 60 * 0.05) / 660).tolist()


def first_winner(world: World, steps: int, even: bool, seed: int) -> tuple[int, str] | None:
    """The first step at which there is a winner, at 20 trials a step, and its name."""
    rng = np.random.default_rng(seed)
    cells, _ = world(rng, steps)
    player = SplitPlayer(2, seed)
    for step, row in enumerate(cells.tolist(), 1):
        weights = [0.5, 0.5] if even else player.weigh(20)[0]
        player.learn(weights, *draw(rng, 20, weights, row), 0)
        if winner := player.policy.winner():
            return step, winner
    return None


def false_winners(seeds: range) -> Iterator[list[str]]:
    yield ["Two equal arms, read at each of 1,500 steps", "Even split", "Its own weights"]
    cases: dict[str, World] = {
        "Independent": partial(steady, [0.5, 0.5]),
        "0.3 or 0.7, held for 20 steps": partial(streaky, [0.5, 0.5], 0.2, 20),
        "0.45 or 0.55, held for 100 steps": partial(streaky, [0.5, 0.5], 0.05, 100),
        "0 or 1, held for 100 steps": partial(streaky, [0.5, 0.5], 0.5, 100),
    }
    for name, world in cases.items():
        rates = [
            fmean(first_winner(world, 1500, even, seed) is not None for seed in seeds)
            for even in (True, False)
        ]
        yield [name, *(f"{rate:.1%}" for rate in rates)]


def true_winners(seeds: range) -> Iterator[list[str]]:
    yield ["60% against 50%, for at most 40,000 trials", "Median trials", "Decided", "Wrong"]
    for name, even in (("Even split", True), ("Its own weights", False)):
        found = [first_winner(partial(steady, [0.6, 0.5]), 2000, even, seed) for seed in seeds]
        trials = median(20 * each[0] if each else float("inf") for each in found)
        wrong = sum(each[1] != "arm-0" for each in found if each)
        yield [name, f"{trials:,.0f}", f"{fmean(map(bool, found)):.0%}", str(wrong)]


def intervals(world: World, steps: int, trials: int, shadow: bool, seed: int) -> list[list[tuple]]:
    """(truth, low, high) for each arm's mean, and for the gain over an even split.

    In shadow mode the traffic follows the even split, and the gain is the projected one.
    """
    rng = np.random.default_rng(seed)
    cells, means = world(rng, steps)
    player, gain, gained = SplitPlayer(len(means), seed), Gain(), 0.0
    baseline = dict.fromkeys(player.names, 1 / len(means))
    for row in cells.tolist():
        own, _ = player.weigh(trials)
        gained += (np.dot(own, row) - fmean(row)) / steps
        weights = [*baseline.values()] if shadow else own
        player.learn(weights, *draw(rng, trials, weights, row), 0)
        for each in player.trials:
            gain.add(each, baseline, player.split.weights, player.split.expected)
        gain.end_step()
    arms = zip(means, player.policy.report().arms.values(), strict=True)
    _, *ends = (gain.projected() if shadow else gain.earned()) or (0.0, -1.0, 1.0)
    return [[(mean, arm.low, arm.high) for mean, arm in arms], [(gained, *ends)]]


def coverage(seeds: range) -> Iterator[list[str]]:
    yield ["Case", "Means covered", "Median width", "Gain covered", "Median width"]
    three = partial(steady, [0.55, 0.5, 0.45])
    cases: dict[str, tuple[World, int, int, bool]] = {
        "0.55, 0.5 and 0.45": (three, 100, 20, False),
        "The same": (three, 1000, 200, False),
        "The same with few trials": (three, 1000, 1, False),
        "The same in shadow mode": (three, 300, 200, True),
        "0.99, 0.98 and 0.95": (partial(steady, [0.99, 0.98, 0.95]), 500, 200, False),
        "1.2%, 1% and 0.8%": (partial(steady, [0.012, 0.01, 0.008]), 500, 200, False),
        "Streaks of 20 steps": (partial(streaky, [0.55, 0.5, 0.45], 0.2, 20), 1000, 200, False),
        "Streaks of 100 steps": (partial(streaky, [0.55, 0.5, 0.45], 0.2, 100), 1000, 200, False),
        "outages": (outages, 2000, 200, False),
    }
    for name, (world, steps, trials, shadow) in cases.items():
        runs = [intervals(world, steps, trials, shadow, seed) for seed in seeds]
        row = [f"{name}, {steps:,} steps of {trials}"]
        for part in zip(*runs, strict=True):
            found = [each for run in part for each in run]
            row.append(f"{fmean(low <= truth <= high for truth, low, high in found):.1%}")
            row.append(f"{median(high - low for _, low, high in found):.3f}")
        yield row


PARTS = {part.__name__: part for part in (false_winners, true_winners, coverage)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", help=f"of: {', '.join(PARTS)}")
    parser.add_argument("--seeds", type=int, default=20)
    parser.add_argument("--first-seed", type=int, default=FIRST_SEED)
    options = parser.parse_args()
    if unknown := set(options.parts) - set(PARTS):
        parser.error(f"no part is named {', '.join(sorted(unknown))}")
    for name in options.parts or PARTS:
        header, *rows = PARTS[name](range(options.first_seed, options.first_seed + options.seeds))
        print(table(header, rows), end="\n\n", flush=True)


if __name__ == "__main__":
    main()
