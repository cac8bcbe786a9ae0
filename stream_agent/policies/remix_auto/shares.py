"""Divides a slot's steps between the waiting arm and probes of its rivals.

The constants were tuned on simulated arms, and none of them is delicate.
"""

import math
from collections.abc import Sequence

from msgspec import Struct

from stream_agent.policies.remix_auto.slot_model import Fits
from stream_agent.policies.remix_auto.slots import Slots
from stream_agent.policies.remix_auto.verdict import LEAST_PULLS, WINNING_LEAD

_BOLDNESS = 1.25
"""Thompson sampling would have 1. The least probes make up for the luck that this overtrusts."""

_LEAST_PROBES = 3.0
_LEAST_PROBES_IF_HOPELESS = 0.15
"""Per slot. An arm nears the second as it falls far behind, while all rewards are steady."""

_LEAST_PROBES_SHARE = 0.2
"""A bound on the least probes of all arms together, for short slots and many arms."""

_PROOF_LEAD = WINNING_LEAD + 0.6
"""Probes for a verdict go on past the winning lead, so that the verdict stays."""

_UNTRIED = (-10.0, 1e12, 1.0)
"""The fit of an arm without a reward: it ranks last, but is wholly in doubt."""


class RankedArm(Struct, array_like=True, gc=False):
    """An arm as it stood when the slot began, in the units of the SlotModel.

    `answered` is the fraction of its choices that got a reward.
    """

    pulls: int
    answered: float
    mean: float
    variance: float
    noise: float


class Deal(Struct, array_like=True):
    """All that fixes the shares of a slot of about `length` rewards, whichever arms may play."""

    standings: list[RankedArm]
    memory: float
    steady: bool
    length: int
    proving: bool = False

    def shares(self, arms: Sequence[int]) -> tuple[int, list[float]]:
        """The waiting arm among `arms`, and the share of each. No rival gets more than it does."""
        waiting = self._leader(arms)
        top = self.standings[waiting]
        odds = [1.0 if arm == waiting else self._odds(self.standings[arm], top) for arm in arms]
        total = sum(odds)
        return waiting, [each / total for each in odds]

    def is_proof_cheap(self, pulls: int) -> bool:
        """Whether a verdict is within reach of few enough probes, if the gaps stay as they are.

        Probing only to earn would leave the rivals just short of beaten for ever.
        """
        top = self.standings[self._leader(range(len(self.standings)))]
        if top.pulls < LEAST_PULLS / 2:
            return False
        cost = 0.0
        for rival in self.standings:
            if rival is not top:
                lead = (top.mean - rival.mean) ** 2 / (top.variance + rival.variance)
                cost += (rival.pulls + 1) * max(0.0, _PROOF_LEAD**2 / (lead + 1e-9) - 1)
        return cost < 100 + 2 * math.sqrt(pulls)

    def _leader(self, arms: Sequence[int]) -> int:
        means = [self.standings[arm].mean for arm in arms]
        return arms[means.index(max(means))]

    def _odds(self, rival: RankedArm, top: RankedArm) -> float:
        """How often to probe `rival`, for each step of the waiting arm."""
        gap, error = top.mean - rival.mean, math.sqrt(top.variance + rival.variance)
        chance = math.erfc(_BOLDNESS * gap / error / math.sqrt(2)) / 2
        odds = chance / (1 - chance)
        if self.proving and gap < _PROOF_LEAD * error:
            odds = max(odds, min(rival.pulls / self.length, 1) / 4)
        # Probes of an arm whose rewards get lost would never settle the doubt about it.
        if rival.answered < top.answered:
            odds *= rival.answered / top.answered
        if self.memory:
            # Probes closer than the memory repeat each other. A new arm is spared the wait.
            odds /= 1 + odds * min(self.memory, (rival.pulls / 4) ** 2)
        probes = _LEAST_PROBES
        if self.steady and gap > 2 * error:
            probes /= 1 + 60 * (gap - 2 * error) ** 2 / rival.noise
        least = max(probes, _LEAST_PROBES_IF_HOPELESS) / self.length
        return max(odds, min(least, _LEAST_PROBES_SHARE / len(self.standings)))


def rank(slots: Slots, fits: Fits, memory: float, steady: bool, length: int) -> Deal:
    """The ranking for the next slot."""
    standings = [
        RankedArm(
            arm.pulls,
            (arm.pulls + 4) / (arm.pulls + arm.lost + 4),
            *(fit if arm.pulls else _UNTRIED),
        )
        for arm, fit in zip(slots.totals, fits, strict=True)
    ]
    ranking = Deal(standings, memory, steady, length)
    ranking.proving = ranking.is_proof_cheap(slots.pulls)
    return ranking
