"""Quantiles of recent values in any units, to within a few percent."""

import math
from collections.abc import Sequence

from msgspec import Struct

_BINS_AN_OCTAVE = 12
_MOST_BINS = 256
_LEAST_COUNT = 200


class Histogram(Struct, array_like=True, gc=False):
    """A bin's key is the number at its middle, on a scale of logarithms."""

    bins: dict[float, float] = {}
    traffic: float = 0.0
    """Its count, had that faded like everything else."""

    def add(self, value: float, count: int) -> None:
        octaves = round(_BINS_AN_OCTAVE * math.log2(abs(value) or 1)) / _BINS_AN_OCTAVE
        key = value and math.copysign(2**octaves, value)
        if key not in self.bins and len(self.bins) >= _MOST_BINS:
            key = min(self.bins, key=lambda other: abs(other - value))
        self.bins[key] = self.bins.get(key, 0.0) + count
        self.traffic += count

    def fade(self, kept: float) -> None:
        """An arm that is seldom played keeps enough values to show its tail."""
        self.traffic *= kept
        if (count := sum(self.bins.values())) > 1.1 * (least := max(_LEAST_COUNT, self.traffic)):
            kept = least / count
            self.bins = {key: n * kept for key, n in self.bins.items() if n * kept > 0.01}


def quantile(mixture: Sequence[tuple[Histogram, float]], share: float) -> float | None:
    """That of these histograms, each with a weight. Values lie evenly within a bin."""
    bins: dict[float, float] = {}
    for histogram, weight in mixture:
        count = sum(histogram.bins.values())
        for key, each in histogram.bins.items():
            bins[key] = bins.get(key, 0.0) + weight * each / count
    left = share * sum(bins.values())
    for key in sorted(bins):
        if 0 < left <= bins[key]:
            return key + abs(key) * (left / bins[key] - 0.5) * math.log(2) / _BINS_AN_OCTAVE
        left -= bins[key]
    return None
