"""The demo's traffic: a gateway outage, real departures, and a simulated market."""

import asyncio
import csv
import itertools
import math
import random
from collections import Counter
from collections.abc import Callable, Coroutine, Iterator, Mapping
from functools import partial
from importlib.resources import files
from typing import Any

import numpy as np

from stream_agent.client import AsyncClient
from stream_agent.engine.spec import Spec
from stream_agent.local.routers import Fixed, Fleet, Report, Router

NAMES = ("gateway", "airport", "price")
AGENT = "stream-agent"
IN_FLIGHT = 8
_VISITORS = 25
_CARRY_OVER = 0.2
_TICK_SECONDS = 0.05
_SERVERS = 10


class Following:
    """The agent's client, as a Router."""

    def __init__(self, client: AsyncClient, experiment: str, default: str) -> None:
        self._client, self._experiment, self._default = client, experiment, default

    def route(self) -> tuple[str, Report]:
        decision = self._client.decision(self._experiment, self._default)
        return decision.arm, partial(self._client.reward, decision)


class Race:
    """Gives the same requests, with the same luck, to the agent and to each rival."""

    def __init__(self, rivals: dict[str, Router], rng: random.Random) -> None:
        self.requests = 0
        self.successes = Counter(dict.fromkeys([AGENT, *rivals], 0))
        self._rivals, self._rng = rivals, rng

    def run(self, agent: Router, chances: dict[str, float], requests: int) -> Counter[str]:
        """Returns the agent's requests by arm."""
        routed: Counter[str] = Counter()
        for _ in range(requests):
            luck = self._rng.random()
            for name, router in ({AGENT: agent} | self._rivals).items():
                arm, report = router.route()
                report(success := luck < chances[arm])
                self.successes[name] += success
                routed[arm] += name == AGENT
        self.requests += requests
        return routed


class Gateways:
    """200 payments a second. The best gateway fails for a quarter of each `seconds`."""

    APPROVAL = (("adyen", 0.90), ("stripe", 0.98), ("worldpay", 0.80))
    BEST = "stripe"

    def __init__(self, seconds: float) -> None:
        arms, rng = [arm for arm, _ in self.APPROVAL], random.Random(0)
        rivals: dict[str, Router] = {
            f"circuit breakers, {_SERVERS} servers": Fleet(arms, _SERVERS, rng),
            "an even split": Fixed(arms, rng),
            f"always {self.BEST}": Fixed([self.BEST], rng),
        }
        self.race = Race(rivals, rng)
        self.ticks: list[tuple[float, bool]] = []
        """Of this round, the best gateway's share of each tick, and whether it was down."""
        self.length = max(4, round(seconds / _TICK_SECONDS))

    async def play(self, client: AsyncClient, experiment: str, pause: float) -> None:
        agent, clock = Following(client, experiment, "adyen"), asyncio.get_running_loop().time
        started, payments = clock(), round(200 * _TICK_SECONDS)
        for tick in itertools.count():
            place = tick % self.length
            is_down = 0.4 <= place / self.length < 0.65
            chances = dict(self.APPROVAL) | ({self.BEST: 0.0} if is_down else {})
            routed = self.race.run(agent, chances, payments)
            self.ticks[place : place + 1] = [(routed[self.BEST] / payments, is_down)]
            await asyncio.sleep(started + (tick + 1) * _TICK_SECONDS - clock())


class Airports:
    """One hour of 2013 a step, and from the top again after the last."""

    FLIGHTS = 200
    """An hour's trials. It is the experiment's `step.rewards`."""

    def __init__(self) -> None:
        lines = files(__package__).joinpath("flights_airport.csv").read_text("utf-8").splitlines()
        hours = [
            (row.pop("time"), {airport: float(share) for airport, share in row.items()})
            for row in csv.DictReader(lines)
        ]
        self._hours: Iterator[tuple[str, dict[str, float]]] = itertools.cycle(hours)
        arms, rng = list(hours[0][1]), random.Random(0)
        rivals: dict[str, Router] = {f"always {arm}": Fixed([arm], rng) for arm in arms}
        self.race = Race(rivals | {"an even split": Fixed(arms, rng)}, rng)
        self.time = ""

    async def play(self, client: AsyncClient, experiment: str, pause: float) -> None:
        agent = Following(client, experiment, "EWR")
        for time, chances in self._hours:
            self.time = time
            playing = client.decision(experiment, "EWR")
            self.race.run(agent, chances, self.FLIGHTS)
            # An hour lasts until the worker has answered it, however fast the machine is.
            await client.next_decision(experiment, "EWR", after=playing, timeout=2)
            await asyncio.sleep(pause)

    def pull(self, arm: str) -> float:
        return next(self._hours)[1][arm]


class Shop:
    """Visitors buy by the price that they remember, which follows the real one with a lag."""

    def __init__(self) -> None:
        self._remembered = 10.0
        self._rng = np.random.default_rng(0)
        best = max((cents / 100 for cents in range(100, 2000, 5)), key=lambda p: p * _demand(p))
        self.truth = f"the best price is {best:.2f}, which earns {best * _demand(best):.2f}"

    async def play(self, client: AsyncClient, experiment: str, pause: float) -> None:
        await play_on_request(client, experiment, {"price": 10.0}, self.pull, pause)

    def pull(self, arm: dict[str, float]) -> float:
        self._remembered += _CARRY_OVER * (arm["price"] - self._remembered)
        return arm["price"] * self._rng.binomial(_VISITORS, _demand(self._remembered)) / _VISITORS


def _demand(price: float) -> float:
    return 0.9 / (1 + math.exp((price - 9) / 2))


async def play_on_request(
    client: AsyncClient, experiment: str, default: Any, pull: Callable[[Any], float], pause: float
) -> None:
    """Ask for decisions, a few at a time, and report what each earns."""
    while True:
        requests = (client.request(experiment, default, timeout=10) for _ in range(IN_FLIGHT))
        decided = [each for each in await asyncio.gather(*requests) if not each.is_default]
        for decision in sorted(decided, key=lambda each: each.step or 0):
            client.reward(decision, pull(decision.arm))
        await asyncio.sleep(pause if decided else 1.0)


class Worlds:
    """The world behind each experiment of demo.toml. Each plays until it is cancelled."""

    def __init__(self, seconds: float) -> None:
        self.gateway, self.airport, self.price = Gateways(seconds), Airports(), Shop()

    def players(
        self, client: AsyncClient, specs: Mapping[str, Spec], pause: float
    ) -> list[Coroutine[None, None, None]]:
        """One for each of these experiments that the demo knows."""
        players = []
        for name, spec in specs.items():
            if name in ("airport", "airport-now") and spec.step.on_request:
                players.append(play_on_request(client, name, "EWR", Airports().pull, pause))
            elif name in NAMES:
                players.append(getattr(self, name).play(client, name, pause))
        return players
