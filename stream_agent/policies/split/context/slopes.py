"""Each arm's trend in every number, fitted jointly because numbers often move together.

This is Bayesian linear regression on the numbers' ranks, with a prior variance for each number that
is measured from the data (MacKay, 1992). What is not a trend is left to the numbers' bins.
"""

import math

import numpy as np
from msgspec import Struct

from stream_agent.policies.split.context.arrays import rearranged
from stream_agent.policies.split.context.noise import Noise
from stream_agent.stats.arrays import Floats, Ints

_MATTERS = math.log(3)
_ODDS = math.log(0.5)
_TRUSTED_TRIALS = 50
"""For each arm. Trends are followed this long without evidence, since little is known anyway."""

_POOLED = 3.0
"""A number's prior leans on that of all numbers, as if by this many well measured slopes."""

_RIDGE = 1e-10
"""Keeps the fit solvable when the evidence is so strong that the priors are lost in rounding."""


class Slopes(Struct, array_like=True, dict=True):
    """Arrays have an entry for each arm. The last coefficient is a constant."""

    products: Floats
    """The sums of the ranks' products with each other."""
    sums: Floats
    """The sums of the ranks' products with the rewards, less what the rest explains."""
    sizes: Floats
    """The prior variance of each number's slopes, relative to a reward's variance."""
    noises: Floats
    scale: float = 1.0

    @classmethod
    def empty(cls, numbers: int, arms: int) -> "Slopes":
        products, sums = np.zeros((arms, numbers + 1, numbers + 1)), np.zeros((arms, numbers + 1))
        return cls(products, sums, np.full(numbers, 6 / (numbers + 8)), np.ones(arms))

    def __post_init__(self) -> None:
        self._solve()

    @property
    def matters(self) -> bool:
        """Whether the evidence is enough to choose arms by the trends."""
        trials = self.products[:, -1, -1]
        return self.odds > _MATTERS or bool(
            len(self.sizes) and 0 < trials.sum() < _TRUSTED_TRIALS * len(trials)
        )

    def evident(self) -> list[bool]:
        """For each number, whether its own slopes are plainly not 0."""
        variances = self._covariances.diagonal(0, 1, 2)[:, :-1]
        strongest = (self.coefficients[:, :-1] ** 2 / variances).max(0)
        evident: list[bool] = ((strongest > 9) & (self.odds > _MATTERS)).tolist()
        return evident

    def effects(self, ranks: Floats) -> Floats:
        """A row for each row of ranks, with a column for each arm."""
        effects: Floats = ranks.dot(self.coefficients[:, :-1].T) + self.coefficients[:, -1]
        return effects

    def doubts(self, ranks: Floats) -> Floats:
        """The variance of each arm's effect, on average over these rows."""
        rows = _with_constant(ranks)
        doubts: Floats = (self._covariances * rows.T.dot(rows)).sum((1, 2)) / max(1, len(rows))
        return doubts

    def add(self, ranks: Floats, arms: Ints, counts: Floats, errors: Floats, noise: Noise) -> None:
        """Take a batch's rows, with what the other parts leave unexplained of each."""
        rows = _with_constant(ranks)
        for arm in np.unique(arms).tolist():
            played = arms == arm
            self.products[arm] += (rows[played].T * counts[played]).dot(rows[played])
            self.sums[arm] += errors[played].dot(rows[played])
        # Corrections add to the sums alone, and may be for trials that were never seen.
        most = np.sqrt(self.products.diagonal(0, 1, 2) * self.products[:, -1, -1:])
        self.sums = self.sums.clip(-most, most)
        self.noises, self.scale = noise.variances, noise.scale
        self._solve()
        squares = (self.coefficients[:, :-1] ** 2).sum(0) / self.scale
        variances = self._covariances.diagonal(0, 1, 2)[:, :-1] / self.scale
        measured = (1 - variances / self.sizes).sum(0)
        typical = (squares.sum() + self.sizes.mean()) / (measured.sum() + 1)
        self.sizes = np.maximum(1e-3, (squares + _POOLED * typical) / (measured + _POOLED))
        self._solve()

    def forget(self, number: int) -> None:
        """Start one number afresh."""
        self.products[:, number] = self.products[:, :, number] = self.sums[:, number] = 0.0
        self._solve()

    def fade(self, kept: float) -> None:
        self.products *= kept
        self.sums *= kept
        self._solve()

    def move_arms(self, origins: Ints) -> None:
        """Follow a change in the list of arms. A new arm's origin is -1."""
        self.products = rearranged(self.products, origins, 0)
        self.sums = rearranged(self.sums, origins, 0)
        self.noises = np.append(self.noises, self.noises.mean())[origins]
        self._solve()

    def _solve(self) -> None:
        priors = np.append(self.sizes, 1.0) * self.scale
        evidence = self.products / self.noises[:, None, None]
        precisions = evidence * (1 + _RIDGE * np.eye(len(priors))) + np.diag(1 / priors)
        pulls = self.sums / self.noises[:, None]
        self._covariances: Floats = np.linalg.inv(precisions)
        self.coefficients: Floats = np.einsum("aij,aj->ai", self._covariances, pulls)
        # The evidence for the trends, against the constant alone.
        flat = precisions[:, -1, -1]
        explained = (self.coefficients * pulls).sum() - (pulls[:, -1] ** 2 / flat).sum()
        volumes = np.linalg.slogdet(precisions)[1] + np.log(priors[:-1]).sum() - np.log(flat)
        self.odds = _ODDS + float(explained - volumes.sum()) / 2


def _with_constant(ranks: Floats) -> Floats:
    return np.column_stack((ranks, np.ones(len(ranks))))
