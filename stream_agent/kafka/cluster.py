"""Questions to the cluster about an app: its partitions, their offsets and their records."""

import asyncio
from collections.abc import AsyncGenerator, Awaitable, Callable, Collection, Iterable, Mapping
from contextlib import aclosing
from typing import Self, TypeVar

import msgspec
from aiokafka import TopicPartition, errors
from aiokafka.admin import RecordsToDelete

from stream_agent.config.kafka import KafkaConfig
from stream_agent.errors import UserError
from stream_agent.kafka.connection import KAFKA_FAULTS, connection_options
from stream_agent.kafka.internals import Admin, Reader, TopicInfo, drop_producer, new_producer
from stream_agent.kafka.quota import patience
from stream_agent.kafka.refusal import raise_if_refused
from stream_agent.kafka.topics import TopicLayout, Topics
from stream_agent.protocol.records import Record
from stream_agent.store.envelope import damaged

T = TypeVar("T")

_STALL_SECONDS = 30
MOST_STRETCH = 16
"""It keeps a transaction within the 15 minutes that Kafka allows by default."""


class Cluster:
    """An async context manager. Its methods raise one of KAFKA_FAULTS when Kafka fails them.

    Entering it raises UserError if Kafka is up, but refuses the protocol or the credentials.
    """

    def __init__(self, config: KafkaConfig, commit_stretch: int = MOST_STRETCH) -> None:
        self.config = config
        self.commit_stretch = commit_stretch
        """How many times its usual limit a commit may take while Kafka throttles it."""
        self.topics = Topics(config)
        self.options = connection_options(config)
        self.admin = Admin(self.options, trimmed=[self.topics.journal, self.topics.forwarded])
        self._probe = Reader(self.options, "read_uncommitted")

    async def __aenter__(self) -> Self:
        try:
            await self.admin.start()
            await self._probe.start()
        except BaseException as error:
            await self.__aexit__()
            if isinstance(error, KAFKA_FAULTS):
                await raise_if_refused(self.options)
            raise
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._probe.stop()
        await self.admin.close()

    async def describe(self, topics: Iterable[str]) -> dict[str, TopicInfo]:
        """Those of the topics that exist and that this user may see."""
        names = list(topics)
        return await _patiently(lambda: self.admin.describe(names))

    async def partition_counts(self, topics: Iterable[str]) -> dict[str, int]:
        return {topic: info.partitions for topic, info in (await self.describe(topics)).items()}

    async def home_partitions(self) -> int | None:
        """The layout's number of partitions, or None if no worker has started yet."""
        if (record := await self._layout()) is None:
            return None
        try:
            return msgspec.json.decode(record.value or b"", type=TopicLayout).partitions
        except msgspec.DecodeError as error:
            raise damaged(f"the topic {self.topics.layout}", str(error)) from None

    async def founded(self) -> int | None:
        """When the layout was written, or None if no worker has started yet."""
        record = await self._layout()
        return None if record is None else record.timestamp

    async def _layout(self) -> Record | None:
        if not (partitions := await self.partitions_of(self.topics.layout)):
            return None
        return await self.first(partitions[0])

    async def partitions_of(self, *topics: str) -> list[TopicPartition]:
        """Of those among the topics that exist and that this user may see."""
        counts = await self.partition_counts(topics)
        return [TopicPartition(topic, n) for topic in topics for n in range(counts.get(topic, 0))]

    async def require(self, topic: str) -> list[TopicPartition]:
        """A topic's partitions. Raises UserError if it cannot be seen."""
        if partitions := await self.partitions_of(topic):
            return partitions
        raise UserError(f"the topic {topic} does not exist, or the ACLs hide it from this user")

    async def starts(self, partitions: Collection[TopicPartition]) -> dict[TopicPartition, int]:
        await self._probe.track(partitions)
        return dict(await self._probe.beginning_offsets(partitions))

    async def ends(self, partitions: Collection[TopicPartition]) -> dict[TopicPartition, int]:
        """The high watermarks, which lie beyond the records of open transactions too."""
        await self._probe.track(partitions)
        return dict(await self._probe.end_offsets(partitions))

    async def offset_at(self, partition: TopicPartition, time: int) -> int:
        """That of the first record stamped at or after this time, or else the end."""
        end = (await self.ends([partition]))[partition]
        found = (await self._probe.offsets_for_times({partition: time}))[partition]
        return end if found is None else int(found.offset)

    async def committed(self) -> dict[TopicPartition, int]:
        """How far the workers have got in each input."""
        return await _patiently(lambda: self.admin.group_offsets(self.config.app_id))

    async def workers(self) -> int:
        """The members of the group. A killed worker is one until its session times out."""

        async def count() -> int:
            (response,) = await self.admin.describe_consumer_groups([self.config.app_id])
            code, group, _, _, _, members, *_ = response.groups[0]
            if code:
                raise errors.for_code(code)(group)
            return len(members)

        return await _patiently(count)

    async def append(self, partition: TopicPartition, key: bytes | None, value: bytes) -> int:
        """Write one record, once, outside any transaction, and return its offset."""
        producer = new_producer(self.options, enable_idempotence=True)
        try:
            async with patience(_STALL_SECONDS):
                await producer.start()
                sent = await producer.send_and_wait(
                    partition.topic, value, key, partition.partition
                )
            return int(sent.offset)
        finally:
            await drop_producer(producer)

    async def trim(self, offsets: Mapping[TopicPartition, int]) -> None:
        """Delete the records below these offsets, but for the last one.

        A partition that is emptied forgets its leader's epoch in a crash. If all its replicas crash
        at once, Kafka can then take its end back by some seconds, and give those offsets out again.
        """
        kept = {tp: RecordsToDelete(max(0, at - 1)) for tp, at in offsets.items()}
        await self.admin.delete_records(kept)

    async def read(
        self, partition: TopicPartition, start: int = 0, *, wait_for_open: bool = True
    ) -> AsyncGenerator[list[Record], None]:
        """The committed records from `start`, or the first after it that is left, to the end.

        Without `wait_for_open`, it ends before the first open transaction.
        """
        start = max(start, (await self.starts([partition]))[partition])
        end = (await self.ends([partition]))[partition]
        if start >= end:
            return
        reader = Reader(self.options, fetch_max_wait_ms=50, max_partition_fetch_bytes=4 * 2**20)
        try:
            await reader.start()
            reader.assign([partition])
            reader.seek(partition, start)
            if not wait_for_open:
                end = (await reader.end_offsets([partition]))[partition]
            while start < end:
                async with patience(_STALL_SECONDS):
                    while not (fetches := await reader.fetches(1)):
                        pass
                for records in fetches[0].chunks():
                    yield [record for record in records if record.offset < end]
                start = fetches[0].end
        finally:
            await reader.stop()

    async def first(self, partition: TopicPartition, start: int = 0) -> Record | None:
        """The first committed record at or after `start`."""
        async with aclosing(self.read(partition, start)) as chunks:
            async for records in chunks:
                if records:
                    return records[0]
        return None


async def _patiently(ask: Callable[[], Awaitable[T]]) -> T:
    """A broker may be down, and a coordinator moving, loading or not yet made."""
    async with patience(_STALL_SECONDS):
        while True:
            try:
                return await ask()
            except errors.KafkaError as error:
                if not error.retriable:
                    raise
            await asyncio.sleep(0.1)
