"""Worlds for the benchmarks of `split`. A row is a step, and a cell is an arm's chance."""

from collections.abc import Callable
from itertools import combinations_with_replacement
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from stream_agent.offline.read.table import read_table

Cells = NDArray[np.float64]

STEPS = 4000
SERIES: dict[str, tuple[int, Callable[[Cells], Cells]]] = {
    "flights_airport": (6000, lambda cells: cells),
    "nab_tweets": (6000, lambda cells: cells),
    "github_status": (20_000, lambda cells: cells),
    "nab_adexchange_cpm": (6000, lambda cells: np.minimum(cells / 2, 1)),
    "seattle_rtt": (6000, lambda cells: 1 - np.minimum(cells, 1)),
}
"""How many rows of each real series are played, and how its cells become chances."""

LATER = {"nab_tweets, later": "nab_tweets", "github_status, later": "github_status"}
"""The rows that follow those, as many again. No constant of `split` was chosen on them."""

HALF_LIVES = np.array([1, 2, 5, 10, 30, 100, 500])


def series(folder: Path, name: str) -> Cells:
    file = LATER.get(name, name)
    rows, chances = SERIES[file]
    start = rows if name in LATER else 0
    return chances(read_table(folder / f"{file}.csv").rewards[start : start + rows])


def iid(rng: np.random.Generator) -> Cells:
    return np.tile([0.55, 0.5, 0.48, 0.47, 0.45], (STEPS, 1))


def outages(rng: np.random.Generator) -> Cells:
    """Five arms at 0.88 to 0.95, which fall to 0.05 for about 60 steps in 660."""
    cells = np.tile(np.linspace(0.88, 0.95, 5), (STEPS, 1))
    for arm in cells.T:
        end = 0
        while end < STEPS:
            start = end + rng.geometric(1 / 600)
            end = start + rng.geometric(1 / 60)
            arm[start:end] = 0.05
    return cells


def sticky(rng: np.random.Generator, steps: int, hold: float, low: float, high: float) -> Cells:
    """One arm's chances: `low` or `high` by a coin, which is tossed again every `hold` steps."""
    tosses = np.cumsum(rng.random(steps) < 1 / hold)
    return rng.choice([low, high], steps + 1)[tosses]


def weekends(rng: np.random.Generator) -> Cells:
    """Three years of days. One arm is best on weekdays, one at weekends, when all fall."""
    weekend = (np.arange(3 * 365) % 7 > 4)[:, None]
    own = np.where(weekend, [-0.03, 0.02, 0.0], [0.03, 0.0, -0.01])
    return 0.6 - 0.3 * weekend + own + rng.normal(0, 0.03, weekend.shape)


SCENARIOS = {"outages": outages, "iid": iid, "weekends": weekends}


def all_seeing(cells: Cells) -> float:
    """The mean reward of the best in hindsight of 28 moving averages, which see every cell.

    Each is the sum of two exponential averages, with the same half-life or different ones.
    """
    rates = 1 - 0.5 ** (1 / HALF_LIVES[:, None])
    averages = np.zeros((len(cells), len(HALF_LIVES), cells.shape[1]))
    for step in range(1, len(cells)):
        averages[step] = averages[step - 1] + rates * (cells[step - 1] - averages[step - 1])
    earned = []
    for one, other in combinations_with_replacement(range(len(HALF_LIVES)), 2):
        forecasts = averages[:, one] + averages[:, other]
        best = forecasts == forecasts.max(axis=1, keepdims=True)
        earned.append(float(((best * cells).sum(axis=1) / best.sum(axis=1)).mean()))
    return max(earned)
