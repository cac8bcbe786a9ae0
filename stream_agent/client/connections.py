"""aiokafka's clients as guests in a user's program: they create no topic, and they always end.

Like stream_agent.kafka.internals, this uses private names of the pinned version.
"""

import asyncio
from collections.abc import AsyncIterator, Coroutine, Iterable
from contextlib import asynccontextmanager
from typing import Any

from aiokafka import AIOKafkaClient, AIOKafkaConsumer, AIOKafkaProducer, TopicPartition

from stream_agent.kafka.internals import committed_reader, drop_producer
from stream_agent.wire.records import Record

PATIENCE_SECONDS = 10
"""How long Kafka may leave a call unanswered before the connection is made anew."""


@asynccontextmanager
async def reading(options: dict[str, Any], **settings: Any) -> AsyncIterator[AIOKafkaConsumer]:
    reader = committed_reader(options, **settings)
    _never_create_topics(reader._client)
    try:
        async with asyncio.timeout(PATIENCE_SECONDS):
            await reader.start()
        yield reader
    finally:
        await _undisturbed(_drop_reader(reader))


@asynccontextmanager
async def writing(options: dict[str, Any]) -> AsyncIterator[AIOKafkaProducer]:
    writer = AIOKafkaProducer(**options, acks="all", max_batch_size=256 * 1024)
    _never_create_topics(writer.client)
    try:
        async with asyncio.timeout(PATIENCE_SECONDS):
            await writer.start()
        yield writer
    finally:
        await _undisturbed(drop_producer(writer))


async def read_range(
    reader: AIOKafkaConsumer, partition: TopicPartition, start: int, end: int
) -> AsyncIterator[list[Record]]:
    """The committed records from `start` up to `end`, in lists that are not empty."""
    if reader.assignment() != {partition}:
        reader.assign([partition])
    reader.seek(partition, start)
    while start < end:
        records: list[Record] = []
        async with asyncio.timeout(PATIENCE_SECONDS):
            while await reader.position(partition) == start:
                batches = await reader.getmany(timeout_ms=20, max_records=2000)
                records = batches.get(partition, [])
        start = await reader.position(partition)
        if records := [record for record in records if record.offset < end]:
            yield records
        await asyncio.sleep(0)  # What was fetched already comes back without a pause.


async def end_tasks(tasks: Iterable[asyncio.Task[Any]]) -> None:
    """Cancel until they have ended, because aiokafka swallows a cancellation here and there."""
    tasks = list(tasks)
    while running := [task for task in tasks if task.cancel()]:
        await asyncio.wait(running, timeout=0.2)
    await asyncio.gather(*tasks, return_exceptions=True)


async def _drop_reader(reader: AIOKafkaConsumer) -> None:
    """Its own `stop` can hang, or raise CancelledError with the sockets still open."""
    reader._closed = True
    if fetcher := reader._fetcher:
        await end_tasks([fetcher._fetch_task, reader._coordinator._reset_committed_task])
        await end_tasks(fetcher._pending_tasks)
    await reader._client.close()


async def _undisturbed(closing: Coroutine[Any, Any, None]) -> None:
    task = asyncio.create_task(closing)
    try:
        await asyncio.shield(task)
    finally:
        await asyncio.wait([task])


def _never_create_topics(client: AIOKafkaClient) -> None:
    """aiokafka lets the broker create each topic that it asks about by name, so it names none."""
    update = client._metadata_update
    client._metadata_update = lambda metadata, _: update(metadata, None)
