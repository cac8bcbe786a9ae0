"""Scenarios with numeric parameters: a curve of mean rewards, and noise around it."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from itertools import accumulate
from typing import TypeAlias

import numpy as np
from msgspec import Struct
from msgspec.structs import replace

from stream_agent.offline.simulate.scenarios.base import Scenario
from stream_agent.policies.spaces import Arm, Box, Parameter, Setting

Noise: TypeAlias = Callable[[np.random.Generator, int], list[float]]

JITTER = 0.08
"""Each end of a range moves in by up to this share, so that no grid is lucky on every seed."""


def white(rng: np.random.Generator, steps: int, deviation: float = 0.1) -> list[float]:
    """Independent Gaussian noise."""
    return list(map(float, rng.normal(0, deviation, steps)))


def wandering(rng: np.random.Generator, steps: int) -> list[float]:
    """White noise, plus AR(1) noise of the same size with a relaxation time of 200 steps."""
    kept = math.exp(-1 / 200)
    shocks = white(rng, steps, 0.1 * math.sqrt(1 - kept**2))
    slow = accumulate(shocks, lambda level, shock: kept * level + shock, initial=rng.normal(0, 0.1))
    return [fast + level for fast, level in zip(white(rng, steps), slow, strict=False)]


def daily(rng: np.random.Generator, steps: int) -> list[float]:
    """A little white noise on a cycle of 1,440 steps: a day, at one step a minute."""
    cycle = 0.1 * np.sin(2 * np.pi * (np.arange(steps) / 1440 + rng.random()))
    return list(map(float, cycle + rng.normal(0, 0.02, steps)))


def uniform(rng: np.random.Generator, steps: int) -> list[float]:
    """The draws that decide whether each customer buys."""
    return list(map(float, rng.random(steps)))


class Curve(Struct, frozen=True):
    """A mean reward that is highest at `peak`, or as near to it as the ranges allow.

    With `sales`, a reward is the first parameter, a price, or nothing. With `response` below 1,
    the system moves only that share of the way to the setting at each step.
    """

    mean: Callable[..., float]
    peak: Setting
    noise: Noise = white
    ranges: dict[str, Parameter] = {}
    """A parameter that is not named here runs from 0 to 1, less the jitter."""
    sales: bool = False
    response: float = 1.0
    stretched: bool = False
    """Whether each seed multiplies the top of each named range by up to 2."""


class CurveEnvironment:
    """One seeded run of a curve."""

    def __init__(self, curve: Curve, seed: int, steps: int) -> None:
        rng = np.random.default_rng(seed)
        ranges = {
            name: curve.ranges.get(name)
            or Parameter(min=rng.uniform(0, JITTER), max=1 - rng.uniform(0, JITTER))
            for name in curve.peak
        }
        for name, given in curve.ranges.items() if curve.stretched else ():
            ranges[name] = replace(given, max=round(given.max * 2 ** rng.random()))
        self.space = Box(ranges)
        # Wide enough that clipping the noise moves no mean.
        self.reward_range = (0.0, 1.0) if curve.sales else (-1.0, 2.0)
        self.best_arm = {
            name: min(max(value, ranges[name].min), ranges[name].max)
            for name, value in curve.peak.items()
        }
        self._curve = curve
        self._noise = curve.noise(rng, steps)
        self._state: Sequence[float] = ()
        self._last: tuple[Sequence[float], float] = ((), 0.0)

    def mean(self, arm: Arm) -> float:
        """The mean reward once the system has settled at this setting."""
        return self._mean_at(self._values(arm))

    def pull(self, index: int, arm: Arm) -> float:
        """The reward at one step."""
        values = self._values(arm)
        if self._curve.response < 1:
            moves = zip(self._state or values, values, strict=True)
            values = self._state = [old + self._curve.response * (new - old) for old, new in moves]
        mean = self._mean_at(values)
        if self._curve.sales:
            return values[0] if self._noise[index] * values[0] < mean else 0.0
        low, high = self.reward_range
        return min(high, max(low, mean + self._noise[index]))

    def _values(self, arm: Arm) -> list[float]:
        if isinstance(arm, str):
            raise TypeError(f"this scenario takes a setting of parameters, not the arm {arm!r}")
        return [arm[name] for name in self._curve.peak]

    def _mean_at(self, values: Sequence[float]) -> float:
        # Policies play in long runs, so the last answer is nearly always the next.
        if values != self._last[0]:
            self._last = (values, self._curve.mean(*values))
        return self._last[1]


def garland(x: float) -> float:
    """Nineteen sharp peaks, the best two nearly level."""
    return x * (1 - x) * (4 - math.sqrt(abs(math.sin(60 * x))))


def revenue(price: float) -> float:
    """The price, times a logistic chance of a sale."""
    return price * 0.6 / (1 + math.exp(8 * (price - 0.5)))


def parabola(x: float) -> float:
    """One smooth hill."""
    return 1 - 2 * (x - 0.3) ** 2


def branin(x: float, y: float) -> float:
    """Branin's function, upside down and scaled to about [0, 1]: three peaks on a curved ridge."""
    u, v = 15 * x - 5, 15 * y
    valley = v - 5.1 * u**2 / (4 * math.pi**2) + 5 * u / math.pi - 6
    return 1 - (valley**2 + 10 * (1 - 1 / (8 * math.pi)) * math.cos(u) + 10) / 300


