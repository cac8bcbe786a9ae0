"""The newest decision of each experiment, in bounded memory."""

import asyncio
import math
import time
from collections import OrderedDict
from typing import Self
from weakref import WeakValueDictionary

from msgspec import Struct

from stream_agent.client.arguments import check_experiment
from stream_agent.client.published import Published
from stream_agent.client.wakeup import Wakeup

_MOST_WANTED = 10_000
_MOST_BYTES = 32 * 2**20
_ENTRY_BYTES = 200


class Entry(Struct, frozen=True):
    published: Published | None
    """None after a tombstone, or after a search that found nothing."""
    size: int
    overdue_at: float
    reading: int
    """The reading of the topic in which it was the newest."""


class DecisionCache:
    """Any thread may call the first four methods. The rest belong to the event loop.

    When it is full, it forgets the experiments that have been neither asked for nor decided for the
    longest. One that is wanted again is looked for in the topic.
    """

    def __init__(self) -> None:
        self.wanted: dict[str, None] = {}
        """Asked for, and perhaps further back in the topic than it has been read."""
        self.wants = Wakeup()
        self.is_whole = True
        """It holds every experiment of the offsets that have been read."""
        self._entries: OrderedDict[str, Entry] = OrderedDict()
        self._used: set[str] = set()
        self._bytes = 0
        self._reading = 0
        self._changes: WeakValueDictionary[str, asyncio.Event] = WeakValueDictionary()

    def get(self, experiment: str) -> Entry | None:
        """One from before a gap in the reading is still given, until the newest is found."""
        entry = self._entries.get(experiment)
        if entry is None or entry.reading != self._reading:
            self._want(experiment)
        if entry is not None:
            self._used.add(experiment)
        return entry

    def peek(self, experiment: str) -> Published | None:
        entry = self._entries.get(experiment)
        return None if entry is None else entry.published

    def overdue(self) -> list[str]:
        """The experiments in use whose next decision should long have come."""
        now, entries = time.monotonic(), self._entries
        used = self._used.copy()
        return sorted(name for name in used if (e := entries.get(name)) and e.overdue_at < now)

    def inherit(self, parent: Self) -> None:
        self._entries, self._bytes = parent._entries.copy(), parent._bytes
        self._reading = parent._reading + 1

    def knows(self, experiment: str) -> bool:
        entry = self._entries.get(experiment)
        return entry is not None and entry.reading == self._reading

    def post(
        self, experiment: str, published: Published | None, size: int = 0, *, is_fresh: bool = False
    ) -> None:
        overdue_at = published.overdue_at(is_fresh=is_fresh) if published else math.inf
        entry = Entry(published, size + _ENTRY_BYTES, overdue_at, self._reading)
        former = self._entries.get(experiment)
        self._bytes += entry.size - (former.size if former else 0)
        self._entries[experiment] = entry
        self._entries.move_to_end(experiment)
        if experiment in self.wanted:
            del self.wanted[experiment]
            self._used.add(experiment)
        while self._bytes > _MOST_BYTES:
            self._forget_one()
        if change := self._changes.pop(experiment, None):
            change.set()

    def doubt_all(self) -> None:
        """A new reading begins, after a gap in which any experiment may have gone on."""
        self._reading += 1
        self.is_whole = True

    def wake_all(self) -> None:
        for change in list(self._changes.values()):
            change.set()

    async def change(self, experiment: str) -> None:
        """Wait for news of the experiment, or for `wake_all`."""
        await self._changes.setdefault(experiment, asyncio.Event()).wait()

    def _forget_one(self) -> None:
        oldest = next(iter(self._entries))
        if oldest in self._used:
            self._used.discard(oldest)
            self._entries.move_to_end(oldest)
        else:
            self.is_whole &= not self.knows(oldest)
            self._bytes -= self._entries.pop(oldest).size

    def _want(self, experiment: str) -> None:
        if experiment not in self.wanted:
            check_experiment(experiment)
            if len(self.wanted) < _MOST_WANTED:
                self.wanted[experiment] = None
                self.wants.set()
