"""Trials and contexts as columns, which is what keeps a reward to a few microseconds."""

import math
from collections.abc import Mapping, Sequence
from functools import cached_property
from itertools import repeat
from typing import Any

import numpy as np

from stream_agent.policies.spaces import Context
from stream_agent.policies.split.context.arrays import numbered, pools
from stream_agent.policies.split.context.bins import Bins
from stream_agent.policies.weights import Trials
from stream_agent.protocol.rule import SEPARATOR
from stream_agent.stats.arrays import Floats, Ints, Mask

Keys = Sequence[str | None]


def numbers(contexts: Sequence[Context], feature: str) -> Floats:
    """A number's value in each context, with NaN where it is missing."""
    return np.array([context.get(feature, math.nan) for context in contexts], np.float64)


class Columns:
    """The key of each context in each term, worked out when it is first needed.

    `bins` has every number, with None for one that has not been cut yet.
    """

    def __init__(self, contexts: Sequence[Context], bins: Mapping[str, Bins | None]) -> None:
        self.contexts = contexts
        self._bins = dict(bins)
        self._binned: dict[str, Ints] = {}
        self._keys: dict[tuple[str, ...], Keys] = {}
        self._rows: dict[tuple[str, ...], tuple[dict[str, int], Ints]] = {}

    def keys(self, features: tuple[str, ...]) -> Keys:
        """As the rule makes them. None stands for a missing feature."""
        if features not in self._keys:
            self._keys[features] = self._make_keys(features)
        return self._keys[features]

    def rows(self, features: tuple[str, ...], known: dict[str, int]) -> Ints:
        """Each key's row, or 0 if it is not known. `known` is replaced when it changes."""
        made_for, rows = self._rows.get(features, (None, None))
        if rows is None or made_for is not known:
            keys: Any = self.keys(features)
            rows = np.fromiter(map(known.get, keys, repeat(0)), np.intp, len(keys))
            self._rows[features] = known, rows
        return rows

    def under(self, bins: Mapping[str, Bins | None]) -> "Columns":
        """These contexts with those bins. Nothing is worked out again unless some are new."""
        is_same = all(each is self._bins[name] for name, each in bins.items())
        return self if is_same else Columns(self.contexts, bins)

    def first(self, count: int) -> "Columns":
        return Columns(self.contexts[:count], self._bins) if count < len(self.contexts) else self

    def ranks(self) -> Floats:
        """A row for each context, with the rank of each number."""
        ranks = np.zeros((len(self.contexts), len(self._bins)))
        for column, (feature, bins) in enumerate(self._bins.items()):
            if bins is not None:
                ranks[:, column] = bins.ranks()[self._bin(feature, bins)]
        return ranks

    def _make_keys(self, features: tuple[str, ...]) -> Keys:
        if len(features) > 1:
            pairs = zip(self.keys(features[:1]), self.keys(features[1:]), strict=True)
            return [None if a is None or b is None else a + SEPARATOR + b for a, b in pairs]
        (feature,) = features
        if feature not in self._bins:
            return [context.get(feature) for context in self.contexts]  # type: ignore[misc]
        bins = self._bins[feature]
        if bins is None:
            return [None] * len(self.contexts)
        names = [*map(str, range(len(bins.shares))), None]
        return [names[place] for place in self._bin(feature, bins).tolist()]

    def _bin(self, feature: str, bins: Bins) -> Ints:
        if feature not in self._binned:
            self._binned[feature] = bins.of(numbers(self.contexts, feature))
        return self._binned[feature]


class Batch:
    """A row for each Trials."""

    def __init__(
        self, trials: Sequence[Trials], arms: Sequence[str], bins: Mapping[str, Bins | None]
    ) -> None:
        places = {name: place for place, name in enumerate(arms)}
        self.trials, self.width = trials, len(arms)
        self.arms: Ints = np.array([places[each.arm] for each in trials], np.intp)
        self.counts: Floats = np.array([each.count for each in trials], np.float64)
        self.totals: Floats = np.array([each.total for each in trials], np.float64)
        self.squares: Floats = np.array([each.squares for each in trials], np.float64)
        self.columns = Columns([each.context or {} for each in trials], bins)

    def of_own_arm(self, table: Floats) -> Floats:
        """From a table with a column for each arm, each row's entry for the arm that it played."""
        return table[np.arange(len(self.arms)), self.arms]

    def less(self, amounts: Floats) -> tuple[Floats, Floats]:
        """The totals and the squares, if each reward of a row were less by that row's amount."""
        totals = self.totals - self.counts * amounts
        return totals, self.squares - amounts * (self.totals + totals)

    def pooled(self, amounts: Floats, kept: Mask) -> list[Trials]:
        """The kept trials without their contexts, and each reward less its row's amount.

        Within a pool a trial counts by 1 over its probability, so weighted sums stay exact.
        """
        firsts, pool, inverses = self._pools
        totals, squares = self.less(amounts)
        weights = np.maximum(self.counts, 1e-9)
        columns = self.counts, weights, weights * inverses, totals * inverses, squares * inverses
        table = np.array([np.bincount(pool, column * kept) for column in columns]).T.tolist()
        pooled = []
        for first, (count, weight, inverse, total, square) in zip(firsts, table, strict=True):
            if weight:
                one, chance = self.trials[first], weight / inverse
                sums = round(count), total * chance, square * chance
                pooled.append(
                    Trials(one.arm, *sums, one.probability and chance, one.age, one.eligible)
                )
        return pooled

    @cached_property
    def _pools(self) -> tuple[list[int], Ints, Floats]:
        chances = np.array([each.probability or 0.0 for each in self.trials])
        inverses = 1 / np.where(chances, np.maximum(chances, 1e-9), 1.0)
        kinds = numbered([(each.age, each.eligible) for each in self.trials])
        sorts = (chances > 0) + 2.0 * (self.counts > 0)
        return *pools(kinds * self.width + self.arms, sorts, 2 * np.log(inverses)), inverses

    def by_arm(self, values: Floats) -> Floats:
        """The sum of the rows' values for each arm."""
        return np.bincount(self.arms, values, self.width).astype(np.float64, copy=False)

    def by_cell(self, rows: Ints, height: int, values: Floats) -> Floats:
        """The sum of the rows' values for each row of a term and each arm."""
        sums = np.bincount(rows * self.width + self.arms, values, height * self.width)
        return sums.astype(np.float64, copy=False).reshape(height, self.width)
