"""One owned partition: fence, recover, then apply input in turns and commit it."""

import asyncio
import logging
import time
from functools import partial

from aiokafka import TopicPartition

from stream_agent.errors import StateError
from stream_agent.ingest.wire.output import Output
from stream_agent.ingest.wire.processor import Processor
from stream_agent.kafka.recovery import is_current, read_ledger
from stream_agent.kafka.transaction import Writer
from stream_agent.kafka.turns import in_turns, time_limit, turn
from stream_agent.protocol.names import counted
from stream_agent.store.ledger import Ledger
from stream_agent.worker.consumer import Delivery
from stream_agent.worker.context import WorkerContext
from stream_agent.worker.inputs import Input
from stream_agent.worker.positions import place_inputs

log = logging.getLogger(__name__)

_PHASE_SECONDS, _LONGEST_PHASE_SECONDS = 0.1, 0.4
"""How long inputs, and then timers, may go on before a commit: longer where commits are slow."""
_TRANSACTION_BYTES = 8 * 2**20
"""Unpacked input for one transaction, which holds on to what it forwards or rejects."""
_LONGEST_SLEEP_MILLIS = 1000
"""So that a jump of the clock is noticed."""
_KEEP_ALIVE_SECONDS = 600
"""Kafka forgets a transactional id that stays idle, by default for a week."""


