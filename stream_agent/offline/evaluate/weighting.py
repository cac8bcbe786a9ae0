"""How many requests each trial stands for: 1 over the probability with which it got its arm.

Where the log has no probabilities to trust, they come from its counts. An arm's trials are then
weighted until they add up to all the requests in each stretch of time, and in each context
(raking: Deming and Stephan, 1940).
"""

import math
from statistics import NormalDist
from typing import Literal, TypeAlias

import numpy as np
from msgspec import Struct
from numpy.typing import NDArray

from stream_agent.engine.alarms import Alarm, lost_results
from stream_agent.offline.read.rows import Codes, Column, Log, stretch_of_rows
from stream_agent.stats.arrays import Floats
from stream_agent.stats.losses import LEAST_LOSS, is_short

Origin: TypeAlias = Literal["logged", "counted", "mixed"]

_MOST_CELLS = 4_000_000
_RAKING_ROUNDS = 4
_PLAINLY_EVEN = 0.9
_ALARM_ABOVE_NOTE = 1.5
"""In standard errors."""


class Weighting(Struct, frozen=True):
    """A weight for each row of a log."""

    weights: Column
    origin: Origin
    warnings: list[str]
    alarms: list[Alarm] = []


def weigh(log: Log) -> Weighting:
    """Use the log's probabilities wherever it has them, unless its counts contradict them."""
    if log.chances is None:
        note, _ = _mismatch(log, None, is_misfit=False)
        warning = _warning("The log has no probabilities", log)
        return Weighting(_counted(log), "counted", [warning, *note])
    missing = np.isnan(log.chances)
    weights = np.where(missing, np.float32(0), 1 / log.chances)
    warnings = []
    if capped := _cap(log, weights):
        warnings.append(
            f"Some probabilities are tiny, down to {np.nanmin(log.chances):.2g}. One such row "
            f"would outweigh many others, so the weight of {capped:,} of them is capped."
        )
    misfit = _misfit(log, weights)
    note, alarms = ([], []) if missing.any() else _mismatch(log, weights, is_misfit=bool(misfit))
    if misfit:
        return Weighting(_counted(log), "counted", [_warning(misfit, log)], alarms)
    if not missing.any():
        return Weighting(weights, "logged", warnings + note, alarms)
    np.copyto(weights, _counted(log), where=missing)
    gaps = f"The probability is missing or 0 in {missing.sum():,} of the rows"
    return Weighting(weights, "mixed", [_warning(gaps, log), *warnings])


def _warning(cause: str, log: Log) -> str:
    seen = ["the time"] * (log.times is not None) + ["the context"] * bool(log.features)
    return (
        f"{cause}, so each arm's share of like rows stands in. That is right for a router that "
        f"went by {' and '.join(seen) or 'chance alone'}. If it went by anything else, or reacted "
        "within a few rows, the figures may be off by more than their intervals."
    )


def _cap(log: Log, weights: Column) -> int:
    """No trial may carry more than 1/√n of an arm with n trials (Ionides, 2008)."""
    pulls = np.maximum(1, log.tabulate(None, log.counts)[0])
    caps = (log.trials / np.sqrt(pulls)).astype(np.float32)[log.picks]
    capped = int((weights > caps).sum())
    np.minimum(weights, caps, out=weights)
    return capped


def _misfit(log: Log, weights: Column) -> str | None:
    """Right probabilities let each arm's trials stand for all the requests at most."""
    if len(log.arms) > 1 and weights.max() <= 1:
        return "Every probability is 1, as if nothing had been left to chance"
    requests = log.trials
    stood_for = log.tabulate(None, weights, log.counts)[0]
    noise = np.sqrt(log.tabulate(None, weights, weights, log.counts)[0])
    excess = (stood_for - 1.02 * requests) / np.maximum(noise, 1)
    worst = int(excess.argmax())
    if excess[worst] < 4:
        return None
    return (
        f"The probabilities do not fit the counts: {log.arms[worst]} was played "
        f"{stood_for[worst] / requests:.2f} times as often as they allow"
    )


