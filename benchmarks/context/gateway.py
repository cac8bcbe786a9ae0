"""The gateway scenario: four providers whose success depends on the request, and one outage."""

import math
import random
from collections import deque
from itertools import product

ARMS = ("alpha", "beta", "gamma", "delta")
RATE, SECONDS, TIMEOUT = 200, 120, 2.0
CONFIG = """
[experiments.{name}]
arms = ["alpha", "beta", "gamma", "delta"]
policy = "split"
context = {{ region = "category", size = "category", tenant = "category" }}
"""

_CONTEXTS = [
    {"region": region, "size": size, "tenant": tenant}
    for region, size, tenant in product(("EU", "US"), ("small", "large"), "12")
]
_LATENCIES = {"alpha": 0.20, "beta": 0.15, "gamma": 0.25, "delta": 0.12}
_OUTAGE = 48, 72


def arrivals(seed: int) -> list[tuple[float, dict[str, str]]]:
    """Each request's time and context."""
    rng = random.Random(seed)
    return [(number / RATE, rng.choice(_CONTEXTS)) for number in range(RATE * SECONDS)]


def chance(arm: str, context: dict[str, str], beta_share: float = 0.0) -> float:
    eu, large, second = (
        context["region"] == "EU",
        context["size"] == "large",
        context["tenant"] == "2",
    )
    match arm:
        case "alpha":
            return 0.99 - 0.05 * eu
        case "beta":
            return 0.98 - 0.06 * large - 0.02 * second - max(0.0, beta_share - 0.6)
        case "gamma":
            return 0.89 + 0.10 * eu - 0.08 * large
    return 0.93 - 0.22 * large - 0.04 * second


def is_down(arm: str, now: float) -> bool:
    return arm == "alpha" and _OUTAGE[0] <= now < _OUTAGE[1]


class Providers:
    """One strategy's own copy of the world, since beta suffers from that strategy's load."""

    def __init__(self, seed: int) -> None:
        self._rng = random.Random(seed + 1)
        self._beta_calls: deque[float] = deque()
        self.calls = self.successes = 0

    def call(self, arm: str, context: dict[str, str], now: float) -> tuple[bool, float]:
        """Whether the call succeeds, and when the caller learns that."""
        luck, slowness = self._rng.random(), math.exp(self._rng.gauss(0, 0.8))
        if arm == "beta":
            self._beta_calls.append(now)
        while self._beta_calls and self._beta_calls[0] <= now - 1:
            self._beta_calls.popleft()
        self.calls += 1
        if is_down(arm, now):
            return False, now + (0.005 if luck < 0.5 else TIMEOUT)
        latency = _LATENCIES[arm] * slowness
        success = latency <= TIMEOUT and luck < chance(arm, context, len(self._beta_calls) / RATE)
        self.successes += success
        return success, now + min(latency, TIMEOUT)


class Breaker:
    """What each server runs alone: a fast average for each arm, and a slow one for each context."""

    def __init__(self, seed: int) -> None:
        self._rng = random.Random(seed)
        self._fast = dict.fromkeys(ARMS, 1.0)
        self._slow: dict[tuple[str, ...], dict[str, float]] = {}

    def choose(self, context: dict[str, str]) -> str:
        slow = self._slow.setdefault(tuple(context.values()), dict.fromkeys(ARMS, 1.0))
        healthy = [arm for arm in ARMS if self._fast[arm] > 0.6]
        if not healthy or self._rng.random() < 0.02:
            return self._rng.choice(ARMS)
        return max(healthy, key=lambda arm: slow[arm] + self._fast[arm] / 4)

    def learn(self, arm: str, context: dict[str, str], success: bool) -> None:
        is_shut = self._fast[arm] <= 0.6
        self._fast[arm] += (0.3 if success and is_shut else 0.1) * (success - self._fast[arm])
        if not is_shut:
            slow = self._slow[tuple(context.values())]
            slow[arm] += 0.02 * (success - slow[arm])
