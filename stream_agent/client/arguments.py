"""Checks of what callers pass, done on every call so that a mistake shows before an outage does."""

import math
from collections.abc import Iterable, Mapping
from contextlib import suppress
from numbers import Integral, Real
from typing import Any, SupportsFloat

import msgspec

from stream_agent.client.decision import Context, Decision, encode, from_token
from stream_agent.errors import UserError
from stream_agent.protocol import limits
from stream_agent.protocol.messages import Id
from stream_agent.protocol.names import name_fault, quoted

# The rest of a record is room for its key, its header and the sums of a tally.
_MESSAGE_BYTES = limits.RECORD_BYTES - 1024


class Tally(msgspec.Struct, frozen=True, gc=False):
    count: int
    sum: float
    squares: float | None


class Metrics(msgspec.Struct, frozen=True, gc=False):
    """One trial's values. With a `count` they are a tally's sums, or with 0 an amendment."""

    values: dict[str, float]
    count: int | None = None
    squares: dict[str, float] | None = None


class Keyed(msgspec.Struct, frozen=True, gc=False):
    """What is tracked for a key, or with no `values` its exposure."""

    digest: int
    values: dict[str, float] | None = None


def check_experiment(name: str) -> None:
    if fault := name_fault(name):
        raise UserError(f"experiment: {fault}")


def check_default(default: object) -> None:
    if not default or not isinstance(default, (str, dict)):
        raise UserError(
            f"the default must be an arm's name or a dict of parameters, not {quoted(default)}"
        )


def key_text(key: object) -> str:
    """Only text and whole numbers are spelled alike in every language and every process."""
    if isinstance(key, str):
        return key if key.isascii() else _encodable(key, "the key")
    if isinstance(key, bytes | bool | float) or type(key).__repr__ is object.__repr__:
        raise UserError(f"the key must be text, a whole number or a UUID, not {quoted(key)}")
    return str(key)


def eligible_arms(eligible: Iterable[str], default: object) -> tuple[str, ...]:
    arms = tuple(eligible)
    if isinstance(eligible, str) or len(arms) > limits.ARMS:
        raise UserError(f"`eligible` must be a list of up to {limits.ARMS} arms")
    for arm in arms:
        if not (isinstance(arm, str) and 0 < len(arm) <= limits.NAME_LENGTH):
            raise UserError(f"`eligible` holds {quoted(arm)}, which is no arm's name")
    if default not in arms:
        raise UserError(f"the default {quoted(default)} is not among the eligible arms")
    return arms


def context_values(context: Mapping[str, object]) -> Context:
    """A copy, as JSON can carry it. None and NaN are values that are missing."""
    if not hasattr(context, "items") or len(context) > limits.FEATURES:
        raise UserError(f"`context` must be a dict of up to {limits.FEATURES} features")
    values: Context = {}
    for name, value in context.items():
        if not (isinstance(name, str) and 0 < len(name) <= limits.NAME_LENGTH):
            raise UserError(f"`context` has the key {quoted(name)}, which is no feature's name")
        if type(value) is str and value.isascii() and len(value) <= limits.NAME_LENGTH:
            values[name] = value
        elif (plain := _feature_value(name, value)) is not None:
            values[name] = plain
    return values


def finite(reward: SupportsFloat, what: str = "the reward") -> float:
    try:
        number = float(reward)
    except (TypeError, ValueError, OverflowError):
        number = math.nan
    if not math.isfinite(number):
        raise UserError(f"{what} {quoted(reward)} is not a finite number")
    return number


