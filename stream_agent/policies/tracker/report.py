"""Long-run means for `tracker`'s report.

The plain mean of an arm's rewards would flatter it, as the arm is played while it is good. Two
averages over all steps, played or not, do so far less. That of its forecasts is the one reported.
It is only as right as the model, so the interval also holds a noisy one that needs no model: that
of its rewards, each standing for all the steps since the one before.
"""

from collections.abc import Sequence
from math import hypot, sqrt

from stream_agent.policies.base import ArmEstimate
from stream_agent.policies.tracker.kalman import TIME_SCALES, Filter
from stream_agent.policies.tracker.record import ArmRecord

_LEAST_PULLS_FOR_INTERVAL = 10
_LONGEST_STREAK = 2 * TIME_SCALES.item(-1)
_UNSEEN = 0.3
"""The bias allowed for, as a share of an arm's swing: time does not mend what goes unseen."""


def estimate_arms(
    records: Sequence[ArmRecord], belief: Filter, scale: float, graded: bool
) -> dict[str, ArmEstimate]:
    """Each arm's long-run mean, with an interval meant to hold it in 95% of runs or more."""
    rows, _, _ = belief.outlook(belief.clock)
    # An arm that mostly rests hides its own swings, so it is taken to swing as much as any other.
    swing = max(record.scatter / max(1, record.watched) for record in records)
    estimates = {}
    for record, (_, mean_variance, _, _) in zip(records, rows, strict=True):
        pulls = record.pulls
        if not pulls:
            estimates[record.name] = ArmEstimate(pulls=0, mean=None)
            continue
        direct = record.spanned_rewards / record.spans
        if pulls < _LEAST_PULLS_FOR_INTERVAL:
            estimates[record.name] = ArmEstimate(pulls=pulls, mean=direct)
            continue
        mean = min(1.0, max(0.0, record.average + record.trimmed / pulls))
        arm_scale = max(scale, record.squared_errors / (pulls - 1))
        fitted = arm_scale * (abs(mean_variance) + belief.own_wander(record.watched).item(0))
        # The fit serves the next step, and misses how long outages last. This does not rest on it.
        observed = swing * (_LONGEST_STREAK / (_LONGEST_STREAK + record.watched) + _UNSEEN**2)
        # The rule of three: a run of successes does not show that failures never come.
        radius = hypot(2 * sqrt(fitted + observed), 0.0 if graded else 3 / pulls)
        low, high = max(0.0, min(mean, direct) - radius), min(1.0, max(mean, direct) + radius)
        estimates[record.name] = ArmEstimate(pulls=pulls, mean=mean, low=low, high=high)
    return estimates
