"""What Kafka sent of one partition, kept packed and opened a little at a time.

aiokafka would unpack each record batch whole, and a megabyte of zstd can hold gigabytes. It also
stops for good at a header key that is not UTF-8, and at a marker that compaction has emptied.
"""

import gzip
import io
import struct
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple, TypeAlias

import lz4.frame
import zstandard
from aiokafka import TopicPartition, errors
from aiokafka.codec import snappy_decode
from aiokafka.record.control_record import ABORT_MARKER, ControlRecord
from aiokafka.record.default_records import DefaultRecordBatch
from aiokafka.record.legacy_records import LegacyRecordBatch
from aiokafka.record.util import decode_varint

from stream_agent.protocol.records import CutRecord, PlainRecord

CHUNK_BYTES = 2**20
"""How much is unpacked at a time. A longer record is cut to this, and is still over every limit."""
_CHUNK_RECORDS = 8000
_MOST_RECORDS_AT_ONCE = 20_000

_PREFIX = struct.Struct(">qiib")
_LENGTH_ENDS_AT = 12
_HEADER = struct.Struct(">qiibIhiqqqhii")
_CODEC, _APPEND_TIME = 0x07, 0x08

_OPENERS: dict[int, Callable[[io.BytesIO], Any]] = {
    0: lambda packed: packed,
    1: gzip.open,
    # Snappy has no stream, and needs none: it cannot shrink data more than 22 times.
    2: lambda packed: io.BytesIO(snappy_decode(packed.read())),
    3: lz4.frame.open,
    4: lambda packed: zstandard.ZstdDecompressor().stream_reader(packed, read_across_frames=True),
}

_Piece: TypeAlias = tuple[list[PlainRecord], int]
"""Some records, and the unpacked bytes that they took."""


class _Header(NamedTuple):
    base_offset: int
    length: int
    leader_epoch: int
    magic: int
    crc: int
    attributes: int
    last_offset_delta: int
    first_timestamp: int
    max_timestamp: int
    producer_id: int
    producer_epoch: int
    base_sequence: int
    records: int


