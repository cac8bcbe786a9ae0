"""Draws a world from a seed, by mixing traits. It depends on nothing that a player does."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np

from benchmarks.gauntlet import load
from benchmarks.gauntlet.family import Run
from benchmarks.gauntlet.players import Floats, Ints
from benchmarks.gauntlet.traffic import SUCCESSES, Delay, Payout, Traffic


@dataclass
class RandomWorld:
    """Only the last `scored` steps count, so that a long calm does not hide what follows it."""

    rate: float
    levels: Floats
    trials: Ints
    scored: int
    traits: list[str] = field(default_factory=list)
    step_seconds: int = 1
    parts: int = 1
    payout: Payout = SUCCESSES
    table: dict[str, Any] = field(default_factory=dict)
    limit: Callable[[], load.Limit] | None = None
    quota_shares: Floats | None = None
    slopes: Floats | None = None
    delay: Delay | None = None

    def play(self, run: Run) -> float:
        """The level that a request was due to earn."""
        player = run.player(
            self.levels.shape[1],
            step_seconds=self.step_seconds,
            is_binary=self.payout == SUCCESSES,
            table=self.table,
        )
        limit = self.limit and self.limit()
        traffic = Traffic(player, self.payout, limit=limit, slopes=self.slopes, delay=self.delay)
        return self._mean(traffic.play(self.levels, self.trials, self.parts).earned)

    def oracle(self) -> float:
        """What the best weights for each step's levels would earn. Its arms never start cold."""
        levels = self.levels[-self.scored :]
        if self.slopes is not None:
            return self._mean(load.best_under_slopes(levels, self.slopes))
        if self.quota_shares is not None:
            return self._mean(load.best_under_quotas(levels, self.quota_shares))
        return self._mean(levels.max(1))

    def _mean(self, by_step: Floats) -> float:
        return float(np.average(by_step[-self.scored :], weights=self.trials[-self.scored :]))


class _Dice:
    def __init__(self, seed: int) -> None:
        self.rng = np.random.default_rng([seed, 3])

    def has(self, chance: float) -> bool:
        return self.rng.random() < chance

    def between(self, low: float, high: float) -> float:
        """Each factor of ten is as likely as any other."""
        return math.exp(self.rng.uniform(math.log(low), math.log(high)))


def generate(seed: int, longest: float = math.inf) -> RandomWorld:
    dice = _Dice(seed)
    rng = dice.rng
    rate, arms = dice.between(0.1, 10_000), round(2 * 100 ** (rng.random() ** 3))
    steps = int(min(longest, 3000 if rate < 1 else 800))
    # A step of many arms is costly, so their calm is shorter.
    calm = int(min(longest, dice.between(100, 60_000 / arms))) if dice.has(0.3) else 0
    trials = rng.poisson(rate, calm + steps)
    trials[-1] = max(trials[-1], 1)
    world = RandomWorld(rate, np.empty((calm + steps, arms)), trials, steps + min(calm, steps))
    world.traits += [f"{_rounded(rate)} trials a step", f"{arms} arms"]

    usual, gap = _add_rewards(dice, world), dice.between(0.05, 1)
    logits = np.tile(math.log(usual / (1 - usual)) + rng.normal(0, gap, arms), (calm + steps, 1))
    world.traits.append(f"gaps of {gap:.2f}")
    if calm:
        logits[calm:, rng.choice(np.argsort(logits[0])[:-1])] = logits[0].max() + gap
        world.traits.append(f"a new leader after {calm:,} calm steps")
    _add_swings(dice, world, logits[calm:], gap)
    world.levels[:] = 1 / (1 + np.exp(-logits))

    kind = rng.choice(["slopes", "window", "bucket", "cold"]) if dice.has(0.35) else None
    if kind == "cold" or dice.has(0.3):
        _add_outages(dice, world, world.levels[calm:], is_total=kind == "cold" or dice.has(0.5))
    if kind:
        _add_load(dice, world, kind)
    if dice.has(0.3):
        _add_delay(dice, world)
    return world


