"""From a published model and a request's context to each arm's exact probability.

The engine and the client both use this, and other languages copy it, so it needs only the standard
library. docs/context.md states the rule, and docs/schemas/context-vectors.json holds examples.

An arm's weight falls with the square of its gap to the leader, measured against the doubt about
that gap. This is Maillard sampling (Bian and Jun, 2022), whose probabilities have a closed form.
"""

from bisect import bisect_right
from collections.abc import Container, Mapping, Sequence
from math import exp
from typing import Any

SEPARATOR = "|"
"""Joins the values of two features into the key of a row."""


def category(value: object) -> str | None:
    """A category's value as text. Whole numbers and booleans are spelled as in JSON."""
    if isinstance(value, str):
        return value
    if isinstance(value, bool):
        return "true" if value else "false"
    if isinstance(value, int) or (isinstance(value, float) and value.is_integer()):
        return str(int(value))
    return None


class Model:
    """A decision's `model`, ready for many requests.

    A row holds a score for each arm, and then a doubt for each arm. Scores add up, and doubts add
    up as squares, so rows are kept with their doubts squared.
    """

    __slots__ = ("_base", "_edges", "_fixed", "_floor", "_share", "_terms", "arms")

    def __init__(self, published: Mapping[str, Any]) -> None:
        self.arms: list[str] = published["arms"]
        self._floor: list[float] = published["floor"]
        self._share: float = published.get("share", 1.0)
        self._fixed: list[float] = published.get("fixed") or [0.0] * len(self.arms)
        self._edges: dict[str, list[float]] = published["edges"]
        self._base = self._squared(published["base"])
        self._terms = [
            (
                term["features"],
                {key: self._squared(row) for key, row in term["rows"].items()},
                self._squared(term["other"]),
            )
            for term in published["terms"]
        ]

    def probabilities(
        self, context: Mapping[str, object], eligible: Container[str] | None = None
    ) -> dict[str, float]:
        """The chance of each eligible arm. They add up to 1, unless none can be played.

        A feature that is missing, new or of the wrong type gets its term's `other` row.
        """
        sums, count = self.sums(context), len(self.arms)
        places: Sequence[int] = range(count)
        if eligible is not None:
            places = [place for place in places if self.arms[place] in eligible]
            if not places:
                return {}
        top = max([sums[place] for place in places])
        floor, fixed = self._floor, self._fixed
        odds = [floor[i] + exp(-((top - sums[i]) ** 2) / sums[count + i]) for i in places]
        whole = self._share + sum([fixed[place] for place in places])
        if not whole:
            return {}
        scale, arms = self._share / sum(odds), self.arms
        return {
            arms[i]: (scale * each + fixed[i]) / whole for i, each in zip(places, odds, strict=True)
        }

    def sums(self, context: Mapping[str, object]) -> list[float]:
        """Each arm's score for this context, and then each arm's squared doubt."""
        rows = [self._base]
        for features, known, other in self._terms:
            key = self._key(features[0], context)
            if len(features) > 1 and key is not None:
                second = self._key(features[1], context)
                key = None if second is None else key + SEPARATOR + second
            rows.append(other if key is None else known.get(key, other))
        return list(map(sum, zip(*rows, strict=True)))

    def _key(self, feature: str, context: Mapping[str, object]) -> str | None:
        value = context.get(feature)
        if feature not in self._edges:
            return value if type(value) is str else category(value)
        # NaN is the one number that differs from itself.
        if isinstance(value, bool) or not isinstance(value, (int, float)) or value != value:
            return None
        return str(bisect_right(self._edges[feature], value))

    def _squared(self, row: Sequence[float]) -> list[float]:
        count = len(self.arms)
        return [*map(float, row[:count]), *(float(doubt) * doubt for doubt in row[count:])]
