"""Compares arms slot by slot, and measures how long their luck lasts.

The mean y of the n rewards of arm k in slot j, which holds L rewards in all, is taken to be

    y = μ_k + c_j + e,    Var e = v_k · (1/n + κ/L).

The level c_j is a shock common to all arms, and v_k is the variance of one reward. The memory κ is
0 for independent rewards, and about twice the steps for which an arm's luck lasts: however often
the arm is pulled, a slot tells no more than L/κ independent rewards would.

Here a reward is one step's mean, and steps are counted by their share of the traffic.
"""

from collections.abc import Iterable
from typing import TypeAlias

import numpy as np

from stream_agent.policies.remix_auto.slots import Slots
from stream_agent.stats.arrays import Floats

BLOCKS = 8
"""Memory is measured between single slots, and between this many blocks of equal length."""

_LEVEL_PRECISION = 4.0
"""No level can vary by more than half the spread. This links arms that never shared a slot."""

_TINY = 1e-9

Fits: TypeAlias = Iterable[tuple[float, float, float]]
"""For each arm: its mean, the variance of that mean, and the variance of one reward."""


class SlotModel:
    """A weighted least-squares fit, in units of `slots.spread` from `slots.origin`.

    Paired, it fits the levels too: its means are then good for comparing arms, and the sum of two
    `variances` is that of their difference. That is exact if one of the two is the best-known arm,
    and errs high otherwise. Unpaired, each arm stands alone and common shocks count as its luck.
    """

    def __init__(self, slots: Slots, memory: float | Floats, *, paired: bool = True) -> None:
        self.paired = paired
        self._counts, self._sums = slots.table()
        self._sums /= slots.spread
        self._lengths = self._counts.sum(1, keepdims=True) + _TINY
        self._shares = self._counts / self._lengths
        self.noise = np.array(_noise(slots))
        self.fit(memory)

    def fit(self, memory: float | Floats) -> None:
        """Weigh the slots for another κ, or for one κ an arm."""
        self._memory = memory
        worth = 1 / (self.noise * (1 + self._shares * memory))
        self._weights = weights = self._counts * worth
        self._weighted = weighted = self._sums * worth
        precisions = weights.sum(0) + _TINY
        self.means: Floats = weighted.sum(0) / precisions
        self.variances: Floats = 1 / precisions
        if self.paired:
            # With the means eliminated, the system has a row a slot however many arms there are.
            profiles = weights / precisions
            # The tiny factor keeps it regular when weights are so large that they swamp the prior.
            diagonal = weights.sum(1) * (1 + _TINY) + _LEVEL_PRECISION
            covariance = np.linalg.inv(np.diag(diagonal) - profiles.dot(weights.T))
            self.levels: Floats = covariance.dot(weighted.sum(1) - weights.dot(self.means))
            self.means -= self.levels.dot(profiles)
            offsets = profiles - profiles[:, precisions.argmax(), None]
            self.variances += (covariance.dot(offsets) * offsets).sum(0)

    def fits(self) -> Fits:
        # Rounded, so that a tie falls the same way whichever BLAS did the sums.
        means = self.means.round(9).tolist()
        return zip(means, self.variances.tolist(), self.noise.tolist(), strict=True)

    def samples(self) -> list[float]:
        """How many independent rewards would tell as much about each arm. One at the least."""
        return [max(1.0, samples) for samples in (self.noise / self.variances).tolist()]

    def is_steady(self) -> bool:
        """Whether every arm does the same in all slots, as far as a χ² test can tell.

        The levels are no excuse here: they would hide a fall of the leader, as it sets them.
        """
        counts, sums = self._counts, self._sums
        misses = sums - counts * (sums.sum(0) / (counts.sum(0) + _TINY))
        squares = (misses * misses / (counts + _TINY)).sum(0).dot(1 / self.noise)
        freedom = max(1, int(np.count_nonzero(counts)) - len(self.noise))
        return bool(squares < freedom + 4 * (2 * freedom) ** 0.5)

    def memory(self, slot_doubt: float, block_doubt: float) -> float:
        """One κ for all arms, less so many standard errors at each of the two scales."""
        pooled = self._scatter().sum(2)
        return float(self._solve(pooled, np.array([slot_doubt, block_doubt])))

    def memories(self, doubt: float, own_doubt: float) -> Floats:
        """Each arm's κ: the larger of the pooled one and its own, less so many standard errors."""
        scatter = self._scatter()
        pooled, own = self._solve(scatter.sum(2), doubt), self._solve(scatter, own_doubt)
        memories: Floats = np.maximum(pooled, own)
        return memories

    def _solve(self, scatter: Floats, doubt: float | Floats) -> Floats:
        """The method of moments, as for heterogeneity in a meta-analysis. The larger κ stands."""
        surplus, freedom, slope = scatter
        by_scale = (surplus - doubt * np.sqrt(2 * freedom)) / (slope + _TINY)
        memories: Floats = np.minimum(np.maximum(by_scale.max(0), 0), self._lengths.sum())
        return memories

    def _scatter(self) -> Floats:
        """The surplus, freedom and slope (axis 0) at each scale (axis 1) of each arm (axis 2).

        The weighted squares of an arm's misses are χ², with expectation freedom + κ · slope. The
        surplus is the part that κ has to explain. Slots show short streaks early; blocks show the
        long ones.
        """
        fitted = self.means + self.levels[:, None] if self.paired else self.means
        misses = self._weighted - self._weights * fitted
        by_slot = np.array([self._weights, misses, self._weights**2 * self.noise / self._lengths])
        ends = self._lengths.cumsum()
        blocks = ((ends - self._lengths[:, 0] / 2) * (BLOCKS / ends[-1])).astype(int)
        by_block = (blocks == np.arange(max(len(ends), BLOCKS))[:, None]).astype(float) @ by_slot
        both = np.zeros((3, 2, *by_block.shape[1:]))
        both[:, 0, : len(ends)], both[:, 1] = by_slot, by_block
        weights, misses, exposures = both
        seen = weights > 0
        weights = weights + _TINY
        free = seen * (1 - weights / weights.sum(1, keepdims=True))
        if self.paired:
            free *= 1 - weights / weights.sum(2, keepdims=True)
        squares, freedom, slope = np.array(
            [misses**2 / weights, free, free * exposures / weights]
        ).sum(2)
        return np.array([squares - freedom + self._memory * slope, freedom, slope])


def plain_fits(slots: Slots) -> Fits:
    """Plain averages, which take no notice of slots or memory, and need no numpy."""
    spread, usual = slots.spread, slots.usual_weight
    return [
        (arm.mean / spread, noise / (arm.weight / usual or _TINY), noise)
        for arm, noise in zip(slots.totals, _noise(slots), strict=True)
    ]


def _noise(slots: Slots) -> list[float]:
    """Each arm's v: never below the pooled variance, and never 0.

    An arm with no conversion yet is as noisy as the others, should it be as good as they are. One
    imagined reward, half the spread from the mean, keeps a few equal rewards from looking certain.
    """
    unit = slots.spread**2
    squares = [scatter / unit for scatter in slots.scatters()]
    pooled = sum(squares) / max(slots.pulls, 1)
    return [
        max(pooled, (own + 0.25) / (arm.pulls + 1))
        for own, arm in zip(squares, slots.totals, strict=True)
    ]
