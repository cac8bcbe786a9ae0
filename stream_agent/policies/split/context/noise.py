"""How much rewards scatter. Every prior is relative to this, so nothing depends on their scale."""

from typing import NamedTuple

import numpy as np
from msgspec import Struct

from stream_agent.stats.arrays import Floats

_MEMORY = 5000
"""In trials of one arm."""

_BORROWED = 30
"""An arm's variance starts from that of all arms, as if from this many trials."""


class Noise(NamedTuple):
    """What the fits need to know of the rewards. The arrays have an entry for each arm."""

    variances: Floats
    """Of one reward around its forecast."""
    dispersions: Floats
    """Those variances, as shares of what rewards of 0 and 1 with the same mean would have."""
    skews: Floats
    """About the size of a rare outlier. One failure of a 99% arm is far less than a normal 10σ."""
    scale: float
    """The variance of a reward around its arm's mean, with all that the context explains."""


class Scatter(Struct, array_like=True):
    """Recent sums for each arm: trials, rewards, their squares, squared errors and deviations."""

    sums: Floats

    def add(self, *sums: Floats) -> None:
        """Take a batch's sums, in that order."""
        self.sums *= _MEMORY / (_MEMORY + sums[0])
        self.sums += (*sums[:3], *np.maximum(sums[3:], 0))

    def noise(self) -> Noise:
        counts, totals, squares, errors, deviations = self.sums
        trials = float(counts.sum()) + 1
        # Rewards that have never varied may still do so, but less likely with every trial.
        unseen = 0.25 / trials
        pooled = (errors.sum() + unseen) / trials
        variances = (errors + _BORROWED * pooled) / (counts + _BORROWED)
        means = np.clip((totals + 0.5) / (counts + 1), 1e-4, 1 - 1e-4)
        # At any level p, the mean of r(1 − r) is what the variance lacks of p(1 − p).
        dispersions = variances / (variances + np.maximum(totals - squares, 0) / (counts + 1))
        skews = np.sqrt(dispersions) * abs(1 - 2 * means)
        return Noise(variances, dispersions, skews, float(deviations.sum() + unseen) / trials)
