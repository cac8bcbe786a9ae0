"""What the rewards have shown, in a size that does not grow with their number.

A reward is taken to be the curve at its setting, plus white noise, plus a level that drifts as a
random walk and is common to all settings. So only differences between nearby runs say anything
about the curve.
"""

import math
from collections.abc import Sequence
from itertools import accumulate, pairwise

import numpy as np
from msgspec import Struct

from stream_agent.policies.hct_auto.cube import Floats

DRIFT_MEMORY = 0.95
"""The weight that a round's measure of drift keeps, each time another round ends."""
MAX_DRIFT = 10.0


class Run(Struct, array_like=True, gc=False):
    """Consecutive steps at one site, and the rewards that they have brought so far."""

    ticket: int
    site: int
    length: int
    probe: bool = False
    closed: int = 0
    pulls: int = 0
    total: float = 0.0
    last: float = 0.0
    jumps: float = 0.0
    """The sum of squared differences between successive rewards, which drift hardly touches."""


class Noise(Struct, array_like=True, gc=False):
    """The size of the white noise and of the drift, both measured where the setting stood still."""

    jumps: float = 0.0
    pairs: int = 0
    excess: float = 0.0
    precision: float = 0.0

    @property
    def variance(self) -> float:
        """The variance of the white noise."""
        return self.jumps / (2 * self.pairs) if self.pairs else 0.0

    @property
    def drift(self) -> float:
        """The variance that the level gains in a step, as a multiple of the white noise's."""
        if not self.precision:
            return 0.0
        doubt = math.sqrt(2 / self.precision)
        return min(MAX_DRIFT, max(0.0, self.excess / self.precision - DOUBT * doubt))

    def measure(self, runs: Sequence[Run]) -> None:
        """Take in a finished round."""
        self.jumps += sum(run.jumps for run in runs)
        self.pairs += sum(run.pulls - 1 for run in runs if run.pulls)
        variance, drift = self.variance, self.drift
        if not variance:
            return
        self.excess *= DRIFT_MEMORY
        self.precision *= DRIFT_MEMORY
        ends = accumulate(run.length for run in runs)
        # The first run is the long rest, and drift matters only over the length of a probe.
        held = [(run, end) for run, end in zip(runs, ends, strict=True) if not run.probe][1:]
        for (early, early_end), (late, late_end) in pairwise(held):
            if early.pulls and late.pulls:
                # Weighted least squares on E[change²] / variance = white + drift · lag.
                change = late.total / late.pulls - early.total / early.pulls
                white = 1 / early.pulls + 1 / late.pulls
                lag = late_end - late.length - early_end + (early.length + late.length) / 3
                weight = lag / (white + drift * lag) ** 2
                self.excess += weight * (change**2 / variance - white)
                self.precision += weight * lag


DOUBT = 0.5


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
        ends = accumulate(run.length for run in runs)
        rows = [
            (run.site, run.total / run.pulls, run.pulls, run.length, end - run.length / 2)
            for run, end in zip(runs, ends, strict=True)
            if run.pulls
        ]
        if len({row[0] for row in rows}) < 2:
            return
        sites, means, pulls, lengths, middles = np.array(rows).T
        covariance = drift * np.minimum.outer(middles, middles)
        covariance += np.diag(1 / pulls - drift * lengths / 6)
        precision = np.linalg.inv(covariance)
        # The level at which the round began is unknown.
        level = precision.sum(axis=0)
        precision -= np.outer(level, level / level.sum())
        design = np.equal.outer(np.arange(len(self.scores)), sites).astype(float)
        weighted = design @ precision
        weights = weighted @ design.T
        self.weights += (weights + weights.T) / 2
        self.scores += weighted @ (means - means[0])

    def forget(self, site: int) -> None:
        """Clear a site, but keep what it showed of how the others compare among themselves."""
        if site >= len(self.scores):
            return
        links = self.weights[site].copy()
        if links[site] > 1e-9:
            self.scores -= links * (self.scores[site] / links[site])
            self.weights -= np.outer(links, links) / links[site]
        self.scores[site] = self.weights[site] = self.weights[:, site] = 0
