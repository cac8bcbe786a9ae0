"""What the evidence says of a goal, live or in a log: each metric, and which arms keep to it."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

from msgspec.structs import asdict

from stream_agent.engine.metrics.expressions import Constraint
from stream_agent.engine.metrics.goal import NEARLY_ALL, Goal
from stream_agent.protocol.names import printable
from stream_agent.stats.claims import Claims, Scale, own_scale
from stream_agent.stats.evidence import Evidence
from stream_agent.stats.intervals import Interval
from stream_agent.stats.weighted_sum import WeightedSum


class Eligibility:
    """`evidence` is by measure. `broken` and `doubtful` have constraints' texts for each arm."""

    def __init__(
        self,
        goal: Goal,
        evidence: Mapping[str, Evidence],
        arms: Sequence[str],
        baseline: Mapping[str, float],
        *,
        once: bool = False,
    ) -> None:
        self._goal, self._baseline, self._once = goal, baseline, once
        self.of = {
            m: Claims(each, arms, own_scale(each), once=once) for m, each in evidence.items()
        }
        self.broken: dict[str, list[str]] = {arm: [] for arm in arms}
        self.doubtful: dict[str, list[str]] = {arm: [] for arm in arms}
        for each in goal.constraints:
            for arm in arms:
                if (excess := self._excess(each, arm)) is None or excess.high > 0:
                    is_sure = excess and excess.low > 0
                    (self.broken if is_sure else self.doubtful)[arm].append(each.text)
        self.contenders = [arm for arm in arms if not self.broken[arm]]

    def objective(self, whole: Evidence, scale: Scale, arms: Sequence[str]) -> Claims:
        """From the trials that had every term if nearly all did, and else term by term."""
        goal, claims = self._goal, Claims(whole, arms, scale, once=self._once)
        if not goal.is_sum or claims.pulls >= NEARLY_ALL * max(
            self.of[m].pulls for m in goal.terms
        ):
            return claims
        # The sums of the whole have the goal's sign in them, unless the scale has.
        sign = goal.sign * scale.sign
        terms = [(sign * factor, self.of[name]) for name, factor in goal.terms.items()]
        return WeightedSum(terms, sign * goal.constant, arms, scale.sign)

    def means(self, arm: str, *, is_known: bool) -> dict[str, dict[str, Any]]:
        """Each metric's count, mean and interval, as JSON."""
        found = {}
        for name in self._goal.metrics:
            own, mean = self.of[name].evidence.rewards.get(arm), self.of[name].mean(arm)
            ends = asdict(mean) if mean and is_known else dict.fromkeys(("mean", "low", "high"))
            found[name] = {"count": own.pulls if own else 0, **ends}
        return found

    def _excess(self, constraint: Constraint, arm: str) -> Interval | None:
        """How far the arm would pass the limit if it had all the traffic."""
        sign, bound = constraint.as_mean(constraint.constant)
        factors = {arm: float(sign)}
        for other, share in self._baseline.items() if constraint.quantile is None else ():
            factors[other] = factors.get(other, 0.0) - sign * constraint.factor * share
        parts = []
        for name, factor in factors.items():
            if factor:
                if (mean := self.of[constraint.measure].mean(name)) is None:
                    return None
                parts.append(mean.scaled(factor))
        middle = sum(each.mean for each in parts) - bound
        down = math.hypot(*(each.mean - each.low for each in parts))
        up = math.hypot(*(each.high - each.mean for each in parts))
        return Interval(middle, middle - down, middle + up)

    def answer(self, of_contenders: str, ahead: str | None, binding: Sequence[str] = ()) -> str:
        """The sentence about the contenders, as the limits qualify it."""
        if not self.contenders:
            return "No arm keeps all the constraints by itself, so none can win."
        if binding:
            return f"Keep it running: `{printable(binding[0])}` binds, so the agent mixes the arms."
        if len(self.contenders) == 1 < len(self.broken):
            return f"Every arm but {printable(self.contenders[0])} breaks a constraint."
        if ahead and self.doubtful[ahead]:
            return (
                f"{printable(ahead)} is ahead of the arms that may keep the constraints, but keep "
                f"testing: it has yet to show that it keeps `{self.doubtful[ahead][0]}`."
            )
        count = len(self.broken) - len(self.contenders)
        left_out = "One arm breaks" if count == 1 else f"{count} arms break"
        return of_contenders + f" {left_out} a constraint, and cannot win." * bool(count)
