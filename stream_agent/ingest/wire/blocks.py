"""Reads a few hundred plain rewards at once, by passes over all their bytes.

Nothing here rejects a record. A block with anything unusual in it is read record by record.
"""

import re
from collections.abc import Mapping, Sequence

import msgspec

from stream_agent.ingest.wire.decode import writer_of
from stream_agent.protocol import limits
from stream_agent.protocol.messages import Name, RewardMessage
from stream_agent.protocol.records import SENDER_HEADER, Record

_NUMBERED = re.compile(rb"(?:[!-~]{1,64} \d{1,18}\n)*+")
_MOST_HEADER_BYTES = 128


class PlainReward(RewardMessage, kw_only=True):
    reward: float | bool
    experiment: Name
    request_id: None = None


_decode = msgspec.json.Decoder(PlainReward).decode


def plain_rewards(block: Sequence[Record]) -> list[PlainReward] | None:
    """None unless each is a single reward with a number, well within every limit."""
    values = [record.value or b"" for record in block]
    text, keys = b"".join(values), b"".join([record.key or b"" for record in block])
    if len(text) + len(keys) + _MOST_HEADER_BYTES > limits.RECORD_BYTES or not text.isascii():
        return None
    # Each opens one brace, so none is nested deeper than there are other brackets in all.
    if text.count(b"{") + text.count(b"[") - len(values) >= limits.NESTING:
        return None
    try:
        return list(map(_decode, values))
    except msgspec.DecodeError:
        return None


def newest_numbers(block: Sequence[Record], known: Mapping[str, int]) -> dict[str, int] | None:
    """Each sender's last number. None if any is a retry, or the headers are not all alike."""
    if not any(headers := [record.headers for record in block]):
        return {}
    try:
        notes = [value or b"" for ((name, value),) in headers if name == SENDER_HEADER]
    except ValueError:  # A record has no header, or several.
        return None
    text, origins = b"\n".join(notes) + b"\n", {(r.partition, r.topic) for r in block}
    words = text.split()
    is_one_each = len(words) == 2 * len(notes) == 2 * len(block)
    if not (is_one_each and len(origins) == 1 and _NUMBERED.fullmatch(text)):
        return None
    senders, (origin,) = words[::2], origins
    writers = {sender: writer_of(sender, *origin) for sender in dict.fromkeys(senders)}
    newest = {sender: known.get(writer, -1) for sender, writer in writers.items()}
    for sender, number in zip(senders, map(int, words[1::2]), strict=True):
        if number <= newest[sender]:
            return None
        newest[sender] = number
    return {writers[sender]: number for sender, number in newest.items()}
