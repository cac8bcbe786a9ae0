"""The rule for many contexts at once, as the engine needs it for guards and for the gain."""

from collections.abc import Mapping, Sequence
from itertools import repeat
from typing import Any

import numpy as np

from stream_agent.policies.context.arrays import Floats
from stream_agent.policies.context.batch import Columns
from stream_agent.policies.context.bins import Bins
from stream_agent.policies.spaces import Context


class Scores:
    """A model's scores and doubts, with a row for each arm and a column for each context."""

    def __init__(self, model: Mapping[str, Any], contexts: Sequence[Context]) -> None:
        count, edges = len(model["arms"]), model["edges"]
        bins = {name: Bins(each, np.zeros(len(each) + 1)) for name, each in edges.items()}
        columns, sums = Columns(contexts, bins), np.zeros((len(contexts), 2 * count))
        powers = np.repeat([1, 2], count)
        for term in model["terms"]:
            places: dict[str | None, int] = {key: at for at, key in enumerate(term["rows"], 1)}
            table = np.array([term["other"], *term["rows"].values()], np.float64) ** powers
            keys = columns.keys(tuple(term["features"]))
            sums += table[np.fromiter(map(places.get, keys, repeat(0)), np.intp, len(keys))]
        sums += np.array(model["base"], np.float64) ** powers
        self.scores, self.variances = sums.T[:count].copy(), sums.T[count:].copy()
        self._model, self._floor = model, np.array(model["floor"])[:, None]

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
