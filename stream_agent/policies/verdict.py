"""Intervals and a winner that hold when rewards depend on each other."""

import math

from stream_agent.policies.base import ArmEstimate
from stream_agent.policies.slot_model import SlotModel
from stream_agent.policies.slots import Slots


def assess(slots: Slots, memory: float, leader: int) -> tuple[list[ArmEstimate], bool]:
    """Each arm's estimate, and whether the leader has won."""
    model = SlotModel(slots, memory)
    for _ in range(3):
        model.solve(model.measure_memory(0))
    estimates = []
    for arm, totals in enumerate(slots.totals):
        if not totals.pulls:
            estimates.append(ArmEstimate(pulls=0, mean=None))
            continue
        mean = min(1.0, max(0.0, slots.origin + totals.sum / totals.pulls))
        radius = 2.365 * model.spread * math.sqrt(model.variances[arm])
        estimates.append(
            ArmEstimate(
                pulls=totals.pulls,
                mean=mean,
                low=max(0.0, mean - radius),
                high=min(1.0, mean + radius),
                effective_samples=float(model.noise[arm] * model.precisions[arm]),
            )
        )
    gaps = model.means[leader] - model.means
    behind = gaps > 4 * (model.variances + model.variances[leader]) ** 0.5
    return estimates, slots.pulls >= 500 and int(behind.sum()) == len(estimates) - 1
