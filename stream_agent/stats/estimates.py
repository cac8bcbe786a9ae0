"""Means with 95% intervals, from scores that come in the order of time.

An interval allows for three things: rewards that come in streaks, rare rewards that a small sample
may have missed, and requests for which no trial stands at all.
"""

import math
from collections.abc import Mapping
from functools import cached_property, lru_cache

import numpy as np
from msgspec import Struct

from stream_agent.stats.arrays import Floats
from stream_agent.stats.intervals import Interval as Interval

STRETCHES = 960
"""Scores are summed over at most so many stretches of time."""

_Z = 1.96
_STUDENT = {32: 2.04, 12: 2.18, 5: 2.57}
"""The 97.5% point of Student's t, by degrees of freedom."""
_STUDENT_OF_3 = 3.18


class Bounds(Struct, frozen=True):
    """The least and the greatest of single rewards, and of the means of long stretches."""

    rewards: tuple[float, float]
    levels: tuple[float, float]


class Score(Struct, frozen=True, dict=True):
    """What one way of choosing would have earned, as sums over consecutive stretches of time.

    The estimate is doubly robust (Dudík, Langford and Li, 2011): a guess for every request, plus
    the errors of the trials that could have been its own, each weighted by how many requests it
    stands for.
    """

    requests: Floats
    guesses: Floats
    errors: Floats
    weights: Floats
    squared_weights: float
    bounds: Bounds

    @classmethod
    def of_series(cls, rewards: Floats, bounds: Bounds) -> "Score":
        """That of an arm whose reward is known at every step, but for those lost, which are nan."""
        starts = np.unique(np.arange(STRETCHES) * len(rewards) // STRETCHES)
        known = ~np.isnan(rewards)
        weight = len(rewards) / known.sum()
        steps, totals, counts = (
            np.add.reduceat(values, starts, dtype=np.float64)
            for values in (np.ones(len(rewards)), np.nan_to_num(rewards), known)
        )
        squares = float(weight * len(rewards))
        return cls(steps, np.zeros(len(steps)), weight * totals, weight * counts, squares, bounds)

    @cached_property
    def mean(self) -> float:
        low, high = self.bounds.rewards
        return min(high, max(low, float(self.guesses.sum() / self.requests.sum()) + self._bias))

    @cached_property
    def samples(self) -> float:
        """How many trials of equal weight would tell as much (Kish, 1965)."""
        return (
            float(self.weights.sum() ** 2 / self.squared_weights) if self.squared_weights else 0.0
        )

    @cached_property
    def unseen(self) -> float:
        """The share of the requests that no trial stands for, beyond what luck explains."""
        covered = self.weights.sum() + 2 * math.sqrt(self.squared_weights)
        return max(0.0, float(1 - covered / self.requests.sum()))

    @cached_property
    def _bias(self) -> float:
        return float(self.errors.sum() / self.weights.sum()) if self.squared_weights else 0.0

    @cached_property
    def swings(self) -> Floats:
        """How far the guesses of each stretch move the mean."""
        shares = self.requests / self.requests.sum()
        return np.asarray((self.guesses - shares * self.guesses.sum()) / self.requests.sum())

    @cached_property
    def luck(self) -> Floats:
        """How far the errors of each stretch move the mean."""
        return np.asarray((self.errors - self.weights * self._bias) / (self.weights.sum() or 1))

    def interval(self, streaks: Floats | float = 0.0) -> Interval:
        """For these very requests. `streaks` are swings that are to count as chance too."""
        spread = max(_spread(self.luck + streaks), _Z * math.sqrt(self.luck @ self.luck))
        least, most = self.bounds.rewards
        down, up = (math.hypot(spread, self._rare(way)) + self._blind(way) for way in (0, 1))
        return Interval(self.mean, max(least, self.mean - down), min(most, self.mean + up))

    def less(self, other: "Score") -> Interval:
        """The long-run difference of the means. What moves both alike cancels out."""
        spread = _spread(self.swings + self.luck - other.swings - other.luck)
        down, up = (
            math.hypot(spread, self._rare(way), other._rare(1 - way))
            + self._blind(way)
            + other._blind(1 - way)
            for way in (0, 1)
        )
        gap, (least, most) = self.mean - other.mean, self.bounds.rewards
        return Interval(gap, max(least - most, gap - down), min(most - least, gap + up))

    def _rare(self, way: int) -> float:
        """What to add, in squares, for extreme rewards that have not come; 0 is down and 1 up.

        As in Wilson's interval, a mean that lay further that way would also have more variance.
        """
        room = abs(self.bounds.rewards[way] - self.mean)
        plain = _Z * _Z * float(self.luck @ self.luck)
        share = _Z * _Z / (self.samples + _Z * _Z)
        half = share * room / 2
        reach = half + math.sqrt(half * half + (1 - share) * plain)
        return math.sqrt(max(0.0, reach * reach - plain))

    def _blind(self, way: int) -> float:
        """Where nothing was seen, it may have paid as little or as much as any arm ever did."""
        return self.unseen * max(0.0, (self.bounds.levels[way] - self.mean) * (2 * way - 1))


def arm_intervals(scores: Mapping[str, Score]) -> dict[str, Interval]:
    """An arm's own good and bad spells count as chance. Those that all arms shared do not."""
    count = len(scores)
    shared = sum(score.swings for score in scores.values()) / count
    # The average holds a part of each arm's own swings, which this gives back.
    scale = math.sqrt(count / max(1, count - 1))
    return {arm: score.interval(scale * (score.swings - shared)) for arm, score in scores.items()}


def _spread(deviations: Floats) -> float:
    """The 95% margin of a sum of scores, by the size of their slowest swings.

    Those show the variance of the sum however the scores depend on their neighbours (Müller, 2007).
    Fewer and slower swings allow for longer streaks but measure more roughly, so they are used only
    where the quicker ones show dependence.
    """
    count = len(deviations)
    variance = float(deviations @ deviations)
    margin = _Z * math.sqrt(variance)
    powers = 2 * (_cosines(count) @ deviations) ** 2
    for swings, student in _STUDENT.items():
        if swings < count:
            slow = float(powers[:swings].mean())
            if swings == max(_STUDENT) or slow > variance * (1 + 2.5 * math.sqrt(2 / swings)):
                margin = max(margin, student * math.sqrt(slow))
    if count > max(_STUDENT) and powers[:5].mean() > 3 * max(variance, powers[5:16].mean()):
        # The slower the swings, the larger they still get, so only the very slowest can tell.
        margin = max(margin, _STUDENT_OF_3 * math.sqrt(powers[:3].mean()))
    return margin


@lru_cache(maxsize=1)
def _cosines(count: int) -> Floats:
    turns = np.outer(1 + np.arange(max(_STUDENT)), (np.arange(count) + 0.5) / count)
    return np.asarray(np.cos(np.pi * turns))
