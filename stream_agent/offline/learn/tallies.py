"""Boils a log down to the tallies that `learn` sends.

A policy takes history as if its trials had been drawn evenly and independently. So the tallies have
the corrected means, and count only as many trials as the log is really worth.
"""

from collections.abc import Set
from typing import Any

import numpy as np
from msgspec.structs import replace
from numpy.typing import NDArray

from stream_agent.engine.spec import RewardSpec
from stream_agent.errors import UserError
from stream_agent.offline.evaluate.scoring import Scorer
from stream_agent.offline.evaluate.weighting import Weighting
from stream_agent.offline.read.rows import Log
from stream_agent.protocol import limits
from stream_agent.protocol.history import PastTally
from stream_agent.protocol.names import quoted
from stream_agent.stats.arrays import Floats
from stream_agent.stats.evidence import Sums
from stream_agent.stats.intervals import Interval

_MOST_TALLIES = 40_000
_USUAL_WIDTH = 5
"""In standard errors. Independent trials seldom give a wider interval."""


def within_range(log: Log, reward: RewardSpec) -> Log:
    """With rewards clipped if the experiment does that. Raises UserError if it rejects them."""
    counts, scale = log.counts.astype(np.float64), max(abs(reward.min), abs(reward.max))
    clipped = np.where(
        counts > 0, log.totals.clip(counts * reward.min, counts * reward.max), log.totals
    )
    outside = np.abs(clipped - log.totals) > 1e-9 * scale * counts
    if outside.any() and reward.out_of_range == "reject":
        first = int(outside.argmax())
        example = f"{log.totals[first] / counts[first]:g} for {quoted(log.arms[log.picks[first]])}"
        raise UserError(
            f"{outside.sum():,} of the log's rewards, such as {example}, are outside the "
            f"experiment's range [{reward.min:g}, {reward.max:g}]; widen `reward`, or set its "
            'out_of_range to "clip"'
        )
    return replace(log, totals=clipped)


def summarize(
    log: Log, weighting: Weighting, reward: RewardSpec, arms: Set[str]
) -> list[PastTally]:
    """Tallies of these arms: one each, or with features one for each arm and context."""
    claims, variances = Scorer(log, weighting.weights).claims, _variances(log, reward)
    worth = np.zeros(len(log.arms))
    for place, arm in enumerate(log.arms):
        if arm in arms and (found := claims.mean(arm)):
            worth[place] = _worth(claims.sums(arm), found, variances[place])
    if log.features:
        return _by_context(log, weighting, worth, reward)
    tallies = []
    for arm, count, variance in zip(log.arms, worth, variances, strict=True):
        if count:
            mean = min(reward.max, max(reward.min, claims.sums(arm).mean))
            square = mean**2 + min(variance, (mean - reward.min) * (reward.max - mean))
            share = float(count / worth.sum())
            tallies.append(
                PastTally(arm, int(count), float(count * mean), float(count * square), share)
            )
    return tallies


def _variances(log: Log, reward: RewardSpec) -> Floats:
    sums = np.zeros((3, len(log.arms)))
    for rows in log.chunks():
        for total, values in zip(sums, log.unit_sums(rows, reward), strict=True):
            total += np.bincount(log.picks[rows], values, len(log.arms))
    means, squares = sums[1:] / np.maximum(1, sums[0])
    return np.asarray(np.maximum(0, squares - means**2) * (reward.max - reward.min) ** 2)


def _worth(score: Sums, interval: Interval, variance: float) -> int:
    """The effective trials, or fewer if returning users or blind spots widen the interval."""
    worth, width = score.samples * (1 - score.unseen), interval.high - interval.low
    if variance and width:
        worth = min(worth, variance * (_USUAL_WIDTH / width) ** 2)
    return min(limits.TRIALS, max(1, round(worth)))


def _by_context(
    log: Log, weighting: Weighting, worth: Floats, reward: RewardSpec
) -> list[PastTally]:
    """A sample of the rows, each drawn by its weight, so that the router's bias is gone from it."""
    weights = weighting.weights
    stood_for = np.maximum(1e-9, log.tabulate(None, weights, log.counts)[0])
    # No row is drawn twice, so the rate must be low enough for the heavy rows to count in full.
    cubes, fourths = (log.tabulate(None, log.counts, *[weights] * power)[0] for power in (3, 4))
    rates = np.minimum(worth / stood_for, cubes / np.maximum(1e-9, fourths))
    chances = np.minimum(1, weights * rates.astype(np.float32)[log.picks])
    luck, sizes = np.random.default_rng(0).random(len(log), np.float32), np.maximum(1, log.counts)
    while True:
        parts = np.floor(sizes * chances + luck.astype(np.float64)) / sizes
        rows = np.flatnonzero(parts)
        firsts, groups = _alike(log, rows)
        if len(firsts) <= _MOST_TALLIES:
            break
        chances *= min(0.7, max(0.02, _MOST_TALLIES / len(firsts)))
    counts, totals = log.counts[rows], log.totals[rows]
    squares = np.where(counts == 1, totals**2, np.nan if log.squares is None else log.squares[rows])
    sums = [np.bincount(groups, parts[rows] * values) for values in (counts, totals, squares)]
    # A later addition to a trial may have been drawn without the trial itself.
    sums[1] = sums[1].clip(sums[0] * reward.min, sums[0] * reward.max)
    shares = np.bincount(log.picks[rows], parts[rows] * counts, len(log.arms)) / sums[0].sum()
    return [
        PastTally(
            log.arms[log.picks[row]],
            round(count),
            total,
            None if np.isnan(square) else square,
            min(1.0, float(shares[log.picks[row]])),
            log.context(row),
        )
        for row, count, total, square in zip(rows[firsts], *(s.tolist() for s in sums), strict=True)
        if round(count)
    ]


def _alike(log: Log, rows: NDArray[Any]) -> tuple[NDArray[Any], NDArray[Any]]:
    """The first of each group of rows with one arm and context, and each row's group."""
    groups = log.picks[rows].astype(np.int64)
    for feature in log.features:
        kinds, codes = np.unique(feature.values[rows], return_inverse=True)
        _, firsts, groups = np.unique(groups * len(kinds) + codes, True, True)
    # In the order of time, so that each part of the log has some of every kind.
    order = np.argsort(firsts)
    return firsts[order], np.argsort(order)[groups]
