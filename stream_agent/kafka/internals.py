"""Mends and extends aiokafka through its private names, so its version is pinned.

Importing this changes aiokafka for the whole process, so the client never does.
"""

import asyncio
import contextlib
import logging
from collections.abc import Iterator
from typing import Any

from aiokafka import AIOKafkaConsumer, AIOKafkaProducer, TopicPartition, errors
from aiokafka.conn import AIOKafkaConnection, CloseReason
from aiokafka.consumer import fetcher
from aiokafka.consumer.fetcher import PartitionRecords
from aiokafka.producer.sender import Sender
from aiokafka.protocol.transaction import EndTxnRequest
from aiokafka.record.control_record import ABORT_MARKER, ControlRecord
from aiokafka.record.default_records import _DefaultRecordBatchPy
from aiokafka.record.memory_records import MemoryRecords, _MemoryRecordsPy

from stream_agent.kafka.connection import KAFKA_FAULTS
from stream_agent.kafka.tasks import end_tasks
from stream_agent.wire.records import PlainRecord


def _contains_abort_marker(_: PartitionRecords, batch: Any) -> bool:
    """Compaction can leave a transaction marker's batch empty, on which aiokafka would raise."""
    marker = next(batch, None)
    return marker is not None and bool(ControlRecord.parse(marker.key) == ABORT_MARKER)


class _Fetched(MemoryRecords):  # type: ignore[misc]
    """Keeps the bytes that were fetched, in case they have to be parsed again."""

    def __init__(self, raw: bytes) -> None:
        super().__init__(raw)
        self.raw = raw


class _LenientBytes(bytearray):
    def __getitem__(self, index: Any) -> Any:
        part = super().__getitem__(index)
        return _LenientBytes(part) if isinstance(part, bytearray) else part

    def decode(self, encoding: str = "utf-8", errors: str = "replace") -> str:
        return super().decode(encoding, errors)


class _LenientBatch(_DefaultRecordBatchPy):  # type: ignore[misc]
    _buffer: bytearray

    def __iter__(self) -> Any:
        self._maybe_uncompress()
        self._buffer = _LenientBytes(self._buffer)
        return self


class _LenientRecords(_MemoryRecordsPy):  # type: ignore[misc]
    """The batches from the one that holds `offset`, read slowly, with bad header keys mended."""

    def __init__(self, raw: bytes, offset: int) -> None:
        super().__init__(raw)
        while _LenientBatch(self._next_slice).next_offset <= offset:
            self._cache_next()

    def next_batch(self) -> _LenientBatch:
        batch = _LenientBatch(self._next_slice)
        self._cache_next()
        return batch


_unpack_strictly = PartitionRecords._unpack_records


def _unpack_records(records: PartitionRecords) -> Iterator[Any]:
    """Kafka takes a header key that is not UTF-8, and aiokafka could never read past one."""
    try:
        yield from _unpack_strictly(records)
    except UnicodeDecodeError:
        records._records = _LenientRecords(records._records.raw, records.next_fetch_offset)
        yield from _unpack_strictly(records)


_close_politely = AIOKafkaConnection.close


def _close(connection: AIOKafkaConnection, *args: Any, **options: Any) -> Any:
    """With a fetch in flight, uvloop would wait 30 s for the broker's half of a TLS goodbye."""
    writer = connection._writer if connection._ssl_context and connection._requests else None
    closed = _close_politely(connection, *args, **options)
    if writer is not None:
        writer.transport.abort()
    return closed


_send_unguarded = AIOKafkaConnection.send


def _send(connection: AIOKafkaConnection, *args: Any, **options: Any) -> Any:
    """Just after a reset, uvloop fails a write with a RuntimeError, where aiokafka expects OSError.

    That would end whichever task had sent the request, and some are never started again.
    """
    try:
        return _send_unguarded(connection, *args, **options)
    except RuntimeError as error:
        if connection._writer is None or not connection._writer.is_closing():
            raise
        connection.close(reason=CloseReason.CONNECTION_BROKEN)
        where = f"{connection.host}:{connection.port}"
        raise errors.KafkaConnectionError(f"Connection at {where} closed") from error


