"""Plays `split` along a log, to estimate what it would have earned.

At each step the policy publishes weights, which are scored on the step's rows. It then learns from
only those rows that its own weights would have drawn, so that the logged router does not explore
for it (Dudík, Erhan, Langford and Li, 2012).
"""

import math
from collections.abc import Callable, Iterator
from itertools import compress
from typing import Any

import numpy as np
from msgspec import Struct
from msgspec.structs import replace
from numpy.typing import NDArray

from stream_agent.engine.spec import RewardSpec, Spec
from stream_agent.offline.driver import Driver, seconds_a_step
from stream_agent.offline.evaluate.scoring import Scorer
from stream_agent.offline.read.rows import Codes, Log
from stream_agent.policies.registry import policy_class
from stream_agent.policies.spaces import Context
from stream_agent.protocol import limits
from stream_agent.stats.arrays import Floats
from stream_agent.stats.claims import Claims
from stream_agent.stats.evidence import Sums
from stream_agent.stats.intervals import Interval

MOST_ROWS_WITH_CONTEXT = 100_000
"""Each of these costs the policy some work, so a longer log is sampled evenly."""

_MOST_SHARES = 2_000_000
_LUCK_OF_A_RUN = 0.25
"""Two runs of the policy on the same requests differ by up to this share of its regret."""


class Shadow(Struct, frozen=True):
    """`traffic` has a row for each stretch of time, with the requests that each arm would get."""

    sums: Sums
    buckets: list[float]
    logged: float
    """The mean reward of the rows that were used."""
    traffic: Floats
    rows_per_step: int
    stride: int
    """One row in so many was used."""
    regret: float
    """How much better a request would have done on the arm with the best guess."""
    unlearned: float
    """The share of the requests that the log had no trial to teach it with."""

    def earned(self, claims: Claims) -> Interval | None:
        """By a live run, which would have had other luck, and a result of every request."""
        if (found := claims.of_any(self.sums, self.buckets)) is None:
            return None
        worse = _LUCK_OF_A_RUN * self.regret
        down, up = (worse, worse + self.unlearned * self.regret)[:: claims.scale.sign]
        least, most = claims.scale[:2]
        return Interval(found.mean, max(least, found.low - down), min(most, found.high + up))


