"""Requests that wait for their decisions."""

import asyncio
import time
from collections.abc import Callable
from dataclasses import dataclass

from stream_agent.client.buffer import Message, log
from stream_agent.client.outbox import Outbox
from stream_agent.client.published import Published

_SILENCE_SECONDS = 2
_TRIAL_SECONDS = 1
_MOST_SILENCES = 10_000
_MOST_ABANDONED = 10_000


@dataclass
class _Silence:
    """An experiment's requests have timed out, with no answer to anyone, from `since` on."""

    since: float
    skip_until: float = 0.0


class Requests:
    """Belongs to the event loop. `on_unplayed` is shown each answer that came too late."""

    def __init__(self, outbox: Outbox, on_unplayed: Callable[[Published], None]) -> None:
        self.outbox = outbox
        self._on_unplayed = on_unplayed
        self._abandoned: dict[tuple[str, str], None] = {}
        self._waiting: dict[tuple[str, str], set[asyncio.Future[Published | None]]] = {}
        self._silences: dict[str, _Silence] = {}

    @property
    def fault(self) -> str | None:
        now = time.monotonic()
        for experiment, silence in self._silences.copy().items():
            if now < silence.skip_until + _TRIAL_SECONDS:
                return _no_answers(experiment)
        return None

    async def ask(
        self, experiment: str, request_id: str, value: bytes, timeout: float
    ) -> Published | None:
        """The decision, or None if it does not come in time or no answer is to be expected."""
        if self.outbox.link.fault or self._skips(experiment):
            return None
        key = experiment, request_id
        self._abandoned.pop(key, None)
        answer: asyncio.Future[Published | None] = asyncio.get_running_loop().create_future()
        self._waiting.setdefault(key, set()).add(answer)
        # Sent late, it would open a step that nobody plays.
        self.outbox.buffer.put(Message(experiment, value, is_moot=answer.done))
        try:
            async with asyncio.timeout(timeout):
                return await answer
        except TimeoutError:
            self._timed_out(experiment)
            return None
        finally:
            self._waiting[key].remove(answer)
            if not self._waiting[key]:
                del self._waiting[key]
                if answer.cancelled():
                    self._abandon(key)

    def answer(self, decision: Published) -> None:
        key = decision.experiment, str(decision.request_id)
        self._silences.pop(decision.experiment, None)
        for answer in self._waiting.get(key, ()):
            if not answer.done():
                answer.set_result(decision)
        if key in self._abandoned:
            del self._abandoned[key]
            self._on_unplayed(decision)

    def give_up(self) -> None:
        for answers in self._waiting.values():
            for answer in answers:
                if not answer.done():
                    answer.set_result(None)

    def _abandon(self, key: tuple[str, str]) -> None:
        self._abandoned[key] = None
        if len(self._abandoned) > _MOST_ABANDONED:
            del self._abandoned[next(iter(self._abandoned))]

    def _skips(self, experiment: str) -> bool:
        """While the agent is silent, one request a second tries it, and the rest do not wait."""
        silence, now = self._silences.get(experiment), time.monotonic()
        if silence is None or now > silence.skip_until + _TRIAL_SECONDS:
            return False
        if now < silence.skip_until:
            return True
        silence.skip_until = now + _TRIAL_SECONDS
        return False

    def _timed_out(self, experiment: str) -> None:
        now = time.monotonic()
        if len(self._silences) >= _MOST_SILENCES:
            self._silences.clear()
        silence = self._silences.setdefault(experiment, _Silence(now))
        if now >= silence.since + _SILENCE_SECONDS:
            if not silence.skip_until:
                log.warning("%s", _no_answers(experiment))
            silence.skip_until = now + _TRIAL_SECONDS


def _no_answers(experiment: str) -> str:
    return f"requests for {experiment!r} get no answer; no worker runs, or it rejects them"
