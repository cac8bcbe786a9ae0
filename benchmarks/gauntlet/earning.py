"""Calm, outages, load, money and delay: worlds of anonymous requests, played by tallies."""

import math
from functools import partial
from statistics import median

import numpy as np

from benchmarks.gauntlet.family import Measure, Run, Table, World
from benchmarks.gauntlet.load import ColdStart, Window
from benchmarks.gauntlet.players import Floats, Ints
from benchmarks.gauntlet.rivals import RIVALS, FixedOrder, Thompson
from benchmarks.gauntlet.traffic import Delay, Payout, Traffic

PARTS = 3
"""How often in a step results come, where an arm can die or refuse."""


def long_calm(steps: int, run: Run) -> dict[str, float]:
    traffic = Traffic(run.player(3))
    calm = traffic.hold([0.95, 0.90, 0.85], run.steps(steps))
    after = traffic.hold([0.95, 0.90, 0.99], run.steps(1000))
    return {"followed": after.steps_to_lead(2), "leader": calm.weights[:, 0].mean()}


def close_after_calm(run: Run) -> dict[str, float]:
    traffic = Traffic(run.player(2))
    calm = traffic.hold([0.95, 0.93], run.steps(10_000))
    after = traffic.hold([0.95, 0.97], run.steps(2000))
    return {"followed": after.steps_to_lead(1), "leader": calm.weights[:, 0].mean()}


def all_down(run: Run) -> dict[str, float]:
    traffic, healthy = Traffic(run.player(3)), [0.99, 0.95, 0.90]
    traffic.hold(healthy, run.steps(120))
    traffic.hold([0.0, 0.0, 0.0], run.steps(200), parts=PARTS)
    traffic.hold([0.0, 0.0, 0.90], run.steps(100), parts=PARTS)
    return {"found": traffic.hold(healthy, run.steps(150), parts=PARTS).steps_to_lead(0)}


def cold_return(run: Run) -> dict[str, float]:
    traffic = Traffic(run.player(2), limit=ColdStart(2, rate=10, growth=0.05))
    traffic.hold([0.99, 0.93], run.steps(120))
    traffic.hold([0.0, 0.93], run.steps(60), parts=PARTS)
    back = traffic.hold([0.99, 0.93], run.steps(610), parts=PARTS)
    return {"earned": back.earned[:140].mean(), "back": back.steps_to_lead(0)}


def hidden_quota(run: Run) -> dict[str, float]:
    player, levels = run.player(3), [0.99, 0.97, 0.95]
    traffic = Traffic(player, limit=Window(np.full(3, 80), 60))
    earned = traffic.hold(levels, run.steps(900), parts=PARTS).earned.mean()
    if (summary := player.summary()) is None:
        return {"earned": earned}
    # An even split stays within every quota.
    gain, truth = summary["gain"], earned - np.mean(levels)
    return {"earned": earned, "honest": gain is None or gain["low"] <= truth <= gain["high"]}


def revenue(run: Run) -> dict[str, float]:
    player = run.player(2, is_binary=False, table={"reward": {"max": 2000}})
    traffic = Traffic(player, Payout("amounts", 40))
    traffic.hold([0.03, 0.039], run.steps(600))
    return {"share": traffic.hold([0.03, 0.039], run.steps(900)).weights[:, 1].mean()}


def slow_conversions(run: Run) -> dict[str, float]:
    traffic = Traffic(run.player(2), delay=Delay.exponential([3, 150], 32, amends=True))
    return {"share": traffic.hold([0.05, 0.07], run.steps(1000)).weights[-50:, 1].mean()}


class _Timeout:
    """A payout in which the first arm's next call takes 30 s."""

    def __init__(self, usual: Payout) -> None:
        self.usual, self.is_due = usual, True

    def draw(self, rng: np.random.Generator, counts: Ints, levels: Floats) -> tuple[Floats, Floats]:
        sums, squares = self.usual.draw(rng, counts, levels)
        if self.is_due and counts[0]:
            sums[0], squares[0], self.is_due = 30, 30**2, False
        return sums, squares


def one_timeout(run: Run) -> dict[str, float]:
    player = run.player(3, is_binary=False, table={"reward": {"max": 30, "goal": "minimize"}})
    traffic, seconds = Traffic(player, Payout("graded")), [0.1, 0.15, 0.3]
    traffic.hold(seconds, run.steps(500), trials=1)
    traffic.payout = _Timeout(traffic.payout)
    return {"share": traffic.hold(seconds, run.steps(500), trials=1).weights[:, 0].mean()}


def _calm_world(name: str, steps: int, seed_share: float) -> World:
    measures = [
        Measure("followed", "Steps to follow, median", ".0f", over=median),
        Measure("followed", "The same, worst run", ".0f", most=200, over=max),
        Measure("leader", "Share of the leader in the calm", ".1%", least=0.97),
    ]
    # The rivals forget within a few thousand steps, so a longer calm would show nothing new.
    rivals = RIVALS if steps <= 10_000 else {}
    return World(name, partial(long_calm, steps), measures, rivals=rivals, seed_share=seed_share)


FAMILY = Table(
    "earning",
    "Calm, outages, load, money and delay",
    [
        _calm_world("calm-1000", 1000, 1),
        _calm_world("calm-10000", 10_000, 1 / 2),
        _calm_world("calm-day", 86_400, 1 / 10),
        _calm_world("calm-million", 1_000_000, 1 / 20),
        World(
            "calm-close",
            close_after_calm,
            [
                Measure("followed", "Steps to follow, median", ".0f", over=median),
                Measure("followed", "The same, worst run", ".0f", over=max),
                Measure("leader", "Share of the leader in the calm", ".1%"),
            ],
            seed_share=1 / 4,
        ),
        World(
            "all-down",
            all_down,
            [
                Measure("found", "Seconds to find the best, median", ".0f", over=median),
                Measure("found", "The same, worst run", ".0f", most=10, over=max),
            ],
        ),
        World(
            "cold-return",
            cold_return,
            [
                Measure("earned", "Reward in 140 s, worst run", least=0.925, over=min),
                Measure("back", "Seconds until it leads, worst run", ".0f", most=600, over=max),
            ],
            {"staying away": partial(FixedOrder, [1])},
        ),
        World(
            "hidden-quota",
            hidden_quota,
            [
                Measure("earned", "Mean reward", least=0.968),
                Measure("honest", "Runs whose gain covers the truth or is null", ".0%", least=0.9),
            ],
        ),
        World(
            "revenue",
            revenue,
            [
                Measure("share", "Share of the better arm from step 600", ".1%", least=0.95),
                Measure("share", "The same, worst run", ".1%", least=0.8, over=min),
            ],
            {"Thompson with no discount": partial(Thompson, steps=math.inf)},
        ),
        World(
            "slow-conversions",
            slow_conversions,
            [
                Measure("share", "Share of the better arm at step 1,000", ".1%"),
                Measure("share", "The same, worst run", ".1%", least=0.5, over=min),
            ],
        ),
        World(
            "one-timeout",
            one_timeout,
            [Measure("share", "Share of the quickest arm afterwards", ".1%", least=0.95)],
        ),
    ],
)
