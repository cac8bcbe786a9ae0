"""Messages on their way to one topic: a bounded queue, and the task that empties it."""

import asyncio
import math
import threading
import time
from collections import deque
from collections.abc import Callable
from typing import NamedTuple

from aiokafka import AIOKafkaProducer

from stream_agent.client.connections import PATIENCE_SECONDS, writing
from stream_agent.client.link import Link, log
from stream_agent.client.wakeup import Wakeup

# Well below the ids that an experiment remembers, since a batch may be sent twice.
_BATCH_MESSAGES = 1000
_WARNING_SECONDS = 60


class Message(NamedTuple):
    experiment: str
    value: bytes
    is_moot: Callable[[], bool] | None = None
    """Asked when its turn comes. A moot message is not sent."""


class Outbox:
    """Any thread may `put`. When it is full, the oldest message that waits makes room."""

    def __init__(self, link: Link, capacity: int) -> None:
        self.link = link
        self.sent = self.dropped = 0
        self._capacity = capacity
        self._lock = threading.Lock()
        self._waiting: deque[Message] = deque()
        self._batch: list[Message] = []
        """Taken for sending, and kept until Kafka has acknowledged all of it."""
        self._put_count = self._put_before_batch = 0
        self._is_closed = False
        self._warned_at = -math.inf
        self._filled = Wakeup()
        self._progress = asyncio.Event()

    def __len__(self) -> int:
        with self._lock:
            return len(self._waiting) + len(self._batch)

    def put(self, message: Message) -> None:
        with self._lock:
            self._waiting.append(message)
            self._put_count += 1
            drops = self._is_closed or len(self._waiting) + len(self._batch) > self._capacity
            if drops:
                self._waiting.popleft()
                self.dropped += 1
        self._filled.set()
        if drops and time.monotonic() > self._warned_at + _WARNING_SECONDS:
            self._warn("the client is closed" if self._is_closed else "the buffer is full")

    async def run(self) -> None:
        # A client that never writes to the topic needs no connection for it, and no right to it.
        await self._filled.wait()
        await self.link.keep(self._session)

    async def flush(self) -> None:
        """Wait for the messages put so far. Under steady traffic the queue is never empty."""
        count = self._put_count
        while self._put_before_oldest() < count:
            self._progress.clear()
            await self._progress.wait()

    def close(self) -> None:
        with self._lock:
            self._is_closed = True
            left = sum(map(_matters, (*self._batch, *self._waiting)))
            self._waiting, self._batch = deque(), []
            self.dropped += left
        self._progress.set()
        if left:
            self._warn("the client closed before Kafka took them")

    async def _session(self) -> None:
        async with writing(self.link.options) as writer:
            while True:
                if batch := self._take():
                    async with asyncio.timeout(PATIENCE_SECONDS):
                        await self._send(writer, batch)
                    self.sent += len(batch)
                    self._batch = []
                self.link.working()
                self._progress.set()
                if not len(self):
                    await self._filled.wait()

    def _put_before_oldest(self) -> int:
        with self._lock:
            return self._put_before_batch if self._batch else self._put_count - len(self._waiting)

    def _take(self) -> list[Message]:
        with self._lock:
            self._batch = list(filter(_matters, self._batch))
            if not self._batch:
                self._put_before_batch = self._put_count - len(self._waiting)
            while self._waiting and len(self._batch) < _BATCH_MESSAGES:
                if _matters(message := self._waiting.popleft()):
                    self._batch.append(message)
            return self._batch

    async def _send(self, writer: AIOKafkaProducer, batch: list[Message]) -> None:
        link, receipts = self.link, []
        try:
            for experiment, value, _ in batch:
                # From any partition but its home, the worker has to forward it.
                partition = link.home_of(experiment) % len(link.partitions)
                receipts.append(
                    await writer.send(link.topic, value, experiment.encode(), partition)
                )
            for receipt in receipts:
                await receipt
        finally:
            for receipt in receipts:
                receipt.cancel()  # asyncio would log each failure that nobody has looked at.

    def _warn(self, why: str) -> None:
        self._warned_at = time.monotonic()
        log.warning("Dropped messages for %s (%d so far): %s", self.link.topic, self.dropped, why)


def _matters(message: Message) -> bool:
    return message.is_moot is None or not message.is_moot()
