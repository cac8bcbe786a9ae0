"""Reads a partition's ledger back from the state topic and the journal."""

from contextlib import aclosing

from aiokafka import TopicPartition

from stream_agent.kafka.cluster import Cluster
from stream_agent.kafka.turns import in_turns
from stream_agent.store import parts
from stream_agent.store.ledger import Ledger
from stream_agent.store.restore import Restorer


async def read_ledger(cluster: Cluster, partition: int, capacity: int, *, fenced: bool) -> Ledger:
    """The partition as of its last commit. Raises StateError.

    Unless the writer is `fenced`, a commit during the read can show as damage: read again.
    """
    topics = cluster.topics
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
    await in_turns(restorer.load(state))
    state.clear()
    journal = TopicPartition(topics.journal, partition)
    async with aclosing(
        cluster.read(journal, restorer.replay_offset, wait_for_open=fenced)
    ) as tail:
        async for records in tail:
            offsets, values = [r.offset for r in records], [r.value or b"" for r in records]
            await in_turns(map(restorer.replay, offsets, values))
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
