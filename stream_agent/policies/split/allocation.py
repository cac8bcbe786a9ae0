"""Turns forecasts into weights: the traffic goes where it earns the most, less what probes need.

A probe is priced in trials, not as a share. What it teaches serves all the traffic of the steps to
come, and what it costs is its own trials, so the best number grows as the square root of the
traffic. A busy experiment probes with a smaller share than a quiet one, and learns more.
"""

from collections.abc import Sequence
from math import erfc, exp, pi, sqrt

from msgspec import Struct

from stream_agent.policies.split.model.forecast import Prospect

_CURIOSITY, _PRECISION = 0.55, 2.1
_HOPE = 0.54
"""The weight of what an arm would gain if it had shifted."""

_THIN = 5.9
"""With this many trials in a step the probes are halved, since each fades before the next comes."""

_ALL_PROBES = 2.0
"""Only one rival can take the lead, so all probes stay under so many times the leader's share."""

_SLOPE_PROBE = 1.7
"""In standard deviations: the most that probes may cost an arm along its slope."""

_FLOOR, _FLOOR_THIN, _EARLY = 0.06, 400.0, 0.8
"""Whatever the model thinks, an arm gets _FLOOR / √(traffic + _FLOOR_THIN), or _EARLY / √trials."""

_ALL_FLOORS = 3.0
"""Together the floors are at most so many times that."""

_COLD = 0.15
"""Traffic past an arm's ramp is taken to lose this share of its reward."""

_LEAST_RISK = 0.02
"""Under context, a limit with less risk than this share of the reward is not held."""

_PLAIN_GAP, _PLAIN_Z = 0.073, 3.2
"""Weights move at once for a gap of so many standard deviations: of a reward, or of the gap."""

_STEEP, _OPEN, _CALM, _RARE = 2.3, 0.38, 20.0, 3.6
"""The pace is this power of the squared gap, which the doubt, cycles and rare events add to."""

_FLAT = 1e-9


class Aim(Struct, gc=False):
    """`bar` is what one more request would earn, and `last` is the arm that would get it."""

    weights: list[float]
    bar: float
    last: int


def plan(arms: Sequence[Prospect], traffic: float, trials: float) -> Aim:
    """`traffic` is the number of trials in one of the model's steps, and `trials` that so far."""
    odds, bar, last = _earning_shares(arms)
    most, margin = max(odds), 0.0
    for arm, share in zip(arms, odds, strict=True):
        margin += share * (arm.mean - 2 * arm.slope * share)
    probes = [
        max(0.0, most * _probe(arm, share, margin, traffic) - share) if share < most else 0.0
        for arm, share in zip(arms, odds, strict=True)
    ]
    kept = 1 / (1 + sum(probes) / (_ALL_PROBES * most))
    odds = [share + kept * probe for share, probe in zip(odds, probes, strict=True)]
    # The floor is what lets the means and the gain be measured.
    early = _EARLY * traffic / (traffic + 2 * _THIN) / sqrt(trials + 1)
    floor = max(_FLOOR / sqrt(traffic + _FLOOR_THIN), early)
    floor *= sum(odds) * min(1.0, _ALL_FLOORS / len(arms))
    odds = [each if each > floor else floor for each in odds]
    whole = sum(odds)
    return Aim([each / whole for each in odds], bar, last)


def approach(
    held: Sequence[float], aim: Aim, arms: Sequence[Prospect], cycles: float, scale: float
) -> list[float]:
    """Move the weights towards the aim: at once where arms plainly differ, and else slowly.

    Every move sends some keys to another arm. `cycles` is the variance of the arms' own cycles, and
    `scale` is the model's.
    """
    weights, last, rarity = list(aim.weights), arms[aim.last], scale**_RARE
    for at, arm in enumerate(arms):
        gap, doubt = (arm.mean - aim.bar - 2 * arm.slope * held[at]) ** 2, arm.doubt + last.doubt
        stake = (gap + _OPEN * doubt) / (max(arm.noise, last.noise) * rarity) + _CALM * cycles
        if stake < _PLAIN_GAP**2:
            pace = (stake / _PLAIN_GAP**2) ** _STEEP + (gap / (_PLAIN_Z**2 * doubt)) ** 2
            slow = held[at] + min(1.0, pace) * (weights[at] - held[at])
            weights[at] = min(slow, max(weights[at], min(arm.ramp, arm.limit)))
    wanted, weights[aim.last] = aim.weights[aim.last], 0.0
    weights[aim.last] = rest = max(1 - sum(weights), 0.1 * min(held[aim.last], wanted))
    if rest > max(wanted, min(last.ramp, last.limit)):
        return aim.weights
    whole = sum(weights)
    return [each / whole for each in weights]


