"""Which arm wins and how surely, or what it would take to tell."""

import math
from collections.abc import Mapping
from typing import Any, Literal

from msgspec import Struct

from stream_agent.stats.estimates import Interval, Score, arm_intervals

_POWER = (1.96 + 0.84) / 1.96
"""A true gap of so many margins is found four times in five."""
_LEAST_SAMPLES = 10
MOST_UNSEEN = 0.1
"""An arm that has no trials for more than this share of the requests was not really tested."""


class Verdict(Struct, frozen=True, kw_only=True):
    """`differences` has each arm's mean less the leader's."""

    state: Literal["winner", "too_close", "needs_data", "cannot_tell"]
    leader: str
    rival: str | None
    """The arm that is hardest to rule out."""
    means: dict[str, Interval]
    differences: dict[str, Interval]
    tolerance: float
    growth: float | None = None
    """How many times as much data would probably settle it."""

    @property
    def winner(self) -> str | None:
        return self.leader if self.state == "winner" else None

    def ranking(self, direction: int) -> list[str]:
        """The leader, and then the others from best to worst."""
        others = sorted(self.differences, key=lambda arm: -direction * self.means[arm].mean)
        return [self.leader, *others]

    def figures(self, rows: int) -> dict[str, Any]:
        return {
            "leader": self.leader,
            "winner": self.winner,
            "verdict": self.state,
            "tolerance": self.tolerance,
            "rows_needed": self.rows_needed(rows),
        }

    def arm_figures(self, arm: str) -> dict[str, Any]:
        found = self.means[arm]
        return {
            "mean": found.mean,
            "low": found.low,
            "high": found.high,
            "difference": self.differences.get(arm, Interval(0.0, 0.0, 0.0)),
        }

    def rows_needed(self, rows: int) -> int | None:
        """How many more, to two digits."""
        return None if self.growth is None else math.ceil(float(f"{rows * (self.growth - 1):.2g}"))

    def sentence(self, rows: int, style: str) -> str:
        if self.rival is None:
            return f"There is no verdict, as {self.leader} is the only arm."
        gap = self.differences[self.rival]
        lead = Interval(-gap.mean, -gap.high, -gap.low)
        versus = f"its difference from {self.rival} is {lead:+{style}}"
        if self.state == "winner":
            return f"{self.leader} wins: it is clearly better than every other arm, and {versus}."
        if self.state == "too_close":
            return (
                f"There is no winner, and the best arms are too close to matter: none is more than "
                f"{self.tolerance:{style}} better than {self.leader}, and {versus}."
            )
        if self.state == "cannot_tell":
            return (
                f"There is no winner: {self.leader} leads, but {versus}. More data of this kind "
                "would not settle it, until both arms get some traffic at all times."
            )
        return (
            f"There is no winner yet: {self.leader} leads, but {versus}. About "
            f"{self.rows_needed(rows):,} more rows like these would probably find a winner, or "
            f"show that the gap is below {self.tolerance:{style}}."
        )


def usual_tolerance(mean: float, deviation: float) -> float:
    """A gap too small to matter: 1% of the mean, or 2% of the rewards' deviation if less."""
    return min(0.01 * abs(mean), 0.02 * deviation) or 0.02 * deviation or 0.01 * (abs(mean) or 1)


def judge(scores: Mapping[str, Score], direction: int, tolerance: float) -> Verdict:
    """`direction` is 1 if more is better, else -1."""
    # An arm with a few lucky trials would otherwise be the one that all are measured against.
    leader = max(
        scores,
        key=lambda arm: (scores[arm].samples >= _LEAST_SAMPLES, direction * scores[arm].mean),
    )
    first = scores[leader]
    differences = {arm: score.less(first) for arm, score in scores.items() if arm != leader}
    hopes = {arm: gap.high if direction > 0 else -gap.low for arm, gap in differences.items()}
    rival = max(hopes, key=hopes.__getitem__, default=None)
    state: Any = "cannot_tell"
    growth = None
    if rival is not None:
        gap = -direction * differences[rival].mean
        if hopes[rival] < 0:
            state = "winner"
        elif hopes[rival] + gap <= tolerance:
            state = "too_close"
        elif max(first.unseen, scores[rival].unseen) <= MOST_UNSEEN:
            state = "needs_data"
            growth = max(1.1, (_POWER * (hopes[rival] + gap) / max(gap, tolerance)) ** 2)
    return Verdict(
        state=state,
        leader=leader,
        rival=rival,
        means=arm_intervals(scores),
        differences=differences,
        tolerance=tolerance,
        growth=growth,
    )
