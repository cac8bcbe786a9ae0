"""The Faust app, and every use of Faust's private names.

Faust supervises the consumer, the agent and the timers. Its own transactions and tables are not
used, and its consumer hands the agent one event for each fetched batch: docs/architecture.md says
why.
"""

import asyncio
import contextlib
import itertools
import logging
from collections.abc import AsyncIterator, Callable, Iterable, Iterator
from typing import Any, cast

import faust
from aiokafka import ConsumerRebalanceListener, TopicPartition
from faust.app.base import BootStrategy
from faust.tables.manager import TableManager
from faust.transport.drivers.aiokafka import Consumer
from faust.types import TP, ConsumerMessage, Message, StreamT
from mode import Service, ServiceT

from stream_agent.worker import notices
from stream_agent.worker.assignment import Assignment
from stream_agent.worker.consumer import Delivery
from stream_agent.worker.settling import warn_if_unsettled
from stream_agent.worker.trimming import trim

_FAUST_LOG = logging.getLogger("faust")

_TRIM_SECONDS = 30.0


def build_app(assignment: Assignment, fail: Callable[[BaseException], None]) -> faust.App:
    """The app around an assignment whose consumer has started."""
    context = assignment.context
    app = _App(assignment, fail)
    inputs = app.topic(*context.cluster.topics.inputs, schema=_BatchSchema(), acks=False)

    @app.agent(inputs, name="learn")
    async def learn(batches: StreamT[Delivery]) -> None:
        async for batch in batches:
            with app.failing():
                assignment.deliver(batch)

    @app.timer(notices.INTERVAL_SECONDS)  # type: ignore[untyped-decorator]
    async def log_notices() -> None:
        context.notices.flush()
        warn_if_unsettled(assignment)

    @app.timer(_TRIM_SECONDS)  # type: ignore[untyped-decorator]
    async def trim_topics() -> None:
        await trim(assignment)

    return app


class _BatchSchema(faust.Schema[None, Delivery]):
    """A message's value is a Batch already."""

    def loads_value(self, app: Any, message: Message, **_: Any) -> Any:
        return message.value


class _Membership(Service, ConsumerRebalanceListener):  # type: ignore[misc]
    """Stands where Faust keeps its consumer thread, so that fetches and seeks cannot interleave."""

    logger = _FAUST_LOG

    def __init__(self, app: "_App", **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self._app = app

    async def subscribe(self, topics: Iterable[str]) -> None:
        self._app.assignment.context.consumer.subscribe(topics, self)

    def assignment(self) -> set[TP]:
        """Empty, so that Faust has no offsets of its own to commit or to watch."""
        return set()

    async def on_partitions_revoked(self, revoked: Iterable[TopicPartition]) -> None:
        with self._app.failing():
            await self._app.assignment.release()

    async def on_partitions_assigned(self, assigned: Iterable[TopicPartition]) -> None:
        with self._app.failing():
            self._app.assignment.assign(assigned)
            await self._app.topics.on_partitions_assigned({TP(*source) for source in assigned})


class _BatchConsumer(Consumer):
    """Numbers its messages itself: Faust drops one whose offset is below the one before."""

    app: "_App"
    logger = _FAUST_LOG
    _numbers = itertools.count()

    def _new_consumer_thread(self) -> Any:
        return _Membership(self.app, loop=self.loop, beacon=self.beacon)

    async def getmany(self, timeout: float) -> AsyncIterator[tuple[TP, Message]]:
        try:
            batches = await self.app.assignment.context.consumer.fetch()
        except Exception as error:
            self.app.fail(error)
            await self.sleep(timeout)
            return
        for batch in batches:
            if self.app.assignment.context.consumer.is_current(batch):
                message = self._wrap(batch)
                yield message.tp, message

    def _wrap(self, batch: Delivery) -> Message:
        return ConsumerMessage(
            batch.source.topic,
            batch.source.partition,
            offset=next(self._numbers),
            timestamp=0,
            timestamp_type=0,
            headers=None,
            key=None,
            value=cast(bytes, batch),
            checksum=None,
            # A stream silently skips a message of another generation.
            generation_id=self.app.consumer_generation_id,
        )


class _NoTables(TableManager):
    async def wait_until_tables_registered(self) -> None:
        pass


class _Boot(BootStrategy):
    def server(self) -> Iterable[ServiceT]:
        """No producer, web server, leader election, reply topic or table recovery."""
        app = cast(_App, self.app)
        return [app.consumer, app.agents, app.topics, app._fetcher]


class _App(faust.App):
    BootStrategy = _Boot
    logger = _FAUST_LOG

    def __init__(self, assignment: Assignment, fail: Callable[[BaseException], None]) -> None:
        self.assignment, self.fail = assignment, fail
        super().__init__(
            assignment.context.config.kafka.app_id,
            loop=asyncio.get_running_loop(),
            TableManager=_NoTables,
            web_enabled=False,
        )

    @contextlib.contextmanager
    def failing(self) -> Iterator[None]:
        """Stop the worker on an error that Faust or aiokafka would log and go on from."""
        try:
            yield
        except Exception as error:
            self.fail(error)

    def _new_consumer(self) -> Consumer:
        return _BatchConsumer(
            self.transport,
            callback=self.topics.on_message,
            on_partitions_revoked=self._on_partitions_revoked,
            on_partitions_assigned=self._on_partitions_assigned,
            loop=self.loop,
            beacon=self.beacon,
        )

    async def on_first_start(self) -> None:
        """Faust would make a data directory here, and the worker keeps nothing on disk."""
        self.flow_control.resume()

    def _crash(self, reason: BaseException) -> None:
        """Where the crash of any of its services arrives. Faust would stop them and live on."""
        self.fail(reason)
        super()._crash(reason)
