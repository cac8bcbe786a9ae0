"""Turns forecasts into weights: the traffic goes where it earns the most, less what probes need.

A probe is priced in trials, not as a share. What it teaches serves all the traffic of the steps to
come, and what it costs is its own trials, so the best number grows as the square root of the
traffic. A busy experiment probes with a smaller share than a quiet one, and learns more.
"""

import math
from collections.abc import Sequence

from msgspec import Struct

_CURIOSITY = 0.18
_HOPE, _MOST_HOPE = 3.2, 8.0
_WATCH = 0.005
"""An arm that is down and would otherwise lead gets this share, up to one trial a step."""

_FLOOR, _CALM_FLOOR = 0.9, 1.3
_MOST_TRIALS = 1e7
"""Every arm gets _FLOOR / √(arms × trials so far), which stops falling at this many trials."""

_THIN = 3.0
"""With this many trials in a step, the floor and the probes for doubt are halved.

Where traffic is so thin, what one probe teaches has faded before the next ones can add to it, and
the leader goes unwatched meanwhile.
"""


class Prospect(Struct, gc=False):
    """What is expected of one arm in the next step, if it gets hardly any traffic."""

    mean: float
    """With its chance of an outage counted in."""
    if_up: float
    if_down: float
    outage: float
    """The chance that it is down."""
    noise: float
    """The variance of a single reward."""
    shift: float
    """The variance that a shift which has not been noticed yet adds."""
    slope: float
    """What it loses between no traffic and all of it."""


def allocate(
    arms: Sequence[Prospect], doubts: Sequence[float], traffic: float, trials: float, calm: float
) -> list[float]:
    """The weights. `doubts` are the variances of the arms' differences from the best of them.

    `traffic` is the number of trials in a step, and `trials` the number so far. Where
    arms are `calm`, from 0 to 1, a verdict is within reach, and they are probed more for it.
    """
    shares, bar = _earning_shares(arms)
    odds = [
        max(share, _probe(arm, max(doubt, 0.0) + arm.shift + 1e-30, bar, traffic) * max(shares))
        if share < 1
        else share
        for arm, doubt, share in zip(arms, doubts, shares, strict=True)
    ]
    whole = sum(odds)
    # The floor is what lets the long-run means and the gain be measured, whatever the model thinks.
    floor = (_FLOOR + calm * _CALM_FLOOR) / math.sqrt(len(arms) * (1 + min(trials, _MOST_TRIALS)))
    floor = min(floor * traffic / (traffic + _THIN), 1 / len(arms))
    weights = [
        max(each / whole, floor * (1 - arm.outage / 2))
        for arm, each in zip(arms, odds, strict=True)
    ]
    whole = sum(weights)
    return [each / whole for each in weights]


def _earning_shares(arms: Sequence[Prospect]) -> tuple[list[float], float]:
    """The shares that earn the most, and what one more request would earn under them.

    An arm earns share × (mean − slope × share), so arms are filled until their margins are level.
    """
    sloped = sorted((arm for arm in arms if arm.slope), key=lambda arm: -arm.mean)
    bar = max((arm.mean for arm in arms if not arm.slope), default=-math.inf)
    width = volume = 0.0
    for arm in sloped:
        if arm.mean > bar:
            width += 0.5 / arm.slope
            volume += 0.5 * arm.mean / arm.slope
            bar = max(bar, (volume - 1) / width)
    shares = [max(0.0, 0.5 * (arm.mean - bar) / arm.slope) if arm.slope else 0.0 for arm in arms]
    tied = [at for at, arm in enumerate(arms) if not arm.slope and arm.mean >= bar - 1e-13]
    rest = max(0.0, 1 - sum(shares))
    for at in tied:
        shares[at] = rest / len(tied)
    return shares, bar


def _probe(arm: Prospect, doubt: float, bar: float, traffic: float) -> float:
    """The odds of a rival against the leader."""
    gap = max(0.0, bar - arm.mean)
    # noise / doubt trials would halve the doubt, and it takes at least one to learn anything.
    wanted = _CURIOSITY * math.sqrt((1 + arm.noise / doubt) * traffic)
    odds = min(1.0, wanted / (traffic + _THIN)) * math.exp(-0.5 * gap * gap / doubt)
    # Whether an outage is over is worth asking by what the arm would gain, over what asking loses.
    gain = _expected_excess(arm.if_up - bar, 0.65 * math.sqrt(doubt))
    loss = max(0.0, bar - arm.if_down) + 1e-3 * abs(bar) + 1e-12
    checks = _HOPE * arm.outage * (1 - arm.outage) * traffic * gain / loss
    odds += min(0.5, checks / math.sqrt(1 + checks / _MOST_HOPE) / traffic)
    if arm.outage > 0.5 and arm.if_up > bar:
        return max(odds, min(_WATCH, 1 / traffic))
    return odds


def _expected_excess(mean: float, spread: float) -> float:
    """E max(X, 0) for a normal X."""
    z = mean / spread
    tail = 0.5 * math.erfc(-z / math.sqrt(2))
    return max(0.0, mean * tail + spread * math.exp(-0.5 * z * z) / math.sqrt(2 * math.pi))
