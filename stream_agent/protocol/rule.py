"""From a published model and a request's context to each arm's exact probability.

The engine and the client both use this, and other languages copy it, so it needs only the standard
library. docs/context.md states the rule, and docs/schemas/context-vectors.json holds examples.

An arm's weight falls with the square of its gap to the leader, measured against the doubt about
that gap. This is Maillard sampling (Bian and Jun, 2022), whose probabilities have a closed form.
"""

from bisect import bisect_right
from collections.abc import Container, Mapping
from math import exp, hypot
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
    """A decision's `model`. A row holds a score for each arm, and then a doubt for each arm."""

    __slots__ = ("_base", "_edges", "_fixed", "_floor", "_share", "_terms", "arms")

    def __init__(self, published: Mapping[str, Any]) -> None:
        self.arms: list[str] = published["arms"]
        self._floor: list[float] = published["floor"]
        self._share: float = published.get("share", 1.0)
        self._fixed: list[float] = published.get("fixed") or [0.0] * len(self.arms)
        self._edges: dict[str, list[float]] = published["edges"]
        self._base: list[float] = published["base"]
        self._terms = [(t["features"], t["rows"], t["other"]) for t in published["terms"]]

    def probabilities(
        self, context: Mapping[str, object], eligible: Container[str] | None = None
    ) -> dict[str, float]:
        """The chance of each eligible arm. They add up to 1, unless none can be played.

        A feature that is missing, new or of the wrong type gets its term's `other` row.
        """
        rows = [self._base]
        for features, known, other in self._terms:
            key = self._key(features[0], context)
            if len(features) > 1 and key is not None:
                second = self._key(features[1], context)
                key = None if second is None else key + SEPARATOR + second
            rows.append(known.get(key, other))
        columns, arms = list(zip(*rows, strict=True)), self.arms
        scores = {
            at: sum(columns[at])
            for at, arm in enumerate(arms)
            if eligible is None or arm in eligible
        }
        if not scores:
            return {}
        top, odds, total, whole = max(scores.values()), {}, 0.0, self._share
        for at, score in scores.items():
            gap = (top - score) / hypot(*columns[len(arms) + at])
            odds[at] = each = self._floor[at] + exp(-gap * gap)
            total += each
            whole += self._fixed[at]
        scale, fixed = self._share / total, self._fixed
        return {arms[at]: (scale * each + fixed[at]) / whole for at, each in odds.items() if whole}

    def _key(self, feature: str, context: Mapping[str, object]) -> str | None:
        value = context.get(feature)
        if feature not in self._edges:
            return value if type(value) is str else category(value)
        # NaN is the one number that differs from itself.
        if isinstance(value, bool) or not isinstance(value, (int, float)) or value != value:
            return None
        return str(bisect_right(self._edges[feature], value))
