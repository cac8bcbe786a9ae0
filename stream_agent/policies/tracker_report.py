"""Long-run means for `tracker`'s report.

The mean of an arm's rewards would flatter it, as the arm is played while it is good. The mean of
its forecasts over all steps, played or not, does so far less.
"""

from collections.abc import Sequence
from math import hypot, sqrt

from stream_agent.policies.base import ArmEstimate
from stream_agent.policies.tracker_filter import TIME_SCALES, Filter
from stream_agent.policies.tracker_record import Record

_LEAST_PULLS_FOR_INTERVAL = 10
_LONGEST_STREAK = 2 * TIME_SCALES.item(-1)


def estimate_arms(
    records: Sequence[Record], belief: Filter, scale: float, graded: bool
) -> dict[str, ArmEstimate]:
    """Each arm's long-run mean, with an interval meant to hold it in 95% of runs."""
    rows, _, _ = belief.outlook(belief.clock)
    # An arm that mostly rests hides its own swings, so it is taken to swing as much as any other.
    swing = max(record.scatter / max(1, record.watched) for record in records)
    estimates = {}
    for record, (_, mean_variance, _, _) in zip(records, rows, strict=True):
        pulls = record.pulls
        mean = min(1.0, max(0.0, record.average + record.trimmed / pulls)) if pulls else None
        if mean is None or pulls < _LEAST_PULLS_FOR_INTERVAL:
            estimates[record.name] = ArmEstimate(pulls=pulls, mean=mean)
            continue
        arm_scale = max(scale, record.squared_errors / (pulls - 1))
        fitted = arm_scale * (abs(mean_variance) + belief.own_wander(record.watched).item(0))
        # The fit serves the next step, and misses how long outages last. This does not rest on it.
        observed = swing * _LONGEST_STREAK / (_LONGEST_STREAK + record.watched)
        # The rule of three: a run of successes does not show that failures never come.
        radius = hypot(2 * sqrt(fitted + observed), 0.0 if graded else 3 / pulls)
        # A cruder mean that uses no model. Where the two disagree, either may be right.
        lower, upper = sorted((mean, record.spanned_sum / record.spanned))
        low, high = max(0.0, lower - radius), min(1.0, upper + radius)
        estimates[record.name] = ArmEstimate(pulls=pulls, mean=mean, low=low, high=high)
    return estimates
