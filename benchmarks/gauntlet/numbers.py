"""Worlds in which a number is tuned: a limit whose capacity changes, and a price."""

import math
from collections import Counter, defaultdict
from functools import partial
from typing import Any

import numpy as np

from benchmarks.gauntlet.family import AGENT, Measure, Run, Table, World
from benchmarks.gauntlet.players import Floats, Setup
from benchmarks.gauntlet.routers import START
from stream_agent.embedded import Agent

TRIALS = 200
VISITORS = 36_000
GRID = np.linspace(5, 40, 7)
FREE = {"min": 5, "max": 40}
SAFE = FREE | {"step": 0.5, "start": 19, "max_change": 2}
WINDOW_HOURS = 48


class Fixed:
    """Plays one value. `now` is in seconds, and the world moves it."""

    def __init__(self, value: float, setup: Setup) -> None:
        self.best, self.now = value, 0.0

    def draw(self, count: int) -> list[tuple[float, int, Any]]:
        """Each value that some of so many trials get, with their number and a receipt."""
        return [(self.best, count, None)]

    def report(self, receipt: Any, results: Floats) -> None:
        pass

    def expose(self, receipt: Any, users: range) -> None:
        pass

    def track(self, user: int, amount: float) -> None:
        pass

    def finish(self) -> None:
        pass


class Grid(Fixed):
    """Thompson sampling on the chance of a sale, drawn for each visitor. It knows the prices.

    A visitor whose order may yet come counts as having bought nothing.
    """

    def __init__(self, setup: Setup) -> None:
        super().__init__(GRID[3], setup)
        self.rng = np.random.default_rng([setup.seed, 1])
        self.seen, self.sold = np.zeros((2, len(GRID)))

    def draw(self, count: int) -> list[tuple[float, int, Any]]:
        chances = self.rng.beta(1 + self.sold, 1 + self.seen - self.sold, (count, len(GRID)))
        drawn = Counter((GRID * chances).argmax(axis=1).tolist())
        return [(GRID[place], count, place) for place, count in drawn.items()]

    def report(self, receipt: Any, results: Floats) -> None:
        self.seen[receipt] += len(results)
        self.sold[receipt] += np.count_nonzero(results)

    def expose(self, receipt: Any, users: range) -> None:
        self.seen[receipt] += len(users)

    def track(self, user: int, amount: float) -> None:
        self.sold[amount == GRID] += 1


