"""Empties a buffer into a Kafka topic.

A message counts once however often it is sent. Each carries this sender's name and its number, and
the worker skips a number that is not above the last from its partition. That is safe because a
message keeps its number and partition, and none is written before Kafka has settled the earlier
ones of that partition.
"""

import asyncio
import secrets
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress

from stream_agent.client.brokers import Outgoing, Refusal, Topic
from stream_agent.client.buffer import Buffer, Message
from stream_agent.client.link import Link
from stream_agent.protocol.records import SENDER_HEADER

_LINGER_SECONDS = 0.05


class Outbox:
    """`before_sending` is awaited with each batch, and the seconds since the topic was found."""

    def __init__(
        self,
        link: Link,
        buffer: Buffer,
        before_sending: Callable[[list[Message], float], Awaitable[None]] | None = None,
    ) -> None:
        self.link, self.buffer = link, buffer
        self._before_sending = before_sending
        self._sender = secrets.token_urlsafe(12).encode()
        self._partitions: dict[int, int] = {}
        """Where each message of the batch goes, by its number."""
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
            # Tallies wait a moment to grow. Anything else goes at once, and takes them along.
            if buffer.has_only_a_few_tallies:
                with suppress(TimeoutError):
                    async with asyncio.timeout(_LINGER_SECONDS):
                        await buffer.hurried.wait()

    def _by_partition(self, batch: list[Message], partitions: int) -> dict[int, list[Message]]:
        tried, self._partitions = self._partitions, {}
        groups: dict[int, list[Message]] = {}
        for message in batch:
            # From any partition but its home, the worker has to forward it.
            wanted = tried.get(message.number, self.link.home_of(message.experiment))
            partition = self._partitions[message.number] = wanted % partitions
            groups.setdefault(partition, []).append(message)
        return groups

    async def _send(self, topic: Topic, groups: dict[int, list[Message]]) -> None:
        """Kafka refuses a partition's records as one, so they are halved to find those at fault."""
        refusals = await topic.produce({n: [*map(self._record, groups[n])] for n in groups})
        for partition in groups.keys() - refusals.keys():
            self.buffer.sent(groups[partition])
        for partition, refusal in refusals.items():
            messages = groups[partition]
            if refusal is Refusal.INVALID_TIMESTAMP and any(each.timestamp for each in messages):
                for message in messages:
                    message.timestamp = None  # The topic takes only recent times.
                await self._send(topic, {partition: messages})
            elif half := len(messages) // 2:
                await self._send(topic, {partition: messages[:half]})
                await self._send(topic, {partition: messages[half:]})
            else:
                self.buffer.refused(messages[0], f"Kafka refuses one with {refusal.name}")

    def _record(self, message: Message) -> Outgoing:
        headers = [(SENDER_HEADER, b"%s %d" % (self._sender, message.number))]
        return Outgoing(message.timestamp, message.experiment.encode(), message.value, headers)

    def _tell_flushes(self) -> None:
        for progress in self._flushes:
            progress.set()
