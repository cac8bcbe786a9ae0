"""Sums over consecutive blocks of steps, which show how far a mean can be trusted.

Rewards that come in streaks are not independent, but long blocks of them nearly are. This is the
method of batch means. Neighbours merge as the run grows, so memory stays bounded and the blocks
outgrow any streak in the end.
"""

import math

import numpy as np
from msgspec import Struct

from stream_agent.stats.arrays import Floats

BLOCKS = 24
"""The most that are kept. A run of that many steps or more fills at least half of them."""

_MOST_CORRELATION = 0.9


class BlockClock(Struct, array_like=True, gc=False):
    """Which block the steps go into. Only steps with trials are counted."""

    steps: int = 0
    length: int = 1

    @property
    def block(self) -> int:
        """The number of the open block."""
        return self.steps // self.length

    def tick(self) -> bool:
        """End a step. If the answer is True, every series must now `merge`."""
        self.steps += 1
        if self.steps < BLOCKS * self.length:
            return False
        self.length *= 2
        return True


class Series(Struct, array_like=True, gc=False):
    """The sum of a score in each block, and the number of requests that it is the sum over."""

    sums: list[float] = []
    counts: list[float] = []

    def add(self, block: int, total: float, count: float) -> None:
        """Add to the open block."""
        while len(self.sums) <= block:
            self.sums.append(0.0)
            self.counts.append(0.0)
        self.sums[block] += total
        self.counts[block] += count

    def merge(self) -> None:
        """Join the blocks in pairs."""
        for values in (self.sums, self.counts):
            values[:] = [sum(values[at : at + 2]) for at in range(0, len(values), 2)]

    def deviations(self) -> tuple[Floats, Floats]:
        """By block: how far its sum is from what the other blocks suggest, and its count."""
        sums, counts = np.zeros((2, BLOCKS))
        sums[: len(self.sums)], counts[: len(self.counts)] = self.sums, self.counts
        if not (count := counts.sum()):
            return np.zeros(BLOCKS), counts
        # A large block pulls the mean towards itself, and so hides some of its own deviation.
        hidden = np.sqrt(np.maximum(1 - counts / count, 1 / BLOCKS))
        return (sums - counts * (sums.sum() / count)) / hidden, counts


def radius(deviations: Floats, counts: Floats, least_variance: float, z: float) -> float:
    """How far the sum of the blocks may be off, with the confidence of `z` normal deviations.

    `least_variance` is what the sum's variance would be if all trials were independent. Whatever
    the blocks show beyond that is dependence, which few blocks measure roughly, and which may
    reach from one block into the next.
    """
    deviations, counts = deviations[counts > 0], counts[counts > 0]
    variance = float(deviations.dot(deviations))
    if len(counts) < 2 or variance <= 0:
        return z * math.sqrt(least_variance)
    blocks = max(2.0, float(counts.sum() ** 2 / counts.dot(counts)))
    # The usual estimate of a correlation falls short by about (1 + 3ρ) / n (Kendall, 1954).
    correlation = float(deviations[1:].dot(deviations[:-1])) / variance
    correlation += (1 + 3 * correlation) / len(counts)
    correlation = min(_MOST_CORRELATION, max(0.0, correlation))
    stretch = (1 + correlation) / (1 - correlation)
    freedom = max(2.0, (blocks - 1) / stretch)
    excess = max(0.0, variance - least_variance) / variance
    # Blocks that vary no more than independent trials would need no allowance for being few.
    factor = z + excess * (_student(z, freedom) - z)
    # At worst, the whole run tells no more than one of its blocks.
    found = min(
        factor * math.sqrt(variance * stretch**excess), z * math.sqrt(variance * len(counts))
    )
    return max(z * math.sqrt(least_variance), found)


def _student(z: float, freedom: float) -> float:
    """The point of Student's t with the tail that z has in the normal (Wallace, 1959).

    >>> round(_student(1.96, 10), 2)
    2.23
    """
    scaled = z * (8 * freedom + 3) / (8 * freedom + 1)
    return math.sqrt(freedom * math.expm1(scaled * scaled / freedom))
