"""A tally's sums, checked against the rewards' range."""

import math

from stream_agent.engine.events import Cause, Rejected
from stream_agent.engine.spec import RewardSpec
from stream_agent.stats.evidence import size_of_each

_SLACK = 1e-6
"""A sender's sums may have been kept in 32-bit floats."""


def tally_sums(
    count: int, given: float, squares: float | None, bounds: RewardSpec, amendable: int
) -> tuple[float, float, float]:
    """The total in the user's units, and the total and the squares in the policy's.

    Raises Rejected if no rewards within the range could add up to this tally. One with a
    count of 0 adds to at most `amendable` trials.
    """
    total, span = given, bounds.max - bounds.min
    if not count:
        if abs(total) > span * amendable:
            raise _impossible(f"a `sum` of {total:g} is more than one step's trials could gain")
        change = total / span if bounds.goal == "maximize" else -total / span
        # The squares change as if rewards of 0 became `each`, or else `each` became 0.
        each = math.copysign(min(1.0, size_of_each(total, squares) / span), change)
        zero = min(1.0, max(0.0, bounds.zero))
        return total, change, change * (2 * zero + (each if 0 <= zero + each <= 1 else -each))
    mean, scale = total / count, max(abs(bounds.min), abs(bounds.max))
    if not bounds.min - _SLACK * scale <= mean <= bounds.max + _SLACK * scale:
        if bounds.out_of_range == "reject":
            raise _impossible(
                f"{count} rewards in [{bounds.min:g}, {bounds.max:g}] cannot have a `sum` of "
                f"{total:.15g}"
            )
        total = count * min(bounds.max, max(bounds.min, mean))
    unit = bounds.to_unit(mean)
    variance = widest = unit * (1 - unit)
    if squares is not None:
        variance = (squares / count - mean * mean) / span**2
        slack = _SLACK * (scale / span) ** 2
        too_wide = variance > widest + slack and bounds.out_of_range == "reject"
        if too_wide or (variance < -slack and total == given):
            raise _impossible(
                f"{count} rewards in [{bounds.min:g}, {bounds.max:g}] with a `sum` of "
                f"{total:.15g} cannot have a `sum_of_squares` of {squares:.15g}"
            )
    return total, count * unit, count * (unit**2 + min(widest, max(0.0, variance)))


def _impossible(message: str) -> Rejected:
    return Rejected(Cause.IMPOSSIBLE, message)
