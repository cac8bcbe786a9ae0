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
    bottoms: Floats
    """About what a failure earns, which is above 0 if the range leaves room for costs."""
    dispersions: Floats
    """Those variances, as shares of what rewards of only the bottom and 1 would have."""
    skews: Floats
    """About the size of a rare outlier. One failure of a 99% arm is far less than a normal 10σ."""
    scale: float
    """The variance of a reward around its arm's mean, with all that the context explains."""


class Residuals(Struct, array_like=True):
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
        # The mean of (r − bottom)(1 − r) is what the variance lacks of the most that it could be.
        # That is never below 0, which bounds the bottom.
        bottoms = np.clip((totals - squares) / np.maximum(counts - totals, 1e-9), 0, means / 2)
        lack = np.maximum(totals - squares - bottoms * (counts - totals), 0) / (counts + 1)
        dispersions = variances / (variances + lack)
        skews = np.sqrt(dispersions) * abs(1 + bottoms - 2 * means)
        scale = float(deviations.sum() + unseen) / trials
        return Noise(variances, bottoms, dispersions, skews, scale)
