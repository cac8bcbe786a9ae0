"""A run: single trials of one experiment that end no step, and so can be applied together.

Applying a run leaves the state that its rewards would have left one by one, but for the rounding
of sums. An experiment that finds anything unusual in one declines it whole, with nothing changed.
"""

from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np

from stream_agent.protocol.messages import RewardMessage
from stream_agent.stats.arrays import Floats

LONGEST = 5000
"""So that a run is a few milliseconds' work, and some tens even if it is declined."""

Run: TypeAlias = Sequence[RewardMessage]
"""As they were decoded. Each has a number for its `reward`, or has `metrics`."""


def column(values: list[Any]) -> Floats:
    """What is no number becomes NaN, which lies in no range."""
    try:
        if {float, int, bool}.issuperset(map(type, values)):
            return np.array(values, np.float64)
    except OverflowError:
        pass
    return np.full(len(values), np.nan)
