"""The one writer of a partition, and the one function that commits for it."""

import asyncio
import contextlib
import math
import time
from collections.abc import AsyncIterator, Iterable, Iterator
from typing import Self, TypeAlias

from aiokafka import TopicPartition, errors

from stream_agent.ingest.wire.bundles import pack
from stream_agent.ingest.wire.encode import decision_value, receipt_value, rejected_record
from stream_agent.ingest.wire.output import Output
from stream_agent.kafka.cluster import MOST_STRETCH, Cluster
from stream_agent.kafka.connection import causes
from stream_agent.kafka.internals import (
    drop_producer,
    naming_the_failure,
    never_repeat_a_commit,
    new_producer,
)
from stream_agent.kafka.quota import OverQuota, patience
from stream_agent.kafka.tasks import together
from stream_agent.kafka.turns import in_turns
from stream_agent.protocol.records import READS_PACKS, Headers
from stream_agent.store.ledger import Ledger, Writes
from stream_agent.store.parts import KeyValue

_ToSend: TypeAlias = tuple[bytes | None, bytes | None, Headers, int]
"""A key, a value, headers and a timestamp."""

_BATCH_BYTES = 128 * 1024
"""Under a quota, Kafka sends a batch only if it fits beside all that was read in ten seconds."""
_COMMIT_SECONDS = 45
_KEPT_AGE_MILLIS, _KEPT_LEAD_MILLIS = 86_400_000, 60_000
_REST_SECONDS = 0.005
"""Kafka ends a transaction after it answers, and one that comes too soon is put off for 20 ms."""
_OFFSETS_SECONDS = 0.5
"""How often the group's offsets move. They cost a commit two round trips, and no recovery reads
them: they are for the watermark, and for tools that show a group's lag."""


