"""What `tracker` keeps of an arm outside its filter: counts, large surprises and time averages.

A surprise is a reward less its forecast, in standard deviations. One large surprise is a spike, and
says little of the next reward. Several in a row are a jump, such as the start or end of an outage.
"""

from msgspec import Struct

_SPIKE = 5.0

# Page's cumulative sums. At most 2 is added a step, so a jump takes four surprises or more.
_SLACK, _LARGEST_SURPRISE, _JUMP = 1.0, 3.0, 7.0


class ArmRecord(Struct, array_like=True, gc=False):
    """One arm. `rising` and `falling` are the evidence of a jump up and down."""

    name: str
    pulls: int = 0
    pending: int = 0
    abandoned: int = 0
    chosen_at: int = 0
    rising: float = 0.0
    falling: float = 0.0
    last_spike: int = 0
    trimmed: float = 0.0
    """The sum of what was trimmed from spikes. It is still part of the arm's mean."""
    squared_errors: float = 0.0
    """Their sum, each over the relative variance that was expected of it."""
    rewarded_at: int = 0
    spans: float = 0.0
    spanned_rewards: float = 0.0
    """Each reward times its span, the steps since the reward before, times its weight."""
    watched: int = 0
    average: float = 0.0
    scatter: float = 0.0
    """The forecast's mean and sum of squared deviations, over `watched` rewards of any arm."""
    omitted: tuple[float, float] = (0.0, 0.0)
    """The two largest parts of `trimmed`. They may never come again, so forecasts omit them."""

    def count(self, reward: float, step: int, weight: float) -> None:
        """Close an open choice with its reward."""
        self.pending -= 1
        self.pulls += 1
        if step > self.rewarded_at:
            span = weight * (step - self.rewarded_at if self.rewarded_at else 1)
            self.rewarded_at = step
            self.spans += span
            self.spanned_rewards += span * reward

    def trim(self, error: float, spread: float, weight: float) -> float:
        """The part of an error to keep from the filter: the top of a spike that stands alone."""
        limit = _SPIKE * spread
        spike = (error > limit) - (error < -limit)
        repeated, self.last_spike = spike == self.last_spike, spike
        if not spike:
            return 0.0
        if repeated:
            # Two in a row are evidence enough.
            self.rising, self.falling = (_JUMP, 0.0) if spike > 0 else (0.0, _JUMP)
            return 0.0
        excess = error - spike * limit
        self.trimmed += weight * excess
        _, smaller, larger = sorted([*self.omitted, weight * excess], key=abs)
        self.omitted = smaller, larger
        return excess

    def jumps(self, surprise: float) -> bool:
        """Take a surprise, and say whether it completes the evidence of a jump."""
        if not -_LARGEST_SURPRISE < surprise < _LARGEST_SURPRISE:
            surprise = _LARGEST_SURPRISE if surprise > 0 else -_LARGEST_SURPRISE
        rising, falling = self.rising + surprise - _SLACK, self.falling - surprise - _SLACK
        jumped = rising > _JUMP or falling > _JUMP
        self.rising = rising if rising > 0 and not jumped else 0.0
        self.falling = falling if falling > 0 and not jumped else 0.0
        return jumped

    def watch(self, forecast: float, steps: int) -> None:
        """Count a forecast that stood for so many steps, by Welford's method."""
        self.watched += steps
        offset = forecast - self.average
        self.average += offset * (steps / self.watched)
        self.scatter += steps * offset * (forecast - self.average)
