"""Ends a policy's call that hangs, before it costs the worker its session.

A timer's signal interrupts Python code and most waits. The exception that its handler raises into
the call is, to the engine, one more fault of the policy, which is then set aside.
"""

import contextlib
import signal
from collections.abc import Iterator
from types import CodeType, FrameType

from stream_agent.engine.host import learner

_TICK_SECONDS = 0.25
_LEAST_SECONDS = 2.0
_SECOND_CHANCE_SECONDS = 0.5


class PolicyTimeout(Exception):
    """Not a TimeoutError, which a policy that waits for something may catch in order to retry."""


class _Watchdog:
    """It counts ticks, not time, so a process that was stopped as a whole is not taken to hang."""

    def __init__(self, seconds: float) -> None:
        self._seconds = seconds
        self._call: FrameType | None = None
        self._ticks = 0
        self._have_hung: set[CodeType] = set()

    def tick(self, _: int, frame: FrameType | None) -> None:
        calls = _policy_call(frame)
        self._ticks = self._ticks + 1 if calls and calls[0] is self._call else 0
        self._call = calls[0] if calls else None
        if not calls:
            return
        # Each experiment of a pattern, and each retry, would otherwise stall the rest in full.
        running = calls[-1].f_code
        seconds = _SECOND_CHANCE_SECONDS if running in self._have_hung else self._seconds
        if self._ticks * _TICK_SECONDS >= seconds:
            self._have_hung.add(running)
            raise PolicyTimeout(f"a call to the policy took over {seconds:.3g} s")


def _policy_call(frame: FrameType | None) -> list[FrameType]:
    """The frames under the innermost of the learner's, from the outside in, if it has one."""
    calls: list[FrameType] = []
    while frame is not None:
        if frame.f_globals is vars(learner):
            return calls[::-1]
        calls.append(frame)
        frame = frame.f_back
    return []


@contextlib.contextmanager
def ending_hung_policies(session_seconds: float) -> Iterator[None]:
    """Allow each call a third of the session. For the main thread only."""
    watchdog = _Watchdog(max(_LEAST_SECONDS, session_seconds / 3))
    handler = signal.signal(signal.SIGALRM, watchdog.tick)
    timer = signal.setitimer(signal.ITIMER_REAL, _TICK_SECONDS, _TICK_SECONDS)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_REAL, *timer)
        signal.signal(signal.SIGALRM, handler)
