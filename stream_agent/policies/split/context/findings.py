"""What was learned, for people: which arm is best where, and what is down.

The segments are the leaves of a tree of two levels, grown on the sample of recent contexts. It only
sums the model up. Requests are routed by all of it.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from stream_agent.policies.base import ContextReport, FeatureReport, LocalOutage, Segment
from stream_agent.policies.split.context.batch import Columns
from stream_agent.policies.split.context.effects import FeatureEffects
from stream_agent.policies.split.context.term import Term
from stream_agent.stats.arrays import Floats, Ints, Mask

_MOST_SEGMENTS = 8
_MOST_VALUES = 20
_LEAST_CONTEXTS = 3
_CROWDED = 0.2
_LEAST_LEAD = 0.01
"""In standard deviations of a reward. A smaller lead is not worth a sentence."""


class _Feature(NamedTuple):
    term: Term
    rows: Ints
    """Of each sampled context, in the term."""


def find(effects: FeatureEffects, levels: Floats, default: int) -> ContextReport:
    """`default` is the place of the arm that is best for an unknown context."""
    columns = effects.columns(effects.sample.contexts)
    trending = dict(zip(effects.bins, effects.slopes.evident(), strict=True))
    pairs = [t.features for t in effects.terms if t.matters and len(t.features) > 1]
    features, relevant = {}, []
    for term in effects.singles:
        name = term.features[0]
        matters = term.matters or trending.get(name, False) or any(name in pair for pair in pairs)
        features[name] = FeatureReport(matters, len(term.rows), term.turned_away > _CROWDED)
        if matters:
            relevant.append(_Feature(term, term.find(columns)))
    down = [
        LocalOutage(o.arm, o.feature, _labels(effects, o.feature, [o.key])[0], o.current, o.usual)
        for o in effects.outages
    ]
    best = _segments(effects, columns, levels, default, relevant, pairs) if relevant else []
    return ContextReport(features=features, interactions=pairs, best=best, down=down)


def _segments(
    effects: FeatureEffects,
    columns: Columns,
    levels: Floats,
    default: int,
    features: list[_Feature],
    pairs: list[tuple[str, ...]],
) -> list[Segment]:
    rewards = levels + effects.usual(columns)
    leads, everywhere = rewards - rewards[:, [default]], np.ones(len(rewards), bool)
    least = _LEAST_LEAD * np.sqrt(effects.scatter.noise().scale)

    def worth(feature: _Feature, within: Mask) -> float:
        return float(_sums(feature.rows, leads, within).max(1).sum())

    first = max(features, key=lambda feature: worth(feature, everywhere))
    groups = list(_groups(first, leads, everywhere))
    by_name = {feature.term.features[0]: feature for feature in features}
    for one, other in ((by_name[a], by_name[b]) for a, b in pairs):
        # Two features may decide together where neither does alone.
        busiest = np.argsort(-one.term.traffic[1:])[:_MOST_SEGMENTS] + 1
        if sum(worth(other, one.rows == row) for row in busiest) > 2 * worth(first, everywhere):
            first, groups = one, [[row] for row in busiest.tolist()]
            break

    segments = []
    for group in groups:
        within = np.isin(first.rows, group)
        leaves = [([(first, group)], within)]
        rest = [feature for feature in features if feature is not first]
        second = max(rest, key=lambda feature: worth(feature, within), default=None)
        if (
            second
            and worth(second, within) > 1.2 * leads[within].sum(0).max() + least * within.sum()
        ):
            leaves = [
                ([(first, group), (second, rows)], within & np.isin(second.rows, rows))
                for rows in _groups(second, leads, within)
            ]
        for conditions, inside in leaves:
            means = leads[inside].sum(0) / max(1, inside.sum())
            if means.max() > least:
                where = dict(_where(effects, *condition) for condition in conditions)
                arm, share = effects.arms[means.argmax()], float(inside.mean())
                segments.append(Segment(arm, where, share, float(means.max())))
    return sorted(segments, key=lambda segment: -segment.share * segment.lead)[:_MOST_SEGMENTS]


def _sums(rows: Ints, leads: Floats, within: Mask) -> Floats:
    """The leads summed for each value that has enough contexts, with zeros for the others."""
    sums = np.column_stack([np.bincount(rows, column * within) for column in leads.T])
    sums[np.bincount(rows, within) < _LEAST_CONTEXTS] = sums[0] = 0.0
    return sums.astype(np.float64)


def _groups(feature: _Feature, leads: Floats, within: Mask) -> Iterator[list[int]]:
    """The values that have the same best arm, the busiest first."""
    sums, counts = _sums(feature.rows, leads, within), np.bincount(feature.rows, within)
    rows = np.argsort(-counts, kind="stable")
    rows = rows[sums[rows].any(1)]
    best = sums[rows].argmax(1)
    for arm in np.unique(best):
        yield rows[best == arm][:_MOST_VALUES].tolist()


def _where(effects: FeatureEffects, feature: _Feature, rows: list[int]) -> tuple[str, list[str]]:
    name, keys = feature.term.features[0], list(feature.term.rows)
    return name, _labels(effects, name, [keys[row - 1] for row in rows])


def _labels(effects: FeatureEffects, name: str, keys: list[str]) -> list[str]:
    """A category's values as they are, and a number's bins as ranges."""
    if (bins := effects.bins.get(name)) is None:
        return keys
    places = np.sort([int(key) for key in keys])
    runs = np.split(places, np.flatnonzero(np.diff(places) > 1) + 1)
    return [bins.span(int(run[0]), int(run[-1])) for run in runs]
