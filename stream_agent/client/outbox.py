"""Messages on their way to one topic: a bounded queue, and the task that empties it.

A message counts once however often it is sent. Each carries this sender's name and a number, and
the worker skips a number that is not above the last from its partition. That is safe because a
batch keeps its numbers and partitions, and the next batch waits until Kafka has all of this one.
"""

import asyncio
import math
import secrets
import threading
import time
from collections import deque
from collections.abc import Callable, Hashable
from contextlib import suppress

from aiokafka.errors import InvalidTimestampError
from msgspec import Struct

from stream_agent.client.brokers import Outgoing, Topic
from stream_agent.client.link import Link, log
from stream_agent.client.wakeup import Wakeup
from stream_agent.protocol.records import SENDER_HEADER

# Well below the ids that an experiment remembers, for workers that know no sender's number.
_BATCH_MESSAGES = 1000
_BATCH_BYTES = 256 * 1024
_LINGER_SECONDS = 0.05
_WARNING_SECONDS = 60


class Message(Struct):
    experiment: str
    value: bytes | Callable[[int], bytes]
    """For one that can be folded, a function of how many it stands for."""
    is_moot: Callable[[], bool] | None = None
    """Asked when its turn comes. A moot message is not sent."""
    timestamp: int | None = None
    likeness: Hashable = None
    """While it waits, later ones with the same likeness are folded into it."""
    count: int = 1

    @property
    def matters(self) -> bool:
        return self.is_moot is None or not self.is_moot()


class _Numbered(Struct):
    message: Message
    partition: int
    record: Outgoing


class Outbox:
    """Any thread may `put` and `fold`. When it is full, the oldest that waits makes room."""

    def __init__(self, link: Link, capacity: int) -> None:
        self.link = link
        self.sent = self.dropped = 0
        self._capacity = capacity
        self._linger_below = min(capacity, _BATCH_MESSAGES) / 2
        self._lock = threading.Lock()
        self._waiting: deque[Message] = deque()
        self._foldable: dict[Hashable, Message] = {}
        self._batch: list[_Numbered] = []
        """Taken for sending, and kept until Kafka has acknowledged all of it."""
        self._unsent = 0
        self._put_count = self._put_before_batch = 0
        self._sender, self._number = b"", 0
        self._is_closed = False
        self._warned_at = -math.inf
        self._filled, self._hurried = Wakeup(), Wakeup()
        self._progress = asyncio.Event()

    def __len__(self) -> int:
        """How many were put or folded, and are neither sent nor dropped."""
        return self._unsent

    def fold(self, likeness: Hashable) -> bool:
        """Add one to the waiting message of this likeness, if there is one."""
        with self._lock:
            if (message := self._foldable.get(likeness)) is not None:
                message.count += 1
                self._unsent += 1
        return message is not None

    def put(self, message: Message) -> None:
        with self._lock:
            self._waiting.append(message)
            self._put_count += 1
            self._unsent += 1
            if message.likeness is not None:
                self._foldable[message.likeness] = message
            drops = self._is_closed or len(self._waiting) + len(self._batch) > self._capacity
            if drops:
                count = self._pop().count
                self._unsent -= count
                self.dropped += count
        self._filled.set()
        if message.likeness is None:
            self._hurried.set()
        if drops and time.monotonic() > self._warned_at + _WARNING_SECONDS:
            self._warn("the client is closed" if self._is_closed else "the buffer is full")

    async def run(self) -> None:
        # Named only now, because the client may have been made before a fork.
        self._sender = secrets.token_urlsafe(12).encode()
        # A client that never writes to the topic needs no connection for it, and no right to it.
        await self._filled.wait()
        await self.link.keep(self._session)

    async def flush(self) -> None:
        """Wait for the messages put so far. Under steady traffic the queue is never empty."""
        count = self._put_count
        self._hurried.set()
        while self._put_before_oldest() < count:
            self._progress.clear()
            await self._progress.wait()

    def close(self) -> None:
        with self._lock:
            self._is_closed = True
            unsent = *(each.message for each in self._batch), *self._waiting
            left = sum(message.count for message in unsent if message.matters)
            self._waiting, self._foldable, self._batch, self._unsent = deque(), {}, [], 0
            self.dropped += left
        self._progress.set()
        if left:
            self._warn("the client closed before Kafka took them")

    async def _session(self, topic: Topic) -> None:
        while True:
            if batch := self._take(len(topic.partitions)):
                await _send(topic, batch)
                count = sum(each.message.count for each in batch)
                with self._lock:
                    self._batch = []
                    self._unsent -= count
                    self.sent += count
            self.link.working()
            self._progress.set()
            if not self._waiting:
                await self._filled.wait()
            # Tallies wait a moment to grow. Anything else goes at once, and takes them along.
            if 0 < len(self._foldable) == len(self._waiting) < self._linger_below:
                with suppress(TimeoutError):
                    await asyncio.wait_for(self._hurried.wait(), _LINGER_SECONDS)

    def _put_before_oldest(self) -> int:
        with self._lock:
            return self._put_before_batch if self._batch else self._put_count - len(self._waiting)

    def _take(self, partitions: int) -> list[_Numbered]:
        """The batch that failed, less what is moot by now, or else a new one."""
        with self._lock:
            kept = [each for each in self._batch if each.message.matters]
            self._unsent -= len(self._batch) - len(kept)
            self._batch, size = kept, 0
            if not kept:
                self._put_before_batch = self._put_count - len(self._waiting)
                while self._waiting and len(kept) < _BATCH_MESSAGES and size < _BATCH_BYTES:
                    if (message := self._pop()).matters:
                        kept.append(self._numbered(message, partitions))
                        size += len(kept[-1].record.value)
                    else:
                        self._unsent -= 1
            return kept

    def _pop(self) -> Message:
        message = self._waiting.popleft()
        if message.likeness is not None:
            self._foldable.pop(message.likeness, None)
        return message

    def _numbered(self, message: Message, partitions: int) -> _Numbered:
        self._number += 1
        value = message.value if isinstance(message.value, bytes) else message.value(message.count)
        headers = [(SENDER_HEADER, b"%s %d" % (self._sender, self._number))]
        record = Outgoing(message.timestamp, message.experiment.encode(), value, headers)
        # From any partition but its home, the worker has to forward it.
        return _Numbered(message, self.link.home_of(message.experiment) % partitions, record)

    def _warn(self, why: str) -> None:
        self._warned_at = time.monotonic()
        log.warning("Dropped messages for %s (%d so far): %s", self.link.topic, self.dropped, why)


async def _send(topic: Topic, batch: list[_Numbered]) -> None:
    records: dict[int, list[Outgoing]] = {}
    for each in batch:
        # The topic may have been made anew with fewer partitions.
        records.setdefault(each.partition % len(topic.partitions), []).append(each.record)
    try:
        await topic.produce(records)
    except* InvalidTimestampError:
        # A topic may take only recent times, and these would hold up all that follows for ever.
        for each in batch:
            each.record = each.record._replace(timestamp=None)
        raise
