"""How many standard errors a 95% interval needs: for many looks, few samples and few groups."""

import math
from functools import lru_cache

import numpy as np
from msgspec import Struct

from stream_agent.stats.arrays import Floats

ONE_LOOK = 1.96

_TUNED_FOR = (120, 6000)
"""Numbers of trials. Between them they keep `all_looks` nearly level from 1,000 to 100,000."""
_DEEPEST_STUDENT = 3.3
_MOST_CORRELATION = 0.7
_LEAST_EXCESS = 0.6
"""The correlation of a smaller share of the variance would be mostly noise."""
_UNEVEN_BY_LUCK = 1.5
"""Strangers fill the buckets more unevenly than so many times the usual in 1 run of 30."""


class Interval(Struct, frozen=True):
    """An estimate, and the ends of its 95% interval."""

    mean: float
    low: float
    high: float

    def __format__(self, style: str) -> str:
        return f"{self.mean + 0.0:{style}} [{self.low + 0.0:{style}}, {self.high + 0.0:{style}}]"

    def scaled(self, factor: float, shift: float = 0.0) -> "Interval":
        low, high = sorted((shift + factor * self.low, shift + factor * self.high))
        return Interval(shift + factor * self.mean, low, high)


def all_looks(trials: float) -> float:
    """The bar that a sum of errors ever passes in only 5% of runs, however long they last.

    It is a mixture of two of Robbins's normal mixtures (1970), with the variance taken from the
    data as in asymptotic confidence sequences (Waudby-Smith and others, 2024).

    >>> [round(all_looks(trials), 1) for trials in (100, 1e3, 1e5, 1e9)]
    [4.2, 3.3, 3.2, 4.4]
    """
    return _all_looks(round(16 * math.log(max(1.0, trials))))


@lru_cache(maxsize=1024)
def _all_looks(grade: int) -> float:
    trials = math.exp(grade / 16)
    parts = [(math.sqrt(n / (n + trials)), trials / (n + trials) / 2) for n in _TUNED_FOR]
    wanted = len(parts) / 0.05
    # Newton's method, from where one part alone is enough.
    square = min(math.log(wanted / height) / rate for height, rate in parts)
    for _ in range(6):
        terms = [(height * math.exp(rate * square), rate) for height, rate in parts]
        total = sum(term for term, _ in terms)
        square -= math.log(total / wanted) * total / sum(term * rate for term, rate in terms)
    return math.sqrt(square)


def student(z: float, freedom: float) -> float:
    """The point of Student's t with the tail that z has in the normal (Wallace, 1959).

    >>> round(student(1.96, 10), 2)
    2.23
    """
    freedom, near = max(1.0, freedom), min(z, _DEEPEST_STUDENT)
    scaled = near * (8 * freedom + 3) / (8 * freedom + 1)
    return z / near * math.sqrt(freedom * math.expm1(scaled * scaled / freedom))


def across_groups(
    deviations: Floats, sizes: Floats, least: float, z: float, *, in_order: bool = False
) -> float:
    """The margin of an estimate, from how far each group of its trials moves it.

    `least` is its variance if all trials were independent. Whatever the groups show beyond that,
    few groups measure only roughly. With `in_order` it may also reach from one group into the next.
    """
    variance = float(deviations @ deviations)
    if variance <= least:
        return z * math.sqrt(least)
    groups, stretch = float(sizes.sum() ** 2 / (sizes @ sizes)), 1.0
    excess = 1 - least / variance
    if in_order:
        # The usual estimate of a correlation falls short by about (1 + 3ρ) / n (Kendall, 1954).
        correlation = float(deviations[1:] @ deviations[:-1]) / variance
        correlation += (1 + 3 * correlation) / len(deviations)
        # Only the excess can be correlated, and few groups may hide a standard error more.
        correlation = correlation / max(_LEAST_EXCESS, excess) + excess / math.sqrt(len(deviations))
        correlation = min(_MOST_CORRELATION, max(0.0, correlation))
        stretch = (1 + correlation) / (1 - correlation)
    factor = z + excess**2 * (student(z, max(3.0, groups / stretch - 1)) - z)
    return factor * math.sqrt(least + stretch * (variance - least))


def crowding(sizes: Floats, squared_weights: float) -> float:
    """Over all pairs of trials by one user, the sum of the products of their weights.

    Users fall into buckets at random, so it shows in how unevenly the buckets fill.

    >>> crowding(np.array([9.0, 11.0]), 20), crowding(np.array([20.0, 0.0]), 20)
    (0.0, 370.0)
    """
    return max(0.0, len(sizes) * float(sizes.var(ddof=1)) - _UNEVEN_BY_LUCK * squared_weights)


def moved_by(totals: Floats, sizes: Floats, whole: float) -> Floats:
    """How far the mean moves when each group is left out, scaled as in the jackknife."""
    present = np.count_nonzero(sizes)
    if present < 2:
        return np.zeros(len(sizes))
    deviations = totals - sizes * (totals.sum() / sizes.sum())
    return np.asarray(
        deviations / np.maximum(whole - sizes, 1e-3 * whole) * math.sqrt(1 - 1 / present)
    )
