"""How far the values of one term differ, measured from the data: empirical Bayes.

An arm's effects for the values are taken to be normal, with a variance of that arm's own, and
correlated between arms, since a hard request is often hard for all. A value with few trials is then
drawn towards the average, and a feature that makes no difference gets a variance near 0.
"""

import math

import numpy as np
from msgspec import Struct

from stream_agent.policies.split.context.noise import Noise
from stream_agent.stats.arrays import Floats

_SIZES = np.array([0.0, 0.025, 0.05, 0.1, 0.2, 0.4, 0.8, 1.6]) ** 2
"""The variances that are weighed against each other, relative to that of a reward."""

_LOG_CHANCES = np.log([0.2, 0.1, 0.16, 0.18, 0.16, 0.11, 0.06, 0.03])
_CORRELATIONS = np.array([0.0, 0.3, 0.55, 0.75, 0.9, 0.97])

_ALIKE = 0.7
"""The chance, before any data, that a term matters to all arms about equally."""


class Prior(Struct, array_like=True):
    """`odds` is the logarithm of the odds that the term matters at all."""

    variances: Floats
    noises: Floats
    correlation: float = 0.0
    odds: float = -math.inf

    @classmethod
    def fit(cls, counts: Floats, sums: Floats, noise: Noise, odds: float) -> "Prior":
        """From the trials and the summed errors of each value and arm, and the odds before them."""
        # What all values share is an error in the arm's level, and no effect.
        sums = sums - counts * (sums.sum(0) / np.maximum(counts.sum(0), 1e-9))
        # Bernstein's inequality widens the variance by a third of an outlier times the deviation.
        widened = noise.variances + noise.skews * abs(sums) / np.maximum(counts, 1) / 3
        precisions, pulls = counts / widened, sums / widened

        # The scale is mostly the leader's, and a steady leader says nothing of a rival's effects.
        scales = np.maximum(noise.scale, noise.variances)
        sizes = _SIZES[:, None, None] * scales
        ratios = 1 + precisions * sizes
        fits = 0.5 * (pulls**2 * sizes / ratios - np.log(ratios)).sum(1)
        apart, apart_evidence = _posterior(fits + _LOG_CHANCES[:, None])
        alike, alike_evidence = _posterior(fits.sum(1) + _LOG_CHANCES)
        (is_alike, is_apart), evidence = _posterior(
            np.array([alike_evidence, apart_evidence.sum()]) + np.log([_ALIKE, 1 - _ALIKE])
        )
        odds += float(evidence)
        variances = scales * (is_alike * _SIZES.dot(alike) + is_apart * _SIZES.dot(apart))
        variances *= 0.5 + 0.5 * math.tanh(odds / 2)
        return cls(variances, noise.variances, _correlation(precisions, pulls, variances), odds)

    def effects(self, counts: Floats, sums: Floats) -> tuple[Floats, Floats]:
        """Each cell's effect, and the variance of the part of it that the arms do not share.

        Values are drawn towards the arm's mean over all values, which is fitted here too. It is
        not the arm's level, since an arm is played most where it is good.
        """
        precisions, pulls = counts / self.noises, sums / self.noises
        own = (1 - self.correlation) * self.variances
        kept = 1 / (1 + precisions * own)
        loadings = np.sqrt(self.correlation * self.variances)
        weights, pushes = kept * precisions, kept * pulls
        ties = weights * loadings
        shared = 1 + ties.dot(loadings)
        common = pushes.dot(loadings) / shared
        measured = weights.sum(0) + 1 / self.noises
        system = np.diag(measured) - (ties.T / shared).dot(ties)
        means = np.linalg.solve(system, pushes.sum(0) - common.dot(ties))
        common -= ties.dot(means) / shared
        unsure = 1 / measured - self.noises / (counts.sum(0) + 1)
        effects = kept * (means + common[:, None] * loadings + own * pulls)
        return effects, kept * (own + kept * np.maximum(unsure, 0))


def _correlation(precisions: Floats, pulls: Floats, variances: Floats) -> float:
    own = (1 - _CORRELATIONS[:, None, None]) * variances
    kept = 1 / (1 + precisions * own)
    shared = 1 + _CORRELATIONS[:, None] * (kept * precisions).dot(variances)
    common = _CORRELATIONS[:, None] * (kept * pulls).dot(np.sqrt(variances)) ** 2 / shared
    fits = (pulls**2 * own * kept + np.log(kept)).sum((1, 2)) + (common - np.log(shared)).sum(1)
    return float(_CORRELATIONS.dot(_posterior(fits / 2)[0]))


def _posterior(logs: Floats) -> tuple[Floats, Floats]:
    """Chances along the first axis from their logarithms, and the logarithm of their sum."""
    # Taking off `logaddexp` would not do: for huge logarithms, the chances would add up to over 1.
    most = logs.max(0)
    odds = np.exp(logs - most)
    whole = odds.sum(0)
    return odds / whole, most + np.log(whole)
