"""A request's context, checked against the features that the experiment declares."""

import math
from collections.abc import Mapping
from itertools import repeat
from typing import Any

from stream_agent.engine.events import Cause, Rejected
from stream_agent.engine.runs import column
from stream_agent.policies.spaces import Context, FeatureKind
from stream_agent.protocol import limits
from stream_agent.protocol.names import quoted
from stream_agent.protocol.rule import category


def checked_context(features: Mapping[str, FeatureKind], given: object) -> Context | None:
    """The declared features that have a value. Others are ignored. Raises Rejected."""
    if not features or given is None:
        return None
    if not isinstance(given, dict):
        raise Rejected(Cause.INVALID, f"`context` is an object, not {quoted(given)}")
    context: Context = {}
    for name, kind in features.items():
        value = given.get(name)
        # Nearly every value is as it should be, and this runs for each feature of each reward.
        if kind == "category" and type(value) is str and len(value) <= limits.NAME_LENGTH:
            context[name] = value
        elif value is not None:
            context[name] = _category(name, value) if kind == "category" else _number(name, value)
    return context or None


def checked_contexts(features: Mapping[str, FeatureKind], given: list[Any]) -> list[Context | None]:
    """Many at once, a feature at a time if they all have every feature."""
    if not features or None in given:
        return [checked_context(features, each) for each in given]
    columns = []
    for name, kind in features.items():
        values = [each.get(name) for each in given]
        if kind == "category":
            if set(map(type, values)) == {str} and max(map(len, values)) <= limits.NAME_LENGTH:
                columns.append(values)
        elif bool not in map(type, values) and abs(numbers := column(values)).max() < 1e100:
            columns.append(numbers.tolist())
    if len(columns) < len(features):
        return [checked_context(features, each) for each in given]
    return list(map(dict, map(zip, repeat(tuple(features)), zip(*columns, strict=True))))


def _category(name: str, value: object) -> str:
    text = category(value)
    if text is None or len(text) > limits.NAME_LENGTH:
        expected = f"text of up to {limits.NAME_LENGTH} characters, a whole number or a boolean"
        raise _wrong(name, f"a category: {expected}", value)
    return text


def _number(name: str, value: object) -> float:
    if type(value) is float and -1e100 < value < 1e100:
        return value
    if isinstance(value, bool) or not isinstance(value, int | float) or not abs(value) < math.inf:
        raise _wrong(name, "a number", value)
    return float(max(-1e100, min(1e100, value)))


def _wrong(name: str, expected: str, value: object) -> Rejected:
    return Rejected(Cause.INVALID, f"`context.{name}` is {expected}, not {quoted(value)}")
