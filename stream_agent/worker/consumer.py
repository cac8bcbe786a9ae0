"""The worker's group consumer. It hands out each input partition as an unbroken run of batches."""

import asyncio
import logging
import time
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from aiokafka import ConsumerRebalanceListener, TopicPartition
from aiokafka.errors import InvalidSessionTimeoutError, KafkaError, OffsetOutOfRangeError

from stream_agent.errors import ConfigError
from stream_agent.kafka.cluster import Cluster
from stream_agent.kafka.connection import KAFKA_FAULTS, raise_if_denied
from stream_agent.kafka.fetch import Fetch
from stream_agent.kafka.internals import Reader, TopicInfo
from stream_agent.kafka.quota import throttling
from stream_agent.store.values import Position
from stream_agent.worker.assignor import HomeAssignor

log = logging.getLogger(__name__)

_FETCH_BYTES = 2**20
_QUEUED_BYTES = 32 * 2**20
"""Fetched input that may wait, still packed."""
_GIVE_WAY_SECONDS = 5.0
"""A backlog's small batches would keep a quota full, and a recovery's large ones never fit."""
_ROLL_CALL_SECONDS = 2.0
_METADATA_MILLIS = 10_000


@dataclass(slots=True)
class Cursor:
    """Where the next batch of a partition starts. A seek makes a new one."""

    offset: int
    topic_id: bytes | None = None
    queued: int = 0
    """The bytes of the batches that are handed out and not yet done."""
    end: int = 0
    """The partition's end, when the broker was last asked."""


@dataclass(frozen=True, slots=True)
class Delivery:
    """All the committed records in [start, end)."""

    source: TopicPartition
    cursor: Cursor
    start: int
    end: int
    fetch: Fetch | None = None
    lost: bool = False
    """Kafka no longer has `start`, and `end` is the nearest offset that it has."""


