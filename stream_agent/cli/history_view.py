"""An experiment's past, as lines of text and as JSON."""

from collections.abc import Iterator
from typing import Any

from stream_agent.admin.history import MOST_DECISIONS, Past, time_of
from stream_agent.cli.explain import duration
from stream_agent.cli.text import describe_arm, number, percent, shares, table
from stream_agent.engine.spec import Spec
from stream_agent.protocol.messages import DecisionMessage, ReceiptMessage, iso_time
from stream_agent.protocol.names import counted, printable

_NOTABLE_SHIFT = 0.1
_ARMS_IN_A_ROW = 5
_REASONS = {
    "explore": "to learn more about it",
    "waiting": "as the leader",
    "exploit": "as the best",
    "pinned": "because it was pinned",
}


def is_news(last: DecisionMessage, new: DecisionMessage) -> bool:
    """Whether the best arm, a probe or a pin has changed, or a tenth of the traffic has moved."""
    if new.best != last.best or (new.reason == "pinned") != (last.reason == "pinned"):
        return True
    if not (last.weights and new.weights):
        return (new.arm, new.probe and new.probe.arm) != (last.arm, last.probe and last.probe.arm)
    moved = sum(max(0.0, share - last.weights.get(arm, 0.0)) for arm, share in new.weights.items())
    return moved >= _NOTABLE_SHIFT


def figures(name: str, past: Past) -> dict[str, Any]:
    return {
        "experiment": name,
        "since": iso_time(past.since),
        "until": iso_time(past.until),
        "decisions": [*filter(None, [past.in_force]), *past.decisions],
        "orders": past.orders,
        "commands": past.receipts,
        "notes": list(_gaps(name, past)),
    }


def moment(name: str, past: Past, spec: Spec | None) -> Iterator[str]:
    yield f"{name} at {iso_time(past.since)}"
    yield from _gaps(name, past)
    if decision := past.in_force:
        age = duration((past.since - time_of(decision)) / 1000)
        yield f"Step {decision.step:,} was decided at {decision.time}, {age} before."
        if decision.seconds and past.since - time_of(decision) > 1000 * (3 * decision.seconds + 5):
            yield f"It was to last {duration(decision.seconds)}, so no worker was deciding by then."
        best = f"The best arm was {describe_arm(decision.best)}"
        if decision.weights:
            yield f"{best}{', but a pin overruled the policy' * (decision.reason == 'pinned')}."
            yield from ["", *_arm_table(decision, past.orders), ""]
        else:
            why = _REASONS["exploit" if decision.probe else decision.reason]
            yield f"It played {describe_arm(decision.arm)} {why}. {best}."
            if probe := decision.probe:
                yield f"{percent(probe.share)} of the traffic tried {describe_arm(probe.arm)}."
            yield "Only a policy that publishes weights, as split does, publishes its estimates."
        if decision.model:
            yield "Requests with a context had weights of their own, from the model in --json."
    yield from _orders(past)
    if spec and decision and decision.weights and (spec.guard.bounds_shares or spec.rollout < 1):
        yield "The configuration's guard or rollout, if it had those then, also shaped the weights."


def span(name: str, past: Past) -> Iterator[str]:
    yield f"{name} from {iso_time(past.since)} to {iso_time(past.until)}"
    yield from _gaps(name, past)
    yield from _orders(past)
    decisions = [*filter(None, [past.in_force]), *past.decisions]
    columns = ["weights", "estimates"] if any(d.weights for d in decisions) else ["arm", "reason"]
    header, *rows = table(["time", "step", "best", *columns], list(map(_row, decisions)))
    # A command comes before the decision that it brings about in the same millisecond.
    timed = [(time_of(each), f"{each.time}  {_order(each)}") for each in past.receipts]
    timed += zip(map(time_of, decisions), rows, strict=True)
    if timed:
        yield from ["", header, *(line for _, line in sorted(timed, key=lambda each: each[0]))]
    if past.left_out:
        yield f"\nNot shown: {counted(past.left_out, 'decision')} that changed little. See --all."


def _gaps(name: str, past: Past) -> Iterator[str]:
    if past.is_lost and past.oldest:
        yield (
            "The decisions of that time are gone: Kafka compacts the decisions topic after a day. "
            f"The oldest that is left is step {past.oldest.step:,}, from {past.oldest.time}. "
            "Orders are kept for ever."
        )
    elif past.had_expired:
        yield f"By then {name} had expired for being idle."
    elif past.oldest:
        yield f"Its first decision came at {past.oldest.time}."
    elif past.in_force is None:
        yield f"The decisions topic has no decision of {name}."
    if past.is_cut:
        yield f"The span was cut short at {MOST_DECISIONS:,} decisions. Go on with --since."


def _arm_table(decision: DecisionMessage, orders: list[ReceiptMessage]) -> Iterator[str]:
    weights, estimates = decision.weights or {}, decision.estimates or {}
    words = {"pin": "pinned", "pause": "paused"}
    rows = []
    for arm in sorted(weights, key=lambda arm: -weights[arm]):
        notes = ["best"] * (arm == decision.best)
        notes += [words[order.command] for order in orders if order.arm == arm]
        estimate = number(estimates[arm]) if arm in estimates else "-"
        rows.append([describe_arm(arm), percent(weights[arm]), estimate, ", ".join(notes)])
    return table(["arm", "weight", "expected reward", ""], rows)


def _row(decision: DecisionMessage) -> list[str]:
    start = [decision.time, f"{decision.step:,}", describe_arm(decision.best)]
    if not (weights := decision.weights):
        probe = decision.probe
        reason = f"probing {describe_arm(probe.arm)}" if probe else decision.reason
        return [*start, describe_arm(decision.arm), reason]
    estimates = decision.estimates or {}
    first = sorted(estimates, key=lambda arm: -weights.get(arm, 0.0))[:_ARMS_IN_A_ROW]
    expected = ", ".join(f"{describe_arm(arm)} {number(estimates[arm])}" for arm in first)
    return [*start, shares(weights, _ARMS_IN_A_ROW), expected]


def _orders(past: Past) -> Iterator[str]:
    for order in past.orders:
        yield f"In force since {order.time}: {_order(order)}"
    if not past.orders:
        yield f"No order was in force{' at the start' * (past.until > past.since)}."


def _order(receipt: ReceiptMessage) -> str:
    line = receipt.command + ("" if receipt.arm is None else f" {describe_arm(receipt.arm)}")
    line += "" if receipt.share is None else f" {percent(receipt.share)}"
    line += "" if receipt.seconds is None else f" for {duration(receipt.seconds)}"
    line += f", by {printable(receipt.by)}" if receipt.by else ""
    return line + (f": {printable(receipt.why)}" if receipt.why else "")
