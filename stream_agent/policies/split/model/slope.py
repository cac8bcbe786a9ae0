"""What an arm loses between no traffic and all of it, by a regression of rewards on shares.

Both are taken as differences from the arm's own recent averages. An arm is given its traffic while
it is good, which pulls the regression the other way. So a slope that shows in spite of that is
real, and it shows for a token bucket too, which refuses only a load that has lasted.
"""

from collections.abc import Sequence
from math import erfc, exp, log, pi, sqrt

from msgspec import Struct

_RECENT, _MEMORY = 790.0, 10_000.0
"""In steps: of the averages, and of the regression."""

_ODDS, _OWN_ODDS, _SIZE = -1.27, -5.05, 0.62
"""Beforehand: the log odds of a slope for all arms or for one, and its size beside the level."""

_SHY_EVENTS = 9000.0
"""After so many successes the first odds fade: a slope holds shares too still to refute it."""

_STREAK = 0.9
"""Errors come in streaks, which fade to this share in a reading, as in Newey and West (1987)."""

_ALIKE = 0.6
"""One arm's slope differs from that of all arms by about this share."""

_LEAST_SLOPE, _PROVEN_ODDS = 0.002, 15.0


class Slope(Struct, array_like=True, gc=False):
    """One arm's."""

    value: float = 0.0
    is_proven: bool = False
    count: float = 0.0
    total: float = 0.0
    shares: float = 0.0
    """With `count` and `total`: sums over the recent trials."""
    spread: float = 0.0
    fall: float = 0.0
    doubt: float = 0.0
    """The estimate is `fall` over `spread`, and its variance is `doubt` over `spread` squared."""
    streak: float = 0.0

    def add(self, count: float, mean: float, share: float, noise: float) -> None:
        """Take trials, each of which has the variance `noise`."""
        if (before := self.count) > 1e-9:
            extra, error = share - self.shares / before, mean - self.total / before
            weight = extra * count * before / (count + before)
            self.spread += weight * extra
            self.fall -= weight * error
            self.streak = _STREAK * self.streak + weight * (error + self.value * extra)
            seen, least = (1 - _STREAK**2) * self.streak**2, noise * weight * extra
            self.doubt += seen if seen > least else least
        self.count += count
        self.total += count * mean
        self.shares += count * share

    def rescale(self, start: float, factor: float) -> None:
        """Make it as if each reward x had been start + factor × x."""
        self.total = start * self.count + factor * self.total
        self.value *= factor
        self.fall *= factor
        self.streak *= factor
        self.doubt *= factor * factor


def refit(slopes: Sequence[Slope], level: float, steps: float, events: float) -> None:
    """Arms whose rewards are about `level` are taken to be alike, until they show otherwise.

    `steps` have passed since the last time, and all trials are worth `events` successes.
    """
    spread, fall = sum(each.spread for each in slopes), sum(each.fall for each in slopes)
    doubt, size = sum(each.doubt for each in slopes), _SIZE * level
    shared, shared_odds = _believed(
        spread, fall, doubt, size, _ODDS - log(1 + events / _SHY_EVENTS)
    )
    recent, kept = exp(-steps / _RECENT), exp(-steps / _MEMORY)
    for each in slopes:
        own, odds = _believed(each.spread, each.fall, each.doubt, size, _OWN_ODDS)
        alike = shared
        if shared > 1e-30 and each.spread > 1e-9:
            doubted = each.doubt / (_ALIKE * shared * each.spread) ** 2
            alike += (each.fall / each.spread - shared) / (1 + doubted)
        each.value = value if (value := max(own, alike)) > _LEAST_SLOPE * level else 0.0
        each.is_proven = each.value > 0 and max(odds, min(shared_odds, odds + 8)) > _PROVEN_ODDS
        each.count *= recent
        each.total *= recent
        each.shares *= recent
        each.spread *= kept
        each.fall *= kept
        each.doubt *= kept * kept


def _believed(
    spread: float, fall: float, doubt: float, size: float, odds: float
) -> tuple[float, float]:
    """The slope's posterior mean and log odds. The prior is a spike at 0, and half a normal."""
    if spread < 1e-9:
        return size * sqrt(2 / pi) / (1 + exp(-odds)), odds
    variance = doubt / (spread * spread) + 1e-30
    kept = 1 / (1 + variance / (size * size))
    deviation = sqrt(kept * variance)
    if (z := kept * fall / spread / deviation) < -5:
        return 0.0, odds
    positive = 0.5 * erfc(-z / sqrt(2))
    odds += 0.5 * (z * z + log(1 - kept + 1e-30)) + log(2 * positive)
    mean = deviation * (z + exp(-0.5 * z * z) / sqrt(2 * pi) / positive)
    return mean / (1 + exp(-odds)), odds
