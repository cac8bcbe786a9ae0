"""Long computations share the event loop in short turns, first come first served.

Between turns the loop rests, so heartbeats, commits and probes go on however much work there is.
A mere yield would not do: a request takes many rounds of the loop, and would wait a turn in each.
"""

import asyncio
import time
from collections.abc import AsyncIterator, Callable, Iterable
from contextlib import asynccontextmanager
from dataclasses import dataclass, field
from functools import lru_cache
from typing import TypeVar

T = TypeVar("T")

_LONGEST_SECONDS = 0.04
_SHORTEST_SECONDS = 0.008
_ROUND_SECONDS = 0.2
"""When many wait, turns shrink so that all have had one in about this long."""
_UNBROKEN_SECONDS = 0.005
_REST_SECONDS = 0.001


@dataclass
class _Queue:
    lock: asyncio.Lock = field(default_factory=asyncio.Lock)
    length: int = 0
    worked: float = 0.0
    """Seconds of turns since the last rest."""


@lru_cache(maxsize=1)
def _queue_of(_: asyncio.AbstractEventLoop) -> _Queue:
    return _Queue()


@asynccontextmanager
async def turn() -> AsyncIterator[float]:
    """Wait for a turn, and give its length in seconds. The body must not await."""
    queue = _queue_of(asyncio.get_running_loop())
    queue.length += 1
    try:
        async with queue.lock:
            if queue.worked > _UNBROKEN_SECONDS:
                # After a turn that ran far over, there is more to catch up with.
                await asyncio.sleep(_REST_SECONDS * max(1.0, queue.worked / _LONGEST_SECONDS))
                queue.worked = 0.0
            started = time.monotonic()
            try:
                yield max(_SHORTEST_SECONDS, min(_LONGEST_SECONDS, _ROUND_SECONDS / queue.length))
            finally:
                queue.worked += time.monotonic() - started
    finally:
        queue.length -= 1


def time_limit(seconds: float) -> Callable[[], bool]:
    """A function that is true for this long."""
    clock = time.monotonic
    until = clock() + seconds
    return lambda: clock() < until


async def in_turns(items: Iterable[T]) -> list[T]:
    """All that a lazy iterable gives, however long it takes to give it."""
    given: list[T] = []
    remaining = iter(items)
    while True:
        async with turn() as seconds:
            has_time = time_limit(seconds)
            for item in remaining:
                given.append(item)
                if not has_time():
                    break
            else:
                return given
