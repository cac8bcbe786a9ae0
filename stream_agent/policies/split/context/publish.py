"""Writes what was learned as the model that `rule` reads, within a limit on its size.

It explores in two ways. An arm's score is raised by a part of the doubt about it, which sends
trials to where that arm could be best. The rule then spreads them over the arms that are close.
"""

import math
from collections.abc import Sequence
from itertools import compress
from typing import Any, NamedTuple

import numpy as np
from msgspec import json

from stream_agent.policies.split.context.bulk import Tables, TermTable, squared_doubts
from stream_agent.policies.split.context.effects import FeatureEffects, Levels
from stream_agent.policies.split.context.term import Term
from stream_agent.stats.arrays import Floats, Ints

MOST_BYTES = 56_000
"""Of the terms as JSON, which leaves the rest of a decision room within 64 KB."""

_OPTIMISM, _CURIOSITY = 0.7, 0.3
"""What is added to a score, and the doubt that is published, in standard deviations."""

_RESTLESSNESS = 0.4
"""The published doubt about an arm's level. It is wider, since a level gets no bonus."""

_UNITS = 300
"""A reward's standard deviation, in the whole numbers in which scores are written."""

_SHUNNED = 0.3
_EXTRAPOLATED = 0.3
"""The share of the doubt about one request that is also doubt about an arm's mean over all."""


class _Table(NamedTuple):
    """A term before it is rounded and trimmed. Row 0 is for any other value."""

    features: tuple[str, ...]
    keys: list[str]
    scores: Floats
    variances: Floats
    worth: Floats
    """How much is lost by leaving each row out."""


