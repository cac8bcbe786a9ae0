"""Intervals, and a test for a winner, that hold when rewards depend on each other."""

import math

import numpy as np

from stream_agent.policies.base import ArmEstimate
from stream_agent.policies.slot_model import SlotModel
from stream_agent.policies.slots import Floats, Slots

WINNING_LEAD = 3.5
"""In standard errors. It is far above 1.96 because users look at the verdict again and again."""

LEAST_PULLS = 200
LEAST_PULLS_IF_CONSTANT = 1000
"""A reward that has never changed may be one long streak, and no statistic could tell."""

_STUDENT = 2.365
"""The 97.5% point of Student's t, for a variance that is measured between eight blocks."""


def estimate(slots: Slots) -> list[ArmEstimate]:
    """Each arm's long-run mean, with a 95% interval."""
    model = SlotModel(slots, 0.0, paired=False)
    dependent = _measure(model, slots.pulls, doubt=2).any()
    memories = _settle(model, slots.pulls)
    means, samples = model.means.tolist(), (model.noise / model.variances).tolist()
    model.fit(_stretched(memories, slots.pulls))
    estimates = []
    for arm, totals in enumerate(slots.totals):
        if not totals.pulls:
            estimates.append(ArmEstimate(pulls=0, mean=None, effective_samples=0.0))
            continue
        offset = means[arm] * slots.spread if dependent else totals.sum / totals.pulls
        mean = min(slots.highest, max(slots.lowest, slots.origin + offset))
        noise, variance = float(model.noise[arm]), float(model.variances[arm])
        low, high = _interval(slots, mean, noise, max(1.0, noise / variance))
        effective = min(max(1.0, samples[arm]), totals.pulls) if dependent else totals.pulls
        estimates.append(
            ArmEstimate(
                pulls=totals.pulls,
                mean=mean,
                low=low,
                high=high,
                effective_samples=float(effective),
            )
        )
    return estimates


def has_won(slots: Slots, leader: int) -> bool:
    """Whether the leader is ahead of every other arm by more than luck can explain."""
    totals = slots.totals[leader]
    varied = totals.scatter() > 1e-9 * totals.squares
    if totals.pulls < (LEAST_PULLS if varied else LEAST_PULLS_IF_CONSTANT):
        return False
    model = SlotModel(slots, 0.0)
    # Sparse probes measure the paired memory poorly, but it cannot exceed the unpaired one.
    alone = _settle(SlotModel(slots, 0.0, paired=False), slots.pulls)
    memories = np.minimum(_settle(model, slots.pulls), alone)
    model.fit(2 * _stretched(memories, slots.pulls))
    errors = np.sqrt(model.variances + model.variances[leader])
    beaten = model.means[leader] - model.means > WINNING_LEAD * errors
    return bool(np.delete(beaten, leader).all())


def _measure(model: SlotModel, pulls: int, doubt: float) -> Floats:
    """Each arm's memory: the pooled one, unless its own is clearly longer."""
    found = [
        np.maximum(scatter.memory(doubt), scatter.memories(doubt + 2))
        for scatter in model.scatter()
    ]
    memories: Floats = np.minimum(np.maximum(*found), pulls)
    return memories


def _settle(model: SlotModel, pulls: int) -> Floats:
    """Measure the memories and refit, a few times, as each depends on the other."""
    for _ in range(3):
        memories = _measure(model, pulls, doubt=0)
        model.fit(memories)
    return memories


def _stretched(memories: Floats, pulls: int) -> Floats:
    """A memory near the length of a block is measured short: neighbouring blocks share its luck."""
    return memories * (1 + 32 * memories / max(pulls, 1))


def _interval(slots: Slots, mean: float, noise: float, samples: float) -> tuple[float, float]:
    """Student's interval, widened by the rule of three for extremes that the arm has not shown.

    The extremes are those of all arms' rewards, or 0 and 1 while these are few or all equal.
    """
    radius = _STUDENT * slots.spread * math.sqrt(noise / samples)
    known = slots.highest > slots.lowest and slots.pulls >= 10
    lowest, highest = (slots.lowest, slots.highest) if known else (0.0, 1.0)
    below, above = 3 * (mean - lowest) / samples, 3 * (highest - mean) / samples
    return max(0.0, mean - math.hypot(radius, below)), min(1.0, mean + math.hypot(radius, above))
