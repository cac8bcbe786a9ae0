"""Reads a partition's ledger back from the state topic and the journal."""

from contextlib import aclosing

from aiokafka import TopicPartition
from aiokafka.errors import OffsetOutOfRangeError

from stream_agent.errors import StateError
from stream_agent.kafka.cluster import Cluster
from stream_agent.kafka.turns import in_turns
from stream_agent.store import parts
from stream_agent.store.ledger import Ledger
from stream_agent.store.restore import Restorer

_CATCH_UPS = 5


async def read_ledger(cluster: Cluster, partition: int, capacity: int, *, fenced: bool) -> Ledger:
    """The partition as of its last commit. Raises StateError.

    Unless the writer is `fenced`, a commit during the read can show as damage: read again.
    """
    state: dict[bytes, bytes] = {}
    read_to = await _read_state(cluster, partition, state, 0, fenced=fenced)
    # A slow read is overtaken by the writer's trims every time, unless it goes on where it was.
    for _ in range(0 if fenced else _CATCH_UPS):
        try:
            return await _restore(cluster, partition, capacity, dict(state), fenced=fenced)
        except (StateError, OffsetOutOfRangeError):
            start = read_to
            read_to = await _read_state(cluster, partition, state, start, fenced=fenced)
            if read_to == start:
                raise
    return await _restore(cluster, partition, capacity, state, fenced=fenced)


async def _read_state(
    cluster: Cluster, partition: int, state: dict[bytes, bytes], start: int, *, fenced: bool
) -> int:
    """Keep the newest value of each key in `state`, and return the offset after the last."""
    source = TopicPartition(cluster.topics.state, partition)
    async with aclosing(cluster.read(source, start, wait_for_open=fenced)) as snapshots:
        async for records in snapshots:
            for record in records:
                start = record.offset + 1
                if record.value is None:
                    state.pop(record.key or b"", None)
                else:
                    state[record.key or b""] = record.value
    return start


async def _restore(
    cluster: Cluster, partition: int, capacity: int, state: dict[bytes, bytes], *, fenced: bool
) -> Ledger:
    restorer = Restorer(f"{cluster.config.app_id} partition {partition}", capacity)
    await in_turns(restorer.load(state))
    state.clear()
    journal = TopicPartition(cluster.topics.journal, partition)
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