_HARTMANN_HILLS = (
    (1.0, (3, 10, 30), (0.3689, 0.1170, 0.2673)),
    (1.2, (0.1, 10, 35), (0.4699, 0.4387, 0.7470)),
    (3.0, (3, 10, 30), (0.1091, 0.8732, 0.5547)),
    (3.2, (0.1, 10, 35), (0.0381, 0.5743, 0.8828)),
)


def hartmann(*point: float) -> float:
    """Hartmann's function of three parameters, scaled to [0, 1]: four overlapping hills."""
    total = 0.0
    for height, steepness, centre in _HARTMANN_HILLS:
        axes = zip(steepness, point, centre, strict=True)
        total += height * math.exp(-sum(a * (x - c) ** 2 for a, x, c in axes))
    return total / 3.86278


def timeout(milliseconds: float) -> float:
    """Too short a timeout fails good calls, steeply; too long a one wastes time, gently."""
    return math.exp(-((120 / milliseconds) ** 3) - milliseconds / 4000)


def batch(size: float) -> float:
    """Throughput that grows with the batch, until the batch overflows a cache."""
    return size / (size + 12) * (1.0 if size <= 96 else 0.7)


def decoy(x: float) -> float:
    """A broad hill, and far from it a narrow one that is higher."""
    return max(0.7 * math.exp(-(((x - 0.3) / 0.25) ** 2)), 0.9 / (1 + ((x - 0.8) / 0.02) ** 2))


def ridge(x: float, y: float) -> float:
    """Two parameters that must move together."""
    return math.exp(-20 * (x - y - 0.2) ** 2 - (x + y - 1.1) ** 2)


_BOWL_PEAK = {"a": 0.25, "b": 0.7, "c": 0.4, "d": 0.85, "e": 0.55}


def bowl(*point: float) -> float:
    """One hill in five parameters, which matter less and less."""
    axes = zip((4, 2, 1, 0.3, 0.03), point, _BOWL_PEAK.values(), strict=True)
    return math.exp(-sum(weight * (x - centre) ** 2 for weight, x, centre in axes))


_GARLAND_PEAK = {"x": math.pi / 6}
_QUIET = partial(white, deviation=0.01)

_CURVES = {
    "garland": ("many sharp peaks of nearly equal height", Curve(garland, _GARLAND_PEAK)),
    "garland-ar": ("garland, with slow noise", Curve(garland, _GARLAND_PEAK, wandering)),
    "carry-over-0.2": (
        "garland, where a change takes about 5 steps to act",
        Curve(garland, _GARLAND_PEAK, response=0.2),
    ),
    "carry-over-0.02": (
        "garland, where a change takes about 50 steps to act",
        Curve(garland, _GARLAND_PEAK, response=0.02),
    ),
    "revenue": (
        "a price, with one customer a step who buys or not",
        Curve(revenue, {"price": 0.4009925}, uniform, sales=True),
    ),
    "parabola-ar": ("one smooth hill, with slow noise", Curve(parabola, {"x": 0.3}, wandering)),
    "branin": (
        "two parameters, three peaks on a curved ridge",
        Curve(branin, {"x": (math.pi + 5) / 15, "y": 2.275 / 15}),
    ),
    "hartmann": (
        "three parameters, four overlapping hills",
        Curve(hartmann, {"x": 0.114589, "y": 0.555649, "z": 0.852547}),
    ),
    "timeout": (
        "a lopsided hill on a log scale, with little noise",
        Curve(
            timeout,
            {"milliseconds": (3 * 4000 * 120**3) ** 0.25},
            _QUIET,
            {"milliseconds": Parameter(min=20, max=20_000, scale="log")},
        ),
    ),
    "batch-size": (
        "whole numbers, the best of them on the edge of a cliff",
        Curve(batch, {"size": 96}, white, {"size": Parameter(min=1, max=512, scale="log", step=1)}),
    ),
    "daily-price": (
        "revenue as a mean per minute, under a daily cycle",
        Curve(revenue, {"price": 0.4009925}, daily),
    ),
    "decoy": ("a broad hill that hides a narrow, higher one", Curve(decoy, {"x": 0.8})),
    "edge": ("a slope, best at the end of the range", Curve(math.sqrt, {"x": 1.0})),
    "ridge": ("two parameters that must move together", Curve(ridge, {"x": 0.65, "y": 0.45})),
    "bowl": ("five parameters, some of which hardly matter", Curve(bowl, _BOWL_PEAK)),
}
_CURVES |= {
    f"{name}-jittered": (
        f"{name}, with another range on each seed",
        replace(_CURVES[name][1], stretched=True),
    )
    for name in ("timeout", "batch-size")
}

SCENARIOS: dict[str, Scenario] = {
    name: Scenario(description, partial(CurveEnvironment, curve))
    for name, (description, curve) in _CURVES.items()
}
