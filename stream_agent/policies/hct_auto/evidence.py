"""What the rewards have shown, in a size that does not grow with their number.

A reward is taken to be the curve at its setting, plus white noise, plus a level that drifts as a
random walk and is common to all settings. So only differences between nearby runs say anything
about the curve.
"""

import math
from collections.abc import Sequence
from itertools import pairwise

import numpy as np
from msgspec import Struct

from stream_agent.policies.hct_auto.cube import Floats
from stream_agent.policies.hct_auto.rounds import Role, Run

DRIFTS = np.array([0, *(2.0**power for power in range(-27, 4))])
"""The rates of drift that are weighed against each other."""
DRIFT_MEMORY = 0.93
"""The weight that the measures of drift keep, each time another round ends."""
DRIFT_TOLERANCE = 0.3
"""The slowest drift is taken whose −2·log-likelihood is within this of the best."""
CARRY_OVER_ALARM = 4.0
"""The limit on a fading sum of each round's evidence of carry-over, in standard deviations."""


class Noise(Struct, array_like=True, gc=False):
    """White noise, drift and carry-over, all measured on the leader's runs.

    `drift` is the variance that the level gains in a step, as a multiple of the white noise's.
    `settling` is the number of steps after a switch that are left out of comparisons.
    """

    jumps: float = 0.0
    pairs: int = 0
    drift: float = 0.0
    misfits: list[float] = []
    penalties: list[float] = []
    settling: float = 0.0
    aftermath: float = 0.0

    @property
    def variance(self) -> float:
        """The variance of the white noise."""
        return self.jumps / (2 * self.pairs) if self.pairs else 0.0

    def error(self, steps: int) -> float:
        """A probe's variance against the runs either side, as a multiple of the white noise's."""
        return 1.5 / steps + self.drift * steps / 4

    def measure(self, runs: Sequence[Run]) -> None:
        """Take in the runs of a finished round that brought rewards."""
        self.jumps += sum(run.jumps for run in runs)
        self.pairs += sum(run.pulls - 1 for run in runs)
        if self.variance:
            self._measure_drift([run for run in runs if run.role is Role.HOLD])
            self._measure_settling(runs)

    def _measure_drift(self, held: Sequence[Run]) -> None:
        changes = [
            (
                (late.total / late.pulls - early.total / early.pulls) ** 2,
                1 / early.pulls + 1 / late.pulls,
                late.start - early.start + (late.length - 2 * early.length) / 3,
            )
            for early, late in pairwise(held)
            if early.site == late.site
        ]
        if not changes:
            return
        squares, white, lag = np.array(changes).T
        expected = white + DRIFTS[:, None] * lag
        # The two halves of −2·log-likelihood stay apart, as the variance is still being learned.
        misfits = DRIFT_MEMORY * np.array(self.misfits or 0) + (squares / expected).sum(axis=1)
        penalties = DRIFT_MEMORY * np.array(self.penalties or 0) + np.log(expected).sum(axis=1)
        self.misfits, self.penalties = misfits.tolist(), penalties.tolist()
        deviance = misfits / self.variance + penalties
        self.drift = float(DRIFTS[(deviance <= deviance.min() + DRIFT_TOLERANCE).argmax()])

    def _measure_settling(self, runs: Sequence[Run]) -> None:
        """Wait longer after a switch while the leader pays differently just after a probe."""
        returns = [run for run in runs if run.role is Role.RETURN]
        leading = [run for run in runs if returns and run.site == returns[0].site]
        if len(leading) == len(returns):
            return
        after_probe = np.array([run.role is Role.RETURN for run in leading], dtype=float)
        # The drift is only an estimate, and too low a one would raise false alarms.
        means, precision = _weigh(leading, 2 * self.drift)
        weights = precision @ after_probe
        surprise = float(weights @ means) / math.sqrt(self.variance * (weights @ after_probe))
        self.aftermath = 0.8 * self.aftermath + min(2.5, max(-2.5, surprise))
        self.settling *= 0.98
        if abs(self.aftermath) > CARRY_OVER_ALARM:
            self.settling = 2 * self.settling + 2
            self.aftermath /= 2


def _weigh(runs: Sequence[Run], drift: float) -> tuple[Floats, Floats]:
    """The runs' means less the first, and their precision in units of the white noise's."""
    origin = runs[0].start
    means, pulls, lengths, starts = np.array(
        [(run.total / run.pulls, run.pulls, run.length, run.start - origin) for run in runs]
    ).T
    middles = starts + lengths / 2
    covariance = drift * np.minimum.outer(middles, middles)
    covariance += np.diag(1 / pulls - drift * lengths / 6)
    precision = np.linalg.inv(covariance)
    # The level at which the round began is unknown.
    level = precision.sum(axis=0)
    return means - means[0], precision - np.outer(level, level / level.sum())


class Comparisons:
    """The likelihood of the curve's heights f at the sites, exp((hᵀf − ½fᵀJf) / variance).

    J is `weights` and h is `scores`. Adding a constant to f changes nothing.
    """

    def __init__(self, packed: bytes, sites: int) -> None:
        """Start from the result of `pack`, or with no bytes and no sites."""
        numbers = np.frombuffer(packed, "<f8")
        self.scores: Floats = numbers[:sites].copy()
        self.weights: Floats = np.empty((sites, sites))
        if sites:
            lower = np.tri(sites, dtype=bool)
            self.weights[lower] = self.weights.T[lower] = numbers[sites:]

    def pack(self) -> bytes:
        """The scores and one half of the symmetric weights."""
        if not len(self.scores):
            return b""
        lower = self.weights[np.tri(len(self.scores), dtype=bool)]
        return np.concatenate([self.scores, lower]).astype("<f8").tobytes()

    def grow(self, sites: int) -> None:
        """Make room for sites of which nothing is known yet."""
        known = len(self.scores)
        if sites > known:
            scores, weights = np.zeros(sites), np.zeros((sites, sites))
            scores[:known], weights[:known, :known] = self.scores, self.weights
            self.scores, self.weights = scores, weights

    def add(self, runs: Sequence[Run], drift: float) -> None:
        """Take in a finished round, by generalised least squares on the means of its runs."""
        sites = [run.site for run in runs]
        if len(set(sites)) < 2:
            return
        means, precision = _weigh(runs, drift)
        design = np.equal.outer(np.arange(len(self.scores)), sites).astype(float)
        weighted = design @ precision
        weights = weighted @ design.T
        self.weights += (weights + weights.T) / 2
        self.scores += weighted @ means

    def discount(self, factor: float) -> None:
        """Trust everything so far less."""
        self.scores *= factor
        self.weights *= factor

    def forget(self, site: int) -> None:
        """Clear a site, but keep what it showed of how the others compare among themselves."""
        links = self.weights[site].copy()
        if links[site] > 1e-9:
            self.scores -= links * (self.scores[site] / links[site])
            self.weights -= np.outer(links, links) / links[site]
        self.scores[site] = self.weights[site] = self.weights[:, site] = 0