class Fetch:
    """The committed records in [start, end). Markers and compaction leave gaps between them.

    `aborted` has the producer and the first offset of each aborted transaction among them.
    """

    def __init__(
        self, source: TopicPartition, raw: bytes, start: int, aborted: Iterable[tuple[int, int]]
    ) -> None:
        self.source = source
        self.start = self.end = start
        self.size = len(raw)
        self.unpacked = 0
        """The bytes that `chunks` has opened so far."""
        self._aborted = sorted(aborted, key=lambda each: -each[1])
        self._batches = list(_split(raw))
        if self._batches:
            self.end = max(start, _end_of(self._batches[-1]))

    def chunks(self) -> Iterator[list[PlainRecord]]:
        """The records, in lists that each took a bounded amount of work, and so can be empty."""
        chunk: list[PlainRecord] = []
        unpacked = 0
        for batch in self._committed():
            for records, size in self._open(batch):
                if records and records[0].offset < self.start:
                    records = [record for record in records if record.offset >= self.start]
                chunk += records
                unpacked += size
                if unpacked >= CHUNK_BYTES or len(chunk) >= _CHUNK_RECORDS:
                    self.unpacked += unpacked
                    yield chunk
                    chunk, unpacked = [], 0
        self.unpacked += unpacked
        yield chunk

    def _committed(self) -> Iterator[bytes]:
        """The batches that hold data and were not aborted."""
        coming, aborting = list(self._aborted), set()
        for batch in self._batches:
            parsed = _parsed(batch)
            if not parsed.validate_crc():
                raise errors.CorruptRecordException(f"a bad checksum in {self.source}")
            if parsed.is_transactional:
                while coming and coming[-1][1] <= parsed.base_offset:
                    aborting.add(coming.pop()[0])
            if parsed.is_control_batch:
                if any(ControlRecord.parse(marker.key) == ABORT_MARKER for marker in parsed):
                    aborting.discard(parsed.producer_id)
            elif not (parsed.is_transactional and parsed.producer_id in aborting):
                yield batch

    def _open(self, batch: bytes) -> Iterable[_Piece]:
        """An ordinary batch goes to aiokafka's parser, which is many times quicker than ours."""
        if _is_legacy(batch):
            return [(self._parse(batch), len(batch))]
        header = _Header._make(_HEADER.unpack_from(batch))
        plain = batch
        if header.attributes & _CODEC:
            body = _unpacking(header, batch).read(CHUNK_BYTES)
            length = _HEADER.size - _LENGTH_ENDS_AT + len(body)
            unpacked = header._replace(length=length, attributes=header.attributes & ~_CODEC)
            plain = _HEADER.pack(*unpacked) + body
        if len(plain) < CHUNK_BYTES and header.records <= _MOST_RECORDS_AT_ONCE:
            try:
                return [(self._parse(plain), len(plain))]
            except UnicodeDecodeError:
                pass
        return self._stream(header, batch)

    def _parse(self, batch: bytes) -> list[PlainRecord]:
        topic, partition = self.source
        return [
            PlainRecord(topic, partition, r.offset, r.timestamp, r.key, r.value, r.headers)
            for r in _parsed(batch)
        ]

    def _stream(self, header: _Header, batch: bytes) -> Iterator[_Piece]:
        stream = _unpacking(header, batch)
        for _ in range(header.records):
            length = _read_varint(stream)
            body = _read(stream, min(length, CHUNK_BYTES))
            for skipped in range(len(body), length, CHUNK_BYTES):
                yield [], len(_read(stream, min(length - skipped, CHUNK_BYTES)))
            yield [self._record(header, body, length - len(body))], len(body)

    def _record(self, header: _Header, body: bytes, dropped: int) -> PlainRecord:
        stream = io.BytesIO(body[1:])
        timestamp = header.first_timestamp + _read_varint(stream)
        if header.attributes & _APPEND_TIME:
            timestamp = header.max_timestamp
        offset = header.base_offset + _read_varint(stream)
        key = value = None
        headers: list[tuple[str, bytes | None]] = []
        try:
            key = _read_field(stream)
            value = _read_field(stream)
            for _ in range(_read_varint(stream)):
                name = (_read_field(stream) or b"").decode(errors="replace")
                headers.append((name, b""))
                headers[-1] = name, _read_field(stream)
        except errors.CorruptRecordException:
            if not dropped:
                raise
        topic, number = self.source
        if dropped:
            # Less the byte that counts the headers, which is no part of a record's size.
            return CutRecord(topic, number, offset, timestamp, key, value, headers, dropped - 1)
        return PlainRecord(topic, number, offset, timestamp, key, value, headers)


def _split(raw: bytes) -> Iterator[bytes]:
    """The record batches, less the part of one with which a fetch can end."""
    start = 0
    while start + _PREFIX.size <= len(raw):
        end = start + _LENGTH_ENDS_AT + max(0, _PREFIX.unpack_from(raw, start)[1])
        if end > len(raw):
            return
        yield raw[start:end]
        start = end


def _is_legacy(batch: bytes) -> bool:
    """Written before Kafka 0.11."""
    return batch[_PREFIX.size - 1] < 2


def _parsed(batch: bytes) -> Any:
    if _is_legacy(batch):
        return LegacyRecordBatch(batch, batch[_PREFIX.size - 1])
    return DefaultRecordBatch(batch)


def _end_of(batch: bytes) -> int:
    return int(_parsed(batch).next_offset)


def _unpacking(header: _Header, batch: bytes) -> io.BufferedIOBase:
    packed = io.BytesIO(batch)
    packed.seek(_HEADER.size)
    return io.BufferedReader(_OPENERS[header.attributes & _CODEC](packed))


def _read(stream: io.BufferedIOBase, size: int) -> bytes:
    if len(read := stream.read(size)) < size:
        raise errors.CorruptRecordException("a record batch ends too soon")
    return read


def _read_varint(stream: io.BufferedIOBase) -> int:
    digits = bytearray(_read(stream, 1))
    while digits[-1] & 0x80:
        digits += _read(stream, 1)
    return int(decode_varint(digits, 0)[0])


def _read_field(stream: io.BufferedIOBase) -> bytes | None:
    size = _read_varint(stream)
    return None if size < 0 else stream.read(size)
