"""The rule for many contexts at once, as the engine needs it for guards and for the gain."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from stream_agent.policies.spaces import Context
from stream_agent.policies.split.context.batch import Columns
from stream_agent.policies.split.context.bins import Bins
from stream_agent.stats.arrays import Floats

TermTable: TypeAlias = tuple[tuple[str, ...], dict[str, int], Floats]
"""A term's features, the row of each key, and its rows. Row 0 is for any other value."""


class Tables:
    """A model, and its rows as arrays with the doubts squared."""

    def __init__(
        self, model: dict[str, Any], terms: list[TermTable] | None = None, unit: float | None = None
    ) -> None:
        """Its writer gives the `terms`, to spare reading them, and what a score of 1 is worth."""
        self.model, self.base, self.unit = model, squared_doubts(model["base"]), unit
        self.terms = [*map(_term_table, model["terms"])] if terms is None else terms

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Tables) and self.model == other.model

    @cached_property
    def bins(self) -> dict[str, Bins]:
        return {name: Bins(e, np.zeros(len(e) + 1)) for name, e in self.model["edges"].items()}

    def changed(self, **keys: object) -> "Tables":
        """With other values for keys of the model, and the same terms."""
        return Tables(self.model | keys, self.terms, self.unit)


def squared_doubts(rows: ArrayLike) -> Floats:
    table = np.array(rows, np.float64)
    table[..., table.shape[-1] // 2 :] **= 2
    return table


def _term_table(term: Mapping[str, Any]) -> TermTable:
    places = {key: row for row, key in enumerate(term["rows"], 1)}
    return tuple(term["features"]), places, squared_doubts([term["other"], *term["rows"].values()])


class Scores:
    """A model's scores and doubts, with a row for each arm and a column for each context."""

    def __init__(self, model: dict[str, Any] | Tables, contexts: Sequence[Context]) -> None:
        tables = model if isinstance(model, Tables) else Tables(model)
        columns, sums = Columns(contexts, tables.bins), np.tile(tables.base, (len(contexts), 1))
        for features, rows, table in tables.terms:
            sums += table[columns.rows(features, rows)]
        self.scores, self.variances = np.split(sums.T.copy(), 2)
        self._model, self._floor = tables.model, np.array(tables.model["floor"])[:, None]

    def steered(self, eligible: Floats | None = None) -> Floats:
        """The probabilities of the policy's own share.

        `eligible` is shaped like the scores, and is 1 where an arm may be played and 0 elsewhere.
        """
        scores = self.scores
        if eligible is not None:
            scores = np.where(eligible, scores, scores.min())
        odds = self._floor + np.exp(-((scores.max(0) - scores) ** 2) / self.variances)
        return _scaled(odds if eligible is None else odds * eligible)

    def probabilities(self, eligible: Floats) -> Floats:
        """What the rule gives. A context with no arm to play has zeros."""
        fixed = np.array(self._model.get("fixed", 0.0)).reshape(-1, 1) * eligible
        return _scaled(self._model.get("share", 1.0) * self.steered(eligible) + fixed)


def _scaled(odds: Floats) -> Floats:
    scaled: Floats = odds / np.maximum(odds.sum(0), 1e-300)
    return scaled
