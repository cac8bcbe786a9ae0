"""The transport over Kafka. No fault of Kafka's reaches its caller."""

import asyncio
import copy
import os
import secrets
import time
from collections.abc import Callable, Iterable
from concurrent.futures import wait
from contextlib import suppress
from functools import partial
from random import Random
from typing import Any, Self

from stream_agent.client import exits, loops
from stream_agent.client.buffer import Buffer, Message, log
from stream_agent.client.cache import DecisionCache
from stream_agent.client.decision import Decision
from stream_agent.client.follower import Follower
from stream_agent.client.link import Link
from stream_agent.client.log_limit import LogLimit
from stream_agent.client.outbox import Outbox
from stream_agent.client.published import Published
from stream_agent.client.requests import Requests
from stream_agent.client.rewards import Result, Rewards
from stream_agent.client.transport import Health, Transport
from stream_agent.config.kafka import kafka_config
from stream_agent.errors import UserError
from stream_agent.kafka.connection import TokenProvider, connection_options
from stream_agent.kafka.tasks import end_tasks
from stream_agent.kafka.topics import Topics

MAX_BUFFERED = 100_000
_MOST_UNSENT_REQUESTS = 100_000
_CLOSE_SECONDS, _EXIT_SECONDS = 5, 6
# Longer than the pause between two tries to read the decisions, and shorter than `close` waits.
_LOOK_UP_SECONDS = 3


