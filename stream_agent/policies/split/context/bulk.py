"""The rule for many contexts at once, as the engine needs it for guards and for the gain."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from stream_agent.policies.spaces import Context
from stream_agent.policies.split.context.arrays import Floats
from stream_agent.policies.split.context.batch import Columns
from stream_agent.policies.split.context.bins import Bins


class Tables:
    """A model's rows as arrays, with the doubts squared."""

    def __init__(self, model: Mapping[str, Any]) -> None:
        self.model = model
        powers = np.repeat([1, 2], len(model["arms"]))
        self.base = np.array(model["base"], np.float64) ** powers
        self.bins = {name: Bins(e, np.zeros(len(e) + 1)) for name, e in model["edges"].items()}
        self.terms = [
            (
                tuple(term["features"]),
                {key: row for row, key in enumerate(term["rows"], 1)},
                np.array([term["other"], *term["rows"].values()], np.float64) ** powers,
            )
            for term in model["terms"]
        ]


class Scores:
    """A model's scores and doubts, with a row for each arm and a column for each context."""

    def __init__(self, model: Mapping[str, Any] | Tables, contexts: Sequence[Context]) -> None:
        tables = model if isinstance(model, Tables) else Tables(model)
        columns, sums = Columns(contexts, tables.bins), np.tile(tables.base, (len(contexts), 1))
        for features, rows, table in tables.terms:
            sums += table[columns.rows(features, rows)]
        self.scores, self.variances = np.split(sums.T.copy(), 2)
        self._model, self._floor = tables.model, np.array(tables.model["floor"])[:, None]

    def steered(self, bonuses: Floats | None = None, eligible: Floats | None = None) -> Floats:
        """The probabilities of the policy's own share, with a bonus added to each arm's score.

        `eligible` is shaped like the scores, and is 1 where an arm may be played and 0 elsewhere.
        """
        scores = self.scores if bonuses is None else self.scores + bonuses[:, None]
        if eligible is not None:
            scores = np.where(eligible, scores, scores.min())
        odds = self._floor + np.exp(-((scores.max(0) - scores) ** 2) / self.variances)
        return _scaled(odds if eligible is None else odds * eligible)

    def probabilities(self, eligible: Floats) -> Floats:
        """What the rule gives. A context with no arm to play has zeros."""
        fixed = np.array(self._model.get("fixed", 0.0)).reshape(-1, 1) * eligible
        return _scaled(self._model.get("share", 1.0) * self.steered(None, eligible) + fixed)


def _scaled(odds: Floats) -> Floats:
    scaled: Floats = odds / np.maximum(odds.sum(0), 1e-300)
    return scaled