class GroupConsumer:
    """Fetches only the partitions that `follow` has been called for since the last rebalance.

    It pauses one whose batches pile up, so that no caller ever has to wait for room.
    """

    def __init__(self, cluster: Cluster, assignor: HomeAssignor) -> None:
        self._cluster = cluster
        self._polled_at = self._roll_called = time.monotonic()
        self._cursors: dict[TopicPartition, Cursor] = {}
        session = int(cluster.config.session_timeout_seconds * 1000)
        self._reader = Reader(
            # A join waits, in one request, for the other members to commit and join too.
            cluster.options | {"request_timeout_ms": max(60_000, session) + 5000},
            group_id=cluster.config.app_id,
            partition_assignment_strategy=[assignor],
            session_timeout_ms=session,
            heartbeat_interval_ms=min(1000, session // 3),
            rebalance_timeout_ms=60_000,
            metadata_max_age_ms=_METADATA_MILLIS,
            # A partition that has just been resumed waits for the fetch in flight to return.
            fetch_max_wait_ms=200,
            fetch_max_bytes=_QUEUED_BYTES // 4,
            max_partition_fetch_bytes=_FETCH_BYTES,
        )
        self._reader.give_way(_GIVE_WAY_SECONDS)

    async def start(self) -> None:
        await self._reader.start()

    async def stop(self) -> None:
        """Leave the group, so that the others need not wait for the session to end."""
        await self._reader.stop()

    def subscribe(self, topics: Iterable[str], listener: ConsumerRebalanceListener) -> None:
        self._reader.subscribe(list(topics), listener=listener)

    def rejoin(self) -> None:
        self._reader.rejoin()

    def worked_at(self) -> float:
        """When it last both fetched and heard from its group, by the monotonic clock."""
        return min(self._polled_at, self._reader.heard_from_group_at())

    def hold(self, sources: Iterable[TopicPartition]) -> None:
        """Fetch nothing from newly assigned partitions until their positions are recovered."""
        self._polled_at = time.monotonic()
        for source in sources:
            self._reader.pause(source)
            self._reader.seek(source, 0)

    def follow(self, source: TopicPartition, position: Position) -> None:
        """Go on from here. Batches that were handed out before are no longer current."""
        self._cursors[source] = Cursor(position.offset, position.topic_id)
        self._reader.seek(source, position.offset)
        self._reader.resume(source)

    def drop(self, sources: Iterable[TopicPartition]) -> None:
        for source in sources:
            if self._cursors.pop(source, None):
                self._reader.pause(source)

    def follows(self, source: TopicPartition) -> bool:
        return source in self._cursors

    def is_current(self, batch: Delivery) -> bool:
        return self._cursors.get(batch.source) is batch.cursor

    def done(self, batch: Delivery) -> None:
        """Its records are applied, which makes room for more."""
        if batch.fetch is not None and self.is_current(batch):
            batch.cursor.queued -= batch.fetch.size
            if self._has_room(batch.cursor):
                self._reader.resume(batch.source)

    def end_of(self, source: TopicPartition) -> int:
        """The furthest that the partition is known to reach, whether or not it is being fetched."""
        if (cursor := self._cursors.get(source)) is None:
            return 0
        return max(cursor.end, cursor.offset)

    async def look_at_ends(self, topics: Mapping[str, TopicInfo]) -> None:
        """Note how far each partition reaches, and whether its topic is still the same one."""
        self._drop_replaced(topics)
        self._reader.catch_up_with(topics)
        cursors = {
            source: cursor
            for source, cursor in self._cursors.items()
            if source.topic in topics and source.partition < topics[source.topic].partitions
        }
        for source, end in (await self._cluster.ends(cursors)).items():
            cursors[source].end = end

    async def fetch(self) -> list[Delivery]:
        """What has come within a moment. Raises only what must stop the worker."""
        try:
            batches = await self._poll()
        except InvalidSessionTimeoutError:
            raise ConfigError(
                "kafka.session_timeout_seconds is outside what the broker allows "
                "(group.min.session.timeout.ms, 6 s by default)"
            ) from None
        except KAFKA_FAULTS as error:
            raise_if_denied(error)
            if self._reader.has_broken_down():
                raise
            if self._reader.has_lost_its_heartbeat():
                self.rejoin()
            log.warning("Fetching failed, and will be tried again: %r", error)
            await asyncio.sleep(1)
            return []
        self._polled_at = time.monotonic()
        return batches

    async def _poll(self) -> list[Delivery]:
        try:
            fetches = await self._reader.fetches(0.25)
            cursors = dict(self._cursors)
            if fetches:
                # Offsets alone do not show that these came from a topic that was made anew.
                self._drop_replaced(await self._reader.describe([f.source for f in fetches]))
        except KAFKA_FAULTS as error:
            # The failed call may have moved past records, of any partition, that it never gave us.
            for source, cursor in self._cursors.items():
                self._reader.seek(source, cursor.offset)
            if isinstance(error, OffsetOutOfRangeError):
                return await self._skip_lost(*error.args[0])
            raise
        if self._reader.has_broken_down():
            raise KafkaError("the consumer has stopped working")
        batches = [
            self._hand_out(fetch, cursors[fetch.source])
            for fetch in fetches
            if fetch.source in cursors and cursors[fetch.source] is self._cursors.get(fetch.source)
        ]
        # Now and then an empty batch goes out, to show if the one before it went astray.
        if time.monotonic() - self._roll_called > _ROLL_CALL_SECONDS:
            self._roll_called = time.monotonic()
            batches += [Delivery(s, at, at.offset, at.offset) for s, at in self._cursors.items()]
        return batches

    def _hand_out(self, fetch: Fetch, cursor: Cursor) -> Delivery:
        cursor.offset = fetch.end
        cursor.queued += fetch.size
        if not self._has_room(cursor):
            self._reader.pause(fetch.source)
        return Delivery(fetch.source, cursor, fetch.start, fetch.end, fetch)

    def _has_room(self, cursor: Cursor) -> bool:
        """Each may hold as much as is still free, so that a lone backlog outlasts a pause."""
        free = _QUEUED_BYTES - sum([each.queued for each in self._cursors.values()])
        return not cursor.queued or cursor.queued < throttling.allowance(free)

    def _drop_replaced(self, topics: Mapping[str, TopicInfo]) -> None:
        """Stop reading a topic that was made anew. The recovery after a rebalance starts on it."""
        replaced = [
            source
            for source, cursor in self._cursors.items()
            if source.topic in topics and topics[source.topic].replaces(cursor.topic_id)
        ]
        if replaced:
            self.drop(replaced)
            self.rejoin()

    async def _skip_lost(self, source: TopicPartition) -> list[Delivery]:
        """Move to the nearest offset that the partition still has."""
        start = (await self._cluster.starts([source]))[source]
        end = (await self._cluster.ends([source]))[source]
        self._drop_replaced(await self._reader.describe([source]))
        cursor = self._cursors.get(source)
        if cursor is None or start <= cursor.offset <= end:
            return []
        skipped, cursor.offset = cursor.offset, min(end, max(start, cursor.offset))
        self._reader.seek(source, cursor.offset)
        return [Delivery(source, cursor, skipped, cursor.offset, lost=True)]
