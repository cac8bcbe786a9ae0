"""The sentence with which `status`, `evaluate` and a report open: what to do, and how surely."""

import math
from collections.abc import Sequence

from stream_agent.engine.alarms import Alarm, undermine
from stream_agent.protocol.names import counted, printable
from stream_agent.stats.claims import Edge


def answer(
    lead: Edge | None,
    winner: str | None,
    alarms: Sequence[Alarm],
    days: float,
    basis: str = "from day to day",
    advice: str = "Keep it running",
) -> str:
    """A winner's lead must hold by `basis` for `days` more. `advice` is for no clear lead."""
    for alarm in alarms:
        if undermine([alarm], "ahead"):
            return f"Choose no arm until the alarm {alarm.cause} is mended, as it may mislead."
    if lead is None or (gap := lead.gap) is None:
        return f"{advice}: there are not yet results of two arms to compare."
    arm, rival = printable(lead.arm), printable(lead.rival)
    # Two digits of the margin.
    places = 1 - math.floor(math.log10(min(gap.mean - gap.low, 1e100) or abs(gap.mean) or 1))
    style = f"z,.{max(0, places)}f" if abs(places) < 9 else ".3g"
    ends = f"{gap.low:{style}} to {gap.high:{style}}"
    size = f"{gap.mean:{style}} a trial ({ends}, with 95% confidence)"
    if gap.low <= 0:
        stands = f"{arm} leads {rival}"
        if gap.mean < 0:
            stands = f"the evidence best supports {arm}, which differs from {rival}"
        return f"{advice}: no arm is clearly ahead, and {stands} by {size}.{_remedy(lead)}"
    beaten = f"it has beaten its closest rival, {rival}, by {size}"
    if winner:
        held = f", and its lead has held {basis}" if basis else ", if results are independent"
        return f"{arm} wins, so use it: {beaten}{held}."
    lack = f"its lead has not been steady enough {basis} to win"
    if days > 0:
        lack = f"wins only if that holds {basis} for {counted(math.ceil(days), 'more day')}"
    if doubts := [each.cause for each in alarms if undermine([each], "winner")]:
        lack = f"cannot win while the alarm {doubts[0]} stands"
    return f"{arm} is ahead, but keep testing: {beaten}, and {lack}."


def _remedy(lead: Edge) -> str:
    if lead.starved is None:
        return ""
    return (
        f" A verdict is far off, as {printable(lead.starved)} has had hardly any traffic: a "
        "`rollout` below 1 over an even baseline, or a `guard.min_share`, buys a quicker one."
    )
