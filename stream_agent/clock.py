"""The clock, for the layers that may read it."""

import logging
import time

log = logging.getLogger(__name__)

_JUMP_MILLIS = 2000
_DOUBT_MILLIS = 60_000


def wall_clock() -> int:
    """Milliseconds since 1970."""
    return time.time_ns() // 1_000_000


class SteadyClock:
    """The wall clock, less its brief jumps ahead, which would expire pins and idle experiments.

    Through such a jump it follows the monotonic clock, until the jump has lasted long enough to be
    believed. A jump back is taken at once, as it is most often the end of one that was believed.
    """

    def __init__(self) -> None:
        self.jumps = 0
        self.setbacks = 0
        """How often `now` has gone back. A time noted before that may lie in the future."""
        self._offset = wall_clock() - _monotonic()
        self._ahead_since: int | None = None

    def now(self) -> int:
        elapsed, wall = _monotonic(), wall_clock()
        if _monotonic() - elapsed > _JUMP_MILLIS // 2:
            return self.now()  # The process was stopped between the two readings.
        ahead = wall - elapsed - self._offset
        if ahead > _JUMP_MILLIS:
            if self._ahead_since is None:
                self._ahead_since = elapsed
                self._warn("%d s ahead. That is believed only if it lasts a minute", ahead)
            if elapsed - self._ahead_since < _DOUBT_MILLIS:
                return elapsed + self._offset
            log.warning("The clock has stayed %d s ahead, and is now believed", ahead // 1000)
        elif ahead < -_JUMP_MILLIS:
            self.setbacks += 1
            self._warn("%d s back. Steps and pins go on from there", -ahead)
        elif self._ahead_since is not None:
            log.warning("The clock is right again")
        self._offset, self._ahead_since = wall - elapsed, None
        return wall

    def _warn(self, how: str, millis: int) -> None:
        self.jumps += 1
        log.warning("The clock has jumped %s", how % (millis // 1000))


def _monotonic() -> int:
    return time.monotonic_ns() // 1_000_000
