"""Five named arms with fixed long-run means, whose rewards come in streaks, swings or cycles.

Every arm's rewards run on whether or not it is played, and a longer run extends a shorter one.
"""

import math
from collections.abc import Callable, Sequence
from functools import partial
from statistics import NormalDist
from typing import TypeAlias

import numpy as np

from stream_agent.offline.simulate.scenarios.base import ArmsWorld, Scenario, Series
from stream_agent.policies.spaces import Arms

Process: TypeAlias = Callable[[np.random.Generator, float, int], Series]
"""Draws one arm's rewards, given its long-run mean and the number of steps."""

CLOSE_MEANS = (0.55, *np.linspace(0.5, 0.45, 4).tolist())


class Flips:
    """A process that draws 0 or 1 afresh at every step, with the chances that `rates` gives."""

    def __init__(self, rates: Callable[[float, int], Series]) -> None:
        self.rates = rates

    def __call__(self, rng: np.random.Generator, mean: float, steps: int) -> Series:
        return (rng.random(steps) < self.rates(mean, steps)).astype(float)


class DrawnArms(ArmsWorld):
    """Each arm has a mean and a process. The seed also deals those to the names."""

    def __init__(self, arms: Sequence[tuple[float, Process]], seed: int, steps: int) -> None:
        rng = np.random.default_rng(seed)
        space = Arms(tuple(f"arm-{number + 1}" for number in range(len(arms))))
        dealt = [arms[index] for index in rng.permutation(len(arms))]
        rewards = [process(rng.spawn(1)[0], mean, steps) for mean, process in dealt]
        rates = [
            process.rates(mean, steps) if isinstance(process, Flips) else drawn
            for (mean, process), drawn in zip(dealt, rewards, strict=True)
        ]
        super().__init__(space, rewards, rates, [mean for mean, _ in dealt])


independent = Flips(np.broadcast_to)


def held(
    duration: Callable[[np.random.Generator, int], Series],
    rng: np.random.Generator,
    mean: float,
    steps: int,
) -> Series:
    """Bernoulli draws, each held for a random number of steps."""
    timing, values = rng.spawn(2)
    ends = np.zeros(1)
    while ends[-1] < steps:
        ends = np.append(ends, ends[-1] + np.cumsum(duration(timing, 1024)))
    lengths = np.diff(np.minimum(np.ceil(ends), steps)).astype(int)
    return np.repeat(independent(values, mean, len(lengths)), lengths)


def sticky(hold: float) -> Process:
    """Each draw is held for an exponential time, `hold` steps on average."""
    return partial(held, lambda rng, count: rng.exponential(hold, count))


def heavy_tailed(shape: float, scale: float) -> Process:
    """Each draw is held for a Pareto time, which gives long memory if `shape` is below 2."""
    return partial(held, lambda rng, count: scale * (1 + rng.pareto(shape, count)))


def autoregression(rng: np.random.Generator, relaxation: float, steps: int) -> Series:
    """A stationary AR(1) series of variance 1, whose correlation at lag h is e^(−h/relaxation)."""
    decay = math.exp(-1 / relaxation)
    series = rng.standard_normal(steps)
    series[1:] *= math.sqrt(1 - decay**2)
    # A prefix scan: each pass doubles the number of past shocks that every term includes.
    lag = 1
    while lag < steps and decay**lag > 1e-9:
        series[lag:] += decay**lag * series[:-lag]
        lag *= 2
    return series


def swinging(spread: float, relaxation: float) -> Process:
    """An AR(1) series clipped to [0, 1], and centred so that it has the mean after clipping."""

    def draw(rng: np.random.Generator, mean: float, steps: int) -> Series:
        centre = mean
        for _ in range(20):
            centre += mean - _mean_above(0, centre, spread) + _mean_above(1, centre, spread)
        return np.clip(centre + spread * autoregression(rng, relaxation, steps), 0, 1)

    return draw


def _mean_above(level: float, centre: float, spread: float) -> float:
    """E max(X − level, 0) for a normal X."""
    z = (centre - level) / spread
    return spread * (z * NormalDist().cdf(z) + NormalDist().pdf(z))


def cycling(amplitude: float, period: float) -> Process:
    """Bernoulli draws whose chance follows a sine, in the same phase for every arm."""

    def rates(mean: float, steps: int) -> Series:
        return np.asarray(mean + amplitude * np.sin(2 * math.pi / period * np.arange(steps)))

    return Flips(rates)


def alike(description: str, process: Process, means: Sequence[float] = CLOSE_MEANS) -> Scenario:
    """A scenario whose arms differ only in their means."""
    return Scenario(description, partial(DrawnArms, [(mean, process) for mean in means]))


SCENARIOS: dict[str, Scenario] = {
    "iid": alike("Five close arms with independent rewards", independent),
    "sticky-100": alike("Each arm repeats its reward for about 100 steps", sticky(100)),
    "sticky-1000": alike("Each arm repeats its reward for about 1,000 steps", sticky(1000)),
    "ar": alike("Each arm's reward swings slowly, over about 500 steps", swinging(0.2, 500)),
    "pareto": alike("Streaks of 10 steps or more, a few of them very long", heavy_tailed(1.5, 10)),
    "cycle": alike("All arms rise and fall together every 20,000 steps", cycling(0.25, 20_000)),
    "iid-wide": alike(
        "Independent rewards, and arms far apart", independent, (0.9, 0.7, 0.5, 0.3, 0.1)
    ),
    "sticky-best": Scenario(
        "Only the best arm has streaks, of about 100 steps",
        partial(
            DrawnArms,
            [(CLOSE_MEANS[0], sticky(100)), *((mean, independent) for mean in CLOSE_MEANS[1:])],
        ),
    ),
}
