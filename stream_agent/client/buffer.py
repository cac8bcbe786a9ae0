"""The one place where a message is held, from its report until it is accounted for."""

import logging
import threading
from collections import deque
from collections.abc import Callable, Hashable, Iterable
from typing import NamedTuple

from msgspec import Struct

from stream_agent.client.log_limit import LogLimit
from stream_agent.client.wakeup import Wakeup

log = logging.getLogger("stream_agent.client")

BATCH_MESSAGES = 1000
_BATCH_BYTES = 256 * 1024


class Message(Struct):
    experiment: str
    value: bytes
    is_moot: Callable[[], bool] | None = None
    """Asked when its turn comes. A moot message is left out."""
    timestamp: int | None = None
    likeness: Hashable = None
    """While it waits, later ones with the same likeness are folded into it."""
    tally: Callable[[int], bytes] | None = None
    """Its value once it stands for so many."""
    count: int = 1
    may_wait: bool = False
    """No decision is waiting for it."""
    number: int = 0
    """Its place among all that were put, from 1."""

    @property
    def matters(self) -> bool:
        return self.is_moot is None or not self.is_moot()


class Counts(NamedTuple):
    """Everything that was put, folded or left out is in exactly one of these."""

    buffered: int
    sent: int
    dropped: int
    left_out: int


class Buffer:
    """Any thread may fill it, and one sender empties it. When it is full, the oldest makes room."""

    def __init__(self, what: str, capacity: int) -> None:
        self.filled, self.hurried = Wakeup(), Wakeup()
        self.newest = 0
        """The number of the last message."""
        self._what, self._capacity = what, capacity
        self._lock = threading.Lock()
        self._waiting: deque[Message] = deque()
        self._foldable: dict[Hashable, Message] = {}
        self._batch: dict[int, Message] = {}
        """Taken for sending, by number. They may have arrived, so they neither grow nor go."""
        self._few = min(capacity // 2, BATCH_MESSAGES)
        self._urgent = self._buffered = self._sent = self._dropped = self._left_out = 0
        self._is_closed = False
        self._warnings = LogLimit()

    def __len__(self) -> int:
        return self._buffered

    def counts(self) -> Counts:
        with self._lock:
            return Counts(self._buffered, self._sent, self._dropped, self._left_out)

    def holds_up_to(self, number: int) -> bool:
        """Whether the message of this number, or an earlier one, is still held."""
        with self._lock:
            oldest = next(iter(self._batch.values() or self._waiting), None)
        return oldest is not None and oldest.number <= number

    @property
    def may_linger(self) -> bool:
        """Whether it holds only a few messages, and all of them may wait."""
        return not self._urgent and 0 < len(self._waiting) < self._few

    def put(self, message: Message) -> None:
        with self._lock:
            message.number = self.newest = self.newest + 1
            self._waiting.append(message)
            self._buffered += message.count
            self._urgent += not message.may_wait
            if message.likeness is not None:
                self._foldable[message.likeness] = message
            is_over = self._is_closed or len(self._waiting) + len(self._batch) > self._capacity
            has_lost = is_over and self._give_up(self._pop())
        self.filled.set()
        if not message.may_wait or len(self._waiting) >= self._few:
            self.hurried.set()
        if has_lost:
            self._warn("the client is closed" if self._is_closed else "the buffer is full")

    def fold(self, likeness: Hashable) -> bool:
        """Add one to the waiting message of this likeness, if there is one."""
        with self._lock:
            if (message := self._foldable.get(likeness)) is not None:
                message.count += 1
                self._buffered += 1
        return message is not None

    def leave_out(self, count: int) -> None:
        """Count some that need no message."""
        with self._lock:
            self._left_out += count

    def take(self) -> list[Message]:
        """What is unsettled of the last batch, less what is moot by now, or else a new batch."""
        with self._lock:
            batch, size = self._batch, 0
            for message in [each for each in batch.values() if not each.matters]:
                self._give_up(batch.pop(message.number))
            if not batch:
                while self._waiting and len(batch) < BATCH_MESSAGES and size < _BATCH_BYTES:
                    if not (message := self._pop()).matters:
                        self._give_up(message)
                        continue
                    if message.tally and message.count > 1:
                        message.value = message.tally(message.count)
                    batch[message.number] = message
                    size += len(message.value)
            return list(batch.values())

    def sent(self, messages: Iterable[Message]) -> None:
        with self._lock:
            count = sum(self._batch.pop(message.number).count for message in messages)
            self._buffered -= count
            self._sent += count

    def refused(self, message: Message, why: str) -> None:
        with self._lock:
            has_lost = self._give_up(self._batch.pop(message.number))
        if has_lost:
            self._warn(why)

    def close(self) -> None:
        """Drop what is held, and whatever comes later. The sender must have stopped."""
        with self._lock:
            self._is_closed = True
            losses = sum(map(self._give_up, (*self._batch.values(), *self._waiting)))
            self._waiting, self._foldable, self._batch = deque(), {}, {}
        if losses:
            self._warnings = LogLimit()
            self._warn("the client closed before they were sent")

    def _pop(self) -> Message:
        message = self._waiting.popleft()
        self._urgent -= not message.may_wait
        if message.likeness is not None:
            self._foldable.pop(message.likeness, None)
        return message

    def _give_up(self, message: Message) -> bool:
        """Account for one that will not be sent. Returns whether that is a loss."""
        self._buffered -= message.count
        if matters := message.matters:
            self._dropped += message.count
        else:
            self._left_out += message.count
        return matters

    def _warn(self, why: str) -> None:
        if self._warnings.allows():
            log.warning("Dropped messages for %s (%d so far): %s", self._what, self._dropped, why)
