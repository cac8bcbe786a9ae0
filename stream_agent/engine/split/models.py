"""The models of recent split steps, which give a reward its probability and the gain its shares.

They are too large to store with every step, so they are kept in memory only. After a restart, the
rewards of the steps before it are treated as if those steps had published weights alone.
"""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace
from numpy.typing import ArrayLike

from stream_agent.policies.split.context.arrays import numbered, pools
from stream_agent.policies.split.context.bulk import Scores, Tables
from stream_agent.policies.weights import Trials
from stream_agent.stats.arrays import Floats, Ints
from stream_agent.stats.probabilities import LEAST_PROBABILITY, Adherence

_MOST_STEPS = 16
_GRADES = 8
"""Trials are pooled if their probabilities agree to one part in this many."""


class StepModels(NamedTuple):
    """`proposed` is what a full rollout with no pin would have played."""

    proposed: Tables
    played: Tables | None
    weights: Mapping[str, float]

    def fill_in(self, trials: list[Trials], adherence: Adherence) -> None:
        """Give those with a context the model's probability, if they have none and follow it."""
        places = [at for at, each in enumerate(trials) if each.context and each.probability is None]
        if not (places and self.played):
            return
        some = [trials[at] for at in places]
        chances = _own(self.played, some, _probabilities(self.played, some))
        # A consumer that ignores the model plays the weights, or has a router of its own.
        even = 1 / len(self.weights)
        others = np.array([(self.weights.get(each.arm, 0.0) + even) / 2 for each in some])
        counts = np.array([each.count for each in some], np.float64)
        lead = counts.dot(np.log(np.maximum(chances, 1e-4) / others))
        if adherence.follows_models(float(lead), float(counts.sum())):
            for at, chance in zip(places, chances.tolist(), strict=True):
                trials[at] = replace(trials[at], probability=chance or None)

    def pooled(
        self, trials: Sequence[Trials]
    ) -> Iterator[tuple[Trials, Mapping[str, float], Mapping[str, float]]]:
        """Trials that weigh alike as one, each with its shares as proposed and as played."""
        proposed, arms = _probabilities(self.proposed, trials), self.proposed.model["arms"]
        rows = proposed
        if self.played and self.played is not self.proposed:
            rows = np.concatenate([proposed, _probabilities(self.played, trials)])
        chances = np.maximum([each.probability or 1.0 for each in trials], LEAST_PROBABILITY)
        own = _own(self.proposed, trials, proposed)
        kinds = numbered(
            [(t.arm, t.eligible, not t.probability, t.bucket, t.is_kept) for t in trials]
        )
        firsts, pool = pools(kinds, _GRADES * np.log(chances), _GRADES * own)
        counts = np.array([each.count for each in trials], np.float64)
        totals, squares = [each.total for each in trials], [each.squares for each in trials]
        weights = np.maximum(counts, 1e-9)
        sums: list[ArrayLike] = [counts, totals, squares, weights, weights / chances]
        table = np.array([np.bincount(pool, each) for each in (*sums, *(weights * rows))])
        for first, row in zip(firsts, table.T.tolist(), strict=True):
            one, (count, total, square, weight, inverse, *shares) = trials[first], row
            chance = one.probability and weight / inverse
            drawn = chance, one.age, one.eligible, None, one.step, one.bucket, None, False
            shares = [each / weight for each in shares]
            played = dict(zip(arms, shares[-len(arms) :], strict=True))
            yield (
                Trials(one.arm, round(count), total, square, *drawn, one.is_kept),
                dict(zip(arms, shares[: len(arms)], strict=True)),
                played if self.played else self.weights,
            )


class RecentModels:
    def __init__(self) -> None:
        self._by_step: dict[int, StepModels | None] = {}

    def add(self, step: int, models: StepModels | None) -> None:
        if models or self._by_step:
            self._by_step[step] = models
            if len(self._by_step) > _MOST_STEPS:
                del self._by_step[next(iter(self._by_step))]

    def of(self, step: int) -> StepModels | None:
        return self._by_step.get(step)

    def nearest(self, step: int) -> StepModels | None:
        """What is forgotten of a step is taken from the oldest that is not."""
        if len(self._by_step) == _MOST_STEPS:
            step = max(step, next(iter(self._by_step)))
        return self._by_step.get(step)


def _probabilities(tables: Tables, trials: Sequence[Trials]) -> Floats:
    """A row for each of the model's arms, and a column for each of the trials."""
    arms, strata = tables.model["arms"], [each.eligible for each in trials]
    masks = [[not some or arm in some for arm in arms] for some in dict.fromkeys(strata)]
    eligible = np.array(masks, np.float64)[numbered(strata)].T
    return Scores(tables, [each.context or {} for each in trials]).probabilities(eligible)


def _own(tables: Tables, trials: Sequence[Trials], probabilities: Floats) -> Floats:
    """The probability of the arm that each played, which is 0 if that was paused."""
    places = {arm: place for place, arm in enumerate(tables.model["arms"])}
    rows: Ints = np.array([places.get(each.arm, -1) for each in trials])
    return np.where(rows < 0, 0.0, probabilities[rows, np.arange(len(trials))])
