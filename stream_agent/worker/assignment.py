"""Starts and stops partitions as the consumer group hands them out."""

import asyncio
import logging
from collections import defaultdict
from collections.abc import Callable, Iterable

from aiokafka import TopicPartition
from aiokafka.errors import ProducerFenced

from stream_agent.kafka.connection import KAFKA_FAULTS, raise_if_denied
from stream_agent.kafka.tasks import end_tasks
from stream_agent.store.ledger import Ledger
from stream_agent.worker.consumer import Delivery
from stream_agent.worker.context import WorkerContext
from stream_agent.worker.partition import Partition

log = logging.getLogger(__name__)

_RELEASE_SECONDS = 15
_REJOIN_PAUSE_SECONDS = 1.0


class Assignment:
    """The partitions of one worker. `fail` is called with an error that must stop the worker."""

    def __init__(self, context: WorkerContext, fail: Callable[[BaseException], None]) -> None:
        self.context = context
        self.partitions: dict[int, Partition] = {}
        self.in_group = False
        self._fail = fail
        self._tasks: dict[int, asyncio.Task[None]] = {}
        self._parked: dict[int, Ledger] = {}
        self._stopped = False

    def ledgers(self) -> dict[int, Ledger]:
        """The partitions that are recovered."""
        return {number: each.ledger for number, each in self.partitions.items() if each.ledger}

    def assign(self, sources: Iterable[TopicPartition]) -> None:
        homes = defaultdict(list)
        for source in sorted(sources):
            homes[source.partition % self.context.partitions].append(source)
        parked, self._parked = self._parked, {}
        self.context.metrics.rebalances.inc()
        for number, inputs in homes.items():
            self.context.consumer.hold(inputs)
            if not self._stopped:
                partition = self.partitions[number] = Partition(number, inputs, self.context)
                self._tasks[number] = asyncio.create_task(self._run(partition, parked.get(number)))
        self.in_group = not self._stopped
        log.info("Assigned the partitions %s", sorted(homes))

    async def release(self) -> None:
        """Let each partition finish its transaction and store its snapshots, and give it up."""
        self.in_group = False
        partitions, self.partitions = self.partitions, {}
        tasks = dict(self._tasks)
        for number, partition in partitions.items():
            if partition.ledger is None:
                tasks[number].cancel()
            partition.close()
        if tasks:
            await asyncio.wait(tasks.values(), timeout=_RELEASE_SECONDS)
        await end_tasks(tasks.values)
        self._tasks = {}

    async def stop(self) -> None:
        self._stopped = True
        await self.release()

    def deliver(self, batch: Delivery) -> None:
        partition = self.partitions.get(batch.source.partition % self.context.partitions)
        if partition is not None and self.context.consumer.is_current(batch):
            partition.offer(batch)

    async def _run(self, partition: Partition, parked: Ledger | None) -> None:
        try:
            try:
                self._parked[partition.number] = await partition.run(parked)
            except KAFKA_FAULTS as error:
                raise_if_denied(error)
                await self._recover_later(partition, error)
        except Exception as error:
            self._fail(error)

    async def _recover_later(self, partition: Partition, error: Exception) -> None:
        """Ask the group who owns the partition. To recover at once could fence its new owner."""
        self.context.metrics.partition_failures.inc()
        fenced = isinstance(error, ProducerFenced)
        why = "another worker has taken it over" if fenced else repr(error.__cause__ or error)
        log.warning("Dropped partition %d, to recover it: %s", partition.number, why)
        if self.partitions.get(partition.number) is partition:
            await asyncio.sleep(_REJOIN_PAUSE_SECONDS)
            self.context.consumer.rejoin()
