"""Every use of aiokafka's private names. Each has a test, and the version is pinned."""

import asyncio
import contextlib
from typing import Any

from aiokafka import AIOKafkaConsumer, AIOKafkaProducer
from aiokafka.consumer.fetcher import PartitionRecords
from aiokafka.record.control_record import ABORT_MARKER, ControlRecord

from stream_agent.kafka.connection import KAFKA_FAULTS


def _contains_abort_marker(_: PartitionRecords, batch: Any) -> bool:
    """Compaction can leave a transaction marker's batch empty, on which aiokafka would raise."""
    marker = next(batch, None)
    return marker is not None and bool(ControlRecord.parse(marker.key) == ABORT_MARKER)


PartitionRecords._contains_abort_marker = _contains_abort_marker


def committed_reader(options: dict[str, Any], **settings: Any) -> AIOKafkaConsumer:
    """A read_committed consumer that can read compacted topics, and never seeks by itself."""
    return AIOKafkaConsumer(
        **options,
        isolation_level="read_committed",
        enable_auto_commit=False,
        auto_offset_reset="none",
        **settings,
    )


def request_rejoin(consumer: AIOKafkaConsumer) -> None:
    """Have the group rebalance, which settles who owns each partition."""
    consumer._coordinator.request_rejoin()


def has_stopped_coordinating(consumer: AIOKafkaConsumer) -> bool:
    """Whether an error has ended the task that keeps the consumer in its group, for good."""
    return bool(consumer._coordinator._coordination_task.done())


async def drop_producer(producer: AIOKafkaProducer) -> None:
    """Close a producer without its unsent records, which `stop` would wait for without end."""
    producer._closed = True
    sender = producer._sender.sender_task
    # Once cancelled, the sender waits for its requests. Each further cancel ends one wait.
    while sender is not None and not sender.done():
        sender.cancel()
        await asyncio.wait([sender], timeout=0.05)
    with contextlib.suppress(*KAFKA_FAULTS):
        await producer.client.close()
