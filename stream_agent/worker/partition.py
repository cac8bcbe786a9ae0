"""One owned partition: fence, recover, then commit batch after batch."""

import asyncio
import logging
import time

from aiokafka import TopicPartition

from stream_agent.clock import wall_clock
from stream_agent.errors import StateError
from stream_agent.kafka.recovery import Pacer, is_current, read_ledger
from stream_agent.kafka.transaction import Writer
from stream_agent.store.ledger import Ledger
from stream_agent.store.values import Position
from stream_agent.wire.processor import Output, Processor
from stream_agent.wire.records import unpack
from stream_agent.worker.consumer import BATCH_RECORDS, Batch
from stream_agent.worker.context import Context

log = logging.getLogger(__name__)


class Partition:
    """`ledger` is set while the partition is recovered and its memory matches what is committed."""

    def __init__(self, number: int, sources: list[TopicPartition], context: Context) -> None:
        self.number = number
        self.sources = sources
        self.ledger: Ledger | None = None
        self.trimmable: dict[TopicPartition, int] = {}
        """As of the last commit, the offsets below which the agent's own records are spent."""
        self._context = context
        self._inbox: list[Batch] = []
        self._waiting = 0
        self._work = asyncio.Event()
        self._room = asyncio.Event()
        self._closing = False

    async def run(self, parked: Ledger | None) -> Ledger:
        """Work until `close`, and return the ledger as committed. `parked` is one from before."""
        context = self._context
        started = time.monotonic()
        try:
            async with Writer(context.cluster, self.number) as writer:
                ledger = await self._recover(writer, parked)
                processor = Processor(
                    ledger.roster, self.number, context.home_of, context.partitions
                )
                await self._commit(
                    writer, ledger, await self._configure(ledger, processor), whole=True
                )
                self._begin(ledger, time.monotonic() - started)
                while await self._wait_for_work(ledger):
                    await self._work_once(writer, ledger, processor)
                if ledger.checkpoint_due() is not None:
                    await self._commit(writer, ledger, self._open_batch(ledger), whole=True)
                return ledger
        finally:
            self.ledger = None
            self.close()

    def close(self) -> None:
        """Take no more input. What is not committed yet is left for the next owner to read."""
        self._closing = True
        self._context.consumer.drop(self.sources)
        self._work.set()
        self._room.set()

    def wake(self) -> None:
        self._work.set()

    async def offer(self, batch: Batch) -> None:
        """Queue a batch for the next transaction, and hold up the caller while that is full."""
        self._inbox.append(batch)
        self._waiting += len(batch.records) * self._weight(batch)
        self._work.set()
        if self._waiting >= BATCH_RECORDS and not self._closing:
            self._room.clear()
            await self._room.wait()

    def lag(self) -> int:
        """Offsets of input that are not committed yet."""
        positions = {s: p.offset for s, p in self.ledger.positions.items()} if self.ledger else {}
        ends = ((source, self._context.consumer.end_of(source)) for source in self.sources)
        return sum(max(0, end - positions.get(source, end)) for source, end in ends if end)

    def _weight(self, batch: Batch) -> int:
        """A forwarded record is a bundle of many."""
        return 200 if batch.source.topic == self._context.cluster.topics.forwarded else 1

    async def _recover(self, writer: Writer, parked: Ledger | None) -> Ledger:
        cluster = self._context.cluster
        if parked and await is_current(cluster, self.number, parked):
            ledger = parked
        else:
            capacity = self._context.config.limits.experiments
            try:
                ledger = await read_ledger(cluster, self.number, capacity, fenced=True)
            except StateError:
                # If the partition has a newer owner, its commits and trims look like damage.
                await writer.confirm()
                raise
        if unread := [source for source in self.sources if source not in ledger.positions]:
            for source, offset in (await cluster.starts(unread)).items():
                ledger.move(source, Position(offset))
        return ledger

    async def _configure(self, ledger: Ledger, processor: Processor) -> Output:
        out = self._open_batch(ledger)
        context, pacer = self._context, Pacer()
        for _ in ledger.adopt(context.catalog, context.config.limits, processor.is_home, out):
            await pacer.breathe()
        return out

    def _begin(self, ledger: Ledger, seconds: float) -> None:
        self.ledger = ledger
        self._context.metrics.recovery_seconds.observe(seconds)
        experiments = len(ledger.roster.active)
        log.info("Partition %d is ready: %d experiments, %.2f s", self.number, experiments, seconds)
        for source in self.sources if not self._closing else ():
            self._context.consumer.follow(source, ledger.positions[source].offset)

    async def _wait_for_work(self, ledger: Ledger) -> bool:
        """Sleep until input comes or something is due. False once the partition is closing."""
        deadlines = ledger.roster.by_clock.earliest(), ledger.checkpoint_due()
        due = min((each for each in deadlines if each is not None), default=None)
        timer = None
        if due is not None:
            seconds = max(1, due - wall_clock()) / 1000
            timer = asyncio.get_running_loop().call_later(seconds, self._work.set)
        await self._work.wait()
        self._work.clear()
        if timer:
            timer.cancel()
        return not self._closing

    async def _work_once(self, writer: Writer, ledger: Ledger, processor: Processor) -> None:
        batches, self._inbox, self._waiting = self._inbox, [], 0
        self._room.set()
        if any(batch.lost for batch in batches):
            # Nothing is lost if a newer owner has read it.
            await writer.confirm()
        out, positions = self._open_batch(ledger), dict(ledger.positions)
        for batch in batches:
            self._take(batch, ledger, processor, out)
        processor.finish(min(out.now, self._context.watermark.time), out)
        due = ledger.checkpoint_due()
        if ledger.positions != positions or out.changed or (due is not None and due <= out.now):
            batches.clear()
            await self._commit(writer, ledger, out)

    def _take(self, batch: Batch, ledger: Ledger, processor: Processor, out: Output) -> None:
        consumer, topics = self._context.consumer, self._context.cluster.topics
        if not consumer.is_current(batch):
            return
        position = ledger.positions[batch.source].offset
        if batch.start != position:
            log.warning("A batch of %s[%d] went astray, and is read again", *batch.source)
            consumer.follow(batch.source, position)
            return
        if batch.lost:
            self._report_loss(batch)
        elif batch.source.topic == topics.forwarded:
            for bundle in map(unpack, batch.records):
                processor.process(bundle.kind, bundle.records, out)
        else:
            processor.process(topics.kinds[batch.source.topic], batch.records, out)
        ledger.move(batch.source, Position(batch.end))

    def _report_loss(self, batch: Batch) -> None:
        where = f"{batch.source.topic}[{batch.source.partition}]"
        if batch.source.topic == self._context.cluster.topics.forwarded:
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
                "INPUT LOST: %s ends at offset %d, but was read up to %d. It was truncated or made "
                "anew. Going on from its end, so that nothing counts twice.",
                *(where, batch.end, batch.start),
            )
        self._context.metrics.input_lost.inc(abs(batch.end - batch.start))

    def _open_batch(self, ledger: Ledger) -> Output:
        out = Output(wall_clock())
        ledger.set_time(out)
        return out

    async def _commit(
        self, writer: Writer, ledger: Ledger, out: Output, *, whole: bool = False
    ) -> None:
        started = time.monotonic()
        await writer.commit(ledger, out, self.sources, whole=whole)
        topics = self._context.cluster.topics
        self.trimmable = {
            s: ledger.positions[s].offset for s in self.sources if s.topic == topics.forwarded
        }
        self.trimmable[TopicPartition(topics.journal, self.number)] = ledger.replay_offset
        self._context.metrics.count_commit(out, time.monotonic() - started, wall_clock())
        self._context.notices.note(out)
