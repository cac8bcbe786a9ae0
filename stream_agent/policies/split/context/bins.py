"""Cuts a number into bins of about equal traffic, so that its scale and its tails do not matter."""

from collections.abc import Sequence

import numpy as np
from msgspec import Struct

from stream_agent.stats.arrays import Floats, Ints

LEAST_VALUES = 48
"""A number is first cut when this many of its values have been seen."""

_MOST_DRIFT = 0.3


class Bins(Struct, array_like=True):
    """Bin i holds the values from edge i - 1 up to, but not including, edge i."""

    edges: list[float]
    shares: Floats
    """Of the values from which the bins were cut."""

    @classmethod
    def cut(cls, values: Floats, count: int) -> "Bins":
        """At most `count` bins. A number with no more values than that gets a bin for each."""
        ordered = np.sort(values)
        distinct = np.unique(ordered)
        if len(distinct) <= count:
            starts = np.arange(1, len(distinct))
        else:
            quantiles = np.searchsorted(
                distinct, ordered[np.arange(1, count) * len(values) // count]
            )
            # A common lowest value, such as 0, fills several quantiles. It gets one bin to itself.
            starts = np.unique(np.maximum(quantiles, 1))
        edges = [_roundest(float(distinct[at - 1]), float(distinct[at])) for at in starts]
        return cls(edges, _shares(edges, values))

    def of(self, values: Floats) -> Ints:
        """The bin of each value, and -1 for NaN, which stands for a missing one."""
        return np.where(np.isnan(values), -1, np.searchsorted(self.edges, values, "right"))

    def ranks(self) -> Floats:
        """Each bin's middle rank, from -0.5 to 0.5, and then a 0 for missing values."""
        return np.append(self.shares.cumsum() - self.shares / 2 - 0.5, 0.0)

    def is_outgrown(self, values: Floats, count: int) -> bool:
        """Whether so many values now crowd into one bin that new bins would part them better."""
        fullest = _shares(self.edges, values).max()
        if fullest < 1 / count + _MOST_DRIFT:
            return False
        return bool(fullest > Bins.cut(values, count).shares.max() + _MOST_DRIFT)

    def span(self, first: int, last: int) -> str:
        """In words, the values from one bin to another."""
        low = f"{self.edges[first - 1]:.12g}" if first else None
        high = f"{self.edges[last]:.12g}" if last < len(self.edges) else None
        if low is None:
            return "any number" if high is None else f"below {high}"
        return f"{low} or more" if high is None else f"from {low} to below {high}"


def _shares(edges: Sequence[float], values: Floats) -> Floats:
    bins = np.searchsorted(edges, values, "right")
    return np.bincount(bins, minlength=len(edges) + 1) / len(values)


def _roundest(below: float, start: float) -> float:
    """A short number above `below` and at most `start`, since people read the edges too.

    >>> _roundest(47.3, 52.9), _roundest(3.0, 4.0)
    (50.0, 4.0)
    """
    for digits in range(1, 17):
        for near in (below / 2 + start / 2, start):
            if below < (edge := float(f"{near:.{digits}g}")) <= start:
                return edge
    return start
