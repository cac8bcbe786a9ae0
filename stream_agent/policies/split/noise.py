"""How much single rewards vary.

A success or failure with chance p has the variance p(1 − p). Other rewards vary less, and a latency
may vary a million times less, so their share of that variance is measured: the dispersion.
"""

from msgspec import Struct, field

_MEMORY = 1000.0
"""In trials, though no one step counts for more than a tenth once the run is under way."""

_MOST_SURPRISE = 100.0
"""A step counts as at most this many times the average, so that one outlier soon fades."""

_LEAST = 1e-12


class Average(Struct, array_like=True, gc=False):
    """A running average of squares, which forgets its first values much faster than 1 / n."""

    value: float = 1.0
    count: float = 0.0

    def add(self, value: float, count: float) -> None:
        """Take the average of `count` more."""
        count = min(count, _MEMORY / 10)
        if self.count > 20:
            value = min(value, _MOST_SURPRISE * self.value)
        rate = count / (count + self.count / 4)
        self.value = max(_LEAST, self.value + rate * (value - self.value))
        self.count = min(self.count + count, 4 * _MEMORY)


class Noise(Struct, array_like=True, gc=False):
    """What is known of all arms' rewards together."""

    graded: bool = False
    """Whether a reward has been other than 0 or 1."""
    count: float = 0.0
    total: float = 0.0
    spread: Average = field(default_factory=Average)
    dispersion: Average = field(default_factory=Average)

    def scale(self) -> float:
        """The variance of a single reward, whatever its arm and time."""
        mean = min(1.0, max(0.0, self.total / self.count)) if self.count else 0.5
        mean += (0.5 - mean) / (self.count + 1)
        most = mean * (1 - mean)
        return min(most, self.spread.value) if self.graded else most

    def add(self, count: float, mean: float, scatter: float) -> None:
        """Take a reading. `scatter` is the sum of its rewards' squared distances from `mean`."""
        if self.count:
            self.spread.add(scatter / count + (mean - self.total / self.count) ** 2, count)
        self.count += count
        self.total += count * mean

    def of(self, own: Average) -> float:
        """An arm's dispersion. Until it has shown its own, it is taken to be like the others."""
        if not self.graded:
            return 1.0
        return min(1.0, (own.count * own.value + 5 * self.dispersion.value) / (own.count + 5))
