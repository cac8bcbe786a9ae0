"""Empties a buffer into a Kafka topic.

A message counts once however often it is sent. Each record carries this sender's name and a number,
and the worker skips a number that is not above the last from its partition. That is safe because a
record keeps its messages, number and partition, and none is written before Kafka has settled the
earlier ones of that partition.
"""

import asyncio
import secrets
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress

from stream_agent.client.brokers import Refusal, Topic
from stream_agent.client.buffer import Buffer, Message
from stream_agent.client.link import Link
from stream_agent.client.parcels import Parcel, parcels_of

_LINGER_SECONDS = 0.05


class Outbox:
    """`before_sending` is awaited with each batch, and the seconds since the topic was found.

    `packs_go_to` gives the partition that takes an experiment's packs, if one is known to.
    """

    def __init__(
        self,
        link: Link,
        buffer: Buffer,
        before_sending: Callable[[list[Message], float], Awaitable[None]] | None = None,
        packs_go_to: Callable[[str], int | None] = lambda _: None,
    ) -> None:
        self.link, self.buffer = link, buffer
        self._before_sending, self._packs_go_to = before_sending, packs_go_to
        self._sender = secrets.token_urlsafe(12).encode()
        self._parcels: list[Parcel] = []
        """The records of the batch."""
        self._numbered = 0
        self._flushes: set[asyncio.Event] = set()

    async def run(self) -> None:
        # A client that never writes to the topic needs no connection for it, and no right to it.
        while not len(self.buffer):
            await self.buffer.filled.wait()
        await self.link.keep(self._session)

    async def flush(self) -> None:
        """Wait for the messages put so far. Under steady traffic the buffer is never empty."""
        newest, progress = self.buffer.newest, asyncio.Event()
        self.buffer.hurried.set()
        self._flushes.add(progress)
        try:
            while self.buffer.holds_up_to(newest):
                await progress.wait()
                progress.clear()
        finally:
            self._flushes.remove(progress)

    def close(self) -> None:
        self.buffer.close()
        self._tell_flushes()

    async def _session(self, topic: Topic) -> None:
        buffer, began = self.buffer, time.monotonic()
        while True:
            if self._before_sending:
                await self._before_sending(buffer.take(), time.monotonic() - began)
            if batch := buffer.take():
                await self._send(topic, self._by_partition(batch, len(topic.partitions)))
            self.link.working()
            self._tell_flushes()
            while not len(buffer):
                await buffer.filled.wait()
            # Tallies and packs wait a moment to grow. Anything else goes now, and takes them along.
            if buffer.may_linger:
                with suppress(TimeoutError):
                    async with asyncio.timeout(_LINGER_SECONDS):
                        await buffer.hurried.wait()

    def _by_partition(self, batch: list[Message], partitions: int) -> dict[int, list[Parcel]]:
        """The batch is new, or else is what Kafka has yet to settle of the last one."""

        def route(experiment: str) -> tuple[int, bool]:
            # From any partition but its home, the worker has to forward it.
            partition = self.link.home_of(experiment) % partitions
            return partition, self._packs_go_to(experiment) == partition

        held = {message.number for message in batch}
        self._parcels = [each for each in self._parcels if each.messages[0].number in held]
        if not self._parcels:
            self._parcels = parcels_of(batch, route, self._numbered)
            self._numbered += len(batch)
        groups: dict[int, list[Parcel]] = {}
        for parcel in self._parcels:
            groups.setdefault(parcel.partition % partitions, []).append(parcel)
        return groups

    async def _send(self, topic: Topic, groups: dict[int, list[Parcel]]) -> None:
        """Kafka refuses a partition's records as one, so they are halved to find those at fault."""
        records = {n: [each.record(self._sender) for each in groups[n]] for n in groups}
        refusals = await topic.produce(records)
        for partition in groups.keys() - refusals.keys():
            self.buffer.sent([each for parcel in groups[partition] for each in parcel.messages])
        for partition, refusal in refusals.items():
            parcels = groups[partition]
            messages = [each for parcel in parcels for each in parcel.messages]
            if refusal is Refusal.INVALID_TIMESTAMP and any(each.timestamp for each in messages):
                for message in messages:
                    message.timestamp = None  # The topic takes only recent times.
                await self._send(topic, {partition: parcels})
            elif len(messages) == 1:
                self.buffer.refused(messages[0], f"Kafka refuses one with {refusal.name}")
            else:
                if len(parcels) == 1:
                    place = [each.number for each in self._parcels].index(parcels[0].number)
                    self._parcels[place : place + 1] = parcels = parcels[0].halves()
                await self._send(topic, {partition: parcels[: len(parcels) // 2]})
                await self._send(topic, {partition: parcels[len(parcels) // 2 :]})

    def _tell_flushes(self) -> None:
        for progress in self._flushes:
            progress.set()