class Search(Fixed):
    """The agent. Its parameter is `x`, and its metric `y`."""

    def __init__(self, setup: Setup) -> None:
        super().__init__(math.nan, setup)
        tables = {"experiments": {"e": {"seed": setup.seed, **setup.table}}}
        self.agent = Agent(tables, clock=lambda: START + self.now, seed=setup.seed)
        self.has_probes = "guard" in setup.table

    def draw(self, count: int) -> list[tuple[float, int, Any]]:
        draws = count if self.has_probes else 1
        decisions = [self.agent.decision("e", {"x": 0}) for _ in range(draws)]
        self.best = decisions[0].best["x"]
        by_value = {each.arm["x"]: each for each in decisions}
        drawn = Counter(each.arm["x"] for each in decisions)
        return [(x, times * count // draws, by_value[x]) for x, times in drawn.items()]

    def report(self, receipt: Any, results: Floats) -> None:
        self.agent.tally(receipt, len(results), {"y": results.sum()})

    def expose(self, receipt: Any, users: range) -> None:
        for user in users:
            self.agent.expose(self.agent.decision("e", {"x": 0}, key=user))

    def track(self, user: int, amount: float) -> None:
        self.agent.track("e", user, {"y": amount})

    def finish(self) -> None:
        health = self.agent.health()
        self.agent.close()
        if health.rewards_rejected or health.rewards_dropped or health.rewards_left_out:
            raise RuntimeError(f"the agent did not take every reward: {health}")


class Searched(World):
    def players(self) -> dict[str, Any]:
        return {AGENT: Search, **self.plain}


def limit(run: Run, *, scale: str) -> dict[str, float]:
    x = {"min": 1, "max": 200, "step": 1, "scale": scale}
    table = {"parameters": {"x": x}, "minimize": "y", "step": {"rewards": TRIALS}}
    player = run.player(0, table=table)
    phases = run.steps(run.rng.integers(400, 700)), run.steps(500), run.steps(400)
    times, latest, best, unfounded = [], {}, None, 0
    for step, capacity in enumerate(np.repeat([8, 1, 8], phases).tolist()):
        player.now = step
        ((value, count, receipt),) = player.draw(TRIALS)
        if best is not None and player.best != best:
            unfounded += latest.get(player.best, math.inf) > 1.1 * latest[best]
        best, busy = player.best, min(value, 30)
        mean = 300 / busy * max(1, busy / capacity) ** 2
        calls = np.minimum(500, run.rng.gamma(4, mean / 4, count))
        player.report(receipt, calls)
        latest[value] = calls.mean()
        times.append(calls.mean())
    _, low, after = map(np.mean, np.split(times, np.cumsum(phases[:2])))
    return {"after": after, "low": low, "unfounded": unfounded}


class Demand:
    """Successive seeds spread the price at which half of the buyers are lost over 12 to 32."""

    def __init__(self, seed: int) -> None:
        self.middle = 12 + 20 * (seed * (math.sqrt(5) - 1) / 2 % 1)
        self.most = max(price * self.chance(price) for price in np.linspace(5, 40, 351))

    def chance(self, price: float) -> float:
        return 0.08 / (1 + math.exp((price - self.middle) / 4))

    def share(self, price: float) -> float:
        return price * self.chance(price) / self.most


def price(run: Run, *, x: dict[str, float], trials: int = TRIALS, **more: Any) -> dict[str, float]:
    table = {"parameters": {"x": x}, "maximize": "y", "step": {"rewards": trials}, **more}
    player, demand = run.player(0, table=table), Demand(run.seed)
    steps, earned = run.steps(VISITORS // trials), 0.0
    for step in range(steps):
        player.now = step
        for value, count, receipt in player.draw(trials):
            player.report(receipt, value * (run.rng.random(count) < demand.chance(value)))
            earned += count * demand.share(value)
    return {"earned": earned / steps / trials}


def late_orders(run: Run) -> dict[str, float]:
    metrics = {"y": {"window": f"{WINDOW_HOURS}h"}}
    player = run.player(0, table={"parameters": {"x": FREE}, "maximize": "y", "metrics": metrics})
    demand, due, earned, users = Demand(run.seed), defaultdict(list), [], range(0)
    for hour in range(run.steps(30 * 24)):
        player.now = 3600 * (hour + 0.5)
        for order in due.pop(hour, ()):
            player.track(*order)
        season = 1 + 0.2 * math.sin(2 * math.pi * hour / 168)
        for value, count, receipt in player.draw(VISITORS // (30 * 24)):
            player.expose(receipt, users := range(users.stop, users.stop + count))
            for place in np.flatnonzero(run.rng.random(count) < season * demand.chance(value)):
                due[hour + math.ceil(run.rng.exponential(12))].append((users[place], value))
            earned += [demand.share(value)] * count
    return {"earned": np.mean(earned), "later": np.mean(earned[len(earned) // 2 :])}


def _limit(name: str, scale: str) -> World:
    measures = [
        Measure("after", "Milliseconds in the 400 steps after the return", ".0f", most=55),
        Measure("low", "Milliseconds while the capacity is 1", ".0f"),
        Measure("unfounded", "Moves of `best` that no measure backs", ".0f", most=0, over=sum),
    ]
    plain = {"staying at 8": partial(Fixed, 8)}
    return Searched(name, partial(limit, scale=scale), measures, plain, seed_share=1 / 2)


def _earned(least: float | None = None) -> list[Measure]:
    return [Measure("earned", "Share of the best revenue", least=least)]


_GRID = {"Thompson on 7 prices": Grid}
_STAY = {"staying at 19": partial(Fixed, 19)}
FAMILY = Table(
    "numbers",
    "Numbers",
    [
        _limit("limit", "linear"),
        _limit("limit-log", "log"),
        Searched("price", partial(price, x=FREE), _earned(0.95), _GRID, seed_share=3),
        Searched(
            "price-each", partial(price, x=FREE, trials=1), _earned(0.95), _GRID, seed_share=1 / 5
        ),
        Searched("price-safe", partial(price, x=SAFE), _earned(0.92), _STAY, seed_share=3),
        Searched(
            "price-share", partial(price, x=SAFE, guard={"probe_share": 0.1}), _earned(0.92), _STAY
        ),
        Searched(
            "price-late",
            late_orders,
            [*_earned(), Measure("later", "The same, from day 15")],
            _GRID,
            seed_share=1 / 5,
        ),
    ],
)
