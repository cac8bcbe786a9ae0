"""A pack: a record whose value is a JSON array of one experiment's rewards."""

import re
from collections import Counter
from functools import lru_cache
from typing import TypeAlias

import msgspec

from stream_agent.engine.events import Cause, Rejected
from stream_agent.ingest.wire.decode import (
    ARRAY,
    STRING,
    check_depth,
    check_size,
    name_in_key,
    parse_reward,
)
from stream_agent.protocol import limits
from stream_agent.protocol.messages import RewardMessage
from stream_agent.protocol.names import quoted
from stream_agent.protocol.records import PlainRecord, Record, record_size

PLACE_HEADER = "stream-agent.place"
_MOST_COPIED_BYTES = 2048
"""Of a pack's key and headers, which each of its rejections repeats."""
_TOKENS = re.compile(STRING.pattern + rb"|[][{},]", re.DOTALL)

_Scalar: TypeAlias = str | int | float | bool | None


class FlatReward(RewardMessage, forbid_unknown_fields=True, gc=False):
    """What decodes as this is all UTF-8 and cannot be nested deeply, so it needs no other check."""

    context: dict[str, _Scalar] | None = None
    metrics: dict[str, _Scalar] | None = None
    metric_squares: dict[str, _Scalar] | None = None
    kept: _Scalar = None
    expose: _Scalar = None
    key: _Scalar = None


_flat = msgspec.json.Decoder(list[FlatReward]).decode
_raw = msgspec.json.Decoder(list[msgspec.Raw]).decode


class Pack:
    """Making one raises Rejected if the record is at fault as a whole."""

    __slots__ = ("faults", "key", "name", "record", "rewards", "timestamp")

    def __init__(self, record: Record) -> None:
        check_size(record)
        self.record, self.key, self.timestamp = record, record.key, record.timestamp
        self.name: str | None = None
        """The experiment that most of its rewards name. None if no reward can be read."""
        self.rewards: list[RewardMessage]
        self.faults: dict[int, Rejected] = {}
        """By place. There `rewards` has an empty message."""
        try:
            self.rewards = _flat(record.value or b"")  # type: ignore[assignment]
        except (msgspec.DecodeError, UnicodeDecodeError):
            self.rewards, faults = _one_by_one(record.value or b"")
            self.faults |= faults
        _check_length(len(self.rewards))
        names = {each.experiment for each in self.rewards}
        if len(names) == 1 and None not in names:
            (self.name,) = names
        else:
            self._check_names()

    def part(self, place: int) -> Record:
        """One of its rewards as a record, which could be mended and sent again."""
        r = self.record
        is_light = record_size(r) - len(r.value or b"") <= _MOST_COPIED_BYTES
        key, headers = (r.key, r.headers) if is_light else (None, ())
        headers = [*headers, (PLACE_HEADER, b"%d" % place)]
        value = _split(r.value or b"")[place]
        return PlainRecord(r.topic, r.partition, r.offset, r.timestamp, key, value, headers)

    def place_of(self, reward: RewardMessage) -> int:
        return list(map(id, self.rewards)).index(id(reward))

    def _check_names(self) -> None:
        """Only the record decides, so that workers with different files agree on its home."""
        names = {}
        for place, each in enumerate(self.rewards):
            try:
                if place not in self.faults:
                    names[place] = each.experiment or name_in_key(self.record)
            except Rejected as error:
                self.faults[place] = error
        votes, key = Counter(names.values()), (self.key or b"").decode(errors="replace")
        self.name = max(votes, key=lambda name: (votes[name], name == key), default=None)
        for place, name in names.items():
            if name != self.name:
                text = f"its pack is for {quoted(self.name)}, not {quoted(name)}"
                self.faults[place] = Rejected(Cause.INVALID, text)


def unpacked(value: bytes) -> list[bytes]:
    """The rewards of a pack, each as if it had been sent alone, or else the one message.

    Raises Rejected if the pack is at fault as a whole.
    """
    return _split(value) if ARRAY.match(value) else [value]


# A pack that takes several turns, or has several rejections, is opened several times in a row.
@lru_cache(maxsize=4)
def _one_by_one(value: bytes) -> tuple[list[RewardMessage], dict[int, Rejected]]:
    rewards, faults = [], {}
    for place, part in enumerate(_split(value)):
        try:
            rewards.append(parse_reward(PlainRecord("", 0, 0, 0, None, part)))
        except Rejected as error:
            rewards.append(RewardMessage())
            faults[place] = Rejected(error.cause, str(error))
    return rewards, faults


@lru_cache(maxsize=4)
def _split(value: bytes) -> list[bytes]:
    try:
        raws = _raw(value)
    except (msgspec.DecodeError, RecursionError):
        return _split_at_commas(value)
    _check_length(len(raws))
    return list(map(bytes, raws))


def _split_at_commas(value: bytes) -> list[bytes]:
    """Some encoders write NaN, which is no JSON, and which must not spoil the other rewards."""
    parts, depth, start = [], 0, value.index(b"[") + 1
    for token in _TOKENS.finditer(value):
        depth += (token[0] in b"[{") - (token[0] in b"]}")
        if not depth or (depth == 1 and token[0] == b","):
            parts.append(value[start : token.start()].strip())
            _check_length(len(parts))
            start = token.end()
            if not depth:
                break
    if depth or value[start - 1 :].strip() != b"]":
        check_depth(value)
        raise Rejected(Cause.MALFORMED, "the value begins as an array, but does not end as one")
    return parts


def _check_length(rewards: int) -> None:
    if not rewards:
        raise Rejected(Cause.EMPTY, "the pack has no rewards")
    if rewards > limits.PACK_REWARDS:
        raise Rejected(Cause.TOO_LARGE, f"a pack holds at most {limits.PACK_REWARDS} rewards")
