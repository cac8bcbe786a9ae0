"""What one feature, or one pair of them, adds to each arm's reward: a bounded table of values."""

import math

import numpy as np
from msgspec import Struct

from stream_agent.policies.split.context.arrays import rearranged
from stream_agent.policies.split.context.batch import Columns
from stream_agent.policies.split.context.noise import Noise
from stream_agent.policies.split.context.prior import Prior
from stream_agent.stats.arrays import Floats, Ints

ALARMS = 4
"""The numbers that `changes` keeps for each value of a feature and each arm."""

_MATTERS = math.log(3)
_REFIT_GROWTH = 0.1
_TRIALS_BETWEEN_FITS = 5000
_TURNED_AWAY_MEMORY = 5000


class Term(Struct, array_like=True, dict=True):
    """Arrays have a row for each value and a column for each arm.

    Row 0 stands for a missing or unknown value, and learns nothing. The others follow `rows`.
    """

    features: tuple[str, ...]
    rows: dict[str, int]
    traffic: Floats
    """Each value's recent trials, which decide who keeps a row in a full table."""
    counts: Floats
    sums: Floats
    """Of the rewards, less the arm's level and the other terms' effects at the time."""
    alarms: Floats
    prior: Prior
    trials: float = 0.0
    fitted_at: float = 0.0
    waiting: int = 0
    """The rows of trials that found the table full since it last made room."""
    turned_away: float = 0.0
    """The recent share of such trials."""

    @classmethod
    def empty(cls, features: tuple[str, ...], arms: int) -> "Term":
        counts, sums = np.zeros((2, 1, arms))
        alarms = np.zeros((1, arms, ALARMS if len(features) == 1 else 0))
        return cls(
            features, {}, np.zeros(1), counts, sums, alarms, Prior(np.zeros(arms), np.ones(arms))
        )

    def __post_init__(self) -> None:
        self.solve()

    @property
    def matters(self) -> bool:
        """Whether the evidence is enough to choose arms by it."""
        return self.prior.odds > _MATTERS

    @property
    def is_fitted(self) -> bool:
        """Whether it takes its part of the errors. A feature always does, before any pair can."""
        return self.matters or len(self.features) == 1

    def solve(self) -> None:
        """Renew `effects` and `doubts`, which follow from the rest and are not stored."""
        if self.is_fitted:
            self.effects, self.doubts = self.prior.effects(self.counts, self.sums)
        else:
            self.effects = self.doubts = np.zeros(self.counts.shape)

    def shares(self) -> Floats:
        """Each row's share of all requests."""
        shares: Floats = self.traffic / max(self.traffic.sum(), 1e-9)
        return shares

    def average(self, table: Floats) -> Floats:
        """A table's mean row, over all requests."""
        average: Floats = self.shares().dot(table)
        return average

    def find(self, columns: Columns) -> Ints:
        """The row of each context."""
        return columns.rows(self.features, self.rows)

    def admit(self, columns: Columns, counts: Floats, capacity: int) -> Ints:
        """Like `find`, but new values get rows while there is room, and the traffic is counted.

        If there are more counts than contexts, the rest get row 0.
        """
        if self.waiting > 4 * capacity or len(self.rows) > capacity:
            self._keep_busiest(capacity - capacity // 8)
        rows, keys = self.find(columns), columns.keys(self.features)
        if len(self.rows) < capacity and not rows.all():
            unknown = dict.fromkeys(keys[at] for at in np.flatnonzero(rows == 0).tolist())
            if new := [key for key in unknown if key is not None]:
                self._rearrange([*self.rows, *new][:capacity])
                rows = self.find(columns)
        refused = 0 if rows.all() else int((rows == 0).sum()) - keys.count(None)
        self.waiting += refused
        self.turned_away += (refused - self.turned_away * len(keys)) / (
            len(keys) + _TURNED_AWAY_MEMORY
        )
        self.traffic += np.bincount(rows, counts[: len(rows)], len(self.traffic))
        return np.append(rows, np.zeros(len(counts) - len(rows), np.intp))

    def add(self, counts: Floats, errors: Floats, noise: Noise, odds: float) -> None:
        """Take a batch's trials and errors for each cell. `odds` are those that a term matters."""
        self.counts[1:] += counts[1:]
        self.sums[1:] += errors[1:] + counts[1:] * self.effects[1:]
        # An arm's mean error is for its level to learn. With every term too, it would overshoot.
        self.sums -= self.counts * (errors[1:].sum(0) / np.maximum(self.counts.sum(0), 1e-9))
        # Corrections add to the sums alone, and may be for trials that this table never saw.
        self.sums = self.sums.clip(-self.counts, self.counts)
        self.trials += (trials := float(counts.sum()))
        due = min(_REFIT_GROWTH * self.fitted_at, max(_TRIALS_BETWEEN_FITS, 20 * trials))
        if self.trials - self.fitted_at > due:
            self.prior = Prior.fit(self.counts, self.sums, noise, odds)
            self.fitted_at = self.trials
        self.solve()

    def forget(self, row: int, arm: int) -> None:
        """Start one cell afresh, and measure the prior again at the next batch."""
        self.counts[row, arm] = self.sums[row, arm] = self.fitted_at = 0.0
        self.solve()

    def fade(self, kept: float) -> None:
        self.counts *= kept
        self.sums *= kept
        self.traffic *= kept
        self.solve()

    def move_arms(self, origins: Ints) -> None:
        """Follow a change in the list of arms. A new arm's origin is -1."""
        self.counts = rearranged(self.counts, origins, 1)
        self.sums = rearranged(self.sums, origins, 1)
        self.alarms = rearranged(self.alarms, origins, 1)
        prior = self.prior
        prior.variances = np.append(prior.variances, prior.variances.mean())[origins]
        prior.noises = np.append(prior.noises, prior.noises.mean())[origins]
        self.solve()

    def _keep_busiest(self, count: int) -> None:
        keys = list(self.rows)
        busiest = np.argsort(-self.traffic[1:], kind="stable")[:count]
        self._rearrange([keys[at] for at in np.sort(busiest).tolist()])
        self.traffic /= 2
        self.waiting = 0

    def _rearrange(self, keys: list[str]) -> None:
        origins = np.array([0, *(self.rows.get(key, -1) for key in keys)], np.intp)
        self.rows = {key: row for row, key in enumerate(keys, 1)}
        self.traffic = rearranged(self.traffic, origins, 0)
        self.alarms = rearranged(self.alarms, origins, 0)
        self.counts = rearranged(self.counts, origins, 0)
        self.sums = rearranged(self.sums, origins, 0)
        self.solve()
