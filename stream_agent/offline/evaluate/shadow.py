"""Plays `split` along a log, to estimate what it would have earned.

At each step the policy publishes weights, which are scored on the step's rows. It then learns from
only those rows that its own weights would have drawn, so that the logged router does not explore
for it (Dudík, Erhan, Langford and Li, 2012).
"""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from msgspec import Struct
from numpy.typing import NDArray

from stream_agent.engine.spec import RewardSpec
from stream_agent.offline.evaluate.scoring import Scorer
from stream_agent.offline.read.rows import Log
from stream_agent.policies.registry import build_policy, policy_class
from stream_agent.policies.spaces import Arms
from stream_agent.policies.split.context.bulk import Scores
from stream_agent.policies.weights import Split, SplitPolicy, Trials
from stream_agent.stats.estimates import Floats, Interval, Score

MOST_ROWS_WITH_CONTEXT = 100_000
"""Each of these costs the policy some work, so a longer log is sampled evenly."""

_MOST_SHARES = 2_000_000


class Shadow(Struct, frozen=True):
    """`shares` has a row for each stretch of time, with the mean weight of each arm."""

    score: Score
    earned: Interval
    gain: Interval
    """Its mean less that which was logged."""
    shares: Floats
    rows_per_step: int
    stride: int
    """One row in so many was used."""


def usual_rows_per_step(log: Log) -> int:
    """Short enough to follow an outage, and long enough for a large log to take little time."""
    steps = max(2000, len(log) // 2000) * min(1, 20 / len(log.arms))
    return max(len(log.arms) if log.squares is not None else 10, int(len(log) / steps))


def play_split(
    scorer: Scorer, reward: RewardSpec, rows_per_step: int, progress: Callable[[float], None]
) -> Shadow:
    log, rng = scorer.log, np.random.default_rng(0)
    space = Arms(log.arms, tuple((feature.name, feature.kind) for feature in log.features))
    policy: SplitPolicy[Any] = build_policy(policy_class("split"), space, {}, seed=0)
    stride = -(-len(log) // MOST_ROWS_WITH_CONTEXT) if log.features else 1
    rows_per_step = max(rows_per_step, 20 * stride if stride > 1 else 1)
    offers = _Offers(log)
    stretches = len(scorer.edges) - 1
    sums, traffic, squares = np.zeros((5, stretches)), np.zeros((stretches, len(log.arms))), 0.0
    for start in range(0, len(log), rows_per_step):
        wish = policy.split()
        for rows in _pieces(log, start, rows_per_step, stride):
            numbers, counts = np.arange(rows.start, rows.stop, stride), log.counts[rows]
            shares = offers.shares(wish, numbers)
            ratios = shares[np.arange(len(shares)), log.picks[rows]] * scorer.weights[rows]
            guesses = counts * np.einsum("ij,ij->i", shares, scorer.outcomes.guess(rows))
            errors = ratios * scorer.outcomes.errors[rows]
            places = np.searchsorted(scorer.edges, numbers, "right") - 1
            firsts = np.flatnonzero(np.diff(places, prepend=-1))
            scores = np.stack([counts, guesses, errors, ratios * counts, log.totals[rows]])
            sums[:, places[firsts]] += np.add.reduceat(scores, firsts, axis=1)
            traffic[places[firsts]] += np.add.reduceat(shares * counts[:, None], firsts)
            squares += float(counts @ ratios**2)
            policy.observe(list(_drawn(log, offers, numbers, np.minimum(1, ratios), reward, rng)))
        policy.advance(1.0)
        progress(start / len(log))
    requests, guesses, errors, weights, totals = sums
    score = Score(requests, guesses, errors, weights, squares, scorer.bounds)
    logged = Score(requests, np.zeros_like(totals), totals, requests, requests.sum(), scorer.bounds)
    shares = traffic / np.maximum(requests, 1)[:, None]
    # Another run would have caught other spells, so those that this one caught count as chance.
    earned = score.interval(score.swings - scorer.uniform().swings)
    return Shadow(score, earned, score.less(logged), shares, rows_per_step, stride)


def _pieces(log: Log, start: int, length: int, stride: int) -> Iterator[slice]:
    stop, piece = min(len(log), start + length), stride * (_MOST_SHARES // len(log.arms))
    for at in range(start, stop, piece):
        yield slice(at, min(stop, at + piece), stride)


class _Offers:
    """Which arms each row could have been given, and with what chance."""

    def __init__(self, log: Log) -> None:
        self._log = log
        labels = log.eligible.labels if log.eligible else [""]
        self.sets = [tuple(sorted({*text.split("\n")} & {*log.arms})) or None for text in labels]
        self._masks = np.array([[not s or arm in s for arm in log.arms] for s in self.sets], float)

    def codes(self, rows: NDArray[Any]) -> NDArray[Any]:
        eligible = self._log.eligible
        return eligible.values[rows] if eligible else np.zeros(len(rows), np.intp)

    def shares(self, wish: Split, rows: NDArray[Any]) -> Floats:
        log = self._log
        masks = self._masks[self.codes(rows)]
        if wish.model is not None:
            columns = [log.arms.index(arm) for arm in wish.model["arms"]]
            scores = Scores(wish.model, list(map(log.context, rows.tolist())))
            return scores.probabilities(masks[:, columns].T).T[:, np.argsort(columns)]
        shares = masks * np.array([wish.weights[arm] + 1e-12 for arm in log.arms])
        return np.asarray(shares / shares.sum(axis=1, keepdims=True))


def _drawn(
    log: Log,
    offers: _Offers,
    rows: NDArray[Any],
    chances: Floats,
    reward: RewardSpec,
    rng: np.random.Generator,
) -> Iterator[Trials]:
    """Each trial of these rows with that chance, as the policy takes them."""
    # A row that only adds to an earlier trial has a count of 0, and is drawn like one trial.
    sizes = np.maximum(1, log.counts[rows])
    parts = np.floor(sizes * chances + rng.random(len(rows))) / sizes
    rows, parts = rows[parts > 0], parts[parts > 0]
    counts, totals, squares = (parts * values for values in log.unit_sums(rows, reward))
    if log.features:
        firsts = groups = np.arange(len(rows))
    else:
        keys = offers.codes(rows).astype(np.intp) * len(log.arms) + log.picks[rows]
        _, firsts, groups = np.unique(keys, return_index=True, return_inverse=True)
    sums = (np.bincount(groups, values).tolist() for values in (counts, totals, squares))
    kinds = rows[firsts]
    for row, code, count, total, square in zip(kinds, offers.codes(kinds), *sums, strict=True):
        yield Trials(
            log.arms[log.picks[row]],
            round(count),
            total,
            square,
            eligible=offers.sets[code],
            context=log.context(row) or None,
        )
