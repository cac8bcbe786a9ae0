"""Sums a log into the same evidence that a live experiment keeps."""

import math

import numpy as np
from msgspec.structs import astuple
from numpy.typing import NDArray

from stream_agent.offline.evaluate.outcomes import Outcomes
from stream_agent.offline.read.rows import Codes, Column, Log, stretch_of_rows
from stream_agent.protocol.limits import BUCKETS
from stream_agent.stats.arrays import Floats
from stream_agent.stats.claims import Claims, Scale
from stream_agent.stats.evidence import (
    DAY,
    LEAST_PERIODS,
    MOST_PERIODS,
    UNPAIRED,
    Evidence,
    Periods,
    Sums,
    Unweighted,
    extremes,
)

_GUESSES_AT_ONCE = 2_000_000
_MOST_CELLS = 4096
_STRETCHES_FOR_DAYS = 16


class Scorer:
    """`days` is for how long a lead must hold. It is 0 for a log that has no order."""

    def __init__(self, log: Log, weights: Column, sign: int = 1, days: float = 0.0) -> None:
        self.log, self.weights, self.days = log, weights, days * (log.times is not None)
        self.outcomes = Outcomes(log, weights)
        low, high = log.reward_range()
        self._is_binary = (low, high) == (0, 1) and not any(
            (log.totals[rows] % 1).any() for rows in log.chunks()
        )
        evidence = Evidence()
        self._add_rows(evidence)
        if low == high:
            high += abs(low)
        elif not 0 <= low < high <= 1 or log.squares is not None:
            # The greatest reward that came is no limit to the mean.
            low, high = 0.0 if low >= 0 else -math.inf, 1.0 if self._is_binary else math.inf
        self.claims = Claims(evidence, log.arms, Scale(low, high, 0.0, sign), once=True)

    def scores(self, rows: Codes | slice, ratios: Floats) -> Floats:
        """For each row, the last four of `Sums` if it stands for `ratios` times its requests."""
        log, errors = self.log, self.outcomes.errors[rows]
        counts, totals = log.counts[rows].astype(np.float64), log.totals[rows]
        draws, squared = counts, errors**2
        if log.squares is not None:
            squares = totals if self._is_binary else log.squares[rows]
            guesses = (totals - errors) / np.maximum(1, counts)
            within = squares - guesses * (totals + errors)
            # A tally that does not say how its rewards varied counts as a single draw.
            is_known = ~np.isnan(within) & ((counts > 1) | ((counts == 0) & (within > 0)))
            draws = np.where(is_known, counts, counts**2)
            squared = np.where(is_known, np.maximum(0, within), squared)
        return np.stack([ratios * counts, ratios * errors, ratios**2 * draws, ratios**2 * squared])

    def buckets(self, rows: Codes | slice, scores: Floats) -> Floats:
        """The weights and the errors of each bucket, in turns."""
        if self.log.buckets is None:
            return np.zeros(0)
        return np.ravel([np.bincount(self.log.buckets[rows], s, BUCKETS) for s in scores[:2]], "F")

    def uniform(self) -> tuple[Sums, list[float]]:
        """Those of an even split."""
        claims, arms = self.claims, len(self.log.arms)
        sums = np.mean([astuple(claims.sums(arm)) for arm in self.log.arms], axis=0)
        sums[4:] /= arms
        buckets = np.sum([*claims.evidence.buckets.values()] or [[]], axis=0) / arms
        return Sums(*sums.tolist()), buckets.tolist()

    def logged(self) -> tuple[Sums, list[float]]:
        """Those of what was really played."""
        log, sums, buckets = self.log, np.zeros(4), []
        for rows in log.chunks():
            scores = self.scores(rows, np.ones(rows.stop - rows.start))
            sums += scores.sum(axis=1)
            buckets.append(self.buckets(rows, scores))
        forecasts = float(log.totals.sum() - sums[1])
        return Sums(log.trials, forecasts, *sums.tolist()), np.sum(buckets, axis=0).tolist()

    def plain(self) -> tuple[float, float] | None:
        """An even split by inverse probability weighting, and by its self-normalised form."""
        log = self.log
        if log.chances is None or np.isnan(log.chances).any():
            return None
        weights = 1 / log.chances
        total = float(log.tabulate(None, weights, log.totals).sum())
        stood_for = float(log.tabulate(None, weights, log.counts).sum())
        return total / len(log.arms) / log.trials, total / stood_for

    def _add_rows(self, evidence: Evidence) -> None:
        log, arms = self.log, len(self.log.arms)
        periods, seconds = _periods(log, self.days)
        places, offered = _tables(log)
        shape = int(periods[-1]) + 1, len(offered), arms
        sums, own = np.zeros((6, math.prod(shape))), np.zeros((3, arms))
        buckets = np.zeros((2, arms * BUCKETS))
        for start in range(0, len(log), piece := min(200_000, _GUESSES_AT_ONCE // arms)):
            rows = slice(start, start + piece)
            picks, counts = log.picks[rows].astype(np.int64), log.counts[rows]
            cells = (periods[rows].astype(np.int64) * len(offered) + places[rows]) * arms
            guesses = counts[:, None] * self.outcomes.guess(rows)
            sums[0] += np.bincount(cells, counts, sums.shape[1])
            every = (cells[:, None] + np.arange(arms)).ravel()
            sums[1] += np.bincount(every, guesses.ravel(), sums.shape[1])
            scores = self.scores(rows, self.weights[rows].astype(np.float64))
            sums[2:] += [np.bincount(cells + picks, each, sums.shape[1]) for each in scores]
            _, _, draws, squared = self.scores(rows, np.ones(len(picks)))
            squared *= np.divide(counts, draws, out=np.ones(len(picks)), where=draws > 0)
            plain = counts, log.totals[rows], squared
            own += [np.bincount(picks, each, arms) for each in plain]
            if log.buckets is not None:
                both = picks * BUCKETS + log.buckets[rows]
                buckets += [np.bincount(both, each, buckets.shape[1]) for each in scores[:2]]
        table = sums.reshape(6, *shape)
        table[0] = table[0, ..., :1]
        # An arm is compared with another only on the requests that both could have had.
        table[:, :, UNPAIRED] += np.where(offered, 0, table)[:, :, 1:].sum(axis=2)
        offered[UNPAIRED] = True
        marks = [
            {
                place: {log.arms[at]: tuple(mark[place][at]) for at in np.flatnonzero(each)}
                for place, each in enumerate(offered)
            }
            for mark in np.insert(table.cumsum(axis=1), 0, 0, axis=1).transpose(1, 2, 3, 0).tolist()
        ]
        evidence.tables = {
            place: {arm: Sums(*each) for arm, each in by_arm.items()}
            for place, by_arm in marks[-1].items()
        }
        evidence.periods = Periods(length=seconds, number=1, marks=marks)
        for at, (arm, (pulls, total, errors)) in enumerate(
            zip(log.arms, own.T.tolist(), strict=True)
        ):
            evidence.rewards[arm] = Unweighted(round(pulls), total, errors)
            if log.buckets is not None:
                evidence.buckets[arm] = buckets.reshape(2, arms, -1)[:, at].ravel("F").tolist()
        self._see(evidence)

    def _see(self, evidence: Evidence) -> None:
        log = self.log
        lows, highs = np.full((2, len(log.arms)), [[np.inf], [-np.inf]])
        for rows in log.chunks():
            has_any = log.counts[rows] > 0
            means = log.totals[rows][has_any] / log.counts[rows][has_any]
            np.minimum.at(lows, log.picks[rows][has_any], means)
            np.maximum.at(highs, log.picks[rows][has_any], means)
        for arm, low, high in zip(log.arms, lows.tolist(), highs.tolist(), strict=True):
            if (own := evidence.rewards[arm]).pulls:
                evidence.see(arm, low, high)
                if log.squares is not None:
                    squares = own.squared_errors + own.total**2 / own.pulls
                    squares = own.total if self._is_binary else squares
                    evidence.see(arm, *extremes(own.pulls, own.total, squares, 0.0))


def _periods(log: Log, days: float) -> tuple[Codes, float]:
    """Each row's period, and how many seconds they all last."""
    if log.times is None or not days:
        return np.broadcast_to(np.uint8(0), len(log)), 0.0
    if not log.is_dated:
        return stretch_of_rows(np.unique(log.cut(_STRETCHES_FOR_DAYS))), days * DAY
    times, length = log.times, DAY * min(1.0, days / LEAST_PERIODS)
    # Only days with rows count, so that one stray date does not pass for years.
    begun = [np.unique((times[rows] - times[0]) // length) for rows in log.chunks()]
    starts = np.unique(np.searchsorted(times, times[0] + length * np.concatenate(begun)))
    moments = int(np.count_nonzero(times[1:] > times[:-1]))
    # The last moment lasts as long as the others, and a week's export may lack its last minutes.
    span = 1.01 * float(times[-1] - times[0]) * (1 + 1 / max(1, moments))
    edges = np.union1d(starts[:: -(-len(starts) // MOST_PERIODS)], len(log))
    return stretch_of_rows(edges), min(span, len(starts) * length)


def _tables(log: Log) -> tuple[Codes, NDArray[np.bool_]]:
    """Each row's table, and the arms that each table offers. Rare sets of arms are unpaired."""
    if log.eligible is None:
        return np.broadcast_to(np.uint8(1), len(log)), np.ones((2, len(log.arms)), np.bool_)
    sizes = np.bincount(log.eligible.values, log.counts, len(log.eligible.labels))
    common = np.argsort(-sizes, kind="stable")[: _MOST_CELLS // len(log.arms)]
    places = np.full(len(sizes), UNPAIRED, np.int16)
    places[common] = 1 + np.arange(len(common))
    return places[log.eligible.values], log.offered()[[0, *common]]
