"""Reads what an app has committed, without fencing a worker or joining its group."""

import asyncio
from collections.abc import AsyncGenerator
from contextlib import aclosing

from aiokafka import TopicPartition
from aiokafka.errors import OffsetOutOfRangeError

from stream_agent.errors import StateError
from stream_agent.kafka.cluster import Cluster
from stream_agent.kafka.recovery import read_ledger
from stream_agent.protocol.records import Record
from stream_agent.store.ledger import Ledger

_RETRY_PAUSES = (0.05, 0.1, 0.25, 0.5, 1.0)


async def committed_ledger(cluster: Cluster, partition: int, capacity: int) -> Ledger:
    """The partition as of a recent commit. Raises StateError if every read shows damage.

    The state topic and the journal are read one after the other, so a commit or a trim between
    the two looks like damage, and a trim can overtake the read of the journal. Real damage is
    still there at the next read.
    """
    for topic in cluster.topics.state, cluster.topics.journal:
        await cluster.require(topic)
    for pause in _RETRY_PAUSES:
        try:
            return await read_ledger(cluster, partition, capacity, fenced=False)
        except (StateError, OffsetOutOfRangeError):
            await asyncio.sleep(pause)
    return await read_ledger(cluster, partition, capacity, fenced=False)


async def committed_records(
    cluster: Cluster, partition: TopicPartition, start: int = 0
) -> AsyncGenerator[Record, None]:
    """Up to the first open transaction, which may be that of a worker that has died."""
    async with aclosing(cluster.read(partition, start, wait_for_open=False)) as chunks:
        async for records in chunks:
            for record in records:
                yield record
