"""Questions to the cluster about an app: its partitions, their offsets and their records."""

import asyncio
from collections.abc import AsyncGenerator, Collection, Mapping
from typing import Self

import msgspec
from aiokafka import AIOKafkaConsumer, AIOKafkaProducer, TopicPartition, errors
from aiokafka.admin import AIOKafkaAdminClient, RecordsToDelete

from stream_agent.config import KafkaConfig
from stream_agent.errors import UserError
from stream_agent.kafka.connection import KAFKA_FAULTS, connection_options
from stream_agent.kafka.internals import committed_reader, drop_producer
from stream_agent.kafka.refusal import raise_if_refused
from stream_agent.kafka.topics import Layout, Topics
from stream_agent.store.envelope import damaged
from stream_agent.wire.records import Record

_STALL_SECONDS = 30


class Cluster:
    """An async context manager. Its methods raise one of KAFKA_FAULTS when Kafka fails them.

    Entering it raises UserError if Kafka is up, but refuses the protocol or the credentials.
    """

    def __init__(self, config: KafkaConfig) -> None:
        self.config = config
        self.topics = Topics(config)
        self.options = connection_options(config)
        self.admin = AIOKafkaAdminClient(**self.options)
        self._probe = AIOKafkaConsumer(**self.options)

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
        await asyncio.sleep(0)  # A consumer whose tasks have not begun raises when it is stopped.
        await self._probe.stop()
        await self.admin.close()

    async def partition_counts(self) -> dict[str, int]:
        """Every topic that this user may see. Asking for one by name could create it."""
        described = await self.admin.describe_topics()
        return {topic["topic"]: len(topic["partitions"]) for topic in described}

    async def home_partitions(self) -> int | None:
        """The layout's number of partitions, or None if no worker has started yet."""
        if (record := await self._layout()) is None:
            return None
        try:
            return msgspec.json.decode(record.value or b"", type=Layout).partitions
        except msgspec.DecodeError as error:
            raise damaged(f"the topic {self.topics.layout}", str(error)) from None

    async def founded(self) -> int | None:
        """When the layout was written, or None if no worker has started yet."""
        record = await self._layout()
        return None if record is None else record.timestamp

    async def _layout(self) -> Record | None:
        if not (partitions := await self.partitions_of(self.topics.layout)):
            return None
        records = [record async for batch in self.read(partitions[0]) for record in batch]
        return records[0] if records else None

    async def partitions_of(self, *topics: str) -> list[TopicPartition]:
        """Of those among the topics that exist and that this user may see."""
        counts = await self.partition_counts()
        return [TopicPartition(topic, n) for topic in topics for n in range(counts.get(topic, 0))]

    async def require(self, topic: str) -> list[TopicPartition]:
        """A topic's partitions. Raises UserError if it cannot be seen."""
        if partitions := await self.partitions_of(topic):
            return partitions
        raise UserError(f"the topic {topic} does not exist, or the ACLs hide it from this user")

    async def starts(self, partitions: Collection[TopicPartition]) -> dict[TopicPartition, int]:
        return dict(await self._probe.beginning_offsets(partitions))

    async def ends(self, partitions: Collection[TopicPartition]) -> dict[TopicPartition, int]:
        """The high watermarks, which lie beyond the records of open transactions too."""
        return dict(await self._probe.end_offsets(partitions))

    async def committed(self) -> dict[TopicPartition, int]:
        """How far the workers have got in each input."""
        offsets = await self.admin.list_consumer_group_offsets(self.config.app_id)
        return {partition: committed.offset for partition, committed in offsets.items()}

    async def workers(self) -> int:
        """The members of the group. A killed worker is one until its session times out."""
        async with asyncio.timeout(_STALL_SECONDS):
            while True:
                try:
                    (response,) = await self.admin.describe_consumer_groups([self.config.app_id])
                    code, group, _, _, _, members, *_ = response.groups[0]
                    if code:
                        raise errors.for_code(code)(group)
                    return len(members)
                except errors.KafkaError as error:
                    # On a new cluster, the first question about a group creates its coordinator.
                    if not error.retriable:
                        raise
                await asyncio.sleep(0.1)

    async def append(self, partition: TopicPartition, key: bytes | None, value: bytes) -> None:
        """Write one record, once, outside any transaction."""
        producer = AIOKafkaProducer(**self.options, enable_idempotence=True)
        try:
            async with asyncio.timeout(_STALL_SECONDS):
                await producer.start()
                await producer.send_and_wait(partition.topic, value, key, partition.partition)
        finally:
            await drop_producer(producer)

    async def trim(self, offsets: Mapping[TopicPartition, int]) -> None:
        """Delete the records below these offsets."""
        await self.admin.delete_records({tp: RecordsToDelete(at) for tp, at in offsets.items()})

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
        reader = committed_reader(
            self.options, fetch_max_wait_ms=50, max_partition_fetch_bytes=4 * 2**20
        )
        try:
            await reader.start()
            reader.assign([partition])
            reader.seek(partition, start)
            if not wait_for_open:
                end = (await reader.end_offsets([partition]))[partition]
            while start < end:
                records: list[Record] = []
                async with asyncio.timeout(_STALL_SECONDS):
                    while await reader.position(partition) == start:
                        records = (await reader.getmany(timeout_ms=20)).get(partition, [])
                start = await reader.position(partition)
                yield [record for record in records if record.offset < end]
        finally:
            await reader.stop()
