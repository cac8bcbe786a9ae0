"""Claims about a sum of metrics that are known for different trials, each with a factor.

Nothing shows how such metrics go together, so their margins add up in full.
"""

import math
from collections.abc import Sequence

from stream_agent.stats.claims import Claims, Margined, Scale
from stream_agent.stats.evidence import Contrast
from stream_agent.stats.intervals import Interval


class WeightedSum(Claims):
    """Its `evidence` is that of the term with the fewest trials."""

    def __init__(
        self,
        terms: Sequence[tuple[float, Claims]],
        constant: float,
        arms: Sequence[str],
        sign: int = 1,
    ) -> None:
        rarest = min((claims for _, claims in terms), key=lambda each: each.pulls)
        super().__init__(rarest.evidence, arms, Scale(-math.inf, math.inf, 0.0, sign))
        self._terms, self._constant = terms, constant

    def mean(self, arm: str) -> Interval | None:
        return self._sum([claims.mean(arm) for _, claims in self._terms], self._constant)

    def gain(self, contrast: Contrast) -> Interval | None:
        name = "earned" if contrast is self.evidence.earned else "projected"
        return self._sum([each.gain(getattr(each.evidence, name)) for _, each in self._terms], 0.0)

    def pair(self, arm: str, other: str) -> tuple[Margined, Margined] | None:
        pairs = [(factor, p) for factor, each in self._terms if (p := each.pair(arm, other))]
        if len(pairs) < len(self._terms):
            return None
        ours, theirs = (self._joined([(f, pair[side]) for f, pair in pairs]) for side in (0, 1))
        return ours, theirs

    def across_days(self, arm: str, other: str) -> tuple[float, float]:
        found = [(factor, *each.across_days(arm, other)) for factor, each in self._terms]
        return sum(f * lead for f, lead, _ in found), sum(abs(f) * most for f, _, most in found)

    def _sum(self, parts: Sequence[Interval | None], constant: float) -> Interval | None:
        total = Interval(constant, constant, constant)
        for (factor, _), part in zip(self._terms, parts, strict=True):
            if part is None:
                return None
            part = part.scaled(factor)
            total = Interval(total.mean + part.mean, total.low + part.low, total.high + part.high)
        return total

    def _joined(self, parts: Sequence[tuple[float, Margined]]) -> Margined:
        def added(margins: Sequence[tuple[float, float]]) -> tuple[float, float]:
            turned = [(f, both) for (f, _), both in zip(parts, margins, strict=True)]
            down, up = (sum(abs(f) * m[way ^ (f < 0)] for f, m in turned) for way in (0, 1))
            return down, up

        return Margined(
            self._constant + sum(factor * each.mean for factor, each in parts),
            added([each.luck for _, each in parts]),
            added([each.blind for _, each in parts]),
            sum(abs(factor) * math.sqrt(each.variance) for factor, each in parts) ** 2,
        )
