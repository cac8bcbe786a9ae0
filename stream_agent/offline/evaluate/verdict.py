"""What a log or a table shows of its arms, or what it would take to tell."""

import math
from collections.abc import Sequence
from typing import Any

from msgspec import Struct
from msgspec.structs import asdict

from stream_agent.engine.alarms import Alarm, undermine
from stream_agent.engine.answer import answer
from stream_agent.errors import UserError
from stream_agent.offline.evaluate.scoring import Scorer
from stream_agent.protocol.names import quoted
from stream_agent.stats.claims import Lift
from stream_agent.stats.intervals import ONE_LOOK, Interval

_POWER = (ONE_LOOK + 0.84) / ONE_LOOK
"""A true gap of so many margins is found four times in five."""
MOST_UNSEEN = 0.1
"""An arm that has no trials for more than this share of the requests was not really tested."""


class Verdict(Struct, frozen=True):
    """Arms are listed from the leader down. `differences` has their means less the leader's."""

    means: dict[str, Interval | None]
    differences: dict[str, Interval | None]
    lifts: dict[str, Lift | None]
    figures: dict[str, Any]

    def arm_figures(self, arm: str) -> dict[str, Any]:
        mean, lift = self.means[arm], self.lifts.get(arm)
        return figures_of(mean) | {"difference": self.differences[arm], "lift": lift}

    def table(self, style: str, heading: str = "Mean") -> list[list[str]]:
        control = self.figures["control"]
        rows = [["Arm", heading, "Less the leader"] + [f"Lift over {control}"] * bool(control)]
        for arm, mean in self.means.items():
            gap, lift = shown(self.differences[arm], f"+{style}"), self.lifts.get(arm)
            rows.append(
                [arm, shown(mean, style), "leader" if arm == self.figures["leader"] else gap]
            )
            if control:
                relative = lift and lift.relative
                lifted = (
                    shown(relative, "+.1%")
                    if relative
                    else shown(lift.absolute if lift else None, style)
                )
                rows[-1].append("control" if arm == control else lifted)
        return rows


def figures_of(found: Interval | None) -> dict[str, Any]:
    return asdict(found) if found else dict.fromkeys(Interval.__struct_fields__)


def shown(found: Interval | None, style: str) -> str:
    return f"{found:{style}}" if found else "-"


def judge(
    scorer: Scorer,
    rows: int,
    *,
    tolerance: float | None = None,
    control: str | None = None,
    alarms: Sequence[Alarm] = (),
    paired: Scorer | None = None,
    barred: Sequence[str] = (),
) -> Verdict:
    """The arms are compared by `paired`, if that is given. A `barred` one cannot win."""
    log, claims, compared = scorer.log, scorer.claims, (paired or scorer).claims
    if control is not None and control not in log.arms:
        raise UserError(f"--control {quoted(control)} is none of the arms {quoted(log.arms)}")
    tolerance = tolerance or _usual_tolerance(scorer)
    means = {a: None if undermine(alarms, "mean", a) else claims.mean(a) for a in log.arms}
    lead = None if undermine(alarms, "ahead") else compared.lead
    leader = None if undermine(alarms, "ahead") else compared.leader
    ahead = lead and compared.ahead
    winner = compared.winner(scorer.days) if ahead and ahead not in barred else None
    state, needed = "winner" if winner else "ahead" if ahead else "cannot_tell", None
    if lead and not ahead and (gap := lead.gap):
        margin = gap.mean - gap.low
        if max(margin, -gap.low) <= tolerance:
            state, lead = "too_close", lead._replace(starved=None)
        elif lead.unseen <= MOST_UNSEEN:
            growth = max(1.1, (_POWER * margin / max(abs(gap.mean), tolerance)) ** 2)
            state, needed = "needs_data", math.ceil(float(f"{rows * (growth - 1):.2g}"))
    basis = "" if log.times is None else "from day to day" if log.is_dated else "through the log"
    advice = {
        "too_close": f"Use any of the best, as none is better by more than {tolerance:.3g}",
        "needs_data": f"Collect about {needed or 0:,} more rows like these",
        "cannot_tell": "Give every arm some traffic at all times, and look again",
    }
    if lead and lead.starved:
        advice["needs_data"] = "Split the traffic more evenly, and look again"
    if len(log.arms) < 2:
        advice[state] = "Add an arm to compare with"
    ranks = {a: -claims.scale.sign * m.mean if m else math.inf for a, m in means.items()}
    arms = sorted(log.arms, key=lambda arm: (arm != leader, ranks[arm]))
    differences = {a: compared.difference(a, leader) if leader else None for a in arms}
    return Verdict(
        {arm: means[arm] for arm in arms},
        differences | ({leader: Interval(0.0, 0.0, 0.0)} if leader else {}),
        {
            arm: claims.lift(arm, control)
            for arm in arms
            if control and arm != control and not undermine(alarms, "lift", arm, control)
        },
        {
            "answer": answer(
                lead, winner, alarms, compared.days_to_go(scorer.days), basis, advice.get(state, "")
            ),
            "leader": leader,
            "ahead": ahead,
            "winner": winner,
            "verdict": state,
            "tolerance": tolerance,
            "rows_needed": needed,
            "control": control,
            "alarms": list(alarms),
        },
    )


def _usual_tolerance(scorer: Scorer) -> float:
    """A gap too small to matter: 1% of the mean, or 2% of the rewards' deviation if less."""
    mean, deviation = float(scorer.log.totals.sum()) / scorer.log.trials, scorer.claims.deviation
    return min(0.01 * abs(mean), 0.02 * deviation) or 0.02 * deviation or 0.01 * (abs(mean) or 1)
