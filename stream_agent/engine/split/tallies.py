"""A tally's sums, checked against the rewards' range."""

from stream_agent.engine.events import Cause, Rejected
from stream_agent.engine.spec import RewardSpec

_SLACK = 1e-6
"""A sender's sums may have been kept in 32-bit floats."""


def tally_sums(
    count: int, given: float, squares: float | None, bounds: RewardSpec, trials_before: int
) -> tuple[float, float, float]:
    """The total in the user's units, and the total and the squares in the policy's.

    Raises Rejected if no rewards within the range could add up to this tally.
    """
    total, span = given, bounds.max - bounds.min
    if not count:
        # It may overtake the trials that it adds to, so only what is far too much is impossible.
        if abs(total) > span * (trials_before + 1000):
            raise _impossible(f"a `sum` of {total:g} is more than this arm's trials could gain")
        change = total / span if bounds.goal == "maximize" else -total / span
        return total, change, change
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