def metric_values(given: object) -> dict[str, float]:
    """A copy, as JSON can carry it. None and NaN are values that are not known."""
    if not isinstance(given, Mapping) or len(given) > limits.METRICS:
        raise UserError(f"metrics come as a dict of up to {limits.METRICS}, not {quoted(given)}")
    values = {}
    for name, value in given.items():
        if not (isinstance(name, str) and name.isascii() and 0 < len(name) <= limits.NAME_LENGTH):
            raise UserError(f"{quoted(name)} is no metric's name")
        if value is not None and not hasattr(value, "__float__"):
            raise UserError(f"the metric {quoted(name)} is a number, not {quoted(value)}")
        if type(value) is float and math.isfinite(value):
            values[name] = value
        elif value is not None and value == value:
            values[name] = finite(value, f"the metric {quoted(name)}:")
    return values


def result_of(reward: Any) -> float | Metrics:
    if type(reward) is float and math.isfinite(reward):
        return reward
    if hasattr(reward, "items"):
        return Metrics(metric_values(reward))
    return finite(reward)


def tally_of(count: object, total: Any, squares: Any) -> Tally | Metrics:
    if not (isinstance(count, (int, Integral)) and 0 <= int(count) <= limits.TRIALS):
        raise UserError(
            f"the count must be a whole number from 0 to {limits.TRIALS:,}, not {quoted(count)}"
        )
    if hasattr(total, "items"):
        by_name = None if squares is None else metric_values(squares)
        return Metrics(metric_values(total), int(count), by_name)
    of_squares = None if squares is None else finite(squares, "the sum of squares")
    return Tally(int(count), finite(total, "the sum"), of_squares)


def decision_of(given: Decision[Any] | str) -> Decision[Any]:
    if isinstance(given, Decision):
        return given
    if isinstance(given, str | bytes) and len(given) > _MESSAGE_BYTES:
        raise UserError(f"a token has {_MESSAGE_BYTES:,} characters at most, not {len(given):,}")
    return from_token(given)


def earlier_of(keep: object, experiment: str) -> Decision[Any] | None:
    """A cookie may hold anything, and no request is to fail for that."""
    with suppress(UserError):
        if isinstance(keep, str | Decision) and (d := decision_of(keep)).experiment == experiment:
            return d
    return None


def message_value(message: object, what: str) -> bytes:
    """Its JSON, which the worker will not find too large."""
    try:
        value = encode(message)
    except (TypeError, ValueError, OverflowError, RecursionError) as error:
        raise UserError(f"{what} cannot be written as JSON: {error}") from None
    if len(value) > _MESSAGE_BYTES:
        raise UserError(f"{what} takes {len(value):,} bytes, and the limit is {_MESSAGE_BYTES:,}")
    return value


def id_text(given: object, what: str) -> str:
    text: str = checked(str(given), Id, what)
    return _encodable(text, what)


def checked(value: object, kind: Any, what: str) -> Any:
    try:
        return msgspec.convert(value, kind)
    except msgspec.ValidationError as error:
        raise UserError(f"{what}: {error}".replace("`$.", "`")) from None


def _feature_value(name: str, value: object) -> str | int | float | None:
    if type(value) is float and math.isfinite(value):
        return value
    if hasattr(value, "dtype") and getattr(value, "ndim", None) == 0:
        value = value.item()  # type: ignore[attr-defined]  # One of numpy's scalars.
    if value is None or isinstance(value, bool):
        return value
    if isinstance(value, str) and len(value) <= limits.NAME_LENGTH:
        return _encodable(str.__str__(value), f"the feature {quoted(name)}")
    if isinstance(value, (int, Integral)) and -(2**63) <= int(value) < 2**63:
        return int(value)
    if isinstance(value, (Real, SupportsFloat)) and not isinstance(value, int):
        number = float(value)
        if not math.isinf(number):
            return None if math.isnan(number) else number
    raise UserError(
        f"the feature {quoted(name)} must be a finite number, a boolean, or text of up to "
        f"{limits.NAME_LENGTH} characters, not {quoted(value)}"
    )


def _encodable(text: str, what: str) -> str:
    try:
        text.encode()
    except UnicodeEncodeError:
        raise UserError(f"{what}: {quoted(text)} is not valid Unicode") from None
    return text
