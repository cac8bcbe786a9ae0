"""Intervals, and a test for a winner, that hold when rewards depend on each other.

Both lean to caution where the memory is uncertain. The constants were set by simulation.
"""

import math

import numpy as np

from stream_agent.policies.base import ArmEstimate
from stream_agent.policies.remix_auto.slot_model import SlotModel
from stream_agent.policies.remix_auto.slots import Slots
from stream_agent.stats.arrays import Floats

WINNING_LEAD = 3.0
"""In standard errors. It is far above 1.96 because users look at the verdict again and again."""

LEAST_PULLS = 200
LEAST_PULLS_IF_CONSTANT = 1000
"""A reward that has never changed may be one long streak, and no statistic could tell."""

_STUDENT = 2.365
"""The 97.5% point of Student's t, for a variance that is measured between eight blocks."""

_UNTRIED = ArmEstimate(pulls=0, mean=None, effective_samples=0.0)


def estimate(slots: Slots) -> list[ArmEstimate]:
    """Each arm's long-run mean, with a 95% interval.

    Until dependence is evident, the mean is the plain average and every pull is a sample. The
    interval allows for dependence all the same.
    """
    if not slots.pulls:
        return [_UNTRIED] * len(slots.totals)
    model = SlotModel(slots, 0.0, paired=False)
    dependent = model.memories(doubt=3, own_doubt=5).any()
    model.fit(model.memories(doubt=0, own_doubt=0))
    means, samples = model.means.tolist(), model.samples()
    memories = model.memories(doubt=0, own_doubt=0)
    model.fit(memories * _stretch(memories, slots.pulls))
    fits = zip(slots.totals, means, samples, model.noise.tolist(), model.samples(), strict=True)
    estimates = []
    for totals, fitted, effective, noise, cautious in fits:
        if not totals.pulls:
            estimates.append(_UNTRIED)
            continue
        offset = fitted * slots.spread if dependent else totals.mean
        mean = min(slots.highest, max(slots.lowest, slots.origin + offset))
        low, high = _interval(slots, mean, noise, cautious)
        effective = float(min(effective, totals.pulls) if dependent else totals.pulls)
        estimates.append(
            ArmEstimate(
                pulls=totals.pulls, mean=mean, low=low, high=high, effective_samples=effective
            )
        )
    return estimates


def has_won(slots: Slots, leader: int, memory: float) -> bool:
    """Whether the leader is ahead of every other arm by more than luck can explain."""
    totals = slots.totals[leader]
    varied = totals.scatter() > 1e-9 * totals.squares
    if totals.pulls < (LEAST_PULLS if varied else LEAST_PULLS_IF_CONSTANT):
        return False
    model = SlotModel(slots, memory)
    if not _leads(model, leader):
        return False
    # Sparse probes measure the paired memory poorly, so take it on the high side. It cannot exceed
    # the unpaired one, which counts common shocks too and which the leader measures well.
    unpaired = SlotModel(slots, memory, paired=False).memories(doubt=0, own_doubt=4)
    memories = np.minimum(model.memories(doubt=-2, own_doubt=4), unpaired)
    model.fit(2 * memories * _stretch(2 * unpaired, slots.pulls))
    return _leads(model, leader)


def _leads(model: SlotModel, leader: int) -> bool:
    errors = np.sqrt(model.variances + model.variances[leader])
    beaten = model.means[leader] - model.means > WINNING_LEAD * errors
    return bool(np.delete(beaten, leader).all())


def _stretch(memories: Floats, pulls: int) -> Floats:
    """The factor by which a memory may be measured short, as the blocks share its luck.

    It is near 1 in a run of a hundred memories, and huge while rewards still wander.
    """
    return 1 + (32 * memories / max(pulls, 1)) ** 3


def _interval(slots: Slots, mean: float, noise: float, samples: float) -> tuple[float, float]:
    """Student's interval, widened by the rule of three for extremes that the arm has not shown.

    The extremes are those of all arms' rewards, or 0 and 1 while these are few or all equal.
    """
    known = slots.highest > slots.lowest and slots.pulls >= 10
    lowest, highest = (slots.lowest, slots.highest) if known else (0.0, 1.0)
    radius = _STUDENT * slots.spread * math.sqrt(noise / samples)
    below, above = 3 * (mean - lowest) / samples, 3 * (highest - mean) / samples
    return max(0.0, mean - math.hypot(radius, below)), min(1.0, mean + math.hypot(radius, above))
