"""Decodes small records a few hundred at a time, as if they were a pack. It rejects nothing."""

import re
from collections.abc import Iterable, Sequence
from itertools import chain, repeat
from typing import TypeAlias

import msgspec

from stream_agent.ingest.wire.decode import writer_of
from stream_agent.ingest.wire.packs import FlatReward
from stream_agent.protocol import limits
from stream_agent.protocol.messages import RewardMessage
from stream_agent.protocol.records import SENDER_HEADER, Record

BLOCK = 256
_NUMBERED = re.compile(rb"(?:[!-~]{1,64} \d{1,18}\n)*+")
_MOST_HEADER_BYTES = 128
_decode = msgspec.json.Decoder(FlatReward).decode

_Read: TypeAlias = Iterable[tuple[Record, RewardMessage | None, tuple[str, int] | None]]


def read_ahead(records: Iterable[Record]) -> _Read:
    """Each record with its reward and its sender's number, or None for what is yet to be read."""
    if not isinstance(records, list):
        return zip(records, repeat(None), repeat(None))
    starts = range(0, len(records), BLOCK)
    return chain.from_iterable(_read(records[at : at + BLOCK]) for at in starts)


def _read(block: Sequence[Record]) -> _Read:
    values = [each.value or b"" for each in block]
    size = sum(map(len, values)) + len(b"".join([each.key or b"" for each in block]))
    try:
        if size + _MOST_HEADER_BYTES <= limits.RECORD_BYTES:
            return zip(block, list(map(_decode, values)), _senders(block), strict=False)
    except (msgspec.DecodeError, ValueError):
        pass
    return zip(block, repeat(None), repeat(None))


def _senders(block: Sequence[Record]) -> Iterable[tuple[str, int] | None]:
    """Raises ValueError unless all have just a sender's header, or none has any."""
    if not any(headers := [each.headers for each in block]):
        return repeat(None)
    notes = [value or b"" for ((name, value),) in headers if name == SENDER_HEADER]
    words = (text := b"\n".join(notes) + b"\n").split()
    if not (len(words) == 2 * len(notes) == 2 * len(block) and _NUMBERED.fullmatch(text)):
        raise ValueError
    places = [each.partition for each in block], [each.topic for each in block]
    return zip(map(writer_of, words[::2], *places), map(int, words[1::2]), strict=True)