def _mismatch(
    log: Log, weights: Column | None, *, is_misfit: bool
) -> tuple[list[str], list[Alarm]]:
    """A note if some arm has too few rows for the plan, or an alarm if that is beyond doubt.

    Without probabilities, the plan is known only where the split is all but even.
    """
    counts, arms = log.tabulate(None, log.counts)[0], len(log.arms)
    stood_for = squares = counts
    if weights is None:
        is_planned = counts.min() > _PLAINLY_EVEN * counts.max() and log.eligible is None
    else:
        stood_for = log.tabulate(None, weights, log.counts)[0]
        squares = log.tabulate(None, weights, weights, log.counts)[0]
        # Where probabilities vary, an arm may be short because it had no chance at times.
        is_planned = np.allclose(squares * counts, stood_for**2, 1e-4) and weights.max() > 1
        is_planned = is_planned and (counts / np.maximum(1, stood_for)).sum() < 1.02
    if arms < 2 or not (is_planned or (is_misfit and squares.max() > counts.max())):
        return [], []
    sizes = np.bincount(log.eligible.values, log.counts) if log.eligible else counts.sum()[None]
    offered = np.maximum(1, sizes @ log.offered()[: len(sizes)])
    rates, doubts = stood_for / offered, squares / offered**2
    top = int((rates - 2 * np.sqrt(doubts)).argmax())
    short = int(((rates[top] - rates) / np.sqrt(doubts + doubts[top])).argmax())
    crowds = [] if log.buckets is None else log.tabulate(log.buckets, log.counts).sum(1).tolist()
    # In rows of the short arm.
    scale = counts[short] / (rates[short] or 1)
    shortfall, variance = scale * (rates[top] - rates[short]), scale**2 * doubts[[top, short]].sum()
    bar, rate = NormalDist().inv_cdf(1 - 0.01 / arms / (arms - 1)), rates[short] / rates[top]
    is_lost = weights is not None and rate < 1 - LEAST_LOSS
    if is_lost and is_short(shortfall, variance, crowds, bar + _ALARM_ABOVE_NOTE):
        return [], [lost_results(log.arms[short], float(rate))]
    if not is_short(shortfall, variance, crowds, bar):
        return [], []
    plan = "an even split" if weights is None else "their probabilities"
    note = (
        f"The counts do not match {plan}: {log.arms[short]} has {counts[short]:,.0f} trials and "
        f"{log.arms[top]} {counts[top]:,.0f}, which luck explains less than once in 100 times. "
        "If results were lost, the comparison may be biased."
    )
    return [note], []


def _counted(log: Log) -> Column:
    groupings: list[Codes] = [*log.groupings(), _steady_stretches(log)]
    requests = [log.tabulate(groups, log.counts).sum(1, keepdims=True) for groups in groupings]
    weights = np.ones(len(log), np.float32)
    for _ in range(_RAKING_ROUNDS if len(groupings) > 1 else 1):
        for groups, wanted in zip(groupings, requests, strict=True):
            found = log.tabulate(groups, weights, log.counts)
            factors = np.divide(wanted, found, out=np.ones_like(found), where=found > 0)
            weights *= factors.astype(np.float32)[groups, log.picks]
    # Raking by time last would let an arm's easy requests stand for the contexts that it never got.
    for groups, wanted in zip(groupings[:-1], requests, strict=False):
        found = log.tabulate(groups, weights, log.counts)
        weights *= (wanted / np.maximum(found, np.maximum(wanted, 1)))[groups, log.picks]
    return weights


def _steady_stretches(log: Log) -> Codes:
    """For each row, its stretch of time. Within one, the arms' shares show no change.

    The log is halved again and again, and each halving is kept if it, with those below it, explains
    the arms that were played better than chance would.
    """
    arms = len(log.arms)
    # A tally has trials enough to show the shares of its own moment.
    most = min(log.trials // (2 * arms), 4 * len(log), _MOST_CELLS // arms)
    if log.times is not None and 2 * np.count_nonzero(log.times[1:] > log.times[:-1]) >= len(log):
        most = min(most, len(log) // (2 * arms))
    edges = log.cut(2 ** int(math.log2(max(1, most))))
    counts = log.tabulate(stretch_of_rows(edges), log.counts)
    cost = _surprise(counts)
    whole: list[NDArray[np.bool_]] = []
    while len(counts) > 1:
        counts, halved = counts[::2] + counts[1::2], cost[::2] + cost[1::2]
        whole.append(_surprise(counts) <= halved)
        cost = np.minimum(_surprise(counts), halved)
    starts = np.ones(len(edges) - 1, np.bool_)
    for level, merged in enumerate(whole):
        starts.reshape(-1, 2 ** (level + 1))[merged, 1:] = False
    return stretch_of_rows(np.append(edges[:-1][starts], len(log)))


def _surprise(counts: Floats) -> Floats:
    """How unlikely each stretch's arms are under its own shares, plus a price for having those."""
    shares = counts / np.maximum(1, counts.sum(axis=1, keepdims=True))
    logs = np.log(shares, out=np.zeros_like(shares), where=shares > 0)
    return np.asarray(counts.shape[1] + 1 - (counts * logs).sum(axis=1))
