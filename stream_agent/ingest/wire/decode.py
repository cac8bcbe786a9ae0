"""Any bytes become an event, or raise Rejected with the cause."""

import math
import re
from functools import lru_cache
from itertools import accumulate
from typing import Any, Protocol, TypeVar

import msgspec

from stream_agent.engine.events import Cause, Order, Rejected, Request, Reward
from stream_agent.protocol import limits
from stream_agent.protocol.draw import bucket_in, key_digest
from stream_agent.protocol.messages import CommandMessage, RequestMessage, RewardMessage
from stream_agent.protocol.names import quoted
from stream_agent.protocol.records import SENDER_HEADER, Headers, Kind, Record, record_size

M = TypeVar("M")


class _Fields(msgspec.Struct):
    experiment: msgspec.Raw = msgspec.Raw()
    reward: msgspec.Raw = msgspec.Raw()
    command: msgspec.Raw = msgspec.Raw()
    request_id: msgspec.Raw = msgspec.Raw()
    sum: msgspec.Raw = msgspec.Raw()
    discard: msgspec.Raw = msgspec.Raw()
    metrics: msgspec.Raw = msgspec.Raw()
    expose: msgspec.Raw = msgspec.Raw()

    @property
    def is_result(self) -> bool:
        return bool(self.reward or self.sum or self.discard or self.metrics or self.expose)


_fields = msgspec.json.Decoder(_Fields)
_packed_fields = msgspec.json.Decoder(list[_Fields])
_rewards = msgspec.json.Decoder(RewardMessage)
_decode_reward = _rewards.decode
_raw_fields = msgspec.json.Decoder(dict[str, msgspec.Raw])
_requests = msgspec.json.Decoder(RequestMessage)
_commands = msgspec.json.Decoder(CommandMessage)

# The closing quote is optional so that an unclosed string costs one pass, not one for each quote.
STRING = re.compile(rb'"(?:[^"\\]++|\\.?)*+"?', re.DOTALL)
_NOT_BRACKETS = bytes(set(range(256)) - set(b"[]{}"))
ARRAY = re.compile(rb"\s*\[")
_SHORT_BYTES = 2 * limits.NESTING
"""No value so short can be nested too deeply."""
_WHOLE = re.compile(rb'("?)(\d{1,19})(?:\.0+)?\1')
_SENDER, _SENDER_DIGITS = re.compile(rb"[!-~]{1,64}"), 18
_NOT_FINITE = re.compile(rb'"(\w{1,64})"\s*:\s*(-?(?:NaN|Infinity))')


class MappedRecord(msgspec.Struct, frozen=True, gc=False):
    """A source's reward, with its event's origin. It is encoded only if it leaves the process."""

    topic: str
    partition: int
    offset: int
    timestamp: int
    fields: dict[str, Any]
    is_small: bool
    """Its event was so far below the limit on a record that it need not be measured."""
    key: None = None
    headers: Headers = ()

    @property
    def value(self) -> bytes:
        return msgspec.json.encode(self.fields)


class Carrier(Protocol):
    """What a reward takes from the record that it came in."""

    @property
    def key(self) -> bytes | None: ...
    @property
    def timestamp(self) -> int: ...


def parse_reward_unless_pack(record: Record) -> RewardMessage | None:
    if type(record) is MappedRecord and record.is_small:
        try:
            return msgspec.convert(record.fields, RewardMessage)
        except msgspec.ValidationError:
            pass  # Its bytes are rejected in the same words as any other record's.
    value = record.value or b""
    if value[:1] != b"{":
        return None if ARRAY.match(value) else parse_reward(record)
    room = limits.RECORD_BYTES - len(record.key or b"")
    for name, header in record.headers:
        room -= 4 * len(name) + len(header or b"") + 8
    # Nearly every reward is small, shallow and ASCII, which spares it the other checks.
    if (size := len(value)) <= room and value.isascii():
        try:
            if size <= _SHORT_BYTES or not _too_deep(value):
                return _decode_reward(value)
        except msgspec.DecodeError:
            pass
    return parse_reward(record)


def parse_reward(record: Record) -> RewardMessage:
    try:
        return _parse(_rewards, record)
    except Rejected as error:
        if error.cause is not Cause.INVALID:
            raise
        return _with_whole_numbers(record)


def reward_event(m: RewardMessage, record: Carrier) -> Reward:
    value, identifier, count = m.reward, m.id, None
    has_value = value is not None or m.metrics is None or m.sum is not None or m.discard
    name, expose, key = m.experiment or name_in_key(record), m.expose is True, None
    if m.key_digest is not None:
        key = int(m.key_digest, 16)
    elif type(m.key) in (str, int) and m.key != "" and (expose or m.metrics is not None):
        key = key_digest(name, str(m.key))
    if value is None:
        has_value &= not expose or m.discard
        value, count = _tally(m) if has_value else (0.0, m.count)
        if count == 0 and identifier is not None and not has_value and type(m.metrics) is dict:
            # It may well have the id of the trial that it amends, as may one of other metrics.
            identifier = " ".join([str(identifier), "amends", *sorted(m.metrics)])
    return Reward(
        name,
        value if type(value) is float else _number(value),
        record.timestamp,
        m.step,
        m.arm,
        None if identifier is None else str(identifier),
        m.request_id,
        m.discard,
        count,
        m.sum_of_squares,
        m.probability,
        m.eligible,
        m.context,
        m.bucket if key is None else bucket_in(key),
        m.metrics,
        m.metric_squares,
        has_value,
        m.kept is True,
        expose,
        key,
    )


