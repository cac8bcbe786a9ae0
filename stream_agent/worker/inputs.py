"""What has been fetched of one input partition and is yet to be applied."""

import logging
from collections import deque
from collections.abc import Callable, Iterator, Sequence

from aiokafka import TopicPartition
from msgspec.structs import astuple

from stream_agent.engine.events import HasTime
from stream_agent.errors import StateError
from stream_agent.ingest.sources.withholding import source_of, withholding
from stream_agent.ingest.wire.bundles import unpack
from stream_agent.ingest.wire.output import Output
from stream_agent.ingest.wire.processor import Processor
from stream_agent.protocol.records import Record
from stream_agent.store.values import Position
from stream_agent.worker.consumer import Delivery
from stream_agent.worker.context import WorkerContext

log = logging.getLogger(__name__)


class Input:
    """`position` is how far it has been applied. Making one starts the fetching."""

    def __init__(
        self,
        source: TopicPartition,
        position: Position,
        context: WorkerContext,
        wake: Callable[[], None],
    ) -> None:
        self.source = source
        self.position = position
        self.is_waiting = False
        """Its next record cannot be taken yet. Whoever it waits for wakes the partition."""
        self._context, self._wake = context, wake
        self._is_forwarded = source.topic == context.cluster.topics.forwarded
        self._batches: deque[Delivery] = deque()
        self._queued_to = position.offset
        self._chunks: Iterator[Sequence[Record]] | None = None
        self._records: Sequence[Record] = ()
        """What is left of the chunk that was unpacked last."""
        context.consumer.follow(source, position)

    @property
    def has_work(self) -> bool:
        return bool(self._batches) and not (self.is_waiting or self.has_loss)

    @property
    def has_loss(self) -> bool:
        """Whether it has come to offsets that Kafka no longer has. `apply` stops there."""
        return bool(self._batches) and self._batches[0].lost

    def offer(self, batch: Delivery) -> None:
        if batch.start != self._queued_to:
            log.warning("A batch of %s[%d] went astray, and is read again", *self.source)
            self._batches.clear()
            self._queued_to, self._chunks, self._records = self.position.offset, None, ()
            self._context.consumer.follow(self.source, self.position)
        elif batch.fetch or batch.lost:
            self._batches.append(batch)
            self._queued_to = batch.end

    def apply(self, processor: Processor, out: Output, has_time: HasTime, room: int) -> int:
        """Apply records while there is time, and room in unpacked bytes. Returns the room left."""
        while self.has_work and (fetch := self._batches[0].fetch):
            if not self._records:
                self._chunks = self._chunks or fetch.chunks()
                unpacked, records = fetch.unpacked, next(self._chunks, None)
                room -= fetch.unpacked - unpacked
                if records is None:
                    self._finish_batch()
                    continue
                self._records = records
            if self._records:
                take = self._take_bundle if self._is_forwarded else self._take_records
                take(processor, out, has_time)
            if room <= 0 or not has_time():
                break
        return room

    def skip_loss(self) -> None:
        batch, where = self._batches[0], f"{self.source.topic}[{self.source.partition}]"
        if self._is_forwarded:
            raise StateError(
                f"{where} no longer has offset {batch.start}, so forwarded records are lost"
            )
        if batch.start < batch.end:
            log.error(
                "INPUT LOST: offsets %d to %d of %s were deleted before they were read",
                *(batch.start, batch.end - 1, where),
            )
        else:
            log.error(
                "INPUT LOST: %s ends at offset %d, but was read up to %d. It was truncated. "
                "Going on from its end, so that nothing counts twice.",
                *(where, batch.end, batch.start),
            )
        self._context.metrics.input_lost.inc(abs(batch.end - batch.start))
        self._finish_batch()

    def _take_records(self, processor: Processor, out: Output, has_time: HasTime) -> None:
        topic, sources = self.source.topic, self._context.sources
        if topic in sources.feeds:
            taken, within = sources.process(processor, self._records, out, has_time, self._wake), 0
        else:
            kind, within = self._context.cluster.topics.kinds[topic], self._within
            taken, within = processor.resume(kind, self._records, within, out, has_time)
        self.is_waiting = not (taken or within)
        self._pass(taken)
        if within:
            self._move(self._records[0].offset, 0, within)

    def _take_bundle(self, processor: Processor, out: Output, has_time: HasTime) -> None:
        """A bundle holds thousands of records, so a commit can fall in the middle of one."""
        record, before = self._records[0], self.position.taken
        kind, records = astuple(unpack(record))
        with withholding(out, self._may_copy):
            taken, within = processor.resume(kind, records[before:], self._within, out, has_time)
        if before + taken < len(records):
            self._move(record.offset, before + taken, within)
        else:
            self._pass(1)

    @property
    def _within(self) -> int:
        """Compaction may have taken the pack that was cut."""
        return self.position.within if self._records[0].offset == self.position.offset else 0

    def _may_copy(self, record: Record) -> bool:
        if feed := self._context.sources.feeds.get(record.topic):
            return feed.may_copy(record)
        # In a rolling restart, the worker that forwarded it may have a source that this one lacks.
        return record.topic in self._context.cluster.topics.kinds or source_of(record) is None

    def _pass(self, count: int) -> None:
        if count:
            self._move(self._records[count - 1].offset + 1)
            self._records = self._records[count:]

    def _finish_batch(self) -> None:
        batch, self._chunks = self._batches.popleft(), None
        if batch.end != self.position.offset:
            self._move(batch.end)
        self._context.consumer.done(batch)

    def _move(self, offset: int, taken: int = 0, within: int = 0) -> None:
        self.position = Position(offset, taken, self.position.topic_id, within)
