"""One model whose scores are a sum of several models', each with a factor for each arm."""

from bisect import bisect_right
from collections.abc import Sequence
from itertools import pairwise, product

import numpy as np

from stream_agent.policies.split.context.bulk import Tables, TermTable, squared_doubts
from stream_agent.protocol.rule import SEPARATOR
from stream_agent.stats.arrays import Floats


def blended(parts: Sequence[tuple[Tables, Floats]], base: Floats, floors: Floats) -> Tables:
    """`base` is added to the parts' terms. Like their rows, it has scores and then variances."""
    unit = max(float(np.abs(factors).max()) for _, factors in parts) or 1.0
    first, arms = parts[0][0], len(floors)
    row = np.append(base[:arms] / unit, np.sqrt(base[arms:]) / unit)
    model = first.model | {"base": row.tolist(), "floor": [float(f"{f:.2g}") for f in floors]}
    if len(parts) == 1 and (parts[0][1] == unit).all():
        return Tables(model, first.terms)
    edges = {name: e for tables, _ in reversed(parts) for name, e in tables.model["edges"].items()}
    alike: dict[tuple[str, ...], list[tuple[dict[str, int], Floats]]] = {}
    for tables, factors in parts:
        scale = np.append(factors / unit, (factors / unit) ** 2)
        for features, places, rows in tables.terms if factors.any() else ():
            if any(tables.model["edges"].get(name) != edges.get(name) for name in features):
                places = _rebinned(features, places, tables.model["edges"], edges)
            alike.setdefault(features, []).append((places, scale * rows))
    terms: list[TermTable] = []
    published = []
    for features, some in alike.items():
        keys = list(dict.fromkeys(key for places, _ in some for key in places))
        sums = np.sum([t[[0, *(at.get(key, 0) for key in keys)]] for at, t in some], axis=0)
        whole = np.hstack([sums[:, :arms], np.sqrt(sums[:, arms:])]).round().astype(np.intp)
        other, *own = whole.tolist()
        by_key = dict(zip(keys, own, strict=True))
        published.append({"features": list(features), "rows": by_key, "other": other})
        terms.append((features, {k: at for at, k in enumerate(keys, 1)}, squared_doubts(whole)))
    return Tables(model | {"edges": edges, "terms": published}, terms)


def _rebinned(
    features: tuple[str, ...],
    places: dict[str, int],
    own: dict[str, list[float]],
    edges: dict[str, list[float]],
) -> dict[str, int]:
    """A model has one set of bins for a number. Each takes the row of the bin with its middle."""
    moves: dict[str, dict[str, list[str]]] = {name: {} for name in features if name in own}
    for name, move in moves.items():
        ends = edges[name]
        middles = [-np.inf, *((low + high) / 2 for low, high in pairwise(ends)), np.inf]
        for place, middle in enumerate(middles[: len(ends) + 1]):
            move.setdefault(str(bisect_right(own[name], middle)), []).append(str(place))
    moved: dict[str, int] = {}
    for key, row in places.items():
        # A category's own text may hold the separator, but a bin's number does not.
        cut = key.split if features[0] in own else key.rsplit
        values = zip(features, cut(SEPARATOR, len(features) - 1), strict=True)
        options = [moves[name].get(each, []) if name in moves else [each] for name, each in values]
        moved |= dict.fromkeys(map(SEPARATOR.join, product(*options)), row)
    return moved