def _add_rewards(dice: _Dice, world: RandomWorld) -> float:
    """Gives the usual level."""
    kind = dice.rng.choice(["reliable", "even", "rare", "amounts", "graded"])
    usual = {
        "reliable": 1 - dice.between(0.005, 0.2),
        "rare": dice.between(0.001, 0.1),
        "amounts": dice.between(0.005, 0.3),
    }.get(kind, dice.rng.uniform(0.2, 0.8))
    if kind not in ("amounts", "graded"):
        world.traits.append(f"{usual:.1%} succeed")
        return usual
    scale, spread = dice.between(1e-4, 1e6), dice.between(0.03, 1)
    world.payout = Payout(str(kind), scale, spread)
    # Users declare a range with room to spare. This one holds all but 1 reward in 10⁹ at most.
    world.table = {"reward": {"max": scale * dice.between(300, 30_000), "out_of_range": "clip"}}
    world.traits.append(
        f"{usual:.1%} pay about {_rounded(scale)}"
        if kind == "amounts"
        else f"rewards of {_rounded(scale * usual)} ± {spread:.0%}"
    )
    return usual


def _add_swings(dice: _Dice, world: RandomWorld, logits: Floats, gap: float) -> None:
    """Each has a part that is common to all arms, and a part of each arm's own."""
    rng, (steps, arms) = dice.rng, logits.shape
    if dice.has(0.35):
        memory, own, common = dice.between(10, 1000), gap * dice.between(0.3, 2), rng.random()
        kept, drift = math.exp(-1 / memory), np.zeros(arms)
        shocks = rng.normal(0, own, (steps, arms)) + rng.normal(0, common * own, (steps, 1))
        for row, shock in zip(logits, shocks * math.sqrt(1 - kept**2), strict=True):
            drift = kept * drift + shock
            row += drift
        world.traits.append(f"drift over {memory:.0f} steps")
    if dice.has(0.25):
        if dice.has(0.5):
            world.step_seconds, period = 3600, rng.choice([24, 168])
            world.traits.append(f"hourly steps, a cycle of {period}")
        else:
            period = dice.between(20, 600)
            world.traits.append(f"a cycle of {period:.0f} steps")
        angles = 2 * np.pi * np.arange(steps)[:, None] / period
        own = gap * dice.between(0.3, 2) * np.sin(angles + rng.uniform(0, 2 * np.pi, arms))
        logits += own + rng.random() * np.sin(angles)


def _add_outages(dice: _Dice, world: RandomWorld, levels: Floats, *, is_total: bool) -> None:
    """Half of them strike the arm that is best at the time."""
    rng, (steps, arms) = dice.rng, levels.shape
    count, length = rng.integers(1, 7), dice.between(5, 200)
    left = 0 if is_total else rng.uniform(0.05, 0.7)
    for start in np.sort(rng.integers(steps, size=count)):
        arm = levels[start].argmax() if dice.has(0.5) else rng.integers(arms)
        levels[start : start + rng.geometric(1 / length), arm] *= left
    world.traits.append(f"outages of {length:.0f} steps to {left:.0%}")
    world.parts = _parts(world)


def _add_load(dice: _Dice, world: RandomWorld, kind: str) -> None:
    rng, arms = dice.rng, world.levels.shape[1]
    if kind == "slopes":
        world.slopes = dice.between(0.03, 0.6) * rng.uniform(0.5, 1.5, arms)
        world.traits.append(f"slopes of {world.slopes.mean():.2f}")
        return
    world.parts = _parts(world)
    if kind == "cold":
        start = max(1, world.rate * dice.between(0.02, 0.3))
        world.limit = partial(load.ColdStart, arms, start, dice.between(0.02, 0.3))
        world.traits.append("cold starts")
        return
    shares = dice.between(1.2 / arms, 0.9) * rng.uniform(0.85, 1.15, arms)
    steps = round(dice.between(1, 100))
    if kind == "window":  # It holds a whole number of requests.
        shares = np.ceil(shares * world.rate * steps) / (world.rate * steps)
    limit = load.Window if kind == "window" else load.Bucket
    world.limit, world.quota_shares = partial(limit, shares * world.rate, steps), shares
    world.traits.append(f"quotas of {shares.mean():.0%} by a {kind} of {steps} steps")


def _add_delay(dice: _Dice, world: RandomWorld) -> None:
    mean, amends = dice.between(1, 100), world.payout.kind != "graded" and dice.has(0.5)
    arms = world.levels.shape[1]
    factors = dice.rng.choice([0.3, 1, 3], arms) if dice.has(0.5) else np.ones(arms)
    world.delay = Delay.exponential(mean * factors, 4, amends=amends)
    kind = "amendments" if amends else "rewards"
    world.traits.append(f"{kind} {mean:.0f} steps late{', by arm' if np.ptp(factors) else ''}")


def _parts(world: RandomWorld) -> int:
    return 3 if world.rate >= 10 else 1


def _rounded(number: float) -> str:
    return np.format_float_positional(number, 2, fractional=False, trim="-")
