"""The worker's group consumer. It hands out each input partition as an unbroken run of batches."""

import asyncio
import logging
import time
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from aiokafka import ConsumerRebalanceListener, TopicPartition
from aiokafka.errors import InvalidSessionTimeoutError, KafkaError, OffsetOutOfRangeError

from stream_agent.errors import ConfigError
from stream_agent.kafka.cluster import Cluster
from stream_agent.kafka.connection import KAFKA_FAULTS, raise_if_denied
from stream_agent.kafka.internals import Reader
from stream_agent.wire.records import Record
from stream_agent.worker.assignor import HomeAssignor

log = logging.getLogger(__name__)

BATCH_RECORDS = 4000
_ROLL_CALL_SECONDS = 2.0


@dataclass(slots=True)
class Cursor:
    """Where the next batch of a partition starts. A seek makes a new one."""

    offset: int


@dataclass(frozen=True, slots=True)
class Batch:
    """All the committed records in [start, end). Markers and compaction leave gaps between them."""

    source: TopicPartition
    cursor: Cursor
    start: int
    end: int
    records: Sequence[Record]
    lost: bool = False
    """Kafka no longer has `start`, and `end` is the nearest offset that it has."""


class GroupConsumer:
    """Fetches only the partitions that `follow` has been called for since the last rebalance."""

    def __init__(self, cluster: Cluster, partitions: int) -> None:
        self._cluster = cluster
        self._roll_called = time.monotonic()
        self._cursors: dict[TopicPartition, Cursor] = {}
        session = int(cluster.config.session_timeout_seconds * 1000)
        self._consumer = Reader(
            # A join waits, in one request, for the other members to commit and join too.
            cluster.options | {"request_timeout_ms": max(60_000, session) + 5000},
            group_id=cluster.config.app_id,
            partition_assignment_strategy=[HomeAssignor(partitions)],
            session_timeout_ms=session,
            heartbeat_interval_ms=min(1000, session // 3),
            rebalance_timeout_ms=60_000,
            metadata_max_age_ms=10_000,
            # A partition that has just been recovered waits for the fetch in flight to return.
            fetch_max_wait_ms=200,
            max_partition_fetch_bytes=256 * 1024,
        )

    async def start(self) -> None:
        await self._consumer.start()

    async def stop(self) -> None:
        """Leave the group, so that the others need not wait for the session to end."""
        await self._consumer.stop()

    def subscribe(self, topics: Iterable[str], listener: ConsumerRebalanceListener) -> None:
        self._consumer.subscribe(list(topics), listener=listener)

    def rejoin(self) -> None:
        self._consumer.rejoin()

    def hold(self, sources: Iterable[TopicPartition]) -> None:
        """Fetch nothing from newly assigned partitions until their positions are recovered."""
        for source in sources:
            self._consumer.pause(source)
            self._consumer.seek(source, 0)

    def follow(self, source: TopicPartition, offset: int) -> None:
        """Go on from this offset. Batches that were handed out before are no longer current."""
        self._cursors[source] = Cursor(offset)
        self._consumer.seek(source, offset)
        self._consumer.resume(source)

    def drop(self, sources: Iterable[TopicPartition]) -> None:
        for source in sources:
            if self._cursors.pop(source, None):
                self._consumer.pause(source)

    def is_current(self, batch: Batch) -> bool:
        return self._cursors.get(batch.source) is batch.cursor

    def end_of(self, source: TopicPartition) -> int | None:
        """The last stable offset, as of the last fetch."""
        return self._consumer.last_stable_offset(source) if source in self._cursors else None

    async def fetch(self) -> list[Batch]:
        """What has come within a moment. Raises only what must stop the worker."""
        try:
            return await self._poll()
        except InvalidSessionTimeoutError:
            raise ConfigError(
                "kafka.session_timeout_seconds is outside what the broker allows "
                "(group.min.session.timeout.ms, 6 s by default)"
            ) from None
        except KAFKA_FAULTS as error:
            raise_if_denied(error)
            if self._consumer.has_broken_down():
                raise
            if self._consumer.has_lost_its_heartbeat():
                self.rejoin()
            log.warning("Fetching failed, and will be tried again: %r", error)
            await asyncio.sleep(1)
            return []

    async def _poll(self) -> list[Batch]:
        try:
            fetched = {
                fetch.source: [record for chunk in fetch.chunks() for record in chunk]
                for fetch in await self._consumer.fetches(0.25)
            }
        except KAFKA_FAULTS as error:
            # The failed call may have moved past records, of any partition, that it never gave us.
            for source, cursor in self._cursors.items():
                self._consumer.seek(source, cursor.offset)
            if isinstance(error, OffsetOutOfRangeError):
                return await self._skip_lost(*error.args[0])
            raise
        if self._consumer.has_broken_down():
            raise KafkaError("the consumer has stopped working")
        # Now and then even an empty batch goes out, to show if the one before it went astray.
        if roll_call := time.monotonic() - self._roll_called > _ROLL_CALL_SECONDS:
            self._roll_called = time.monotonic()
        batches = []
        for source, cursor in list(self._cursors.items()):
            # Every followed partition has a position, so this never yields to a rebalance.
            end = await self._consumer.position(source)
            if end != cursor.offset or roll_call:
                batches.append(Batch(source, cursor, cursor.offset, end, fetched.get(source, [])))
                cursor.offset = end
        return batches

    async def _skip_lost(self, source: TopicPartition) -> list[Batch]:
        """Move to the nearest offset that the partition still has."""
        start = (await self._cluster.starts([source]))[source]
        end = (await self._cluster.ends([source]))[source]
        cursor = self._cursors.get(source)
        if cursor is None or start <= cursor.offset <= end:
            return []
        skipped, cursor.offset = cursor.offset, min(end, max(start, cursor.offset))
        self._consumer.seek(source, cursor.offset)
        return [Batch(source, cursor, skipped, cursor.offset, [], lost=True)]
