"""How many requests each trial stands for: 1 over the probability with which it got its arm.

Where the log has no probabilities to trust, they come from its counts. An arm's trials are then
weighted until they add up to all the requests in each stretch of time, and in each context
(raking: Deming and Stephan, 1940).
"""

import math
from typing import Literal, TypeAlias

import numpy as np
from msgspec import Struct
from numpy.typing import NDArray

from stream_agent.offline.read.rows import Codes, Column, Log, stretch_of_rows
from stream_agent.stats.arrays import Floats

Origin: TypeAlias = Literal["logged", "counted", "mixed"]

_MOST_CELLS = 4_000_000
_RAKING_ROUNDS = 4


class Weighting(Struct, frozen=True):
    """A weight for each row of a log."""

    weights: Column
    origin: Origin
    warnings: list[str]


def weigh(log: Log) -> Weighting:
    """Use the log's probabilities wherever it has them, unless its counts contradict them."""
    if log.chances is None:
        return Weighting(_counted(log), "counted", [_warning("The log has no probabilities", log)])
    missing = np.isnan(log.chances)
    weights = np.where(missing, np.float32(0), 1 / log.chances)
    warnings = []
    if capped := _cap(log, weights):
        warnings.append(
            f"Some probabilities are tiny, down to {np.nanmin(log.chances):.2g}. One such row "
            f"would outweigh many others, so the weight of {capped:,} of them is capped."
        )
    if misfit := _misfit(log, weights):
        return Weighting(_counted(log), "counted", [_warning(misfit, log)])
    if not missing.any():
        return Weighting(weights, "logged", warnings)
    np.copyto(weights, _counted(log), where=missing)
    gaps = f"The probability is missing or 0 in {missing.sum():,} of the rows"
    return Weighting(weights, "mixed", [_warning(gaps, log), *warnings])


def _warning(cause: str, log: Log) -> str:
    seen = "the time and the context" if log.features else "the time"
    return (
        f"{cause}, so each arm's share of the nearby rows stands in. That corrects for a router "
        f"that went by {seen}. If it went by anything else, or reacted within a few rows, the "
        "figures may be off by more than their intervals."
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
    most = min(len(log) // (2 * arms), _MOST_CELLS // arms)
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