def ceiling(arm: Prospect, lead: float) -> float:
    """The most that an arm should get next, where it leads by so much for the requests it suits."""
    is_held = arm.risk > max(lead, _LEAST_RISK * abs(arm.mean))
    most = min(arm.ramp, arm.limit) if is_held else arm.ramp
    slope, share = arm.belief.slope, arm.belief.share
    if not (arm.slope and slope.fall > sqrt(slope.doubt)):
        return most
    # Go halfway to where its slope uses up its lead. Past that, it loses all its requests at once.
    stride, halfway = _stride(arm), (lead / arm.slope - share) / 4
    return min(most, share + min(stride, max(stride / 4, halfway)))


def _stride(arm: Prospect) -> float:
    return _SLOPE_PROBE * sqrt(arm.doubt) / arm.slope


def _earning_shares(arms: Sequence[Prospect]) -> tuple[list[float], float, int]:
    """The shares that earn the most, with `Aim`'s `bar` and `last`.

    An arm earns share × (mean − slope × share), so arms are filled until their margins are level.
    Each offers its traffic in lots: within its limit, past that, and past its ramp.
    """
    means, shares = [arm.mean for arm in arms], [0.0] * len(arms)
    best = arms[first := means.index(top := max(means))]
    means[first] = -1e9
    if best.ramp >= 1 <= best.limit and max(means) < top - 2 * best.slope - _FLAT:
        shares[first] = 1.0
        return shares, top - 2 * best.slope, first
    lots = []
    for at, arm in enumerate(arms):
        fall, ramp = 2 * arm.slope + _FLAT, min(1.0, arm.ramp)
        lots.append((at, arm.mean, fall, within := min(ramp, arm.limit)))
        if ramp > within:
            lots.append((at, arm.mean - arm.risk - fall * within, fall, ramp - within))
        if ramp < 1:
            start = arm.mean - _COLD * abs(arm.mean)
            start = min(start, arm.belief.changes.spell.mean) if arm.belief.has_failed else start
            start -= arm.risk + fall * ramp
            lots.append((at, start, fall, 1 - ramp))
    turns = [(start, 1 / fall) for _, start, fall, _ in lots]
    turns += [(start - fall * size, -1 / fall) for _, start, fall, size in lots]
    bar, filled, width = top, 0.0, 0.0
    for level, change in sorted(turns, reverse=True):
        if filled + width * (bar - level) >= 1 - 1e-6:
            bar -= (1 - filled) / width
            break
        bar, filled, width = level, filled + width * (bar - level), width + change
    last = 0.0, first
    for at, start, fall, size in lots:
        if start > bar:
            shares[at] += min(size, taken := (start - bar) / fall)
            last = max(last, (taken, at)) if taken < size else last
    return shares, bar, last[1]


def _probe(arm: Prospect, share: float, bar: float, traffic: float) -> float:
    """The odds of a rival against the leader, by what it may gain over what it should lose."""
    shift, lead = arm.belief.changes.shift, arm.level - bar
    gain = abs(1 - shift.chance - arm.belief.changes.spell.chance) * _excess(lead, arm.doubt)
    gain += _HOPE * shift.chance * _excess(lead + shift.mean, shift.variance)
    # noise / variance trials would halve the variance, and it takes one to learn anything.
    wanted = _CURIOSITY * sqrt((1 + _PRECISION * arm.noise / arm.variance) * traffic)
    odds = min(1.0, wanted / (traffic + _THIN))
    if bar > arm.mean:
        odds *= gain / (gain + bar - arm.mean + 1e-300)
    if arm.slope:
        odds = min(odds, share + _stride(arm))
    return min(odds, arm.ramp, arm.limit)


def _excess(mean: float, variance: float) -> float:
    """E max(X, 0) for a normal X."""
    z = mean / sqrt(2 * variance)
    return abs(0.5 * mean * erfc(-z) + sqrt(variance / (2 * pi)) * exp(-z * z)) if z > -6 else 0.0
