"""Notices within a few steps that the leader pays differently, where a round would take hundreds.

It cannot tell a change of the curve from a shock that is common to all settings. The rounds that
follow an alarm do that.
"""

import math

from msgspec import Struct

LIMIT = 11.0
"""In nats. With steady Gaussian noise, there is a false alarm in some 100,000 steps."""
SMALL, LARGE = 0.4, 2.0
"""The shifts that are looked for, in standard deviations."""
LARGEST_SURPRISE = 3.0
"""Surprises are cut to this, so that one wild reward is no alarm."""
FORGIVEN_AFTER = 20_000
"""The steps after which one false alarm no longer counts."""
_WARM_UP, _MEMORY = 8, 500


def rounding(reward: float) -> float:
    """A difference between rewards of this size that may come from arithmetic alone."""
    return 1e-13 * max(1.0, abs(reward))


class LeaderWatch(Struct, array_like=True, gc=False):
    """Page's cumulative sums, on the errors of a Kalman filter that follows the leader's rewards.

    Each of the `false_alarms` makes the filter follow faster and the limit higher, so a level that
    wanders soon stops setting it off.
    """

    level: float | None = None
    doubt: float = 0.0
    """The variance of `level`."""
    noise: float = 0.0
    seen: int = 0
    last: tuple[float, float] | None = None
    sums: tuple[float, float, float, float] = (0.0, 0.0, 0.0, 0.0)
    calm_ticket: int = 0
    """The latest run in which nothing was amiss."""
    false_alarms: float = 0.0
    """An alarm counts as false until it is borne out."""
    wild: float = 0.0
    """The share of surprises that were cut. It is large where most rewards are 0."""

    def is_alarmed_by(self, reward: float, weight: float, ticket: int) -> bool:
        """Take in one of the leader's steps."""
        if self.last is not None:
            self.seen += 1
            squared = (reward - self.last[0]) ** 2 / (1 / weight + 1 / self.last[1])
            self.noise += (squared - self.noise) / min(self.seen, _MEMORY)
        self.last = reward, weight
        noise = self.noise / weight + rounding(reward) ** 2
        if self.level is None or self.seen < _WARM_UP:
            self.level, self.doubt, self.calm_ticket = reward, noise, ticket
            return False

        self.false_alarms = alarms = max(0.0, self.false_alarms - 1 / FORGIVEN_AFTER)
        self.doubt += noise * min(0.1, 0.002 * 2**alarms) ** 2
        error, variance = reward - self.level, self.doubt + noise
        self.level += error * self.doubt / variance
        self.doubt *= noise / variance
        surprise = max(-LARGEST_SURPRISE, min(LARGEST_SURPRISE, error / math.sqrt(variance)))
        self.wild += ((abs(surprise) == LARGEST_SURPRISE) - self.wild) / _MEMORY
        # What happens that often is only so much evidence.
        most = -math.log(self.wild + 1e-9) - 0.5
        up, down, far_up, far_down = self.sums
        self.sums = (
            max(0.0, up + SMALL * (surprise - SMALL / 2)),
            max(0.0, down - SMALL * (surprise + SMALL / 2)),
            max(0.0, far_up + min(most, LARGE * (surprise - LARGE / 2))),
            max(0.0, far_down + min(most, -LARGE * (surprise + LARGE / 2))),
        )
        evidence = max(self.sums)
        if evidence < LIMIT / 4:
            self.calm_ticket = ticket
        return evidence > LIMIT and evidence > LIMIT * 1.25**alarms

    def restart(self) -> None:
        """Begin again, from whatever level the next reward has."""
        self.level = self.last = None
        self.seen = min(self.seen, 2 * _WARM_UP)
        self.sums = (0.0, 0.0, 0.0, 0.0)

    def vindicate(self) -> None:
        """The curve did change."""
        self.false_alarms = max(0.0, self.false_alarms - 2)

    def follow(self, gain: float, variance: float) -> None:
        """There is a new leader, which is thought to pay so much more than the last."""
        if self.level is not None:
            self.level += gain
        self.doubt += 4 * (variance + gain**2)
        self.last = None