class Partition:
    """`ledger` is set while the partition is recovered and its memory matches what is committed."""

    def __init__(self, number: int, sources: list[TopicPartition], context: WorkerContext) -> None:
        self.number = number
        self.sources = sources
        self.ledger: Ledger | None = None
        self.trimmable: dict[TopicPartition, int] = {}
        """As of the last commit, the offsets below which the agent's own records are spent."""
        self._context = context
        self._writer = Writer(context.cluster, number)
        self._inputs: dict[TopicPartition, Input] = {}
        """The one that has waited longest for a turn comes first."""
        self._work = asyncio.Event()
        self._closing = False
        self._commit_took = 0.0
        self._lags_seen: object = None

    async def run(self, parked: Ledger | None) -> Ledger:
        """Work until `close`, and return the ledger as committed. `parked` is one from before."""
        context, started = self._context, time.monotonic()
        try:
            async with self._writer:
                ledger = await self._recover(parked)
                processor = Processor(
                    ledger.roster, self.number, context.home_of, context.partitions
                )
                await self._configure(ledger, processor)
                self._begin(ledger, time.monotonic() - started)
                while await self._wait_for_work(ledger):
                    await self._work_once(ledger, processor)
                await self._commit(ledger, self._open_batch(ledger), whole=True)
                return ledger
        finally:
            self.ledger = None
            self.close()

    def close(self) -> None:
        """Take no more input. What is not committed yet is left for the next owner to read."""
        self._closing = True
        self._context.consumer.drop(self.sources)
        self._inputs = {}
        self._work.set()

    def wake(self) -> None:
        for each in self._inputs.values():
            each.is_waiting = False
        self._work.set()

    def offer(self, batch: Delivery) -> None:
        self._inputs[batch.source].offer(batch)
        self._work.set()

    def lag(self) -> int:
        """Offsets of input that are not applied yet."""
        end_of = self._context.consumer.end_of
        return sum(max(0, end_of(s) - each.position.offset) for s, each in self._inputs.items())

    def commit_seconds(self) -> float:
        """How long it has been waiting for Kafka to take a transaction, if it is."""
        return time.monotonic() - self._writer.began_at if self._writer.is_open else 0.0

    async def _recover(self, parked: Ledger | None) -> Ledger:
        cluster = self._context.cluster
        if parked and await is_current(cluster, self.number, parked):
            ledger = parked
        else:
            capacity = self._context.config.limits.experiments
            try:
                ledger = await read_ledger(cluster, self.number, capacity, fenced=True)
            except StateError:
                # If the partition has a newer owner, its commits and trims look like damage.
                await self._writer.confirm()
                raise
        await place_inputs(ledger, self.sources, self._context)
        return ledger

    async def _configure(self, ledger: Ledger, processor: Processor) -> None:
        catalog, limits = await self._context.announcements.catalog(), self._context.config.limits
        out = self._open_batch(ledger)
        await in_turns(ledger.adopt(catalog, limits, processor.is_home, out))
        await self._commit(ledger, out, whole=True)

    def _begin(self, ledger: Ledger, seconds: float) -> None:
        self.ledger = ledger
        self._context.metrics.recovery_seconds.observe(seconds)
        experiments = counted(len(ledger.roster.active), "experiment")
        log.info("Partition %d is ready: %s, %.2f s", self.number, experiments, seconds)
        if not self._closing:
            self._inputs = {
                s: Input(s, ledger.positions[s], self._context, self.wake) for s in self.sources
            }

    async def _wait_for_work(self, ledger: Ledger) -> bool:
        """Sleep until input comes or something is due. False once the partition is closing."""
        now = self._context.clock.now()
        deadlines = ledger.roster.by_clock.earliest(), ledger.checkpoint_due()
        millis: float = min(
            [_LONGEST_SLEEP_MILLIS, *(at - now for at in deadlines if at is not None)]
        )
        millis = min(millis, 1000 * self._writer.seconds_until_offsets())
        has_input = any(each.has_work or each.has_loss for each in self._inputs.values())
        if millis > 0 and not has_input and not self._has_timers_due(ledger, now):
            timer = asyncio.get_running_loop().call_later(millis / 1000, self._work.set)
            await self._work.wait()
            timer.cancel()
        self._work.clear()
        return not self._closing

    async def _work_once(self, ledger: Ledger, processor: Processor) -> None:
        positions = dict(ledger.positions)
        await self._skip_losses(ledger)
        out = await self._take_turns(ledger, processor)
        due = ledger.checkpoint_due()
        is_due = (due is not None and due <= out.now) or self._writer.seconds_until_offsets() <= 0
        if ledger.positions != positions or out.changed or out.incidents or is_due:
            await self._commit(ledger, out)
        elif time.monotonic() - self._writer.began_at > _KEEP_ALIVE_SECONDS:
            await self._writer.confirm()

    async def _skip_losses(self, ledger: Ledger) -> None:
        if losing := [each for each in self._inputs.values() if each.has_loss]:
            # Nothing is lost if a newer owner has read it.
            await self._writer.confirm()
            for each in losing:
                if each.has_loss:
                    each.skip_loss()
                    ledger.move(each.source, each.position)

    async def _take_turns(self, ledger: Ledger, processor: Processor) -> Output:
        """Inputs and then timers. Each gets several turns if it is behind, to spare commits."""
        out, room = self._open_batch(ledger), _TRANSACTION_BYTES
        if (lags := self._context.watermark.lags) and lags is not self._lags_seen:
            self._lags_seen = lags
            await in_turns(ledger.roster.settle_each(partial(self._watermark_of, out.now), out))
        phase = min(max(_PHASE_SECONDS, 2 * self._commit_took), _LONGEST_PHASE_SECONDS)
        may_go_on = time_limit(phase)
        while self._busy_inputs() and room > 0 and may_go_on():
            async with turn() as seconds:
                room = self._apply_inputs(ledger, processor, out, seconds, room)
            if not self._busy_inputs():
                await self._writer.rest()  # The commit would, and what comes meanwhile can join it.
        may_go_on = time_limit(phase)
        async with turn() as seconds:
            processor.finish(self._settled_to(out.now), out, time_limit(seconds))
        while self._has_timers_due(ledger, out.now) and may_go_on():
            async with turn() as seconds:
                ledger.roster.do_what_is_due(self._settled_to(out.now), out, time_limit(seconds))
        return out

    def _watermark_of(self, now: int, experiment: str) -> int:
        """A source's topic that is behind holds up only the experiments that it may feed."""
        watermark, feeds = self._context.watermark, self._context.sources.feeds
        lagging = (topic for topic in watermark.lags if feeds[topic].may_feed(experiment))
        return min(now, watermark.time_of(lagging))

    def _apply_inputs(
        self, ledger: Ledger, processor: Processor, out: Output, seconds: float, room: int
    ) -> int:
        """Share the time, so that a command or a request never waits behind a backlog."""
        busy, until = self._busy_inputs(), time.monotonic() + seconds
        for place, each in enumerate(busy):
            share = (until - time.monotonic()) / (len(busy) - place)
            if place and (share <= 0 or room <= 0):
                break
            room = each.apply(processor, out, time_limit(share), room)
            ledger.move(each.source, each.position)
            self._inputs[each.source] = self._inputs.pop(each.source)
        return room

    def _busy_inputs(self) -> list[Input]:
        return [each for each in self._inputs.values() if each.has_work]

    def _settled_to(self, now: int) -> int:
        return min(now, self._context.watermark.time)

    def _has_timers_due(self, ledger: Ledger, now: int) -> bool:
        roster = ledger.roster
        timers = (roster.by_clock, now), (roster.by_watermark, self._settled_to(now))
        return any((due := each.earliest()) is not None and due <= at for each, at in timers)

    def _open_batch(self, ledger: Ledger) -> Output:
        out = Output(self._context.clock.now())
        ledger.set_time(out)
        return out

    async def _commit(self, ledger: Ledger, out: Output, *, whole: bool = False) -> None:
        context, started = self._context, time.monotonic()
        await self._writer.commit(ledger, out, self.sources, whole=whole)
        self._commit_took, topics = time.monotonic() - started, context.cluster.topics
        self.trimmable = {
            s: ledger.positions[s].offset for s in self.sources if s.topic == topics.forwarded
        }
        self.trimmable[TopicPartition(topics.journal, self.number)] = ledger.replay_offset
        context.metrics.count_commit(out, self._commit_took, context.clock.now())
        context.notices.note(out)