def usual_rows_per_step(log: Log) -> int:
    """Short enough to follow an outage, and long enough for a large log to take little time."""
    steps = max(2000, len(log) // 2000) * min(1, 20 / len(log.arms))
    return max(len(log.arms) if log.squares is not None else 10, int(len(log) / steps))


def play_split(
    scorer: Scorer,
    reward: RewardSpec,
    rows_per_step: int,
    edges: Codes,
    progress: Callable[[float], None],
) -> Shadow:
    log = scorer.log
    stride = -(-len(log) // MOST_ROWS_WITH_CONTEXT) if log.features else 1
    rows_per_step = max(rows_per_step, 20 * stride if stride > 1 else 1)
    spec = Spec(
        arms=log.arms,
        context={feature.name: feature.kind for feature in log.features},
        reward=replace(reward, out_of_range="clip"),
    )
    seconds = seconds_a_step(log.times if log.is_dated else None, rows_per_step)
    driver = Driver(spec, policy_class("split"), seconds)
    logged_requests = _LoggedRequests(log, driver)
    order, sums = log.mixed(), np.zeros(7)
    sign, regret, learned = scorer.claims.scale.sign, 0.0, 0.0
    buckets = np.zeros(0 if log.buckets is None else 2 * limits.BUCKETS)
    traffic = np.zeros((len(edges) - 1, len(log.arms)))
    for start in range(0, len(log), rows_per_step):
        for piece in _pieces(log, start, rows_per_step, stride):
            rows, counts = order[piece], log.counts[order[piece]].astype(np.float64)
            shares = logged_requests.shares(rows)
            ratios = shares[np.arange(len(shares)), log.picks[rows]] * scorer.weights[rows]
            guesses = scorer.outcomes.guess(rows)
            guessed = counts @ np.einsum("ij,ij->i", shares, guesses)
            best = np.max(sign * guesses, axis=1, where=shares > 0, initial=-np.inf)
            regret += float(counts @ best - sign * guessed)
            learned += float(counts @ np.minimum(1, ratios))
            scores = scorer.scores(rows, ratios)
            sums += [log.totals[rows].sum(), counts.sum(), guessed, *scores.sum(axis=1)]
            buckets += scorer.buckets(rows, scores)
            places = np.searchsorted(edges, np.arange(piece.start, piece.stop, stride), "right") - 1
            firsts = np.flatnonzero(np.diff(places, prepend=-1))
            traffic[places[firsts]] += np.add.reduceat(shares * counts[:, None], firsts)
            logged_requests.report(rows, np.minimum(1, ratios))
        driver.next_step()
        progress(start / len(log))
    total, *others = sums.tolist()
    requests = others[0] or 1
    doubts = max(0.0, regret) / requests, 1 - learned / requests
    return Shadow(
        Sums(*others), buckets.tolist(), total / requests, traffic, rows_per_step, stride, *doubts
    )


def _pieces(log: Log, start: int, length: int, stride: int) -> Iterator[slice]:
    stop, piece = min(len(log), start + length), stride * (_MOST_SHARES // len(log.arms))
    for at in range(start, stop, piece):
        yield slice(at, min(stop, at + piece), stride)


class _LoggedRequests:
    """A log's rows as the agent's clients would meet them. Rows of one kind are drawn alike."""

    def __init__(self, log: Log, driver: Driver) -> None:
        self._log, self._driver, self._rng = log, driver, np.random.default_rng(0)
        self._sets = [None if on.all() else [*compress(log.arms, on)] for on in log.offered()]

    def shares(self, rows: NDArray[Any]) -> Floats:
        """Each arm's chance, with a row for each of those rows."""
        firsts, kinds = self._kinds(rows)
        each = (self._driver.chances(*self._request(row)) for row in firsts)
        table = [[chances.get(arm, 0.0) for arm in self._log.arms] for chances in each]
        return np.asarray(np.array(table)[kinds])

    def report(self, rows: NDArray[Any], chances: Floats) -> None:
        """Tell the agent of each trial of these rows with that chance."""
        log = self._log
        # A row that only adds to an earlier trial has a count of 0, and is drawn like one trial.
        sizes = np.maximum(1, log.counts[rows])
        parts = np.floor(sizes * chances + self._rng.random(len(rows))) / sizes
        rows, parts = rows[parts > 0], parts[parts > 0]
        counts, totals = log.counts[rows], log.totals[rows]
        squares = totals**2 if log.squares is None else log.squares[rows]
        firsts, kinds = self._kinds(rows, log.picks[rows], counts == 0)
        sums = (np.bincount(kinds, parts * each).tolist() for each in (counts, totals, squares))
        for row, trials, total, square in zip(firsts, *sums, strict=True):
            context, eligible = self._request(row)
            count = round(trials)
            known = None if math.isnan(square) else max(square, total**2 / (count or math.inf))
            arm = log.arms[log.picks[row]]
            self._driver.report(
                arm, count, total, squares=known, eligible=eligible, context=context
            )

    def _kinds(self, rows: NDArray[Any], *more: NDArray[Any]) -> tuple[list[int], NDArray[Any]]:
        """One row of each kind, and the kind of each row. Rows also differ by `more`."""
        log, kinds = self._log, np.zeros(len(rows), np.intp)
        columns = [each.values[rows] for each in (*log.features, log.eligible) if each]
        for column in *columns, *more:
            values, codes = np.unique(column, return_inverse=True)
            kinds = np.unique(kinds * len(values) + codes, return_inverse=True)[1]
        return rows[np.unique(kinds, return_index=True)[1]].tolist(), kinds

    def _request(self, row: int) -> tuple[Context, list[str] | None]:
        """Its context, cut to the length that the agent takes, and its eligible arms."""
        log, most = self._log, limits.NAME_LENGTH
        context = {n: v[:most] if isinstance(v, str) else v for n, v in log.context(row).items()}
        return context, self._sets[log.eligible.values[row] if log.eligible else 0]
