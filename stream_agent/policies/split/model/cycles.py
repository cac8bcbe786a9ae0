"""Learns what each hour of the day, or each part of the week, adds to a course.

The errors of the forecasts are summed by their phase in each cycle that could matter. A cycle is
used once those sums differ from each other by more than luck, and each phase's effect is then
shrunk by how little is known of it.
"""

from collections.abc import Sequence
from math import exp, sqrt

from msgspec import Struct

_DAY, _WEEK = 86_400.0, 604_800.0
_MOST_PHASES = 28
_SURE = 4.0
"""In standard errors."""

_MEMORY = 150.0
"""In turns of the cycle."""


def periods_of(step_seconds: float | None) -> list[float]:
    """In steps: a day and a week, and 7 and 24 for steps that stand for days or hours."""
    calendar = (_DAY / step_seconds, _WEEK / step_seconds) if step_seconds else ()
    return sorted({7.0, 24.0, *(each for each in calendar if each >= 2)})


def phases_at(periods: Sequence[float], clock: float) -> list[int]:
    """The place of this time in a `PhaseTable`, for each cycle."""
    return [
        at * _MOST_PHASES + int(clock / period % 1 * min(_MOST_PHASES, round(period)))
        for at, period in enumerate(periods)
    ]


class PhaseTable(Struct, array_like=True):
    """One course's errors in each phase that it has been seen in."""

    cells: dict[int, list[float]] = {}
    """The sum of their precisions, and of the errors weighed by those."""
    count: float = 0.0
    surprise: float = 0.0
    """The sum of the squared errors, each over its expected variance."""

    def effect(self, phases: Sequence[int], sizes: Sequence[float]) -> tuple[float, float]:
        """What these phases add, and its variance. `sizes` are the cycles' variances, if any."""
        mean = variance = 0.0
        for phase, size in zip(phases, sizes, strict=False):
            if size:
                weight, total = self.cells.get(phase) or (0.0, 0.0)
                mean += total / (weight + 1 / size)
                variance += 1 / (weight + 1 / size)
        return mean, variance

    def add(
        self, phases: Sequence[int], sizes: Sequence[float], error: float, weight: float
    ) -> None:
        """Take the error of a forecast that held `effect`."""
        self.count += 1
        self.surprise += weight * error * error
        for at, phase in enumerate(phases):
            if (cell := self.cells.get(phase)) is None:
                cell = self.cells[phase] = [1e-12, 0.0]
            used = cell[1] / (cell[0] + 1 / sizes[at]) if sizes and sizes[at] else 0.0
            cell[0] += weight
            cell[1] += weight * (error + used)


def sizes_in(
    tables: Sequence[PhaseTable], periods: Sequence[float], clock: float, elapsed: float
) -> list[float]:
    """The variance of each cycle's effects, or none if no cycle shows. Forgets `elapsed` steps."""
    sizes = [
        _size(tables, at, exp(-elapsed / (_MEMORY * period))) if clock > 2 * period else 0.0
        for at, period in enumerate(periods)
    ]
    return sizes if any(sizes) else []


def _size(tables: Sequence[PhaseTable], cycle: int, kept: float) -> float:
    phases = range(cycle * _MOST_PHASES, (cycle + 1) * _MOST_PHASES)
    freedom, squares, whole = 0, 0.0, 1e-30
    for table in tables:
        if not (cells := [cell for phase in phases if (cell := table.cells.get(phase))]):
            continue
        # What all phases share is no cycle.
        weight = sum(cell[0] for cell in cells)
        mean = sum(cell[1] for cell in cells) / weight
        scale = max(1.0, table.surprise / table.count)
        for cell in cells:
            cell[:] = kept * cell[0] + 1e-12, kept * (cell[1] - mean * cell[0])
            squares += cell[1] * cell[1] / (cell[0] * scale)
        freedom += len(cells) - 1
        whole += weight / scale
    return (squares - freedom) / whole if squares - freedom > _SURE * sqrt(2 * freedom + 2) else 0.0
