"""The range that the rewards really use, and how much single ones vary within it.

The rest of the model works on that range, mapped to [0, 1], so the declared range has no say. A
success or failure with chance p has the variance p(1 − p). Other rewards have a share of that,
their dispersion, and n of them are worth as much as n / dispersion successes and failures.
"""

from collections.abc import Iterable
from math import sqrt

from msgspec import Struct

_WIDENING = 3.0
"""The range grows at most so many times in a step, so one wild reward counts as one bad one."""

_OWN_EVENTS = 10.0
"""After this many, an arm's own dispersion counts as much as that of all arms."""

_MOST_EVENTS = 2000.0
_LEAST_DISPERSION = 1e-10


class Reading(Struct, array_like=True, gc=False):
    """Sums over trials of one arm."""

    count: float = 0.0
    total: float = 0.0
    squares: float = 0.0

    def add(self, count: float, total: float, squares: float) -> None:
        """Take more trials."""
        self.count += count
        self.total += total
        self.squares += squares

    def times(self, weight: float) -> "Reading":
        """As if each trial counted for so many."""
        return Reading(weight * self.count, weight * self.total, weight * self.squares)

    def mapped(self, start: float, factor: float) -> "Reading":
        """As if each reward x had been start + factor × x."""
        count, total = self.count, factor * self.total
        squares = factor * factor * self.squares + start * (2 * total + count * start)
        return Reading(count, total + count * start, squares)


Readings = dict[str, Reading]


def put(readings: Readings, arm: str, count: float, total: float, squares: float) -> None:
    """Add trials to the arm's reading."""
    if (reading := readings.get(arm)) is None:
        readings[arm] = Reading(float(count), float(total), float(squares))
    else:
        reading.add(count, total, squares)


def moments(*parts: Reading) -> tuple[float, float]:
    """Their mean and standard deviation together."""
    count = sum([each.count for each in parts]) + 1e-300
    mean, squares = sum([each.total for each in parts]) / count, sum([e.squares for e in parts])
    return mean, sqrt(max(squares / count - mean * mean, 1e-12 * mean * mean))


class Span(Struct, frozen=True, array_like=True, gc=False):
    """The learned range. It starts as the one point at which a reward of 0 lies."""

    zero: float
    low: float
    high: float

    @property
    def width(self) -> float:
        return self.high - self.low

    def around(self, readings: Iterable[Reading]) -> "Span":
        """The range that also holds these rewards, as far as it may grow at once.

        On [low, high] a variance is at most (high − mean)(mean − low), by Bhatia and Davis. The end
        that gives way is the one further from 0.
        """
        low, high = self.low, self.high
        for each in readings:
            mean = each.total / each.count
            variance = each.squares / each.count - mean * mean * (1 + 1e-12)
            low, high = min(low, mean), max(high, mean)
            if variance > (high - mean) * (mean - low):
                if mean > low and (mean == high or high + low >= 2 * self.zero):
                    high = mean + variance / (mean - low)
                elif mean < high:
                    low = mean - variance / (high - mean)
        width = self.high - self.low
        if high - low <= width * (1 + 1e-6) + 1e-15 * abs(self.zero):
            return self
        growth = (_WIDENING - 1) * width or high - low
        return Span(self.zero, max(low, self.low - growth), min(high, self.high + growth))

    def at(self, level: float) -> float:
        """A level on this range, as a reward."""
        return self.low + level * (self.high - self.low)

    def of(self, reading: Reading) -> Reading:
        """The same trials on this range."""
        factor = 1 / (self.high - self.low)
        return (
            reading if factor == 1 and not self.low else reading.mapped(-self.low * factor, factor)
        )


class Scatter(Struct, array_like=True, gc=False):
    """Sums over recent trials. `errors` are their squared distances from their own step's level."""

    count: float = 0.0
    total: float = 0.0
    squares: float = 0.0
    errors: float = 0.0
    events: float = 0.0
    """How many of the trials told of the noise. Among rare purchases, only those do."""

    def add(self, count: float, total: float, squares: float, errors: float) -> None:
        """Take more trials, and forget older ones if there are enough."""
        kept = _MOST_EVENTS / self.events if self.events > _MOST_EVENTS else 1.0
        self.count = count = kept * self.count + count
        self.total = total = kept * self.total + total
        self.squares = kept * self.squares + squares
        self.errors = errors = kept * self.errors + errors
        edge = min(total, count - total) ** 2
        self.events = count * edge / (edge + errors * count + 1e-300)

    def pooled(self) -> float:
        """The dispersion of all arms together, which starts at the most that it could be."""
        doubt = 1 / (1 + self.events) ** 2
        return max(_LEAST_DISPERSION, doubt + (1 - doubt) * self._measured())

    def dispersion(self, pooled: float) -> float:
        """One arm's. Until it has shown its own, it is taken to be like the others."""
        mixed = self.events * self._measured() + _OWN_EVENTS * pooled
        return max(_LEAST_DISPERSION, mixed / (self.events + _OWN_EVENTS))

    def rescale(self, start: float, factor: float) -> None:
        """Make it as if each reward x had been start + factor × x."""
        moved = Reading(self.count, self.total, self.squares).mapped(start, factor)
        self.total, self.squares = moved.total, moved.squares
        self.errors *= factor * factor

    def _measured(self) -> float:
        # p(1 − p) is the variance plus the mean of x(1 − x), which is 0 for success or failure.
        inner = self.total - self.squares
        return self.errors / (self.errors + inner) if inner > 1e-12 * self.count else 1.0
