"""The client for asyncio programs. The blocking one runs it on a thread."""

import asyncio
import copy
import math
import os
import secrets
import threading
import time
from collections.abc import Iterable, Mapping
from concurrent.futures import wait
from contextlib import suppress
from functools import partial
from random import Random
from typing import Annotated, Any, Self, SupportsFloat

import msgspec

from stream_agent.client import arguments, exits, loops
from stream_agent.client.buffer import Buffer, log
from stream_agent.client.cache import DecisionCache
from stream_agent.client.decision import A, Context, Decision
from stream_agent.client.follower import Follower
from stream_agent.client.link import Link
from stream_agent.client.outbox import Outbox
from stream_agent.client.published import Published
from stream_agent.client.requests import Requests
from stream_agent.client.rewards import Rewards
from stream_agent.config.kafka import kafka_config
from stream_agent.errors import UserError
from stream_agent.kafka.connection import TokenProvider, connection_options
from stream_agent.kafka.topics import Topics
from stream_agent.protocol.messages import Name, RequestMessage

MAX_BUFFERED = 100_000
_MOST_UNSENT_REQUESTS = 100_000
_WARNING_SECONDS = 60
_EXIT_SECONDS = 6
_Probability = Annotated[float, msgspec.Meta(gt=0, le=1)]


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
    rewards_left_out: int
    """Of no use to their experiment, and so no loss. The four add up to all that were reported."""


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
        max_buffered: int = MAX_BUFFERED,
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
        self._is_hosted = False
        """A blocking client runs it and closes it."""
        self._assemble()

    def _assemble(self) -> None:
        topics, link = Topics(self._config), partial(Link, self._config, self._options)
        self._cache = DecisionCache()
        self._link = link(topics.decisions)
        self._buffer = Buffer(topics.rewards, self._max_buffered)
        self._rewards = Rewards(self._buffer, self._cache)
        self._outbox = Outbox(link(topics.rewards), self._buffer, self._rewards.look_up)
        self._requests = Requests(
            Outbox(link(topics.requests), Buffer(topics.requests, _MOST_UNSENT_REQUESTS)),
            on_unplayed=lambda late: self.discard(late.answer()),
        )
        self._follower = Follower(self._link, self._cache, self._requests.answer)
        self._tasks: list[asyncio.Task[None]] = []
        self._process = os.getpid()
        self._is_closed = False
        self._lock = threading.Lock()
        self._random = Random()
        self._defaults = 0
        self._warned_at = -math.inf
        for experiment in self._experiments:
            self._cache.get(experiment)

    def _successor(self) -> Self:
        """A client for a blocking one to run in this process."""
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
                    for task in self._tasks:
                        task.cancel()
                    await asyncio.gather(*self._tasks, return_exceptions=True)
            finally:
                self._outbox.close()
                exits.forget(self._close_at_exit)

    async def flush(self, timeout: float = 5.0) -> bool:
        """Wait until Kafka has the rewards reported so far. False if the timeout came first."""
        self._leave_parent()
        if len(self._buffer):
            self._run()
            try:
                async with asyncio.timeout(timeout):
                    await self._outbox.flush()
            except TimeoutError:
                return False
        return True

    def decision(
        self,
        experiment: str,
        default: A,
        *,
        key: object = None,
        eligible: Iterable[str] | None = None,
        context: Mapping[str, object] | None = None,
    ) -> Decision[A]:
        """What to play now, from memory: by the newest decision that is known, or the default.

        Args:
            key: Whose request it is. A key keeps its arm for as long as the weights stay.
            eligible: The only arms that this request can use, among them the default.
            context: This request's value of each feature.
        """
        arguments.check_default(default)
        text = None if key is None else arguments.key_text(key)
        arms = None if eligible is None else arguments.eligible_arms(eligible, default)
        values = None if context is None else arguments.context_values(context)
        entry = self._cache.get(experiment)
        # A request's decision is for that request alone.
        if entry and (published := entry.published) and published.request_id is None:
            if is_overdue := entry.overdue_at < time.monotonic():
                self._warn_overdue(experiment)
            if decision := published.play(self._random.random, text, arms, values, is_overdue):
                return decision
        return self._default(experiment, default, None, arms, values)

    async def next_decision(
        self, experiment: str, default: A, *, after: Decision[A] | None = None, timeout: float = 5.0
    ) -> Decision[A]:
        """Wait for a decision of another step than `after`. At the timeout, it is as `decision`."""
        arguments.check_default(default)
        if not self._is_closed:
            self._run()
            with suppress(TimeoutError):
                async with asyncio.timeout(timeout):
                    while not self._has_step_after(experiment, after) and not self._is_closed:
                        await self._cache.change(experiment)
        return self.decision(experiment, default)

    async def request(
        self,
        experiment: str,
        default: A,
        *,
        request_id: object = None,
        eligible: Iterable[str] | None = None,
        context: Mapping[str, object] | None = None,
        timeout: float = 1.0,
    ) -> Decision[A]:
        """Ask for a decision of one's own, from an experiment with `step.on_request`.

        It is the default after `timeout`, and at once while Kafka or the agent is known to be down.
        """
        arguments.check_default(default)
        arguments.checked(experiment, Name, "experiment")
        name = (
            secrets.token_hex(12)
            if request_id is None
            else arguments.id_text(request_id, "request_id")
        )
        arms = None if eligible is None else arguments.eligible_arms(eligible, default)
        values = None if context is None else arguments.context_values(context)
        value = arguments.message_value(
            RequestMessage(name, experiment, list(arms) if arms else None, values or None),
            "the request",
        )
        self._run()
        is_down = self._is_closed or self._link.fault
        answer = None if is_down else await self._requests.ask(experiment, name, value, timeout)
        if answer is None:
            return self._default(experiment, default, name, arms, values)
        return answer.answer(arms, values)

    def played(
        self,
        experiment: str,
        arm: str,
        *,
        probability: float | None = None,
        eligible: Iterable[str] | None = None,
        context: Mapping[str, object] | None = None,
    ) -> Decision[str]:
        """A choice of the caller's own, as a decision whose reward teaches a split experiment.

        Args:
            probability: The chance with which the caller's router chose this arm, if it knows.
        """
        arguments.checked(arm, Name, "the arm")
        arguments.checked(probability, _Probability | None, "the probability")
        arms = None if eligible is None else arguments.eligible_arms(eligible, arm)
        values = None if context is None else arguments.context_values(context)
        own = Decision(
            experiment, arm, None, "own", None, probability, eligible=arms, context=values
        )
        split = self._shared(experiment)
        if split is None or split.weights is None:
            return own
        return msgspec.structs.replace(
            own,
            step=split.step,
            best=split.best,
            time=split.time,
            weights=split.weights,
            eligible=split.known(arms),
        )

    def reward(
        self, decision: Decision[Any] | str, reward: SupportsFloat, *, id: object = None
    ) -> None:
        """Report what came of a decision, or of its `token`. It is sent in the background."""
        name = None if id is None else arguments.id_text(id, "the reward's id")
        self._report(decision, arguments.finite(reward), name)

    def discard(self, decision: Decision[Any] | str) -> None:
        """Report that a decision was not played, or failed through the caller's own fault."""
        self._report(decision, None, None)

    def health(self) -> Health:
        links = self._link, self._outbox.link, self._requests.outbox.link
        fault = next((link.fault for link in links if link.fault), self._requests.fault)
        if fault is None and (overdue := self._cache.overdue()):
            fault = _overdue(overdue[0])
        counts = self._buffer.counts()
        return Health(
            connected=self._link.is_up and not self._is_closed,
            fault="the client is closed" if self._is_closed else fault,
            defaults=self._defaults,
            rewards_buffered=counts.buffered,
            rewards_sent=counts.sent,
            rewards_dropped=counts.dropped,
            rewards_left_out=counts.left_out,
        )

    def _report(self, given: Decision[Any] | str, reward: float | None, name: str | None) -> None:
        decision = arguments.decision_of(given)
        if not self._is_hosted:
            self._leave_parent()
            if not (self._is_running() or self._is_closed):
                exits.close_at_exit(self._close_at_exit)
                with suppress(RuntimeError):  # No loop runs here. It waits for one, or the exit.
                    self._run()
        self._rewards.report(decision, reward, name)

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
            closing = asyncio.run_coroutine_threadsafe(self.close(), self._tasks[0].get_loop())
            wait([closing], _EXIT_SECONDS)
        elif len(self._buffer):
            loops.run(self.close())

    def _shared(self, experiment: str) -> Published | None:
        """The newest decision, unless it is one request's own."""
        published = entry.published if (entry := self._cache.get(experiment)) else None
        return published if published and published.request_id is None else None

    def _has_step_after(self, experiment: str, after: Decision[Any] | None) -> bool:
        if (newest := self._shared(experiment)) is None:
            return False
        # By its time too, because an experiment that is made anew counts from 1 again.
        return after is None or (newest.step, newest.time) != (after.step, after.time)

    def _default(
        self,
        experiment: str,
        arm: A,
        request_id: str | None,
        eligible: tuple[str, ...] | None,
        context: Context | None,
    ) -> Decision[A]:
        with self._lock:
            self._defaults += 1
        return Decision(experiment, arm, request_id=request_id, eligible=eligible, context=context)

    def _warn_overdue(self, experiment: str) -> None:
        if (now := time.monotonic()) > self._warned_at + _WARNING_SECONDS:
            self._warned_at = now
            log.warning("%s", _overdue(experiment))


def _overdue(experiment: str) -> str:
    return f"the next step of {experiment!r} is overdue; no worker runs, or it has fallen behind"