class Publisher:
    """For effects that stand still. The levels may move, and cost far less to publish."""

    def __init__(self, effects: FeatureEffects, lifts: Floats, traffic: float) -> None:
        """`lifts` are those of the effects, and `traffic` is the number of trials in a step."""
        self._effects, self._lifts, noise = effects, lifts, effects.scatter.noise()
        self._unit = math.sqrt(noise.scale) / _UNITS
        self._terms: dict[tuple[int, ...], tuple[dict[str, Any], list[TermTable]]] = {}
        self._of_trends = np.zeros(len(effects.arms))
        if effects.slopes.matters:
            ranks = effects.columns(effects.sample.contexts[-128:]).ranks()
            self._of_trends = effects.slopes.doubts(ranks)
        of_terms = sum(term.average(term.doubts) for term in effects.terms if term.matters)
        self._of_mean = noise.variances / (effects.scatter.sums[0] + 1)
        self._typical = self._of_trends + of_terms
        """The variance of each arm's effect on an average request."""
        # A bonus wins all of a context's traffic, so only doubt that outlasts a step earns one.
        step = traffic / len(effects.arms) / noise.variances
        self._lasting = {
            term.features: term.doubts / (1 + term.doubts * np.outer(term.shares(), step))
            for term in effects.terms
            if term.matters
        }
        self._open_doubts = self._of_trends + self._of_mean / (1 + self._of_mean * step)
        self._open_doubts += sum(
            t.average(self._lasting[t.features]) for t in effects.terms if t.matters
        )

    def model(self, levels: Levels, floors: Floats, places: Sequence[int]) -> Tables:
        """The model for the arms at these places."""
        scores = levels.means + self._effects.intercepts() + self._towards_each_other(levels)
        scores += _OPTIMISM * np.sqrt(self._open_doubts)
        # An arm that is down fails in its best contexts too, whatever their effects say.
        scores -= _SHUNNED * levels.down
        variances = self._of_trends + levels.doubts * (_RESTLESSNESS / _CURIOSITY) ** 2
        variances = np.maximum(variances, (self._unit / _CURIOSITY) ** 2)
        if (key := tuple(places)) not in self._terms:
            self._terms = {key: self._trimmed_terms(places)}
        published, terms = self._terms[key]
        model = {
            "arms": [self._effects.arms[place] for place in places],
            "base": self._rows(scores[None, places], variances[None, places])[0].tolist(),
            "floor": [float(f"{floor:.2g}") for floor in floors[places]],
        }
        return Tables(model | published, terms, self._unit)

    def _towards_each_other(self, levels: Levels) -> Floats:
        """Draws little-known arms towards the others' mean, so that a bad start starves none."""
        means, unsure = levels.means + self._lifts, self._of_mean + _EXTRAPOLATED * self._typical
        spread = max(0.0, means.var() - unsure.mean()) + unsure.mean() / len(means)
        centre = np.average(means, weights=1 / (unsure + spread))
        shifts: Floats = unsure / (unsure + spread) * (centre - means)
        return shifts * ~levels.down

    def _trimmed_terms(self, places: Sequence[int]) -> tuple[dict[str, Any], list[TermTable]]:
        """The terms and their edges. While they are too large, the least useful rows go."""
        tables = [table for term in self._effects.terms if (table := self._table(term))]
        rows = [self._rows(t.scores[:, places], t.variances[:, places]) for t in tables]
        worths, least = np.sort(np.concatenate([[], *(table.worth[1:] for table in tables)])), -1.0
        while True:
            kept = [_term(*each, least) for each in zip(tables, rows, strict=True)]
            terms = [term for term, _ in kept if term["rows"]]
            used = {name for term in terms for name in term["features"]}
            edges = {n: bins.edges for n, bins in self._effects.bins.items() if bins and n in used}
            published = {"edges": edges, "terms": terms}
            if (size := len(json.encode(published))) <= MOST_BYTES:
                return published, [arrays for term, arrays in kept if term["rows"]]
            worths = worths[worths > least]
            least = float(worths[int(len(worths) * (1 - 0.95 * MOST_BYTES / size))])

    def _table(self, term: Term) -> _Table | None:
        effects, name, is_single = self._effects, term.features[0], len(term.features) == 1
        outages = [outage for outage in effects.outages if is_single and outage.feature == name]
        bins = effects.bins.get(name) if is_single and effects.slopes.matters else None
        if not (term.matters or outages or bins):
            return None
        rows, every_bin = dict(term.rows), [*map(str, range(len(bins.shares) if bins else 0))]
        for key in (*(outage.key for outage in outages), *every_bin):
            rows.setdefault(key, len(rows) + 1)
        origins = [*range(len(term.counts)), *[0] * (len(rows) - len(term.rows))]
        scores, variances = np.zeros((2, len(origins), len(effects.arms)))
        if term.matters:
            lasting, variances = self._lasting[term.features], term.doubts[origins]
            doubts = np.maximum(self._open_doubts - term.average(lasting), 0) + lasting[origins]
            scores = term.effects[origins] + _OPTIMISM * (
                np.sqrt(doubts) - np.sqrt(self._open_doubts)
            )
        if bins:
            slopes = effects.slopes.coefficients[:, list(effects.bins).index(name)]
            scores[[rows[key] for key in every_bin]] += np.outer(bins.ranks()[:-1], slopes)
        worth = (term.traffic[origins] + 1) * (np.ptp(scores - scores[0], axis=1) + 1e-9)
        for outage in outages:
            cell = rows[outage.key], effects.arms.index(outage.arm)
            # The doubt at which the rule gives an arm that lost this much the share of a probe.
            variances[cell] = (outage.drop / _CURIOSITY) ** 2 / -math.log(outage.probe)
            scores[cell] -= outage.drop
            worth[cell[0]] += term.traffic.sum()
        return _Table(term.features, list(rows), scores, variances, worth)

    def _rows(self, scores: Floats, variances: Floats) -> Ints:
        # Only gaps count, so what all arms share is left out, and the numbers get shorter.
        gaps = scores - scores.min(1, keepdims=True)
        rows = np.hstack((gaps, _CURIOSITY * np.sqrt(variances))) / self._unit
        return rows.round().astype(np.intp)


def _term(table: _Table, rows: Ints, least: float) -> tuple[dict[str, Any], TermTable]:
    """With the rows that are worth more than `least`: as it is published, and as arrays."""
    is_kept = table.worth > least
    is_kept[0] = True
    keys, rows = list(compress(table.keys, is_kept[1:].tolist())), rows[is_kept]
    other, *own = rows.tolist()
    term = {"features": list(table.features), "rows": dict(zip(keys, own, strict=True))}
    places = {key: row for row, key in enumerate(keys, 1)}
    return term | {"other": other}, (table.features, places, squared_doubts(rows))
