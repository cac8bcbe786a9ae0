"""Rewards summed by arm and by slot: a stretch of steps in which no arm's share changes."""

from array import array
from bisect import bisect_right
from collections.abc import Sequence
from copy import deepcopy

import numpy as np
from msgspec import Struct
from msgspec.structs import replace

from stream_agent.policies.doubles import pack, unpack
from stream_agent.policies.remix_auto.extremes import KEPT, Extreme, Extremes
from stream_agent.stats.arrays import Floats

MAX_SLOTS = 32
_COUNTS_FOR_UNIT = 50


class Totals(Struct, array_like=True, gc=False):
    """All that one arm has returned. `lost` counts the choices that got no reward.

    A step with the mean reward r has a weight w, in proportion to its number of rewards.
    """

    pulls: int = 0
    lost: int = 0
    sum: float = 0.0
    """Σ w·r"""
    squares: float = 0.0
    """Σ w²·r²"""
    weight: float = 0.0
    """Σ w"""
    squared_weights: float = 0.0
    """Σ w²"""
    cross: float = 0.0
    """Σ w²·r"""

    @property
    def mean(self) -> float:
        return self.sum / self.weight if self.weight else 0.0

    def add(self, reward: float, weight: float, sign: int = 1) -> None:
        """Count a step, or with a `sign` of −1 take it back."""
        weighted = sign * weight * reward
        self.pulls += sign
        self.sum += weighted
        self.squares += weighted * weight * reward
        self.weight += sign * weight
        self.squared_weights += sign * weight * weight
        self.cross += weighted * weight

    def scatter(self) -> float:
        """Σ w²·(r − mean)², which is the variance of `sum`."""
        mean = self.mean
        return max(0.0, self.squares - mean * (2 * self.cross - mean * self.squared_weights))


class SavedSlots(Struct, array_like=True):
    """`cells` holds little-endian doubles: a weight and a sum, for each arm of each slot."""

    totals: list[Totals]
    tickets: list[int]
    cells: bytes
    origin: float
    lowest: float
    highest: float
    extremes: Extremes | None = None
    """Version 1 has none, and weighs all its steps alike."""
    unit: float = 1.0
    counted: int = 0


class Slots:
    """At most MAX_SLOTS slots, each known by the first ticket that belongs to it.

    Rewards are kept as distances from `origin`, the first of them, so that sums of squares keep
    their digits when all rewards lie close together.

    A step of `unit` rewards has a weight of 1.
    """

    def __init__(self, arms: int) -> None:
        self.totals = [Totals() for _ in range(arms)]
        self.tickets = [0]
        self.pulls = 0
        self.origin, self.lowest, self.highest = 0.0, 1.0, 0.0
        self._cells = array("d", bytes(16 * arms))
        self._extremes = Extremes()
        self._core = self._extremes.core
        self._unit, self._counted = 1.0, 0

    @property
    def usual_weight(self) -> float:
        """The mean weight of a step."""
        return sum(totals.weight for totals in self.totals) / self.pulls if self.pulls else 1.0

    @property
    def spread(self) -> float:
        """The range of the rewards seen, or 1 while they are all equal."""
        spread = self.highest - self.lowest
        return spread if spread > 1e-15 else 1.0

    def add(self, ticket: int, arm: int, reward: float, count: int = 1) -> int:
        """Credit the mean of `count` rewards to the slot of its choice. Returns the arm's pulls."""
        if self._counted < _COUNTS_FOR_UNIT:
            # Steps from version 1 have a weight of 1, so the unit is set to the usual count.
            self._counted += 1
            self._unit += (count - self._unit) / self._counted
            self._counted = self._counted if self.pulls else _COUNTS_FOR_UNIT
        weight = count / self._unit
        if not self._core[0] <= reward <= self._core[1]:
            if self.lowest > self.highest:
                self.origin = reward
            self.lowest, self.highest = min(self.lowest, reward), max(self.highest, reward)
            self._extremes.note(Extreme(reward, arm, ticket, weight))
            self._core = self._extremes.core
        self.pulls += 1
        self._credit(ticket, arm, reward, weight)
        return self.totals[arm].pulls

    def tamed(self) -> "Slots":
        """These slots, or a copy in which any wild reward is drawn in to the edge of the rest."""
        wild = [each for each in self._extremes.wild(self.pulls) if each[0].arm is not None]
        if not wild:
            return self
        tame = deepcopy(self)
        for step, edge in wild:
            assert step.arm is not None
            tame._credit(step.ticket, step.arm, step.reward, step.weight, sign=-1)
            tame._credit(step.ticket, step.arm, edge, step.weight)
            if step.reward < edge:
                tame.lowest = edge
            else:
                tame.highest = edge
        return tame

    def scatters(self) -> list[float]:
        """Each arm's sum of squared errors, as if all its steps had the usual weight."""
        usual = self.usual_weight
        return [arm.scatter() * arm.pulls / (arm.weight * usual or 1) for arm in self.totals]

    def open(self, ticket: int) -> None:
        """Start a slot for the tickets from `ticket` on, unless the newest one starts there."""
        if ticket > self.tickets[-1]:
            self.tickets.append(ticket)
            self._cells.frombytes(bytes(16 * len(self.totals)))

    def table(self) -> tuple[Floats, Floats]:
        """The weights and the sums, in usual steps, with a row a slot and a column an arm."""
        counts, sums = self._view().transpose(2, 0, 1).copy() / self.usual_weight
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
        level = lengths.dot(levels) / (lengths.sum() or 1)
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
        places: dict[int | None, int] = {
            old: new for new, old in enumerate(sources) if old is not None
        }
        for steps in self._extremes.lows, self._extremes.highs:
            steps[:] = [replace(step, arm=places.get(step.arm)) for step in steps]

    def save(self) -> SavedSlots:
        return SavedSlots(
            self.totals,
            self.tickets,
            pack(self._view()),
            self.origin,
            self.lowest,
            self.highest,
            self._extremes,
            self._unit,
            self._counted,
        )

    @classmethod
    def restore(cls, saved: SavedSlots) -> "Slots":
        slots = cls(0)
        slots.totals, slots.tickets = saved.totals, saved.tickets
        slots.origin, slots.lowest, slots.highest = saved.origin, saved.lowest, saved.highest
        slots.pulls = sum(totals.pulls for totals in saved.totals)
        slots._cells.frombytes(unpack(saved.cells, -1).tobytes())
        slots._unit, slots._counted = saved.unit, saved.counted
        if saved.extremes is not None:
            slots._extremes = saved.extremes
        elif saved.lowest <= saved.highest:
            slots._extremes = Extremes(
                [Extreme(saved.lowest)] * KEPT, [Extreme(saved.highest)] * KEPT
            )
            for totals in saved.totals:
                totals.weight = totals.squared_weights = float(totals.pulls)
                totals.cross = totals.sum
        slots._core = slots._extremes.core
        return slots

    def _credit(self, ticket: int, arm: int, reward: float, weight: float, sign: int = 1) -> None:
        reward -= self.origin
        cell = 2 * ((bisect_right(self.tickets, ticket) - 1) * len(self.totals) + arm)
        self._cells[cell] += sign * weight
        self._cells[cell + 1] += sign * weight * reward
        self.totals[arm].add(reward, weight, sign)

    def _view(self) -> Floats:
        return np.frombuffer(self._cells).reshape(-1, len(self.totals), 2)
