"""Draws the forecasts that rest on few trials together, as far as the arms seem to be alike.

The best of many noisy means is mostly luck. Following it gains little, and it loses much where an
arm has a limit that has not shown yet. This is empirical Bayes, with the variance between the arms
estimated as by DerSimonian and Laird (1986).
"""

from collections.abc import Iterable, Sequence
from copy import copy
from math import sqrt

from stream_agent.policies.split.model.forecast import Prospect

_LEAST_SPREAD, _SPREAD_AT_TOP = 0.1, 0.03
"""Arms differ by at least these shares of their level: where it is near 0, and where it is 1."""

_OPTIMISM = 2.0
"""Forecasts are drawn to a point so many of the arms' standard deviations above their average."""


def pooled(found: Iterable[Prospect], level: float) -> list[Prospect]:
    """Copies to plan by. `level` is a typical arm's."""
    copies = [copy(arm) for arm in found]
    if len(arms := [arm for arm in copies if arm.belief.scatter.count]) < 2:
        return copies
    # The filter has weighed the swings already, so only the want of trials counts as doubt here.
    doubts = [
        arm.noise * min(arm.belief.course.variance, 2 / arm.belief.scatter.count) + 1e-30
        for arm in arms
    ]
    average, whole = _average(arms, doubts, 0.0)
    excess, squared = 1.0 - len(arms), 0.0
    for arm, doubt in zip(arms, doubts, strict=True):
        excess += (arm.mean - average) ** 2 / doubt
        squared += 1 / (doubt * doubt)
    shown = max(0.0, excess / ((1 + 1e-9) * whole - squared / whole))
    between = shown + (level * (_LEAST_SPREAD * (1 - level) + _SPREAD_AT_TOP * level)) ** 2
    centre = _average(arms, doubts, between)[0] + _OPTIMISM * sqrt(shown)
    centre = min(centre, max([arm.mean for arm in arms]))
    for arm, doubt in zip(arms, doubts, strict=True):
        arm.lift((centre - arm.mean) * doubt / (doubt + between))
    return copies


def _average(
    arms: Sequence[Prospect], doubts: Sequence[float], between: float
) -> tuple[float, float]:
    """Of the means, by their precisions, and the sum of those."""
    total = whole = 0.0
    for arm, doubt in zip(arms, doubts, strict=True):
        total += arm.mean / (doubt + between)
        whole += 1 / (doubt + between)
    return total / whole, whole
