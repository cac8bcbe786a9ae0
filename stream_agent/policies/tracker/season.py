"""Cycles of the calendar: a week of daily steps, or a day of hourly ones.

The filter's deviations fade, so it takes such a cycle for noise, and a large one hides the gaps
between arms. A `Calendar` notices the cycle. From then on a `Season` learns what each phase adds to
all arms and to each one, and the filter sees rewards with that taken off.
"""

import math
from collections import defaultdict
from collections.abc import Container
from statistics import fmean

from msgspec import Struct, field

PERIODS = (5, 7, 12, 24)
"""In steps. A cycle whose length divides one of these is found as well."""
_LEAST_EXPLAINED = 0.3
"""The share of the rewards' variance that a cycle must explain to be worth its cost."""
_EVIDENCE = 10.0
"""In nats, beyond what it is charged for each phase."""
_MEMORY = 40
"""About how many turns of the cycle are remembered."""
_LEVEL_MEMORY = 24


class _Cell(Struct, array_like=True, gc=False):
    """What one phase has added to one arm's rewards, and the precision of that mean."""

    mean: float = 0.0
    precision: float = 0.0


class Season(Struct, array_like=True):
    """In each phase the arms' effects scatter about a common one, with the variance `scatter`."""

    common: list[float]
    cells: list[dict[str, _Cell]]
    scatter: float
    noise: float

    def outlook(self, step: int) -> defaultdict[str, tuple[float, float]]:
        """Each arm's effect at a step, and the variance for which it is worth a bonus."""
        phase = step % len(self.common)
        common, scatter = self.common[phase], self.scatter
        worth = math.log1p(min(_MEMORY, step / len(self.common)))
        effects: defaultdict[str, tuple[float, float]] = defaultdict(
            lambda: (common, worth * scatter)
        )
        for name, cell in self.cells[phase].items():
            doubt = 1 / (1 + scatter * cell.precision)
            effects[name] = cell.mean + doubt * (common - cell.mean), worth * doubt * scatter
        return effects

    def effect(self, name: str, step: int) -> float:
        phase = step % len(self.common)
        cell = self.cells[phase].get(name) or _Cell()
        return cell.mean + (self.common[phase] - cell.mean) / (1 + self.scatter * cell.precision)

    def average(self, name: str) -> float:
        """An arm's effect over a whole cycle."""
        return fmean(self.effect(name, phase) for phase in range(len(self.common)))

    def add(self, name: str, step: int, error: float, variance: float) -> None:
        """Take the error of a forecast that allowed for the effect, and its expected variance."""
        phase, shown = step % len(self.common), self.effect(name, step) + error
        cells = self.cells[phase]
        for cell in cells.values():
            cell.precision *= 1 - 1 / _MEMORY
        cell = cells.setdefault(name, _Cell())
        cell.precision += 1 / variance
        cell.mean += (shown - cell.mean) / (variance * cell.precision)
        self.noise += (variance - self.noise) / _LEVEL_MEMORY
        weights = [self._weight(cell) for cell in cells.values()]
        self.common[phase] = fmean([cell.mean for cell in cells.values()], weights)
        if not phase:
            self._fit_scatter()

    def _weight(self, cell: _Cell) -> float:
        return cell.precision / (1 + self.scatter * cell.precision) + 1e-9

    def _fit_scatter(self) -> None:
        """One step of expectation maximisation, from a prior that it is near the noise."""
        squares, count = self.noise, 2
        for common, cells in zip(self.common, self.cells, strict=True):
            for cell in cells.values() if len(cells) > 1 else ():
                doubt = 1 / (1 + self.scatter * cell.precision)
                own = ((1 - doubt) * (cell.mean - common)) ** 2
                squares += own * len(cells) / (len(cells) - 1) + doubt * self.scatter
                count += 1
        self.scatter = squares / count


class Calendar(Struct, array_like=True):
    """By period and phase, the weight and the sum of the rewards' departures from their level."""

    season: Season | None = None
    level: float = 0.0
    seen: int = 0
    count: float = 0.0
    squares: float = 0.0
    weights: list[list[float]] = field(default_factory=lambda: [[0.0] * each for each in PERIODS])
    sums: list[list[float]] = field(default_factory=lambda: [[0.0] * each for each in PERIODS])

    def observe(self, step: int, reward: float, weight: float) -> float | None:
        """Take a reward. If a season begins or ends, returns the share of noise that remains."""
        self.seen += 1
        self.level += (reward - self.level) / min(self.seen, _LEVEL_MEMORY)
        departure = reward - self.level
        self.count += 1
        self.squares += weight * departure * departure
        for period, weights, sums in zip(PERIODS, self.weights, self.sums, strict=True):
            weights[step % period] += weight
            sums[step % period] += weight * departure
        if self.seen % (8 if self.seen < 400 else 64):
            return None
        if self.count > _MEMORY * PERIODS[-1]:
            self.count, self.squares = self.count / 2, self.squares / 2
            for row in (*self.weights, *self.sums):
                row[:] = [each / 2 for each in row]
        return self._look() if self.squares > 1e-24 else None

    def keep(self, names: Container[str]) -> None:
        """Forget the arms that are gone."""
        for cells in self.season.cells if self.season else ():
            for name in [name for name in cells if name not in names]:
                del cells[name]

    def _look(self) -> float | None:
        if self.season:
            if self._remaining(PERIODS.index(len(self.season.common))) < 1 - _LEAST_EXPLAINED / 3:
                return None
            self.season = None
            return 1.0
        index = max(range(len(PERIODS)), key=self._evidence)
        remaining = self._remaining(index)
        if self._evidence(index) < _EVIDENCE or remaining > 1 - _LEAST_EXPLAINED:
            return None
        noise = remaining * self.squares / self.count
        self.season = Season(self._means(index), [{} for _ in self.sums[index]], noise / 2, noise)
        return remaining

    def _means(self, index: int) -> list[float]:
        phases = zip(self.sums[index], self.weights[index], strict=True)
        return [total / (weight or 1) for total, weight in phases]

    def _remaining(self, index: int) -> float:
        """The share of the variance that a period leaves unexplained."""
        means, sums = self._means(index), self.sums[index]
        explained = sum(mean * total for mean, total in zip(means, sums, strict=True))
        # A steady trend puts every reward on one side of the level, and is no cycle.
        trend = sum(sums) ** 2 / sum(self.weights[index])
        return max(
            1e-4, (self.squares - explained) / max(self.squares - trend, 1e-6 * self.squares)
        )

    def _evidence(self, index: int) -> float:
        """By Schwarz's criterion. It takes three turns to tell a cycle from a few odd steps."""
        period = PERIODS[index]
        if self.count < 3 * period:
            return 0.0
        return -(self.count * math.log(self._remaining(index)) + period * math.log(self.count)) / 2
