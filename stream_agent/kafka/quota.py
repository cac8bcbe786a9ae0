"""What Kafka's quotas have asked of this process, and time limits that allow for it.

A broker answers a client that is over its quota at once, and then reads nothing from that
connection for the `throttle_time_ms` in the answer. A throttled fetch comes back empty.
"""

import asyncio
import contextlib
import math
import time
from collections.abc import AsyncIterator

from aiokafka import errors

_LEAST_FETCH_BYTES = 32 * 1024
_DOUBLING_SECONDS = 2.0
_LEAST_GAP_SECONDS, _MOST_GAP_SECONDS = 0.002, 0.5
_WIDER, _NARROWER = 1.25, 0.9
"""They balance when two requests in three are not throttled."""
_RECENT_SECONDS = 3.0
_LONGEST_WAIT_SECONDS = 300.0


class OverQuota(errors.KafkaError):  # type: ignore[misc]
    """Kafka answers, but throttles so much that the work did not end in time."""


class Throttling:
    """Its times are by the monotonic clock."""

    def __init__(self) -> None:
        self.until = -math.inf
        self.seconds = 0.0
        """How long some connection has been throttled, counted up to `until`."""
        self._bytes_until = self._next_turn = -math.inf
        self._gap = 0.0
        """The time between any two requests, while a quota on requests is felt."""

    def note(self, seconds: float, *, carries_records: bool) -> None:
        """Take the throttle of an answer. Only records can exceed a quota on bytes."""
        if not seconds:
            self._gap = self._gap * _NARROWER if self._gap > _LEAST_GAP_SECONDS else 0.0
            return
        self._hold(seconds)
        if carries_records:
            self._bytes_until = max(self._bytes_until, time.monotonic() + seconds)
        else:
            self._gap = min(max(self._gap, _LEAST_GAP_SECONDS) * _WIDER, _MOST_GAP_SECONDS)

    async def wait_for_turn(self) -> None:
        """Keep all the connections together within a quota on requests.

        Kafka throttles each for a second at most. So many of them can stay over the quota for
        good, and all that while every fetch is empty.
        """
        if self._gap:
            now = time.monotonic()
            turn = max(now, self._next_turn)
            self._next_turn = turn + self._gap
            self._hold(turn - now)
            await asyncio.sleep(turn - now)

    def _hold(self, seconds: float) -> None:
        now = time.monotonic()
        self.seconds += max(0.0, now + seconds - max(now, self.until))
        self.until = max(self.until, now + seconds)

    @property
    def is_recent(self) -> bool:
        return time.monotonic() < self.until + _RECENT_SECONDS

    @property
    def limits_requests(self) -> bool:
        """Whether the quota that is felt is one on requests."""
        return self._gap > 0

    def allowance(self, size: int) -> int:
        """How many of these bytes to fetch at a time: few after a throttle, then more and more.

        Kafka sends all of a fetch or nothing, so a large one can be refused for ever. And less
        input makes smaller commits. But under a quota on requests, few large fetches are best.
        """
        if self.limits_requests:
            return size
        doublings = min(max(0.0, time.monotonic() - self._bytes_until) / _DOUBLING_SECONDS, 32)
        return min(size, int(_LEAST_FETCH_BYTES * 2**doublings))


throttling = Throttling()
"""One for the process, as all its connections have the same user and client id."""


@contextlib.asynccontextmanager
async def patience(seconds: float, at_most: float = _LONGEST_WAIT_SECONDS) -> AsyncIterator[None]:
    """Like `asyncio.timeout`, but throttled time does not count. OverQuota ends it `at_most`."""
    loop, started = asyncio.get_running_loop(), time.monotonic()
    before = throttling.seconds - max(0.0, throttling.until - started)
    timer: asyncio.TimerHandle

    def look() -> None:
        nonlocal timer
        left = started + min(seconds + throttling.seconds - before, at_most) - time.monotonic()
        if left > 0:
            timer = loop.call_later(left, look)
        else:
            timeout.reschedule(loop.time())

    try:
        async with asyncio.timeout(None) as timeout:
            timer = loop.call_later(seconds, look)
            try:
                yield
            finally:
                timer.cancel()
    except TimeoutError:
        if timeout.expired() and seconds + throttling.seconds - before > at_most:
            raise OverQuota(f"throttled for {at_most:.0f} s; raise this client's quota") from None
        raise