class Writer:
    """An async context manager. Entering it fences every earlier writer of the partition.

    After any error it is spent, and so is the ledger: whether the transaction went through is known
    only to the next recovery, whose fence completes or aborts it.
    """

    def __init__(self, cluster: Cluster, partition: int) -> None:
        self._cluster = cluster
        self._topics = cluster.topics
        self._group = cluster.config.app_id
        self._partition = partition
        self._rested_at = 0.0
        self._sent: dict[TopicPartition, int] = {}
        self._next_offsets_at = 0.0
        self._owes_offsets = False
        self.is_open = False
        self.began_at = time.monotonic()
        """When the newest transaction began, by the monotonic clock."""

    async def __aenter__(self) -> Self:
        cluster = self._cluster
        self._longest_seconds = _COMMIT_SECONDS * cluster.commit_stretch
        self._producer = new_producer(
            cluster.options,
            transactional_id=f"{self._group}.{self._partition}",
            transaction_timeout_ms=(self._longest_seconds + 15) * 1000,
            max_batch_size=_BATCH_BYTES,
            retry_backoff_ms=50,
        )
        never_repeat_a_commit(self._producer)
        try:
            async with patience(_COMMIT_SECONDS):
                await self._producer.start()
        except BaseException as error:
            await self.__aexit__()
            too_long = any(isinstance(e, errors.InvalidTransactionTimeout) for e in causes(error))
            if not too_long or self._longest_seconds == _COMMIT_SECONDS:
                raise
            cluster.commit_stretch = max(1, cluster.commit_stretch // 2)
            return await self.__aenter__()
        return self

    async def __aexit__(self, *_: object) -> None:
        await drop_producer(self._producer)

    def seconds_until_offsets(self) -> float:
        """When a commit is due only to bring the group's offsets up to the journal's."""
        return self._next_offsets_at - time.monotonic() if self._owes_offsets else math.inf

    async def rest(self) -> None:
        """Wait until Kafka is likely to take another transaction."""
        await asyncio.sleep(max(0.0, self._rested_at - time.monotonic()))

    async def commit(
        self, ledger: Ledger, out: Output, sources: Iterable[TopicPartition], *, whole: bool
    ) -> None:
        """Commit a batch's output, its journal entry, and any snapshots and offsets due.

        With `whole`, all that is behind the journal is due.
        """
        stored = Writes()
        await in_turns(ledger.write(out, stored, whole=whole))
        entry, state = stored.journal, stored.state
        journal = TopicPartition(self._topics.journal, self._partition)
        writes = {journal: _stamped(entry, out.now)} | self._outputs(out)
        if state:
            writes[TopicPartition(self._topics.state, self._partition)] = _stamped(state, out.now)
        # Only those that moved: Kafka would never take an offset for a topic that was deleted.
        offsets = ((source, ledger.positions[source].offset) for source in sources)
        positions = {source: at for source, at in offsets if at != self._sent.get(source)}
        # An export trusts the offsets to cover all that was forwarded.
        may_wait = not (whole or out.forwards) and time.monotonic() < self._next_offsets_at
        self._owes_offsets = bool(positions) and may_wait
        if self._owes_offsets:
            positions = {}
        elif positions:
            self._next_offsets_at = time.monotonic() + _OFFSETS_SECONDS

        await self.rest()
        async with self._transaction():
            # aiokafka would commit a transaction in which a send has failed, so each is awaited.
            entry_offset, *_ = await together(*(self._send(*write) for write in writes.items()))
            # Sent together, Kafka now and then refuses one of them, and the retry waits 50 ms.
            await self._send_positions(positions)
            await self._producer.commit_transaction()
        self._sent |= positions
        ledger.committed(entry_offset)
        self._rested_at = time.monotonic() + _REST_SECONDS

    async def confirm(self) -> None:
        """Raise one of KAFKA_FAULTS if a later writer has fenced this one. It changes nothing."""
        async with self._transaction():
            await self._send_positions({TopicPartition(self._topics.journal, self._partition): 0})
            await self._producer.abort_transaction()

    @contextlib.asynccontextmanager
    async def _transaction(self) -> AsyncIterator[None]:
        """Begin one, which the caller must end in time."""
        self.is_open, self.began_at = True, time.monotonic()
        try:
            with naming_the_failure(self._producer):
                async with patience(_COMMIT_SECONDS, at_most=self._longest_seconds):
                    await self._producer.begin_transaction()
                    yield
        except OverQuota:
            # After the recovery the same commit may come again, and would never fit.
            self._cluster.commit_stretch = min(MOST_STRETCH, 4 * self._cluster.commit_stretch)
            raise
        self.is_open = False

    def _outputs(self, out: Output) -> dict[TopicPartition, Iterable[_ToSend]]:
        topics, now = self._topics, out.now
        writes: dict[TopicPartition, Iterable[_ToSend]] = {}
        if out.decisions or out.repeats or out.expired:
            writes[TopicPartition(topics.decisions, self._partition)] = _decisions(out, now)
        if out.rejections:
            writes[TopicPartition(topics.rejected, self._partition)] = _rejected(out, now)
        if out.receipts:
            writes[TopicPartition(topics.audit, 0)] = [
                (receipt.command.experiment.encode(), receipt_value(receipt, out.now), (), now)
                for receipt in out.receipts
            ]
        for (home, kind), records in out.forwards.items():
            target = TopicPartition(topics.forwarded, home)
            bundles = [(None, bundle, (), now) for bundle in pack(kind, records)]
            writes[target] = [*writes.get(target, ()), *bundles]
        return writes

    async def _send(self, target: TopicPartition, records: Iterable[_ToSend]) -> int:
        """Write records in full batches, and return the offset of the first."""
        offsets = []
        batch = self._producer.create_batch()
        for key, value, headers, timestamp in records:
            while not batch.append(
                key=key, value=value, headers=list(headers), timestamp=timestamp
            ):
                offsets.append(await self._send_batch(target, batch))
                batch = self._producer.create_batch()
        offsets.append(await self._send_batch(target, batch))
        return offsets[0]

    async def _send_batch(self, target: TopicPartition, batch: object) -> int:
        sent = await self._producer.send_batch(batch, target.topic, partition=target.partition)
        return int((await sent).offset)

    async def _send_positions(self, positions: dict[TopicPartition, int]) -> None:
        if positions:
            await self._producer.send_offsets_to_transaction(positions, self._group)


def _stamped(records: list[KeyValue], now: int) -> Iterable[_ToSend]:
    return [(key, value, (), now) for key, value in records]


def _decisions(out: Output, now: int) -> Iterator[_ToSend]:
    for decision in out.to_publish():
        yield decision.experiment.encode(), decision_value(decision), (READS_PACKS,), now
    for name in out.expired:
        yield name.encode(), None, (), now


def _rejected(out: Output, now: int) -> Iterator[_ToSend]:
    for rejection in out.rejections:
        # Kafka would refuse a record from far in the future, and soon delete one from long ago.
        timestamp = rejection.record.timestamp
        kept = now - _KEPT_AGE_MILLIS <= timestamp <= now + _KEPT_LEAD_MILLIS
        yield *rejected_record(rejection), timestamp if kept else now