def _holds_no_login(record: logging.LogRecord) -> bool:
    """At the debug level aiokafka logs each request whole, a password included."""
    return not any(type(each).__name__.startswith("SaslAuthenticate") for each in record.args or ())


logging.getLogger("aiokafka.conn").addFilter(_holds_no_login)
AIOKafkaConnection.close = _close
AIOKafkaConnection.send = _send
fetcher.MemoryRecords = _Fetched
PartitionRecords._unpack_records = _unpack_records
PartitionRecords._contains_abort_marker = _contains_abort_marker


def read_plain_records() -> None:
    """Have every consumer of the process give PlainRecords, which cost half as much to make."""

    def plain(_: PartitionRecords, source: TopicPartition, r: Any) -> PlainRecord:
        topic, partition = source
        return PlainRecord(topic, partition, r.offset, r.timestamp, r.key, r.value, r.headers)

    PartitionRecords._consumer_record = plain


class _Reader(AIOKafkaConsumer):  # type: ignore[misc]
    async def stop(self) -> None:
        """In a task of its own: aiokafka cancels its fetches, and can let that reach the caller."""
        await asyncio.wait([asyncio.create_task(self._stop_and_disconnect())])

    async def _stop_and_disconnect(self) -> None:
        try:
            with contextlib.suppress(*KAFKA_FAULTS):
                await super().stop()
        finally:
            await self._client.close()


def committed_reader(options: dict[str, Any], **settings: Any) -> AIOKafkaConsumer:
    """A read_committed consumer that can read compacted topics, and never seeks by itself."""
    return _Reader(
        **options,
        isolation_level="read_committed",
        enable_auto_commit=False,
        auto_offset_reset="none",
        **settings,
    )


def request_rejoin(consumer: AIOKafkaConsumer) -> None:
    """Have the group rebalance, which settles who owns each partition."""
    consumer._coordinator.request_rejoin()


def has_broken_down(consumer: AIOKafkaConsumer) -> bool:
    """Whether the task that fetches, or the one that keeps it in its group, has ended for good."""
    return bool(
        consumer._coordinator._coordination_task.done() or consumer._fetcher.error_future.done()
    )


def has_lost_its_heartbeat(consumer: AIOKafkaConsumer) -> bool:
    """After an unexpected answer to one, it sends none and fails every fetch until it rejoins."""
    task = consumer._coordinator._heartbeat_task
    return task is not None and bool(task.done())


def never_repeat_a_commit(producer: AIOKafkaProducer) -> None:
    """Have the producer fail when a commit gets no answer, where aiokafka would send it again.

    A commit does not name its transaction. The first copy could still be on its way, and would
    commit half of a later one. A new producer has a new epoch, which makes that copy void.
    """
    send = producer.client.send

    async def send_commit_once(node: int, request: object, **options: Any) -> Any:
        try:
            return await send(node, request, **options)
        except (errors.KafkaConnectionError, errors.RequestTimedOutError) as error:
            if isinstance(request, EndTxnRequest):
                raise ConnectionError("a commit got no answer") from error
            raise

    producer.client.send = send_commit_once


@contextlib.contextmanager
def naming_the_failure(producer: AIOKafkaProducer) -> Iterator[None]:
    """Raise what ended a transaction between two calls, such as a fence.

    aiokafka would only say that the second call is out of place, which looks like a bug of ours.
    """
    try:
        yield
    except (errors.IllegalOperation, AssertionError):
        ended = producer._txn_manager.wait_for_transaction_end()
        if ended is not None and ended.done():
            ended.result()
        raise


async def drop_producer(producer: AIOKafkaProducer) -> None:
    """Close a producer without its unsent records, which `stop` would wait for without end."""
    producer._closed = True
    await end_tasks(lambda: _tasks_of(producer._sender), patience=0.05)
    with contextlib.suppress(*KAFKA_FAULTS):
        await producer.client.close()


def _tasks_of(sender: Sender) -> Iterator[asyncio.Task[Any]]:
    """Its routine and its requests, which would outlive the routine and connect again."""
    for task in asyncio.all_tasks():
        frame = getattr(task.get_coro(), "cr_frame", None)
        if frame is None or not frame.f_code.co_qualname.startswith("Sender."):
            continue
        if frame.f_locals.get("self") is sender:
            yield task
