"""The client for asyncio programs. The blocking one runs it on a thread."""

import asyncio
import copy
import os
import threading
import time
from collections.abc import Iterable
from contextlib import suppress
from functools import partial
from typing import Any, Self, SupportsFloat

import msgspec

from stream_agent.client.board import Board
from stream_agent.client.decision import (
    A,
    Decision,
    check_default,
    from_token,
    new_id,
    request_value,
    reward_value,
)
from stream_agent.client.follower import Follower
from stream_agent.client.link import Link
from stream_agent.client.outbox import Message, Outbox
from stream_agent.client.requests import Requests
from stream_agent.config import kafka_config
from stream_agent.errors import UserError
from stream_agent.kafka.connection import connection_options
from stream_agent.kafka.topics import Topics

_MOST_UNSENT_REQUESTS = 100_000
_MOST_STARTERS = 1000
_STARTER_SECONDS = 1


class Health(msgspec.Struct, frozen=True, kw_only=True):
    """How a client is doing. The counts run from its start in this process."""

    connected: bool
    """It is reading the decisions topic."""
    fault: str | None
    """What is wrong now, in plain words."""
    defaults: int
    """Calls that returned the caller's default."""
    rewards_buffered: int
    rewards_sent: int
    rewards_dropped: int


class AsyncClient:
    """Follows an app's decisions and reports rewards. No fault of Kafka's reaches the caller.

    Args:
        bootstrap_servers: As in the `[kafka]` table.
        experiments: Names whose newest decisions `start` waits for, however old they are.
        max_buffered: How many rewards may wait for Kafka. Past that, the oldest are dropped.
        kafka: Other keys of the `[kafka]` table, such as `app_id`. A key that is not given comes
            from its STREAM_AGENT_KAFKA__ variable.
    """

    def __init__(
        self,
        bootstrap_servers: str | list[str] | None = None,
        *,
        experiments: Iterable[str] = (),
        max_buffered: int = 10_000,
        **kafka: Any,
    ) -> None:
        if max_buffered < 1:
            raise UserError("`max_buffered` must be 1 or more")
        if bootstrap_servers is not None:
            kafka["bootstrap_servers"] = bootstrap_servers
        self._config = kafka_config(kafka, os.environ)
        self._options = connection_options(self._config)
        self._experiments = [experiments] if isinstance(experiments, str) else list(experiments)
        self._max_buffered = max_buffered
        self._assemble()

    def _assemble(self) -> None:
        topics, link = Topics(self._config), partial(Link, self._config, self._options)
        self._board = Board()
        self._link = link(topics.decisions)
        self._rewards = Outbox(link(topics.rewards), self._max_buffered)
        self._requests = Requests(Outbox(link(topics.requests), _MOST_UNSENT_REQUESTS))
        self._follower = Follower(self._link, self._board, self._requests.answer)
        self._tasks: list[asyncio.Task[None]] = []
        self._is_closed = False
        self._lock = threading.Lock()
        self._defaults = 0
        self._starters: dict[str, float] = {}
        for experiment in self._experiments:
            self._board.get(experiment)

    def _successor(self) -> Self:
        """A client for another process, which has only these settings and these decisions."""
        successor = copy.copy(self)
        successor._assemble()
        successor._board.doubtful = self._board.doubtful | self._board.newest
        return successor

    async def __aenter__(self) -> Self:
        await self.start()
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def start(self, timeout: float = 5.0) -> None:
        """Wait for the newest decisions, the first fault or the timeout, whichever comes first."""
        if not self._is_closed:
            self._run()
            with suppress(TimeoutError):
                await asyncio.wait_for(self._follower.settled.wait(), timeout)

    async def close(self, timeout: float = 5.0) -> None:
        """Wait up to `timeout` for buffered rewards to be sent, drop the rest, and disconnect."""
        if self._is_closed:
            return
        try:
            # Other tasks and threads may still be reporting their last rewards.
            deadline = time.monotonic() + timeout
            while len(self._rewards) and (left := deadline - time.monotonic()) > 0:
                await self.flush(left)
        finally:
            self._is_closed = True
            self._requests.give_up()
            self._board.wake_all()
            self._follower.settled.set()
            for task in self._tasks:
                task.cancel()
            await asyncio.gather(*self._tasks, return_exceptions=True)
            self._rewards.close()

    async def flush(self, timeout: float = 5.0) -> bool:
        """Wait until Kafka has the rewards reported so far. False if the timeout came first."""
        if len(self._rewards):
            self._run()
            try:
                async with asyncio.timeout(timeout):
                    await self._rewards.flush()
            except TimeoutError:
                return False
        return True

    def decision(self, experiment: str, default: A) -> Decision[A]:
        """What to play now, from memory: the newest decision that is known, or the default."""
        check_default(default)
        return self._board.get(experiment) or self._default(experiment, default)

    async def next_decision(
        self, experiment: str, default: A, *, after: Decision[A] | None = None, timeout: float = 5.0
    ) -> Decision[A]:
        """Wait for a decision other than `after`. At the timeout, it is as `decision`."""
        check_default(default)
        if not self._is_closed:
            self._run()
            with suppress(TimeoutError):
                async with asyncio.timeout(timeout):
                    while self._board.get(experiment) in (None, after) and not self._is_closed:
                        await self._board.change(experiment)
        return self.decision(experiment, default)

    async def request(
        self,
        experiment: str,
        default: A,
        *,
        request_id: object = None,
        eligible: Iterable[str] | None = None,
        timeout: float = 1.0,
    ) -> Decision[A]:
        """Ask for a decision of one's own, from an experiment with `step.on_request`.

        It is the default after `timeout`, and at once while Kafka or the agent is known to be down.
        """
        check_default(default)
        name = new_id() if request_id is None else str(request_id)
        value = request_value(experiment, name, eligible, default)
        self._run()
        is_down = self._is_closed or self._link.fault
        decision = None if is_down else await self._requests.ask(experiment, name, value, timeout)
        return decision or self._default(experiment, default, name)

    def reward(
        self, decision: Decision[Any] | str, reward: SupportsFloat, *, id: object = None
    ) -> None:
        """Report what came of a decision, or of its `token`. It is sent in the background."""
        if not isinstance(decision, Decision):
            decision = from_token(decision)
        experiment, value = decision.experiment, reward_value(decision, reward, id)
        if not decision.is_default:
            self._rewards.put(Message(experiment, value))
        elif decision.request_id is None and self._needs_starter(experiment):
            self._rewards.put(Message(experiment, value, lambda: experiment in self._board.newest))

    def health(self) -> Health:
        links = self._link, self._rewards.link, self._requests.outbox.link
        fault = next((link.fault for link in links if link.fault), self._requests.fault)
        return Health(
            connected=self._link.is_up and not self._is_closed,
            fault="the client is closed" if self._is_closed else fault,
            defaults=self._defaults,
            rewards_buffered=len(self._rewards),
            rewards_sent=self._rewards.sent,
            rewards_dropped=self._rewards.dropped,
        )

    def _run(self) -> None:
        if not self._tasks and not self._is_closed:
            parts = self._follower, self._rewards, self._requests.outbox
            self._tasks = [asyncio.create_task(part.run()) for part in parts]

    def _default(self, experiment: str, arm: A, request_id: str | None = None) -> Decision[A]:
        with self._lock:
            self._defaults += 1
        return Decision(experiment, arm, request_id=request_id)

    def _needs_starter(self, experiment: str) -> bool:
        """Whether to send a default's reward, which belongs to no step.

        A pattern experiment exists only from its first event on, so one a second goes out until
        there is a decision. It names the arm that was played, and so can count for no other.
        """
        # While the topic cannot be read, the experiment may well exist, and one is enough.
        is_enough = not self._link.is_up and experiment in self._starters
        if is_enough or experiment in self._board.newest:
            return False
        now = time.monotonic()
        with self._lock:
            if len(self._starters) >= _MOST_STARTERS:
                self._starters.clear()
            if is_due := now >= self._starters.get(experiment, now):
                self._starters[experiment] = now + _STARTER_SECONDS
        return is_due
