"""Holds each arm's share of the steps between its bounds, by narrowing what is eligible."""

from collections.abc import Set

from msgspec import Struct

from stream_agent.engine.spec import Spec

# How far an arm's count may run ahead of a bound. It keeps the bounds true over any stretch of
# steps, where an unlimited balance would hold them only over the experiment's whole life.
_BURST = 2.0
_KEPT = 1 - 1 / 200


class Shares(Struct, array_like=True):
    """Two balances per arm, in steps: what its minimum owes it, and what its maximum allows it."""

    owed: dict[str, float] = {}
    allowed: dict[str, float] = {}
    played: dict[str, float] = {}

    def narrow(self, spec: Spec, eligible: Set[str] | None) -> Set[str]:
        """The arms that the next step may play. Where the bounds leave none, the maximum yields."""
        arms = [arm for arm in spec.arms or () if eligible is None or arm in eligible]
        for arm in arms:
            least, most = spec.guard.shares(arm)
            self.owed[arm] = self.owed.get(arm, 0.0) + least
            self.allowed[arm] = min(_BURST, self.allowed.get(arm, most) + most)
        neediest = max(arms, key=self.owed.__getitem__)
        if self.owed[neediest] >= 1:
            return {neediest}
        within = {arm for arm in arms if self.allowed[arm] >= 1}
        return within or {max(arms, key=self.allowed.__getitem__)}

    def charge(self, spec: Spec, arm: str) -> float:
        """Note that the step plays this arm, and return the share of recent steps that it has had.

        A guard forces its steps and does not draw them, so only that share weighs a reward rightly.
        """
        least, most = spec.guard.shares(arm)
        share = (self.played.get(arm, 0.0) + 0.5) / (sum(self.played.values()) + 0.5)
        self.played = {each: count * _KEPT for each, count in self.played.items()}
        self.played[arm] = self.played.get(arm, 0.0) + 1
        self.owed[arm] = max(-_BURST, self.owed[arm] - 1)
        self.allowed[arm] = max(-_BURST, self.allowed[arm] - 1)
        return min(most or 1.0, max(least, share))
