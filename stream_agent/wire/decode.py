"""Any bytes become an event, or raise Rejected with the cause."""

import math
import re
from collections.abc import Callable
from itertools import accumulate
from typing import TypeVar

import msgspec

from stream_agent.engine import limits
from stream_agent.engine.events import Cause, Command, Input, Rejected, Request, Reward, quoted
from stream_agent.wire.messages import CommandMessage, RequestMessage, RewardMessage
from stream_agent.wire.records import Kind, Record, record_size

M = TypeVar("M")


class _Fields(msgspec.Struct):
    reward: msgspec.Raw = msgspec.Raw()
    command: msgspec.Raw = msgspec.Raw()
    request_id: msgspec.Raw = msgspec.Raw()


_fields = msgspec.json.Decoder(_Fields)
_rewards = msgspec.json.Decoder(RewardMessage)
_requests = msgspec.json.Decoder(RequestMessage)
_commands = msgspec.json.Decoder(CommandMessage)

# The closing quote is optional so that an unclosed string costs one pass, not one for each quote.
_STRING = re.compile(rb'"(?:[^"\\]++|\\.?)*+"?', re.DOTALL)
_NOT_BRACKETS = bytes(set(range(256)) - set(b"[]{}"))
_NOT_FINITE = re.compile(rb'"reward"\s*:\s*(-?(?:NaN|Infinity))')


def decode_reward(record: Record) -> Reward:
    message = _parse(_rewards, record)
    value, identifier = message.reward, message.id
    return Reward(
        message.experiment or _name_in_key(record),
        value if type(value) is float else _number(value),
        record.timestamp,
        message.step,
        message.arm,
        None if identifier is None else str(identifier),
        message.request_id,
    )


def decode_request(record: Record) -> Request:
    message = _parse(_requests, record)
    return Request(message.experiment or _name_in_key(record), message.request_id, message.eligible)


def decode_command(record: Record) -> Command:
    m = _parse(_commands, record)
    name = m.experiment or _name_in_key(record)
    return Command(name, m.command, m.arm, m.seconds, m.by, m.why, m.id)


DECODERS: dict[Kind, Callable[[Record], Input]] = {
    "reward": decode_reward,
    "request": decode_request,
    "command": decode_command,
}


def kind_of(record: Record) -> Kind:
    """Tell messages apart by their fields, where no topic does. What is unclear is a reward."""
    try:
        fields = _parse(_fields, record)
    except Rejected:
        return "reward"
    if not fields.reward and fields.command:
        return "command"
    return "request" if not fields.reward and fields.request_id else "reward"


def _parse(decoder: "msgspec.json.Decoder[M]", record: Record) -> M:
    value = record.value
    if not value:
        raise Rejected(Cause.EMPTY, "the record has no value")
    size = record_size(record) if record.headers else len(value) + len(record.key or b"")
    if size > limits.RECORD_BYTES:
        raise Rejected(
            Cause.TOO_LARGE, f"the record is larger than the limit of {limits.RECORD_BYTES} bytes"
        )
    if len(value) > 2 * limits.NESTING and _too_deep(value):
        raise Rejected(Cause.TOO_DEEP, f"the value is nested deeper than {limits.NESTING} levels")
    try:
        # As text, because the decoder does not check the bytes of the fields that it skips.
        return decoder.decode(value.decode())
    except UnicodeDecodeError as error:
        raise Rejected(Cause.MALFORMED, f"the value is not UTF-8 (byte {error.start})") from None
    except msgspec.ValidationError as error:
        raise Rejected(Cause.INVALID, quoted(str(error))[1:-1].replace("`$.", "`")) from None
    except msgspec.DecodeError as error:
        if found := _NOT_FINITE.search(value):
            raise _not_finite(found[1].decode()) from None
        raise Rejected(Cause.MALFORMED, str(error)) from None


def _too_deep(value: bytes) -> bool:
    if value.count(b"[") + value.count(b"{") <= limits.NESTING:
        return False
    brackets = _STRING.sub(b"", value).translate(None, _NOT_BRACKETS)
    depths = accumulate(1 if bracket in b"[{" else -1 for bracket in brackets)
    return any(depth > limits.NESTING for depth in depths)


def _number(value: float | bool | str) -> float:
    try:
        # Python alone would read "1_0" as ten.
        number = float(value.replace("_", "?") if isinstance(value, str) else value)
    except ValueError:
        raise Rejected(Cause.INVALID, f"the reward {quoted(value)} is not a number") from None
    if not math.isfinite(number):
        raise _not_finite(quoted(value))
    return number


def _not_finite(spelling: str) -> Rejected:
    return Rejected(Cause.NOT_FINITE, f"the reward {spelling} is not a finite number")


def _name_in_key(record: Record) -> str:
    if not record.key:
        raise Rejected(Cause.INVALID, "there is no `experiment`, in the value or as the key")
    if len(record.key) > 4 * limits.NAME_LENGTH:
        raise Rejected(Cause.INVALID, "the key is too long to name an experiment")
    try:
        return record.key.decode()
    except UnicodeDecodeError:
        raise Rejected(Cause.MALFORMED, "the key names the experiment, but is not UTF-8") from None
