"""The time of a line of `pipe --clock input`."""

from collections.abc import Collection

import msgspec
from msgspec.structs import replace

from stream_agent.engine.events import Cause, Rejected
from stream_agent.ingest.sources.event import Unfit
from stream_agent.ingest.sources.feed import Feed
from stream_agent.ingest.sources.fields import millis_of
from stream_agent.ingest.wire.output import Output
from stream_agent.protocol.records import PlainRecord

_UNKNOWN = -1
_fields = msgspec.json.Decoder(dict[str, msgspec.Raw]).decode


def time_and_rest(
    record: PlainRecord, feeds: Collection[Feed]
) -> tuple[int | None, PlainRecord | None]:
    """Its time, and what is left to process if it holds more. With `feeds`, it is their event.

    An event's time is the latest that its sources give, or else its `time`. Raises Rejected for a
    message whose `time` is no time.
    """
    if feeds:
        untimed, unused = replace(record, timestamp=_UNKNOWN), Output(0)
        times = [reward.timestamp for feed in feeds for reward in feed.map(untimed, unused)]
        if (latest := max(times, default=_UNKNOWN)) != _UNKNOWN:
            return latest, record
    try:
        fields = _fields(record.value or b"")
        time = msgspec.json.decode(fields.pop("time", b"null"))
    except (
        msgspec.DecodeError,
        ValueError,
        RecursionError,
    ):  # The processor says what is wrong with it.
        return None, record
    if time is None:
        return None, record
    try:
        millis = millis_of(time)
    except Unfit as error:
        if feeds:  # The user's own field may mean anything.
            return None, record
        raise Rejected(Cause.INVALID, f"`time`: {error}") from None
    if "command" in fields and not feeds:  # It alone refuses fields that it does not know.
        record = replace(record, value=msgspec.json.encode(fields))
    return millis, record if fields else None
