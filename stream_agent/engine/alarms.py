"""An alarm says that the data cannot bear some of the claims, and why.

A cause is one row here and one entry in the runbook. The summary, `status`, the log, the metric
`experiment_alarm`, its panel and its alert take every cause alike.
"""

from collections.abc import Iterable, Iterator, Mapping
from typing import Literal, TypeAlias

from msgspec import Struct

from stream_agent.protocol.names import quoted

Claim: TypeAlias = Literal["mean", "lift", "ahead", "winner", "gain"]

CAUSES: dict[str, frozenset[Claim]] = {
    "lost_results": frozenset({"mean", "lift", "ahead", "winner", "gain"}),
    "load_dependent": frozenset({"winner", "gain"}),
    "missing_metric": frozenset({"winner"}),
    "unmet_limit": frozenset(),
}
"""The claims that each undermines. A mean and a lift are those of the alarm's own arm."""


class Alarm(Struct, frozen=True, omit_defaults=True, gc=False):
    cause: str
    arm: str | None
    text: str
    subject: str | None = None
    """The metric, the constraint or the budget that it is about."""


def lost_results(arm: str, rate: float) -> Alarm:
    return Alarm(
        "lost_results",
        arm,
        f"About {1 - rate:.0%} of the results of {quoted(arm)} are missing, by the probabilities "
        "that were stated. Either they are never reported, or the probabilities are wrong.",
    )


def load_dependent(arm: str) -> Alarm:
    return Alarm(
        "load_dependent",
        arm,
        f"The reward of {quoted(arm)} depends on its share of the traffic, so what another split "
        "would have earned cannot be measured.",
    )


def missing_metric(name: str) -> Alarm:
    text = f"Rewards come, but for over ten minutes none has had a value for `{name}`."
    return Alarm("missing_metric", None, text, name)


def unmet_limit(limit: str, arm: str | None) -> Alarm:
    text = f"`{limit}` does not hold. The agent keeps as close to it as what comes first allows."
    return Alarm("unmet_limit", arm, text, limit)


def undermine(alarms: Iterable[Alarm], claim: Claim, *arms: str) -> bool:
    """Whether any of them undermines the claim: about one of these arms, or else at all."""
    return any(
        claim in CAUSES.get(each.cause, ()) and (not arms or each.arm in arms) for each in alarms
    )


def changes(before: Iterable[Alarm], after: Iterable[Alarm]) -> Iterator[str]:
    """What to log, after the experiment's name."""
    old, new = _by_subject(before), _by_subject(after)
    for (cause, _), alarm in ((key, each) for key, each in new.items() if key not in old):
        yield f"raises the alarm {cause}. {alarm.text}"
    for cause, subject in (key for key in old if key not in new):
        yield f"ends the alarm {cause}" + ("" if subject is None else f" for {quoted(subject)}")


def _by_subject(alarms: Iterable[Alarm]) -> Mapping[tuple[str, str | None], Alarm]:
    return {(each.cause, each.subject or each.arm): each for each in alarms}
