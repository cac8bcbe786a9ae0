"""An arm that is failing for one value of a feature: how to probe it, and when it is over."""

import math

import numpy as np
from msgspec import Struct

from stream_agent.policies.split.context.batch import Columns
from stream_agent.stats.arrays import Floats, Mask

SHIFT = -4.0
"""What an outage is taken to add to the logarithm of the odds of a reward: 95% becomes 26%."""

_RECOVERED, _SURELY_RECOVERED = 4.0, 20.0
_MEMORY = 30
"""In trials."""


def evidence(
    counts: Floats, totals: Floats, expected: Floats, bottoms: Floats, shifts: Floats
) -> Floats:
    """For each row of trials and each shift in the log-odds, the log-likelihood ratio of that."""
    chances = np.clip((expected - bottoms) / (1 - bottoms), 0.02, 0.98)[:, None]
    successes = np.maximum(totals - counts * bottoms, np.minimum(totals, 0)) / (1 - bottoms)
    gains: Floats = successes[:, None] * shifts
    return gains - counts[:, None] * np.log1p(chances * np.expm1(shifts))


class Outage(Struct, array_like=True):
    """The arm's trials for this value teach nothing else until it ends."""

    arm: str
    feature: str
    key: str
    stake: float
    """The share of the value's requests that the arm used to get."""
    requests: float = 0.0
    """With this value, since the outage began."""
    count: float = 0.0
    total: float = 0.0
    expected: float = 0.0
    """What the recent trials, `count` of them, would have earned but for the outage."""
    recovery: float = 0.0

    @property
    def current(self) -> float:
        return min(1.0, max(0.0, self.total / max(self.count, 1e-9)))

    @property
    def usual(self) -> float:
        return min(1.0, max(0.0, self.expected / max(self.count, 1e-9)))

    @property
    def drop(self) -> float:
        return max(0.0, self.usual - self.current)

    @property
    def is_over(self) -> bool:
        return self.recovery > _RECOVERED

    @property
    def probe(self) -> float:
        """The share of the value's requests with which to look for the end.

        Probes cost in proportion to their share, and a late return in inverse proportion. The sum
        is least at a square root, if an outage is likely to last as long again as it has.
        """
        share = math.sqrt(0.1 * self.stake / (self.requests + 50))
        # The batch that raised the alarm may hold any amount of evidence that it is over already.
        return min(0.3, max(share, 1e-4) * math.exp(min(self.recovery, _SURELY_RECOVERED)))

    def within(self, columns: Columns) -> Mask:
        """Which of these contexts have its value."""
        return np.array([key == self.key for key in columns.keys((self.feature,))], bool)

    def add(self, count: float, total: float, expected: float, bottom: float) -> None:
        """Take a batch's trials of this arm and value."""
        kept = _MEMORY / (_MEMORY + count)
        self.count = self.count * kept + count
        self.total = self.total * kept + total
        self.expected = self.expected * kept + expected
        against = evidence(*np.array([[count], [total], [self.usual], [bottom], [SHIFT]]))
        self.recovery = max(0.0, self.recovery - against.item())
