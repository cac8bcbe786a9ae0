"""The transport within a process. It decides when the engine runs and when its state is saved.

Rewards wait in the client's buffer for a moment, as they do on the way to Kafka, unless they may
end a step. What is due is done by a thread or, with a clock of the caller's, by each call.
"""

import asyncio
import math
import os
import secrets
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future, wait
from pathlib import Path
from random import Random
from typing import Any
from weakref import WeakSet

import msgspec

from stream_agent.client import exits
from stream_agent.client.arguments import check_experiment
from stream_agent.client.decision import Decision
from stream_agent.client.published import Published
from stream_agent.client.rewards import Result, Rewards, count_of
from stream_agent.client.transport import Health, Transport
from stream_agent.clock import SteadyClock
from stream_agent.config.file import Config
from stream_agent.embedded.host import Host
from stream_agent.errors import StateError, UserError
from stream_agent.protocol.names import quoted
from stream_agent.summary import summarize

_LINGER_MILLIS = 50
_MOST_WAITING = 2000
_SAVE_SECONDS = 0.5
_LAST_SECOND = 253_402_300_799
"""Of the year 9999, past which a time cannot be written."""


class InProcess(Transport):
    """With `blocks`, its coroutines hold up their thread and never suspend."""

    def __init__(
        self,
        config: Config,
        state: Path | None,
        clock: Callable[[], float] | None,
        seed: int | None,
        *,
        blocks: bool,
    ) -> None:
        self._clock, self._blocks, self._steady = clock, blocks, SteadyClock()
        self._now = self._read_clock()
        self._host = host = Host(config, state, self._now)
        self._lock, self._published = host.lock, host.published
        self.secret = host.storage.secret if host.storage else secrets.token_bytes(32)
        # By the steps too, so that an agent which is opened again does not repeat its draws.
        steps = sum(each.state.step for each in host.core.roster.active.values())
        self._random = Random(f"{seed} {steps}" if clock or seed is not None else None)
        super().__init__(self._random)
        self._rewards = Rewards(host.buffer, self._published.get, self._read_clock)
        self._rooms: dict[str, float] = {}
        """For each experiment with rewards that wait, how many more may."""
        self._waiting = 0
        self._due_at: float = 0
        self._save_at = time.monotonic() + _SAVE_SECONDS
        self._is_closed = self.is_inherited = False
        self._changed: Future[None] | None = None
        self._wakeup = threading.Event()
        self._thread: threading.Thread | None = None
        _all.add(self)
        if clock is None:
            self._thread = threading.Thread(target=self._run, name="stream-agent", daemon=True)
            self._thread.start()
        if self._thread or state:
            exits.close_at_exit(self._close)

    # Calls that do not wait

    def newest(self, experiment: str) -> tuple[Published | None, bool]:
        self._enter()
        if (published := self._published.get(experiment)) is None:
            check_experiment(experiment)
        return published, False

    def peek(self, experiment: str) -> Published | None:
        return self._published.get(experiment)

    def report(self, decision: Decision[Any], result: Result, name: str | None) -> None:
        self._enter()
        experiment, rooms = decision.experiment, self._rooms
        with self._lock:
            if (room := rooms.get(experiment)) is None:
                check_experiment(experiment)
                room = self._host.room_for(experiment)
                if not rooms:
                    self._due_at = min(self._due_at, self._now + _LINGER_MILLIS)
            self._rewards.report(decision, result, name)
            rooms[experiment] = room = room - (1 if type(result) is float else count_of(result))
            self._waiting += 1
            if room < 0 or self._waiting >= _MOST_WAITING:
                self._catch_up()

    def new_request_id(self) -> str:
        return f"{self._random.getrandbits(96):024x}"

    def health(self) -> Health:
        self._enter()
        host, counts = self._host, self._host.buffer.counts()
        fault = host.storage.fault if host.storage else None
        if self._thread and not self._thread.is_alive():
            fault = "the agent's thread has failed, so no step ends and nothing is saved"
        return Health(
            connected=not self._is_closed,
            fault="the client is closed" if self._is_closed else fault,
            defaults=self.defaults,
            rewards_buffered=counts.buffered,
            rewards_sent=counts.sent,
            rewards_dropped=counts.dropped,
            rewards_left_out=counts.left_out,
            rewards_rejected=host.rejected,
        )

    def summary(self, name: str) -> dict[str, Any]:
        self._enter()
        with self._lock:
            self._catch_up()
            if (experiment := self._host.core.roster.find(name)) is None:
                raise UserError(f"the agent has no experiment {quoted(name)}")
            summary = {"retired": experiment.state.retired} | summarize(experiment)
            return msgspec.json.decode(msgspec.json.encode(summary), type=dict[str, Any])

    def order(self, value: bytes) -> None:
        self._enter()
        with self._lock:
            if self._is_closed:
                raise UserError("the agent is closed")
            self._catch_up()
            refusal = self._host.order(value, self._now)
            self._plan()
        if refusal:
            raise UserError(f"refused: {refusal}")

    # Calls that may wait

    async def start(self, timeout: float) -> None:
        self._enter()

    async def ask(
        self, experiment: str, request_id: str, value: bytes, timeout: float
    ) -> Published | None:
        self._enter()
        with self._lock:
            if self._is_closed:
                return None
            self._catch_up()
            answer = self._host.request(value, self._now)
            self._plan()
        return answer

    async def wait_until(self, experiment: str, holds: Callable[[], bool], timeout: float) -> None:
        """The caller's clock does not move during a call, so then there is nothing to wait for."""
        if self._thread:
            await self._until(holds, timeout)

    async def flush(self, timeout: float) -> bool:
        self._enter()
        with self._lock:
            self._catch_up()
            if (storage := self._host.storage) is None:
                return True
            noted = storage.noted
        if self._thread:
            self._save_at = 0
            self._wakeup.set()
            await self._until(lambda: storage.saved >= noted, timeout)
        elif not self._is_closed:
            self._save()
        return storage.saved >= noted

    async def close(self, timeout: float) -> None:
        if self._blocks or self._clock:
            self._close()
        else:
            await asyncio.to_thread(self._close)

    async def _until(self, holds: Callable[[], bool], timeout: float) -> None:
        deadline = time.monotonic() + timeout
        while True:
            self._enter()
            with self._lock:
                if holds() or self._is_closed or (left := deadline - time.monotonic()) <= 0:
                    return
                changed = self._changed = self._changed or Future()
            if self._blocks:
                wait([changed], min(left, _SAVE_SECONDS))
            else:
                await asyncio.wait([asyncio.wrap_future(changed)], timeout=min(left, _SAVE_SECONDS))

    def _close(self) -> None:
        """Raises StateError if the last changes cannot be saved."""
        if self.is_inherited:
            return
        with self._lock:
            if self._is_closed:
                return
            if self._rooms:
                self._host.take_rewards(self._now)
            self._is_closed = True
            self._host.buffer.close()
            self._tell()
        exits.forget(self._close)
        self._wakeup.set()
        if self._thread:
            self._thread.join()
        if storage := self._host.storage:
            try:
                storage.save(whole=True, is_last=True)
            finally:
                storage.release()

    # Time

    def _enter(self) -> None:
        """Every call begins so."""
        if self.is_inherited:
            raise UserError(
                "an embedded agent belongs to the process that opened it. Open it after the fork, "
                "or let the processes share one through `stream-agent serve --embedded`"
            )
        if self._clock is not None:
            with self._lock:
                now = self._read_clock()
                if self._now <= now < self._due_at:
                    self._now = now
                else:
                    self._advance(now)
            if self._host.storage and time.monotonic() >= self._save_at and not self._is_closed:
                self._save()

    def _read_clock(self) -> int:
        if self._clock is None:
            return self._steady.now()
        seconds = self._clock()
        try:
            if 0 <= seconds <= _LAST_SECOND:
                return round(seconds * 1000)
        except TypeError:
            pass
        raise UserError(f"the clock must give seconds since 1970, not {quoted(seconds)}")

    def _catch_up(self) -> None:
        if self._clock is None:
            self._now = self._steady.now()
        self._advance(self._now)

    def _advance(self, now: int) -> None:
        """The rewards that wait came before whatever has fallen due since."""
        if not self._is_closed:
            host = self._host
            if self._rooms:
                due = host.core.due_at()
                latest = self._now if due is None else min(self._now, due - 1)
                host.take_rewards(max(latest, min(host.core.now, self._now)))
            if now != host.core.now:
                host.advance(now)
        self._now, self._waiting = now, 0
        self._rooms.clear()
        self._plan()

    def _plan(self) -> None:
        due = self._host.core.due_at()
        self._due_at = math.inf if due is None else due
        self._tell()

    def _tell(self) -> None:
        if self._changed is not None:
            self._changed.set_result(None)
            self._changed = None

    def _save(self) -> None:
        self._save_at = time.monotonic() + _SAVE_SECONDS
        if storage := self._host.storage:
            try:
                storage.save()
            except StateError as error:
                self._host.warn("disk", f"{error}; going on in memory, and trying again")

    def _run(self) -> None:
        while not self._is_closed:
            self._wakeup.clear()
            with self._lock:
                self._catch_up()
            if time.monotonic() >= self._save_at:
                self._save()
            with self._lock:
                self._tell()
            # It looks for rewards by itself, as waking it would cost each caller a system call.
            self._wakeup.wait(max(0, min(_LINGER_MILLIS, self._due_at - self._now)) / 1000)


def _disown_all() -> None:
    for transport in _all:
        transport.is_inherited = True


_all: WeakSet[InProcess] = WeakSet()
os.register_at_fork(after_in_child=_disown_all)
