"""Each arm's exact chance when a request cannot use them all, or has had some already.

Other languages copy this. docs/other-languages.md states the rule, and
docs/schemas/draw-vectors.json holds examples.

>>> ranking = Ranking({"a": Rank(0, 0.01), "b": Rank(-0.1, 0.01), "c": Rank(-0.9, 0.02)})
>>> ranking.chances({"a": 0.75, "b": 0.125, "c": 0.125}, ranking.playable(["b", "c"]))
{'b': 0.875, 'c': 0.125}
"""

from collections.abc import Iterable, Mapping
from math import exp
from typing import Annotated

from msgspec import Meta, Struct

Share = Annotated[float, Meta(ge=0, le=1)]
_CRUMB = 1e-9


class Rank(Struct, frozen=True, omit_defaults=True, gc=False):
    """How an arm stands. Only the gaps between scores count, each against the arm's `doubt`.

    `fixed` is the part of its weight that is the baseline's, and `most` is its greatest share.
    Only the newcomer has a `weight` here.
    """

    score: float
    doubt: Annotated[float, Meta(ge=0)]
    down: bool = False
    fixed: Share = 0.0
    most: Share = 1.0
    weight: Share = 0.0


class Ranking(Struct, frozen=True, omit_defaults=True, gc=False):
    """Who takes the traffic of a missing arm. `newcomer` stands for any that is not in `arms`."""

    arms: dict[str, Rank]
    newcomer: Rank | None = None

    def playable(self, eligible: Iterable[str], *, is_fallback: bool = False) -> dict[str, Rank]:
        """Those that may be drawn. An arm that is down is a fallback only if no other is left."""
        known, newcomer = self.arms, self.newcomer
        ranks = {arm: rank for arm in eligible if (rank := known.get(arm, newcomer)) and rank.most}
        return _up(ranks) if is_fallback else ranks

    def chances(self, weights: Mapping[str, float], ranks: Mapping[str, Rank]) -> dict[str, float]:
        """The chances of the playable arms. They add up to 1, or there are none."""
        own = {arm: weights.get(arm, rank.weight) for arm, rank in ranks.items()}
        if own and any(weight for arm, weight in weights.items() if arm not in own):
            fixed = sum(rank.fixed for rank in self.arms.values())
            if left := sum(rank.fixed for rank in ranks.values()):
                for arm, rank in ranks.items():
                    own[arm] = max(0.0, own[arm] - rank.fixed) + rank.fixed * fixed / left
            elif fixed > 1 - _CRUMB:
                return {}  # In shadow mode the agent steers nothing.
            _fill(own, _up(ranks))
        total = sum(own.values())
        return {arm: each / total for arm, each in own.items() if each}

    def probes(self) -> set[str]:
        """The arms that are drawn at random even for a key, so that no key bears their failures."""
        return {arm for arm, rank in self.arms.items() if rank.down and not rank.fixed}


def _up(ranks: Mapping[str, Rank]) -> dict[str, Rank]:
    return {arm: rank for arm, rank in ranks.items() if not rank.down} or dict(ranks)


def _fill(chances: dict[str, float], takers: Mapping[str, Rank]) -> None:
    """Give the best arms what is missing from 1. Each round does that, or fills an arm up."""
    while (spare := 1 - sum(chances.values())) > _CRUMB:
        roomy = {arm: rank for arm, rank in takers.items() if chances[arm] < rank.most}
        odds = _odds(roomy) if roomy else {arm: rank.most for arm, rank in takers.items()}
        scale = spare / sum(odds.values())
        for arm, each in odds.items():
            chance = chances[arm] + scale * each
            chances[arm] = min(chance, takers[arm].most) if roomy else chance


def _odds(ranks: Mapping[str, Rank]) -> dict[str, float]:
    """As in a context's model: they fall with the square of the gap to the best, over the doubt."""
    top, odds = max(rank.score for rank in ranks.values()), {}
    for arm, rank in ranks.items():
        gap = (top - rank.score) / (rank.doubt or 1e-300)
        odds[arm] = exp(-gap * gap)
    return odds
