"""What `status` says of an experiment's context, in plain words."""

from collections.abc import Iterator
from typing import Any

from stream_agent.cli.text import describe_arm, number, percent
from stream_agent.protocol.names import counted
from stream_agent.protocol.words import where_in_words

_MOST_OUTAGES = 5


def context_troubles(name: str, summary: dict[str, Any]) -> Iterator[str]:
    """What is down for some requests, and which features have too many values."""
    if not (context := summary.get("context")):
        return
    for each in context["down"][:_MOST_OUTAGES]:
        where = where_in_words({each["feature"]: [each["value"]]})
        # Converting to the user's units can leave a reward of 0 at 1e-16.
        now = each["current"] if abs(each["current"]) > 1e-9 * abs(each["usual"]) else 0
        yield (
            f"{name}: {describe_arm(each['arm'])} is DOWN where {where}: its reward there is "
            f"{_rough(now)} now, and is usually {_rough(each['usual'])}"
        )
    if more := len(context["down"][_MOST_OUTAGES:]):
        yield f"{name}: and {counted(more, 'more such outage')}"
    for feature, each in context["features"].items():
        if each["crowded"]:
            yield (
                f"{name}: the feature {feature} has too many values, and only the "
                f"{each['values']:,} most common are kept. If it is an id, remove the feature."
            )


def context_detail(summary: dict[str, Any]) -> Iterator[str]:
    """Which arm is best where, and which features matter. It starts with an empty line."""
    if not (context := summary.get("context")):
        return
    yield ""
    for each in context["best"]:
        yield (
            f"{describe_arm(each['arm'])} is best where {where_in_words(each['where'])}: "
            f"{percent(each['share'])} of requests, by {_rough(each['lead'])} a reward."
        )
    best = describe_arm(summary["best"])
    if context["best"]:
        yield f"{best} is best on average, and the leads above are over it."
    else:
        yield f"No large group of requests is known to do better with another arm than {best}."
    features = context["features"]
    if some := [feature for feature, each in features.items() if each["matters"]]:
        yield f"The reward depends on {', '.join(some)}."
    for pair in context["interactions"]:
        yield f"{' and '.join(pair)} also act together."
    if idle := [feature for feature, each in features.items() if not each["matters"]]:
        yield f"No effect has been found of {', '.join(idle)}."
    if some:
        yield "The weights above are for a request that has no context."


def _rough(value: float) -> str:
    return number(float(f"{value:.2g}"))