def decode_sender(record: Record) -> tuple[str, int] | None:
    """The sender, as the writer of the record's partition, and the number that it gave it."""
    for name, value in record.headers:
        if name == SENDER_HEADER:
            sender, _, number = (value or b"").partition(b" ")
            if not (number.isdigit() and len(number) <= _SENDER_DIGITS):
                raise _not_a_sender()
            return writer_of(sender, record.partition, record.topic), int(number)
    return None


def decode_request(record: Record) -> Request:
    m = _parse(_requests, record)
    name = m.experiment or name_in_key(record)
    return Request(name, m.request_id, m.eligible, m.context, record.timestamp)


def decode_command(record: Record) -> Order:
    m = _parse(_commands, record)
    name = m.experiment or name_in_key(record)
    return Order(name, m.command, m.arm, m.seconds, m.by, m.why, m.id, m.share, m.history)


def is_message(record: Record) -> bool:
    """Whether it is meant as one of the agent's messages, rather than as a user's own event."""
    try:
        is_pack = ARRAY.match(record.value or b"")
        f = _parse(_packed_fields, record)[0] if is_pack else _parse(_fields, record)
    except (Rejected, IndexError):
        return False
    return bool(f.experiment and (f.is_result or f.command or f.request_id))


def kind_of(record: Record) -> Kind:
    """Tell messages apart by their fields, where no topic does. What is unclear is a reward."""
    try:
        fields = _parse(_fields, record)
    except Rejected:
        return "reward"
    if not fields.reward and fields.command:
        return "command"
    return "request" if fields.request_id and not fields.is_result else "reward"


@lru_cache(maxsize=4096)
def writer_of(sender: bytes, partition: int, topic: str) -> str:
    if not _SENDER.fullmatch(sender):
        raise _not_a_sender()
    return f"{sender.decode()} {partition} {topic}"


def _not_a_sender() -> Rejected:
    return Rejected(Cause.INVALID, f"the header {SENDER_HEADER} is not a name and a number")


def _with_whole_numbers(record: Record) -> RewardMessage:
    """Many encoders write a whole number as "3" or 3.0."""
    fields: dict[str, Any] = _parse(_raw_fields, record)
    for name in fields.keys() & {"step", "count", "bucket"}:
        if found := _WHOLE.fullmatch(fields[name]):
            fields[name] = int(found[2])
    try:
        return _rewards.decode(msgspec.json.encode(fields))
    except msgspec.ValidationError as error:
        raise _invalid(error) from None


def _tally(message: RewardMessage) -> tuple[float, int | None]:
    """The value and the count of a message that has no `reward`."""
    if message.discard:
        return 0.0, None
    if message.count is None or message.sum is None:
        raise Rejected(
            Cause.INVALID, "`reward` is missing or null, and so is a tally's `count` or `sum`"
        )
    return message.sum, message.count


def _invalid(error: msgspec.ValidationError) -> Rejected:
    return Rejected(Cause.INVALID, quoted(str(error))[1:-1].replace("`$.", "`"))


def check_size(record: Record) -> None:
    if record_size(record) > limits.RECORD_BYTES:
        raise Rejected(
            Cause.TOO_LARGE, f"the record is larger than the limit of {limits.RECORD_BYTES} bytes"
        )


def check_depth(value: bytes) -> None:
    if len(value) > _SHORT_BYTES and _too_deep(value):
        raise Rejected(Cause.TOO_DEEP, f"the value is nested deeper than {limits.NESTING} levels")


def _parse(decoder: "msgspec.json.Decoder[M]", record: Record) -> M:
    value = record.value
    if not value:
        raise Rejected(Cause.EMPTY, "the record has no value")
    check_size(record)
    check_depth(value)
    try:
        # As text, because the decoder does not check the bytes of the fields that it skips.
        return decoder.decode(value.decode())
    except UnicodeDecodeError as error:
        raise Rejected(Cause.MALFORMED, f"the value is not UTF-8 (byte {error.start})") from None
    except msgspec.ValidationError as error:
        raise _invalid(error) from None
    except msgspec.DecodeError as error:
        if found := _NOT_FINITE.search(value):
            raise _not_finite(found[2].decode(), found[1].decode()) from None
        raise Rejected(Cause.MALFORMED, str(error)) from None


def _too_deep(value: bytes) -> bool:
    if value.count(b"[") + value.count(b"{") <= limits.NESTING:
        return False
    brackets = STRING.sub(b"", value).translate(None, _NOT_BRACKETS)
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


def _not_finite(spelling: str, field: str = "reward") -> Rejected:
    return Rejected(Cause.NOT_FINITE, f"the {field} {spelling} is not a finite number")


def name_in_key(record: Carrier) -> str:
    if not record.key:
        raise Rejected(Cause.INVALID, "there is no `experiment`, in the value or as the key")
    if len(record.key) > 4 * limits.NAME_LENGTH:
        raise Rejected(Cause.INVALID, "the key is too long to name an experiment")
    try:
        return record.key.decode()
    except UnicodeDecodeError:
        raise Rejected(Cause.MALFORMED, "the key names the experiment, but is not UTF-8") from None
