"""Curves whose optimum moves. Those named in TUNED_ON were run while hct-auto was tuned."""

import math
from collections.abc import Callable
from typing import TypeAlias

import numpy as np
from msgspec import Struct

from stream_agent.offline.simulate.scenarios.curves import JITTER, timeout
from stream_agent.policies.spaces import Box, Parameter

TUNED_ON = {"hill-jumps", "capacity-falls", "hill-sways", "thrashing"}


class World(Struct):
    """`curve` takes what moves, which `path` gives for each step, and then the parameters.

    `peak` takes what moves, and gives the parameters of the optimum.
    """

    space: Box
    curve: Callable[..., float]
    path: list[float]
    peak: Callable[[float], tuple[float, ...]] = lambda place: (place,)
    noise: float = 0.1
    reward_range: tuple[float, float] = (-1.0, 2.0)


Build: TypeAlias = Callable[[np.random.Generator, int], World]


def _unit(rng: np.random.Generator, names: str = "x") -> Box:
    return Box(
        {name: Parameter(rng.uniform(0, JITTER), 1 - rng.uniform(0, JITTER)) for name in names}
    )


def _limits(rng: np.random.Generator) -> Box:
    return Box({"limit": Parameter(1, int(rng.integers(400, 600)), "log", step=1)})


def _jump(rng: np.random.Generator, steps: int, before: float, after: float) -> list[float]:
    """One move, at a random step that leaves 600 to 1,000 more."""
    moment = steps - int(rng.integers(600, 1000))
    return [before] * moment + [after] * (steps - moment)


def _wave(rng: np.random.Generator, steps: int, period: int) -> list[float]:
    return list(0.5 + 0.3 * np.sin(2 * np.pi * (np.arange(steps) / period + rng.random())))


def _walk(rng: np.random.Generator, steps: int) -> list[float]:
    """A random walk that turns back at 0.15 and 0.85."""
    free = rng.uniform(0, 1.4) + rng.normal(0, 0.003, steps).cumsum()
    return list(0.15 + np.abs(free % 1.4 - 0.7))


def _capacities(rng: np.random.Generator, steps: int) -> list[float]:
    """A capacity between 30 and 250, drawn anew every 1,000 to 3,000 steps."""
    path: list[float] = []
    while len(path) < steps:
        path += [round(30 * (250 / 30) ** rng.random())] * int(rng.integers(1000, 3000))
    return path[:steps]


def hill(centre: float, x: float) -> float:
    return math.exp(-(((x - centre) / 0.2) ** 2))


def dome(centre: float, x: float) -> float:
    return 1 - 2 * (x - centre) ** 2


def tent(centre: float, x: float) -> float:
    return max(0.1, 1 - 3 * abs(x - centre))


def mound(centre: float, x: float, y: float) -> float:
    return math.exp(-((x - centre) ** 2 + (y + centre - 1) ** 2) / 0.15)


def two_hills(height: float, x: float) -> float:
    """The first hill stays as it is, so the best setting so far gives no sign of the change."""
    return max(0.7 * hill(0.25, x), height * hill(0.75, x))


def slower_calls(factor: float, milliseconds: float) -> float:
    return timeout(milliseconds / factor)


def thrashing(capacity: float, limit: float) -> float:
    """Goodput as a share of capacity. Past the capacity it falls with the square of the load."""
    return limit / capacity if limit <= capacity else (capacity / limit) ** 2


def queueing(capacity: float, limit: float) -> float:
    """Past the capacity requests queue, and ever more of them time out."""
    return min(limit / capacity, math.exp(1 - limit / capacity))


def collapse(capacity: float, limit: float) -> float:
    """Past the capacity nearly nothing gets through."""
    return limit / capacity if limit <= capacity else 0.1


SUDDEN: dict[str, Build] = {
    "hill-jumps": lambda rng, steps: World(_unit(rng), hill, _jump(rng, steps, 0.3, 0.7)),
    "capacity-falls": lambda rng, steps: World(_limits(rng), thrashing, _jump(rng, steps, 200, 40)),
    "dome-jumps": lambda rng, steps: World(_unit(rng), dome, _jump(rng, steps, 0.75, 0.35)),
    "tent-shifts": lambda rng, steps: World(_unit(rng), tent, _jump(rng, steps, 0.45, 0.55)),
    "capacity-rises": lambda rng, steps: World(_limits(rng), queueing, _jump(rng, steps, 40, 200)),
    "calls-slow-down": lambda rng, steps: World(
        Box({"milliseconds": Parameter(20, rng.uniform(15_000, 25_000), "log")}),
        slower_calls,
        _jump(rng, steps, 1, 5),
        lambda factor: (factor * (3 * 4000 * 120**3) ** 0.25,),
    ),
    "mound-jumps": lambda rng, steps: World(
        _unit(rng, "xy"), mound, _jump(rng, steps, 0.3, 0.65), lambda centre: (centre, 1 - centre)
    ),
    "rival-grows": lambda rng, steps: World(
        _unit(rng),
        two_hills,
        _jump(rng, steps, 0.3, 1),
        lambda high: (0.75 if high > 0.7 else 0.25,),
    ),
}

SLOW: dict[str, Build] = {
    "hill-sways": lambda rng, steps: World(_unit(rng), hill, _wave(rng, steps, 10_000)),
    "dome-slides": lambda rng, steps: World(_unit(rng), dome, list(np.linspace(0.2, 0.8, steps))),
    "tent-wanders": lambda rng, steps: World(_unit(rng), tent, _walk(rng, steps)),
    "hill-creeps": lambda rng, steps: World(_unit(rng), hill, _wave(rng, steps, 40_000)),
    "mound-sways": lambda rng, steps: World(
        _unit(rng, "xy"), mound, _wave(rng, steps, 15_000), lambda centre: (centre, 1 - centre)
    ),
}

CAPACITY: dict[str, Build] = {
    "thrashing": lambda rng, steps: World(
        _limits(rng), thrashing, _capacities(rng, steps), noise=0.05
    ),
    "queueing": lambda rng, steps: World(
        _limits(rng), queueing, _capacities(rng, steps), noise=0.05
    ),
    "collapse": lambda rng, steps: World(
        _limits(rng), collapse, _capacities(rng, steps), noise=0.05
    ),
}
