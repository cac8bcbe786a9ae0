"""Rewards summed by arm and by slot: a stretch of steps in which no arm's share changes."""

from array import array
from bisect import bisect_right
from collections.abc import Sequence
from typing import TypeAlias

import numpy as np
from msgspec import Struct
from numpy.typing import NDArray

Floats: TypeAlias = NDArray[np.float64]

MAX_SLOTS = 32


class Totals(Struct, array_like=True, gc=False):
    """All that one arm has returned. `lost` counts the choices that got no reward."""

    pulls: int = 0
    lost: int = 0
    sum: float = 0.0
    squares: float = 0.0

    def scatter(self) -> float:
        """The sum of squared distances from the mean."""
        return max(0.0, self.squares - self.sum**2 / self.pulls) if self.pulls else 0.0


class SavedSlots(Struct, array_like=True):
    """`cells` holds little-endian doubles: a count and a sum, for each arm of each slot."""

    totals: list[Totals]
    tickets: list[int]
    cells: bytes
    origin: float
    lowest: float
    highest: float


class Slots:
    """At most MAX_SLOTS slots, each known by the first ticket that belongs to it.

    Rewards are kept as distances from `origin`, the first of them, so that sums of squares keep
    their digits when all rewards lie close together.
    """

    __slots__ = ("_cells", "highest", "lowest", "origin", "pulls", "tickets", "totals")

    def __init__(self, arms: int) -> None:
        self.totals = [Totals() for _ in range(arms)]
        self.tickets = [0]
        self.pulls = 0
        self.origin, self.lowest, self.highest = 0.0, 1.0, 0.0
        self._cells = array("d", bytes(16 * arms))

    @property
    def spread(self) -> float:
        """The range of the rewards seen, or 1 while they are all equal."""
        spread = self.highest - self.lowest
        return spread if spread > 1e-15 else 1.0

    def add(self, ticket: int, arm: int, reward: float) -> int:
        """Credit a reward to the slot of its choice, and return the arm's pulls."""
        if not self.lowest <= reward <= self.highest:
            if self.lowest > self.highest:
                self.origin = reward
            self.lowest, self.highest = min(self.lowest, reward), max(self.highest, reward)
        reward -= self.origin
        cell = 2 * ((bisect_right(self.tickets, ticket) - 1) * len(self.totals) + arm)
        self._cells[cell] += 1.0
        self._cells[cell + 1] += reward
        self.pulls += 1
        totals = self.totals[arm]
        totals.pulls += 1
        totals.sum += reward
        totals.squares += reward * reward
        return totals.pulls

    def open(self, ticket: int) -> None:
        """Start a slot for the tickets from `ticket` on, unless the newest one starts there."""
        if ticket > self.tickets[-1]:
            self.tickets.append(ticket)
            self._cells.frombytes(bytes(16 * len(self.totals)))

    def table(self) -> tuple[Floats, Floats]:
        """Copies of the counts and of the sums, with a row a slot and a column an arm."""
        counts, sums = self._view().transpose(2, 0, 1).copy()
        return counts, sums

    def compact(self, levels: Floats) -> None:
        """Make room for a slot by joining the two shortest neighbours.

        Their shares differ, so each first sheds its level, the shock common to its arms. Otherwise
        an arm that was played more in the better slot would look better for ever.
        """
        spans = [end - start for start, end in zip(self.tickets, self.tickets[2:], strict=False)]
        first = spans.index(min(spans))
        counts, sums = self._view()[first : first + 2].transpose(2, 0, 1).copy()
        lengths, levels = counts.sum(1), levels[first : first + 2]
        level = lengths.dot(levels) / max(lengths.sum(), 1)
        self._view()[first, :, 0] = counts.sum(0)
        self._view()[first, :, 1] = sums.sum(0) + (level - levels).dot(counts)
        width = 2 * len(self.totals)
        del self._cells[(first + 1) * width : (first + 2) * width], self.tickets[first + 1]

    def rearrange(self, sources: Sequence[int | None]) -> None:
        """Change the arms. Each entry is the place that an arm had before, or None if it is new."""
        padded = np.pad(self._view(), ((0, 0), (0, 1), (0, 0)))
        columns = [-1 if source is None else source for source in sources]
        self._cells = array("d", padded[:, columns].tobytes())
        self.totals = [Totals() if source is None else self.totals[source] for source in sources]
        self.pulls = sum(totals.pulls for totals in self.totals)

    def save(self) -> SavedSlots:
        cells = np.asarray(self._cells, "<f8").tobytes()
        return SavedSlots(self.totals, self.tickets, cells, self.origin, self.lowest, self.highest)

    @classmethod
    def restore(cls, saved: SavedSlots) -> "Slots":
        slots = cls(0)
        slots.totals, slots.tickets = saved.totals, saved.tickets
        slots.origin, slots.lowest, slots.highest = saved.origin, saved.lowest, saved.highest
        slots.pulls = sum(totals.pulls for totals in saved.totals)
        slots._cells.frombytes(np.frombuffer(saved.cells, "<f8").astype(float).tobytes())
        return slots

    def _view(self) -> Floats:
        return np.frombuffer(self._cells).reshape(-1, len(self.totals), 2)
