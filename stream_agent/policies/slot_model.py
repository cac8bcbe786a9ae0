"""Compares arms slot by slot, and measures how long their luck lasts.

The mean y of the n rewards of arm k in slot j, which holds L rewards in all, is taken to be

    y = μ_k + c_j + e,    Var e = v_k · (1/n + κ/L).

The level c_j is a shock common to all arms. v_k is the variance of one reward. The memory κ is
about twice the steps for which an arm's luck lasts: however often the arm is pulled, a slot tells
no more than L/κ independent rewards would. It is 0 for independent rewards.
"""

import math

import numpy as np

from stream_agent.policies.slots import Slots

BLOCKS = 8
_TINY = 1e-9


class SlotModel:
    """A weighted least-squares fit. Its unit is `spread`, the range of the rewards seen."""

    def __init__(self, slots: Slots, memory: float) -> None:
        self.spread = max(slots.highest - slots.lowest, 1e-12)
        self.counts, self.sums = slots.table()
        self.sums /= self.spread
        self.lengths = self.counts.sum(1, keepdims=True) + _TINY
        self.noise = np.array(_noise(slots, self.spread))
        self.solve(memory)

    def solve(self, memory: float) -> None:
        self.memory = memory
        worth = 1 / (self.noise * (1 + self.counts * (memory / self.lengths)))
        self.weights = weights = self.counts * worth
        self.weighted = weighted = self.sums * worth
        self.precisions = weights.sum(0) + _TINY
        profiles = weights / self.precisions
        raw = weighted.sum(0) / self.precisions
        inverse = np.linalg.inv(np.diag(weights.sum(1) + 0.01) - profiles @ weights.T)
        self.levels = inverse @ (weighted.sum(1) - weights @ raw)
        self.means = raw - self.levels @ profiles
        offsets = profiles - profiles[:, self.precisions.argmax(), None]
        self.variances = 1 / self.precisions + (inverse @ offsets * offsets).sum(0)

    def measure_memory(self, doubt: float) -> float:
        lengths = self.lengths[:, 0]
        middles = (lengths.cumsum() - lengths / 2) * (BLOCKS / lengths.sum())
        found = []
        for grouping in np.eye(len(lengths)), np.eye(BLOCKS + 1)[middles.astype(int)].T:
            weights = grouping @ self.weights + _TINY**2
            misses = grouping @ (self.weighted - self.weights * (self.means + self.levels[:, None]))
            free = (1 - weights / weights.sum(0)) * (1 - weights / weights.sum(1, keepdims=True))
            free *= weights > _TINY
            slope = (free * (grouping @ (self.weights**2 / self.lengths)) / weights).sum(0)
            freedom = free.sum()
            excess = (misses**2 / weights).sum() - freedom - doubt * math.sqrt(2 * freedom)
            found.append(self.memory + excess / (slope @ self.noise + _TINY))
        return float(min(max(0.0, *found), lengths.sum()))


def _noise(slots: Slots, spread: float) -> list[float]:
    scatter = [
        max(0.0, arm.squares - arm.sum**2 / max(arm.pulls, 1)) / spread**2 for arm in slots.totals
    ]
    pooled = sum(scatter) / max(slots.pulls, 1)
    return [
        max(pooled, (own + 0.25) / (arm.pulls + 1))
        for own, arm in zip(scatter, slots.totals, strict=True)
    ]