class KafkaTransport(Transport):
    def __init__(
        self,
        bootstrap_servers: str | list[str] | None,
        experiments: Iterable[str],
        max_buffered: int,
        kafka: dict[str, Any],
    ) -> None:
        if max_buffered < 1:
            raise UserError("`max_buffered` must be 1 or more")
        if bootstrap_servers is not None:
            kafka["bootstrap_servers"] = bootstrap_servers
        self._config = kafka_config(kafka, os.environ)
        self._options = connection_options(self._config)
        self._experiments = [experiments] if isinstance(experiments, str) else list(experiments)
        self._max_buffered = max_buffered
        self._is_hosted = False
        """A blocking client runs it and closes it."""
        self._assemble()

    def _assemble(self) -> None:
        super().__init__(Random())
        topics, link = Topics(self._config), partial(Link, self._config, self._options)
        self._cache = DecisionCache()
        self._link = link(topics.decisions)
        self._buffer = Buffer(topics.rewards, self._max_buffered)
        self._rewards = Rewards(self._buffer, self._cache.peek, lambda: time.time_ns() // 1_000_000)
        self._outbox = Outbox(link(topics.rewards), self._buffer, self._look_up, self._packs_go_to)
        self._requests = Requests(
            Outbox(link(topics.requests), Buffer(topics.requests, _MOST_UNSENT_REQUESTS)),
            on_unplayed=lambda late: self.report(late.answer(), None, None),
        )
        self._follower = Follower(self._link, self._cache, self._requests.answer)
        self._tasks: list[asyncio.Task[None]] = []
        self._process = os.getpid()
        self._is_closed = False
        self._warnings = LogLimit()
        for experiment in self._experiments:
            self._cache.get(experiment)

    def successor(self) -> Self:
        """One for a blocking client to run in this process."""
        successor = copy.copy(self)
        successor._is_hosted = True
        successor._renew()
        return successor

    def _renew(self) -> None:
        """Keep only the settings and the decisions. The rest is another process's."""
        if self._config.uses_oauth:  # Its lock may have been held at the moment of the fork.
            provider = TokenProvider(self._config)
            self._options = self._options | {"sasl_oauth_token_provider": provider}
        known = self._cache
        self._assemble()
        self._cache.inherit(known)

    async def start(self, timeout: float) -> None:
        if not self._is_closed:
            self._run()
            with suppress(TimeoutError):
                await asyncio.wait_for(self._follower.settled.wait(), timeout)

    async def close(self, timeout: float) -> None:
        if self._is_closed:
            return
        self._leave_parent()
        try:
            # Other tasks and threads may still be reporting their last rewards.
            deadline = time.monotonic() + timeout
            while len(self._buffer) and (left := deadline - time.monotonic()) > 0:
                await self.flush(left)
        finally:
            self._is_closed = True
            self._requests.give_up()
            self._cache.wake_all()
            self._follower.settled.set()
            try:
                if self._is_running():
                    await end_tasks(lambda: self._tasks)
            finally:
                self._outbox.close()
                exits.forget(self._close_at_exit)

    async def flush(self, timeout: float) -> bool:
        self._leave_parent()
        if len(self._buffer):
            self._run()
            try:
                async with asyncio.timeout(timeout):
                    await self._outbox.flush()
            except TimeoutError:
                return False
        return True

    def newest(self, experiment: str) -> tuple[Published | None, bool]:
        if (entry := self._cache.get(experiment)) is None:
            return None, False
        if is_overdue := entry.overdue_at < time.monotonic():
            self._warn_overdue(experiment)
        return entry.published, is_overdue

    def peek(self, experiment: str) -> Published | None:
        return self._cache.peek(experiment)

    async def wait_until(self, experiment: str, holds: Callable[[], bool], timeout: float) -> None:
        if not self._is_closed:
            self._run()
            with suppress(TimeoutError):
                async with asyncio.timeout(timeout):
                    while not holds() and not self._is_closed:
                        await self._cache.change(experiment)

    def new_request_id(self) -> str:
        return secrets.token_hex(12)

    async def ask(
        self, experiment: str, request_id: str, value: bytes, timeout: float
    ) -> Published | None:
        self._run()
        if self._is_closed or self._link.fault:
            return None
        return await self._requests.ask(experiment, request_id, value, timeout)

    def health(self) -> Health:
        links = self._link, self._outbox.link, self._requests.outbox.link
        fault = next((link.fault for link in links if link.fault), self._requests.fault)
        if fault is None and (overdue := self._cache.overdue()):
            fault = _overdue(overdue[0])
        counts = self._buffer.counts()
        return Health(
            connected=self._link.is_up and not self._is_closed,
            fault="the client is closed" if self._is_closed else fault,
            defaults=self.defaults,
            rewards_buffered=counts.buffered,
            rewards_sent=counts.sent,
            rewards_dropped=counts.dropped,
            rewards_left_out=counts.left_out,
        )

    def report(self, decision: Decision[Any], result: Result, name: str | None) -> None:
        if not self._is_hosted:
            self._leave_parent()
            if not (self._is_running() or self._is_closed):
                exits.close_at_exit(self._close_at_exit)
                with suppress(RuntimeError):  # No loop runs here. It waits for one, or the exit.
                    self._run()
        if decision.step is None:  # A process that has only a token has yet to look for it.
            self._cache.get(decision.experiment)
        self._rewards.report(decision, result, name)

    def _packs_go_to(self, experiment: str) -> int | None:
        published = self._cache.peek(experiment)
        return published.packs_go_to if published and self._cache.knows(experiment) else None

    async def _look_up(self, batch: list[Message], connected_for: float) -> None:
        """Give the search for their experiments a moment to show which of these are moot.

        If it finds no decision they must go: a pattern's experiment begins with its first event.
        """
        cache = self._cache
        times = {each.experiment: each.timestamp for each in batch if each.timestamp}
        if not times:
            return
        waited = min(connected_for, max(0, time.time() - max(times.values()) / 1000))
        with suppress(TimeoutError):
            async with asyncio.timeout(_LOOK_UP_SECONDS - waited):
                for experiment in times:
                    while not (cache.peek(experiment) or cache.knows(experiment)):
                        await cache.change(experiment)

    def _leave_parent(self) -> None:
        """After a fork, or parent and child would both send what was buffered."""
        if self._process != os.getpid() and not self._is_closed:
            self._renew()

    def _is_running(self) -> bool:
        tasks = self._tasks
        return bool(tasks) and not tasks[0].done() and tasks[0].get_loop().is_running()

    def _run(self) -> None:
        """Work on this loop, unless the one that it has worked on is still running."""
        self._leave_parent()
        if not (self._is_running() or self._is_closed):
            loop = asyncio.get_running_loop()
            for task in self._tasks:
                with suppress(RuntimeError):  # Its loop has closed.
                    task.cancel()
            self._follower.settled = asyncio.Event()
            parts = self._follower, self._outbox, self._requests.outbox
            self._tasks = [loop.create_task(part.run()) for part in parts]
            if not self._is_hosted:
                exits.close_at_exit(self._close_at_exit)

    def _close_at_exit(self) -> None:
        if self._is_running():  # On a daemon thread, which may be stuck.
            closing = asyncio.run_coroutine_threadsafe(
                self.close(_CLOSE_SECONDS), self._tasks[0].get_loop()
            )
            wait([closing], _EXIT_SECONDS)
        elif len(self._buffer):
            loops.run(self.close(_CLOSE_SECONDS))

    def _warn_overdue(self, experiment: str) -> None:
        if self._warnings.allows():
            log.warning("%s", _overdue(experiment))


def _overdue(experiment: str) -> str:
    return f"the next step of {experiment!r} is overdue; no worker runs, or it has fallen behind"
