"""What a team would do in the agent's place. The demo and a benchmark play them beside it."""

import random
from collections.abc import Callable, Sequence
from typing import Protocol, TypeAlias

Report: TypeAlias = Callable[[bool], object]
"""Takes the result of one request."""

_SHUT_AT = 0.6
_AT_RANDOM = 0.02


class Router(Protocol):
    def route(self) -> tuple[str, Report]: ...


class Fixed:
    """One arm, or an even split among several."""

    def __init__(self, arms: Sequence[str], rng: random.Random) -> None:
        self._arms, self._rng = arms, rng

    def route(self) -> tuple[str, Report]:
        return self._rng.choice(self._arms), lambda _: None


class Breaker:
    """One server's circuit breaker.

    A fast average of each arm's results shuts it, and a slow one ranks the arms that are open. A
    few requests go at random, which is how it notices a recovery.
    """

    def __init__(self, arms: Sequence[str], rng: random.Random) -> None:
        self._arms, self._rng = arms, rng
        self._fast = dict.fromkeys(arms, 1.0)
        self._slow = dict.fromkeys(arms, 1.0)

    def route(self) -> tuple[str, Report]:
        arm = self._rng.choice(self._arms) if self._rng.random() < _AT_RANDOM else self._leader()
        return arm, lambda success: self._learn(arm, success)

    def _leader(self) -> str:
        fast, slow = self._fast, self._slow
        return max(self._arms, key=lambda arm: (fast[arm] > _SHUT_AT, slow[arm] + fast[arm] / 4))

    def _learn(self, arm: str, success: bool) -> None:
        is_open = self._fast[arm] > _SHUT_AT
        self._fast[arm] += (0.3 if success else 0.1) * (success - self._fast[arm])
        if is_open:
            self._slow[arm] += 0.02 * (success - self._slow[arm])


class Fleet:
    """Servers with a breaker each, behind a load balancer."""

    def __init__(self, arms: Sequence[str], servers: int, rng: random.Random) -> None:
        self._servers, self._rng = [Breaker(arms, rng) for _ in range(servers)], rng

    def route(self) -> tuple[str, Report]:
        return self._rng.choice(self._servers).route()
