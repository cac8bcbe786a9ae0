"""Reads a partition's ledger back from the state topic and the journal."""

import asyncio
import time
from contextlib import aclosing

from aiokafka import TopicPartition

from stream_agent.kafka.cluster import Cluster
from stream_agent.store import parts
from stream_agent.store.ledger import Ledger
from stream_agent.store.restore import Restorer


class Pacer:
    """Lets heartbeats, scrapes and other partitions run during a long computation."""

    def __init__(self, seconds: float = 0.02) -> None:
        self._seconds = seconds
        self._since = time.monotonic()

    async def breathe(self) -> None:
        if time.monotonic() - self._since > self._seconds:
            await asyncio.sleep(0)
            self._since = time.monotonic()


async def read_ledger(cluster: Cluster, partition: int, capacity: int, *, fenced: bool) -> Ledger:
    """The partition as of its last commit. Raises StateError.

    Unless the writer is `fenced`, a commit during the read can show as damage: read again.
    """
    topics, pacer = cluster.topics, Pacer()
    state: dict[bytes, bytes] = {}
    snapshots = cluster.read(TopicPartition(topics.state, partition), wait_for_open=fenced)
    async with aclosing(snapshots):
        async for records in snapshots:
            for record in records:
                if record.value is None:
                    state.pop(record.key or b"", None)
                else:
                    state[record.key or b""] = record.value

    restorer = Restorer(f"{cluster.config.app_id} partition {partition}", capacity)
    for _ in restorer.load(state):
        await pacer.breathe()
    state.clear()
    journal = TopicPartition(topics.journal, partition)
    async with aclosing(
        cluster.read(journal, restorer.replay_offset, wait_for_open=fenced)
    ) as tail:
        async for records in tail:
            for record in records:
                restorer.replay(record.offset, record.value or b"")
                await pacer.breathe()
    return restorer.finish()


async def is_current(cluster: Cluster, partition: int, ledger: Ledger) -> bool:
    """Whether nobody has committed to the partition since this ledger's newest entry."""
    journal = TopicPartition(cluster.topics.journal, partition)
    newest, seen = str(ledger.sequence).encode(), False
    async with aclosing(cluster.read(journal, ledger.offset)) as tail:
        async for records in tail:
            for record in records:
                if parts.name_of(record.key) != newest:
                    return False
                seen = True
    return seen
