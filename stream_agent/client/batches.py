"""Kafka's record batches: packing what the client writes, and unpacking what was committed."""

from collections.abc import Iterable
from contextlib import suppress
from typing import Any, NamedTuple

from aiokafka import errors
from aiokafka.record.control_record import ABORT_MARKER, ControlRecord
from aiokafka.record.default_records import DefaultRecordBatchBuilder
from aiokafka.record.memory_records import MemoryRecords

from stream_agent.wire.records import Headers, Record


class Outgoing(NamedTuple):
    timestamp: int | None
    """None is now."""
    key: bytes
    value: bytes
    headers: Headers


def pack(records: Iterable[Outgoing]) -> bytes:
    """One batch, which a partition takes whole or not at all."""
    builder = DefaultRecordBatchBuilder(
        magic=2,
        compression_type=0,
        is_transactional=0,
        producer_id=-1,
        producer_epoch=-1,
        base_sequence=-1,
        batch_size=2**31 - 1,
    )
    for offset, record in enumerate(records):
        builder.append(offset, *record)
    return bytes(builder.build())


def unpack(
    fetched: bytes, aborted: Iterable[tuple[int, int]], start: int
) -> tuple[list[Record], int]:
    """The committed records from `start` on, and the offset at which to go on reading.

    `aborted` is the broker's list of aborted transactions: a producer and a first offset each.
    """
    ahead = sorted(aborted, key=lambda transaction: -transaction[1])
    aborting: set[int] = set()
    records: list[Record] = []
    batches = MemoryRecords(fetched)
    while (batch := batches.next_batch()) is not None:
        if not batch.validate_crc():
            raise errors.CorruptRecordException("a batch fails its checksum")
        while ahead and ahead[-1][1] < batch.next_offset:
            aborting.add(ahead.pop()[0])
        if batch.is_control_batch:
            if _is_abort_marker(batch):
                aborting.discard(batch.producer_id)
        elif not (batch.is_transactional and batch.producer_id in aborting):
            # A header key that is not UTF-8 ends its batch, which the agent cannot have written.
            with suppress(UnicodeDecodeError):
                records.extend(record for record in batch if record.offset >= start)
        start = max(start, batch.next_offset)
    return records, start


def _is_abort_marker(batch: Any) -> bool:
    # Compaction can leave a marker's batch empty.
    return any(ControlRecord.parse(marker.key) == ABORT_MARKER for marker in batch)
