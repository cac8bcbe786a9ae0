"""Learns how much an arm's reward falls as its share of the traffic grows.

Without this, the leader would slow down under its load, lose the lead, recover and win it back, for
ever. Most arms have no such slope, and assuming one would hold traffic back from the best arm, so a
slope is 0 until the evidence for it is strong.
"""

import math
from collections.abc import Sequence

from msgspec import Struct

_SURE = 4.0
"""In standard errors."""

_MEMORY = 1000
"""In steps with clues. Steady shares say nothing of a slope, so in time it is tested again."""


class Load(Struct, array_like=True, gc=False):
    """One arm's regression of the filter's errors on its share."""

    slope: float = 0.0
    """What the arm loses between no traffic and all of it."""
    share: float = 0.0
    """Its share in the last step that had trials."""
    evidence: float = 0.0
    precision: float = 0.0

    def add(self, slope: float, curvature: float) -> None:
        """Take a step's clues, which were measured with the present slope taken off."""
        self.evidence += (curvature * self.slope - slope) - self.evidence / _MEMORY
        self.precision += curvature - self.precision / _MEMORY


def refit(loads: Sequence[Load]) -> list[float]:
    """Set the slopes anew, and give the change in each."""
    evidence, precision = (
        sum(each.evidence for each in loads),
        sum(each.precision for each in loads),
    )
    shared = evidence / precision if _is_sure(evidence, precision) else 0.0
    changes = []
    for each in loads:
        if shared:
            # An arm is taken to be like the others, give or take half, until it shows otherwise.
            prior = 4 / shared**2
            slope = (each.evidence + prior * shared) / (each.precision + prior)
        else:
            slope = each.evidence / each.precision if _is_sure(each.evidence, each.precision) else 0
        slope = min(2.0, max(0.0, slope))
        changes.append(slope - each.slope)
        each.slope = slope
    return changes


def _is_sure(evidence: float, precision: float) -> bool:
    return precision > 0 and evidence > _SURE * math.sqrt(precision)
