"""A read_committed consumer that hands over its fetches still packed."""

import asyncio
import contextlib
from collections.abc import Collection, Iterator, Mapping
from typing import Any

from aiokafka import AIOKafkaConsumer, TopicPartition
from aiokafka.consumer import fetcher
from aiokafka.consumer.fetcher import PartitionRecords
from aiokafka.protocol.group import HeartbeatRequest, SyncGroupRequest
from aiokafka.record.memory_records import MemoryRecords

from stream_agent.kafka.connection import KAFKA_FAULTS
from stream_agent.kafka.fetch import Fetch
from stream_agent.kafka.internals.client import mend
from stream_agent.kafka.internals.metadata import TopicInfo, describe


class _RawRecords(MemoryRecords):  # type: ignore[misc]
    def __init__(self, raw: bytes) -> None:
        super().__init__(raw)
        self.raw = raw


class _PackedRecords(PartitionRecords):  # type: ignore[misc]
    """Gives a Reader one Fetch in place of its records. Other consumers get what they did."""

    next_fetch_offset: int

    def _unpack_records(self) -> Iterator[Any]:
        if self._value_deserializer is not Fetch:
            yield from super()._unpack_records()
            return
        raw, aborted = self._records.raw, self._aborted_transactions
        fetch = Fetch(self._tp, raw, self.next_fetch_offset, aborted)
        self.next_fetch_offset = fetch.end
        yield fetch


fetcher.MemoryRecords = _RawRecords
fetcher.PartitionRecords = _PackedRecords


class Reader(AIOKafkaConsumer):  # type: ignore[misc]
    """It never seeks by itself. `getone` gives a Fetch."""

    def __init__(
        self, options: dict[str, Any], isolation_level: str = "read_committed", **settings: Any
    ) -> None:
        super().__init__(
            **options,
            isolation_level=isolation_level,
            enable_auto_commit=False,
            auto_offset_reset="none",
            value_deserializer=Fetch,
            **settings,
        )
        mend(self._client, options)

    def give_way(self, seconds: float) -> None:
        """Whenever a quota on bytes refuses a fetch, leave it to other readers for this long."""
        self._client.gives_way = seconds

    async def fetches(self, seconds: float) -> list[Fetch]:
        """What has come within that time: one at most for each partition."""
        return [fetch for (fetch,) in (await self.getmany(timeout_ms=seconds * 1000)).values()]

    async def track(self, partitions: Collection[TopicPartition]) -> None:
        """Learn of their topics at once. aiokafka would fail and pause for each in turn."""
        await asyncio.gather(*map(self._client.add_topic, {each.topic for each in partitions}))

    async def describe(self, partitions: Collection[TopicPartition]) -> dict[str, TopicInfo]:
        """Their topics, as a broker knows them that leads one of them, and so is likely up."""
        leaders = map(self._client.cluster.leader_for_partition, partitions)
        known = (node for node in leaders if node is not None and node >= 0)
        node = next(known, self._client.get_random_node())
        return await describe(self._client, node, {partition.topic for partition in partitions})

    def catch_up_with(self, topics: Mapping[str, TopicInfo]) -> None:
        """If its metadata has other partitions, renew that now, which has the group rebalance."""
        known = self._client.cluster.partitions_for_topic
        for name in self.subscription() & topics.keys():
            if len(known(name) or ()) != topics[name].partitions:
                self._client.force_metadata_update()

    def rejoin(self) -> None:
        """Have the group rebalance, which settles who owns each partition."""
        self._coordinator.request_rejoin()

    def heard_from_group_at(self) -> float:
        """When the coordinator last answered it as a member, by the monotonic clock."""
        keys = HeartbeatRequest.API_KEY, SyncGroupRequest.API_KEY
        return float(max(self._client.answered_at.get(key, 0) for key in keys))

    def has_broken_down(self) -> bool:
        """Whether the task that fetches, or the one that keeps it in its group, has ended."""
        tasks = self._coordinator._coordination_task, self._fetcher.error_future
        return any(task.done() for task in tasks)

    def has_lost_its_heartbeat(self) -> bool:
        """After an unexpected answer to one, it sends none and fails each fetch till it rejoins."""
        task = self._coordinator._heartbeat_task
        return task is not None and bool(task.done())

    async def stop(self) -> None:
        """In a task of its own: aiokafka cancels its fetches, and can let that reach the caller."""
        await asyncio.sleep(0)  # A consumer whose tasks have not begun raises when it is stopped.
        await asyncio.wait([asyncio.create_task(self._stop_and_disconnect())])

    async def _stop_and_disconnect(self) -> None:
        try:
            with contextlib.suppress(*KAFKA_FAULTS):
                await super().stop()
        finally:
            await self._client.close()
