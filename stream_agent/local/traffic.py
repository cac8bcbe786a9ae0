"""The demo's traffic: a year of real departures, and a simulated market."""

import asyncio
import csv
import itertools
import math
from collections.abc import Iterator
from importlib.resources import files
from statistics import fmean
from typing import Any, Protocol

import numpy as np

from stream_agent.client import AsyncClient

IN_FLIGHT = 8
_VISITORS = 25
_CARRY_OVER = 0.2


class World(Protocol):
    """Answers each arm with a reward. `truth` says, for comparison, what hindsight would choose."""

    @property
    def default(self) -> Any: ...
    @property
    def truth(self) -> str: ...
    def pull(self, arm: Any) -> float: ...


class Airports:
    """One hour of 2013 a step, and from the top again after the last."""

    default = "EWR"

    def __init__(self) -> None:
        lines = files(__package__).joinpath("flights_airport.csv").read_text("utf-8").splitlines()
        hours = [
            {airport: float(share) for airport, share in row.items() if airport != "time"}
            for row in csv.DictReader(lines)
        ]
        self.hours = len(hours)
        self._next: Iterator[dict[str, float]] = itertools.cycle(hours)
        means = {airport: fmean(hour[airport] for hour in hours) for airport in hours[0]}
        self.truth = "the year's means: " + ", ".join(f"{k} {v:.3f}" for k, v in means.items())

    def pull(self, arm: str) -> float:
        return next(self._next)[arm]


class Market:
    """Visitors buy by the price that they remember, which follows the real one with a lag."""

    def __init__(self) -> None:
        self.default = {"price": 10.0}
        self._remembered = self.default["price"]
        self._rng = np.random.default_rng(0)
        best = max((cents / 100 for cents in range(100, 2000, 5)), key=lambda p: p * _demand(p))
        self.truth = f"the best price is {best:.2f}, which earns {best * _demand(best):.2f}"

    def pull(self, arm: dict[str, float]) -> float:
        self._remembered += _CARRY_OVER * (arm["price"] - self._remembered)
        return arm["price"] * self._rng.binomial(_VISITORS, _demand(self._remembered)) / _VISITORS


def _demand(price: float) -> float:
    return 0.9 / (1 + math.exp((price - 9) / 2))


def demo_worlds() -> dict[str, World]:
    """The world behind each experiment of demo.toml."""
    return {"airport": Airports(), "airport-now": Airports(), "price": Market()}


async def play(
    client: AsyncClient, experiment: str, world: World, steps: float, pause: float = 0.0
) -> None:
    """Ask for decisions, a few at a time, and report what each earns, until `steps` are played."""
    while steps > 0:
        asked = int(min(IN_FLIGHT, steps))
        requests = (client.request(experiment, world.default, timeout=10) for _ in range(asked))
        decided = [each for each in await asyncio.gather(*requests) if not each.is_default]
        for decision in sorted(decided, key=lambda each: each.step or 0):
            client.reward(decision, world.pull(decision.arm))
        steps -= len(decided)
        await asyncio.sleep(pause if decided else 1.0)
