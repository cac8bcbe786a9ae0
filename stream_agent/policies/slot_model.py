"""Compares arms slot by slot, and measures how long their luck lasts.

The mean y of the n rewards of arm k in slot j, which holds L rewards in all, is taken to be

    y = μ_k + c_j + e,    Var e = v_k · (1/n + κ/L).

The level c_j is a shock common to all arms, and v_k is the variance of one reward. The memory κ is
0 for independent rewards, and about twice the steps for which an arm's luck lasts: however often
the arm is pulled, a slot tells no more than L/κ independent rewards would.
"""

from typing import NamedTuple

import numpy as np

from stream_agent.policies.slots import Floats, Slots

BLOCKS = 8
"""Memory is measured between single slots, and between this many blocks of equal length."""

_LEVEL_PRECISION = 4.0
"""No level can vary by more than half the spread. This links arms that never shared a slot."""

_TINY = 1e-9


class Scatter(NamedTuple):
    """How far each arm strays from its fit, as a χ² statistic with `freedom` degrees of freedom.

    Its expectation is freedom + κ · slope. `surplus` is the part that κ has to explain.
    """

    surplus: Floats
    freedom: Floats
    slope: Floats

    def memory(self, doubt: float) -> float:
        """κ, pooled over the arms, less `doubt` standard errors."""
        surplus, freedom, slope = (sum(part.tolist()) for part in self)
        return max(0.0, float(surplus - doubt * (2 * freedom) ** 0.5) / (slope + _TINY))

    def memories(self, doubt: float) -> Floats:
        """Each arm's own κ, less `doubt` standard errors."""
        surplus = self.surplus - doubt * np.sqrt(2 * self.freedom)
        return np.maximum(surplus / (self.slope + _TINY), 0)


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
            system = np.diag(weights.sum(1) + _LEVEL_PRECISION) - profiles.dot(weights.T)
            covariance = np.linalg.inv(system)
            self.levels: Floats = covariance.dot(weighted.sum(1) - weights.dot(self.means))
            self.means -= self.levels.dot(profiles)
            offsets = profiles - profiles[:, precisions.argmax(), None]
            self.variances += (covariance.dot(offsets) * offsets).sum(0)

    def scatter(self) -> tuple[Scatter, Scatter]:
        """Between slots, which shows short streaks early, and between blocks, for long ones."""
        fitted = self.means + self.levels[:, None] if self.paired else self.means
        misses = self._weighted - self._weights * fitted
        cells = np.array([self._weights, misses, self._weights**2 * self.noise / self._lengths])
        ends = self._lengths.cumsum()
        blocks = ((ends - self._lengths[:, 0] / 2) * (BLOCKS / ends[-1])).astype(int)
        members = blocks == np.arange(BLOCKS)[:, None]
        return self._scatter(cells), self._scatter(members.astype(float) @ cells)

    def _scatter(self, cells: Floats) -> Scatter:
        """The method of moments, as for heterogeneity in a meta-analysis."""
        weights, misses, exposures = cells
        seen = weights > 0
        weights = weights + _TINY
        free = seen * (1 - weights / weights.sum(0))
        if self.paired:
            free *= 1 - weights / weights.sum(1, keepdims=True)
        freedom = free.sum(0)
        slope = (free * exposures / weights).sum(0)
        statistic = (misses * misses / weights).sum(0)
        return Scatter(statistic - freedom + self._memory * slope, freedom, slope)


def _noise(slots: Slots) -> list[float]:
    """Each arm's v: never below the pooled variance, and never 0.

    An arm with no conversion yet is as noisy as the others, should it be as good as they are. One
    imagined reward, half the spread from the mean, keeps a few equal rewards from looking certain.
    """
    unit = slots.spread**2
    squares = [arm.scatter() / unit for arm in slots.totals]
    pooled = sum(squares) / max(slots.pulls, 1)
    return [
        max(pooled, (own + 0.25) / (arm.pulls + 1))
        for own, arm in zip(squares, slots.totals, strict=True)
    ]
