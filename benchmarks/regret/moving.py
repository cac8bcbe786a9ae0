"""hct-auto where the optimum moves, beside discounted Thompson sampling on a grid, and AIMD.

Run from the project's root: python -m benchmarks.regret.moving --help
"""

import argparse
import math
from collections.abc import Callable, Iterable
from functools import partial
from itertools import product
from statistics import fmean, median
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

from benchmarks.regret.harness import average, ratio, table
from benchmarks.regret.moving_worlds import CAPACITY, SLOW, SUDDEN, TUNED_ON, Build, World
from stream_agent.policies.base import NoOptions
from stream_agent.policies.hct_auto import HctAuto
from stream_agent.policies.spaces import Setting

HALF_LIVES = (100, 300, 1000, 3000)
DEADLINE = 300
GOOD = 0.9


class Player(Protocol):
    def play(self) -> Setting: ...

    def learn(self, reward: float, moving: float) -> None:
        """`moving` is the truth, such as the capacity. Only AIMD looks at it."""


class Ours:
    def __init__(self, world: World, seed: int) -> None:
        self._policy = HctAuto(world.space, NoOptions(), seed, None)
        self._low, self._high = world.reward_range
        self.bests: list[Setting] = []

    def play(self) -> Setting:
        self._choice = self._policy.choose()
        self.bests.append(self._policy.best())
        assert not isinstance(self._choice.arm, str)
        return self._choice.arm

    def learn(self, reward: float, moving: float) -> None:
        self._policy.learn(self._choice, (reward - self._low) / (self._high - self._low))


class DiscountedGrid:
    """Gaussian Thompson sampling on 20 to 25 cells, whose counts fade. It is told the noise."""

    def __init__(self, world: World, seed: int, half_life: int) -> None:
        dimensions = len(world.space.parameters)
        side = math.ceil(20 ** (1 / dimensions))
        points = product(((np.arange(side) + 0.5) / side).tolist(), repeat=dimensions)
        self._settings = [world.space.at(point) for point in points]
        self._sums = np.zeros((2, len(self._settings)))
        self._kept, self._noise = 0.5 ** (1 / half_life), world.noise
        self._rng = np.random.default_rng(seed)

    def play(self) -> Setting:
        counts, totals = self._sums
        counts = counts + 1e-9
        luck = self._rng.standard_normal(len(counts))
        self._cell = int((totals / counts + luck * self._noise / np.sqrt(counts)).argmax())
        return self._settings[self._cell]

    def learn(self, reward: float, moving: float) -> None:
        self._sums *= self._kept
        self._sums[:, self._cell] += 1, reward


class Aimd:
    """Adds 1 at each step, and backs off when overloaded, which it is told without noise."""

    def __init__(self, world: World, backoff: float) -> None:
        self._limit, self._backoff = world.space.at([0.5])["limit"], backoff

    def play(self) -> Setting:
        return {"limit": self._limit}

    def learn(self, reward: float, moving: float) -> None:
        overloaded = self._limit > moving
        self._limit = max(1, int(self._limit * self._backoff)) if overloaded else self._limit + 1


def play(world: World, player: Player, seed: int) -> NDArray[np.float64]:
    """The mean reward of what was played at each step."""
    luck = np.random.default_rng([seed, 1]).normal(0, world.noise, len(world.path)).tolist()
    means = []
    for moving, noise in zip(world.path, luck, strict=True):
        means.append(world.curve(moving, *player.play().values()))
        player.learn(means[-1] + noise, moving)
    return np.array(means)


def tops(world: World) -> NDArray[np.float64]:
    return np.array([world.curve(moving, *world.peak(moving)) for moving in world.path])


def sudden(worlds: dict[int, World]) -> list[str]:
    delays, shares, on_time = [], [], 0
    for seed, world in worlds.items():
        ours, moment = Ours(world, seed), world.path.index(world.path[-1])
        top = tops(world)[-1]
        played = play(world, ours, seed)[moment:] / top
        good = [
            world.curve(world.path[-1], *best.values()) >= GOOD * top
            for best in ours.bests[moment:]
        ]
        delays.append(good.index(True) if any(good) else math.inf)
        on_time += good[DEADLINE]
        shares.append(float(played[DEADLINE : DEADLINE + 100].mean()))
    return [f"{median(delays):.0f}", f"{on_time} of {len(worlds)}", f"{average(shares):.2f}"]


def slow(worlds: dict[int, World]) -> list[str]:
    def regrets(player: Callable[[World, int], Player]) -> list[float]:
        return [
            float((tops(world) - play(world, player(world, seed), seed)).sum())
            for seed, world in worlds.items()
        ]

    ours = regrets(Ours)
    grids = {life: regrets(partial(DiscountedGrid, half_life=life)) for life in HALF_LIVES}
    life = min(grids, key=lambda life: fmean(grids[life]))
    cells = [f"{average(ours):.0f}", f"{average(grids[life]):.0f}", str(life)]
    return [*cells, *(f"{ratio(ours, grids[each]):.2f}" for each in (life, HALF_LIVES[0]))]


def capacity(worlds: dict[int, World]) -> list[str]:
    def reward(player: Callable[[World, int], Player]) -> str:
        means = [play(world, player(world, seed), seed).mean() for seed, world in worlds.items()]
        return f"{average(means):.3f}"

    return [
        reward(Ours),
        reward(lambda world, _: Aimd(world, 0.5)),
        reward(lambda world, _: Aimd(world, 0.9)),
    ]


TABLES: list[tuple[dict[str, Build], Callable[[dict[int, World]], list[str]], Iterable[str]]] = [
    (
        SUDDEN,
        sudden,
        ["Median steps to 90%", "`best` at 90% at step 300", "Earned in steps 300 to 400"],
    ),
    (
        SLOW,
        slow,
        ["Regret", "Best grid", "Its half-life", "Ours ÷ best grid", "Ours ÷ half-life 100"],
    ),
    (CAPACITY, capacity, ["Mean reward", "AIMD × 0.5", "AIMD × 0.9"]),
]


def main() -> None:
    names = [*SUDDEN, *SLOW, *CAPACITY]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("scenarios", nargs="*", help=f"default: all of {', '.join(names)}")
    parser.add_argument("--steps", type=int, default=10_000)
    parser.add_argument("--seeds", type=int, default=10)
    parser.add_argument("--first-seed", type=int, default=1000, help="tuning used those below 1000")
    options = parser.parse_args()
    if unknown := set(options.scenarios) - set(names):
        parser.error(f"no scenario is named {', '.join(sorted(unknown))}")
    seeds = range(options.first_seed, options.first_seed + options.seeds)
    for builds, measure, header in TABLES:
        rows = []
        for name, build in builds.items():
            if name in (options.scenarios or names):
                worlds = {seed: build(np.random.default_rng(seed), options.steps) for seed in seeds}
                rows.append([name if name in TUNED_ON else f"{name} *", *measure(worlds)])
        if rows:
            print(table(["Scenario", *header], rows), end="\n\n", flush=True)


if __name__ == "__main__":
    main()
