"""The client's tie to one topic: it finds the topic, connects again by itself, and names faults."""

import asyncio
import logging
import random
from collections.abc import Awaitable, Callable
from typing import Any

import msgspec
from aiokafka import TopicPartition, errors
from aiokafka.conn import collect_hosts, create_conn
from aiokafka.protocol.metadata import MetadataRequest

from stream_agent.client.connections import PATIENCE_SECONDS, end_tasks, read_range, reading
from stream_agent.config import KafkaConfig
from stream_agent.errors import UserError
from stream_agent.kafka.connection import KAFKA_FAULTS, denial
from stream_agent.kafka.refusal import why_refused
from stream_agent.kafka.topics import Layout, Topics, home_finder

log = logging.getLogger("stream_agent.client")

_FIRST_PAUSE_SECONDS, _LONGEST_PAUSE_SECONDS = 0.1, 2.0


class Link:
    """Runs a session with Kafka again and again. `fault` says why it is down, while it is."""

    def __init__(self, config: KafkaConfig, options: dict[str, Any], topic: str) -> None:
        self.topic = topic
        self.fault: str | None = None
        self.is_up = False
        self.partitions: list[TopicPartition] = []
        self.home_of = home_finder(config.partitions)
        self._topics = Topics(config)
        self._servers = config.servers
        self.options = dict(options)

    async def keep(
        self, session: Callable[[], Awaitable[None]], on_fault: Callable[[], None] = lambda: None
    ) -> None:
        """Until cancelled. The session calls `working` once it is."""
        pause = _FIRST_PAUSE_SECONDS
        while True:
            # In a task of its own, whose cancellations cannot be taken for this one's.
            attempt = asyncio.create_task(self._attempt(session))
            try:
                await asyncio.wait([attempt])
            finally:
                await end_tasks([attempt])
            pause = _FIRST_PAUSE_SECONDS if self.is_up else pause
            self._failed(ConnectionAbortedError() if attempt.cancelled() else attempt.exception())
            on_fault()
            # Uneven, so that a fleet of servers does not come back all at once.
            await asyncio.sleep(pause * random.uniform(0.5, 1))
            pause = min(2 * pause, _LONGEST_PAUSE_SECONDS)

    def working(self) -> None:
        if self.fault is not None:
            log.info("%s is in reach again", self.topic)
        self.is_up, self.fault = True, None

    async def _attempt(self, session: Callable[[], Awaitable[None]]) -> None:
        await self._survey()
        await session()

    def _failed(self, error: BaseException | None) -> None:
        while isinstance(error, ExceptionGroup):
            error = error.exceptions[0]
        if isinstance(error, UserError):
            fault = str(error)
        elif isinstance(error, errors.TopicAuthorizationFailedError):
            fault = str(denial(f"access to the topic {self.topic}"))
        else:
            fault = f"lost {self.topic}: {_cause(error)}"
        if fault != self.fault:
            expected = isinstance(error, (UserError, *KAFKA_FAULTS))
            log.warning("%s; trying again", fault, exc_info=None if expected else error)
        self.is_up, self.fault = False, fault

    async def _survey(self) -> None:
        """Learn the topic's partitions and the experiments' homes."""
        topics = self._topics
        metadata = await self._metadata(list({self.topic, topics.decisions, topics.layout}))
        codes = {name: errors.for_code(code) for code, name, *_ in metadata.topics}
        counts = {name: len(partitions) for _, name, _, partitions in metadata.topics}
        if codes[self.topic] is errors.UnknownTopicOrPartitionError:
            raise UserError(f"there is no topic {self.topic}; has a worker run with this app_id?")
        if codes[self.topic] is not errors.NoError:
            raise codes[self.topic](self.topic)
        # The configured servers may be down one day while these are up.
        brokers = [f"[{host}]:{port}" for _, host, port, *_ in metadata.brokers]
        self.options["bootstrap_servers"] = [*self._servers, *brokers]
        self.partitions = [TopicPartition(self.topic, n) for n in range(counts[self.topic])]
        homes = await self._read_layout() if counts[topics.layout] else None
        # Without the layout: the worker creates its topics with one partition for each home.
        self.home_of = home_finder(homes or counts[topics.decisions] or counts[self.topic])

    async def _metadata(self, topics: list[str]) -> Any:
        """Asked on a bare connection, because aiokafka's clients hide why one is refused."""
        options = dict(self.options)
        refusals, failures = [], []
        for host, port, _ in dict.fromkeys(collect_hosts(options.pop("bootstrap_servers"))):
            try:
                async with asyncio.timeout(PATIENCE_SECONDS):
                    connection = await create_conn(host, port, **options)
                    try:
                        request = MetadataRequest(topics, allow_auto_topic_creation=False)
                        return await connection.send(request)
                    finally:
                        connection.close()
            except (OSError, *KAFKA_FAULTS) as error:
                if verdict := await why_refused(host, port, self.options):
                    refusals.append(f"Kafka at {host}:{port} {verdict}")
                failures.append(f"cannot connect to Kafka at {host}:{port}: {_cause(error)}")
        raise UserError(min(refusals or failures))

    async def _read_layout(self) -> int | None:
        layout = TopicPartition(self._topics.layout, 0)
        async with reading(self.options, fetch_max_wait_ms=10) as reader:
            try:
                async for records in read_range(reader, layout, 0, 1):
                    return msgspec.json.decode(records[0].value or b"", type=Layout).partitions
            except (errors.TopicAuthorizationFailedError, TimeoutError, msgspec.DecodeError):
                log.debug("Cannot read %s", layout.topic, exc_info=True)
        return None


def _cause(error: BaseException | None) -> str:
    if isinstance(error, TimeoutError):
        return "no answer in time"
    return str(error) or type(error).__name__
