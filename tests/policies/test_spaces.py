"""A range is either refused with a message, or maps every position to a value within it."""

import math
import sys
from itertools import product

import pytest

from stream_agent.policies.spaces import Parameter

SIZES = [5e-324, 1e-300, 1e-9, 1, 1 + 2e-16, 2.0**53, 1e300, sys.float_info.max, math.inf]
EXTREMES = [0, math.nan, *SIZES, *(-size for size in SIZES)]


def test_one_step_may_span_a_range_whose_width_rounds_down():
    parameter = Parameter(min=0.1, max=0.3, step=0.2)
    assert (parameter.at(0), parameter.at(1)) == (0.1, 0.3)


def test_a_step_too_small_to_count_is_named():
    with pytest.raises(ValueError, match="`step` is too small"):
        Parameter(min=0, max=1e300, step=1e-300)


@pytest.mark.parametrize("scale", ["linear", "log"])
def test_every_range_that_is_accepted_can_be_played(scale):
    accepted = 0
    for low, high, step in product(EXTREMES, EXTREMES, [None, *EXTREMES]):
        try:
            parameter = Parameter(min=low, max=high, scale=scale, step=step)
        except ValueError:
            continue
        accepted += 1
        for position in (0, 1e-17, 0.3, 1 - 1e-16, 1):
            value = parameter.at(position)
            assert low <= value <= high
            assert 0 <= parameter.position(value) <= 1
    assert accepted > 50
