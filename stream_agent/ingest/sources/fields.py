"""What each field of a reward takes from an expression, and how near misses are converted."""

import contextlib
import math
import reprlib
from collections.abc import Callable
from datetime import UTC, datetime, timedelta
from typing import Any, NamedTuple

from stream_agent.ingest.sources.event import Unfit, kind_of
from stream_agent.ingest.sources.values import LongDecimal

_LATEST_SECONDS = 1e11
"""The year 5138, and 1973 in the next smaller unit, so no real time is ambiguous."""
_EXACT = 2**53
"""From here on, a float stands for several whole numbers."""


class Field(NamedTuple):
    """Values of the `ready` types need no conversion. `convert` raises Unfit."""

    ready: tuple[type, ...]
    convert: Callable[[Any], Any]


def _refuse(value: object, wanted: str) -> Unfit:
    return Unfit(f"it must be {wanted}, but is {kind_of(value)}", reprlib.repr(value))


def _number(value: Any) -> float:
    if type(value) is timedelta:
        return value.total_seconds()
    if type(value) is bytes:
        raise _refuse(value, "a number")
    try:
        # Python alone would read "1_0" as ten.
        number = float(value.replace("_", "?") if type(value) is str else value)
    except (TypeError, ValueError):
        raise _refuse(value, "a number") from None
    except OverflowError:
        number = math.inf
    if not math.isfinite(number):
        raise Unfit("it is not a finite number")
    return number


def _whole(value: Any) -> int:
    if not (number := _number(value)).is_integer():
        raise Unfit("it must be a whole number", reprlib.repr(value))
    return int(number)


def _text(value: Any) -> str:
    if type(value) is str:
        return value
    if type(value) is LongDecimal:
        return value.text
    if type(value) is float and abs(value) >= _EXACT:
        raise Unfit("it is a floating-point number too large to be exact", repr(value))
    if type(value) is int or (type(value) is float and value.is_integer()):
        return str(int(value))
    raise _refuse(value, "text or a whole number")


def _id(value: Any) -> str:
    return value.hex() if type(value) is bytes else _text(value)


def _flag(value: Any) -> bool:
    if type(value) is bool:
        return value
    raise _refuse(value, "true or false")


def _names(value: Any) -> list[str]:
    if type(value) is not list:
        raise _refuse(value, "a list")
    return [_text(each) for each in value]


def _feature(value: Any) -> Any:
    return value if type(value) in (str, bool, int) else _number(value)


def _map(convert: Callable[[Any], Any], value: Any) -> dict[str, Any]:
    if type(value) is not dict:
        raise _refuse(value, "a map")
    return {_text(name): convert(each) for name, each in value.items() if each is not None}


def _arm(value: Any) -> str | dict[str, float]:
    return _map(_number, value) if type(value) is dict else _text(value)


def millis_of(value: Any) -> int:
    if type(value) is str and not value.replace(".", "", 1).isdigit():
        with contextlib.suppress(ValueError):
            value = datetime.fromisoformat(value)
        if type(value) is str:
            raise _refuse(value, "a time such as 2026-01-05T10:00:00Z")
    if type(value) is datetime:
        millis = value.replace(tzinfo=value.tzinfo or UTC).timestamp() * 1000
    else:
        number = _number(value)
        per_second = next((n for n in (1, 1e3, 1e6) if number < n * _LATEST_SECONDS), 1e9)
        millis = number * 1000 / per_second
    if not 0 <= millis < 1000 * _LATEST_SECONDS:
        raise Unfit("it is no time between the years 1970 and 5000", reprlib.repr(value))
    return round(millis)


WHERE = Field((bool,), _flag)
ENTRIES = {
    "arm": Field((int,), _number),
    "context": Field((str, bool, int), _feature),
    "metrics": Field((bool,), _number),
}
"""The fields that can be a table of expressions, and what each entry takes."""
FIELDS = {
    "experiment_from": Field((str,), _text),
    "discard": Field((bool,), _flag),
    "arm": Field((str,), _arm),
    "reward": Field((bool,), _number),
    "count": Field((int,), _whole),
    "sum": Field((), _number),
    "sum_of_squares": Field((), _number),
    "metrics": Field((), lambda value: _map(_number, value)),
    "id": Field((str,), _id),
    "request_id": Field((str, int), _id),
    "step": Field((int,), _whole),
    "probability": Field((), _number),
    "eligible": Field((), _names),
    "context": Field((), lambda value: _map(_feature, value)),
    "key": Field((str,), _id),
    "expose": Field((bool,), _flag),
    "time": Field((), millis_of),
}
"""By their keys in the configuration, in the order in which they are worked out."""
