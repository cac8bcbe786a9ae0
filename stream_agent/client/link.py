"""The client's tie to one topic: it finds the topic, connects again by itself, and names faults."""

import asyncio
import logging
import random
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from typing import Any

import msgspec
from aiokafka import AIOKafkaClient, AIOKafkaConsumer, AIOKafkaProducer, TopicPartition, errors
from aiokafka.conn import collect_hosts, create_conn
from aiokafka.protocol.metadata import MetadataRequest

from stream_agent.config import KafkaConfig
from stream_agent.errors import UserError
from stream_agent.kafka.cluster import Layout
from stream_agent.kafka.connection import KAFKA_FAULTS
from stream_agent.kafka.internals import committed_reader, drop_producer
from stream_agent.kafka.topics import Topics, home_finder
from stream_agent.wire.records import Record

log = logging.getLogger("stream_agent.client")

PATIENCE_SECONDS = 10
"""How long Kafka may leave a call unanswered before the link is made anew."""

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
        self._options = dict(options)

    async def keep(
        self, session: Callable[[], Awaitable[None]], on_fault: Callable[[], None] = lambda: None
    ) -> None:
        """Until cancelled. The session calls `working` once it is."""
        pause = _FIRST_PAUSE_SECONDS
        while True:
            try:
                await self._survey()
                await session()
            except Exception as error:
                pause = _FIRST_PAUSE_SECONDS if self.is_up else pause
                self._failed(error)
                on_fault()
            # Uneven, so that a fleet of servers does not come back all at once.
            await asyncio.sleep(pause * random.uniform(0.5, 1))
            pause = min(2 * pause, _LONGEST_PAUSE_SECONDS)

    def working(self) -> None:
        if self.fault is not None:
            log.info("%s is in reach again", self.topic)
        self.is_up, self.fault = True, None

    @asynccontextmanager
    async def reader(self, **settings: Any) -> AsyncIterator[AIOKafkaConsumer]:
        reader = committed_reader(self._options, **settings)
        _never_create_topics(reader._client)
        try:
            async with asyncio.timeout(PATIENCE_SECONDS):
                await reader.start()
            yield reader
        finally:
            await reader.stop()

    @asynccontextmanager
    async def writer(self) -> AsyncIterator[AIOKafkaProducer]:
        writer = AIOKafkaProducer(**self._options, acks="all", max_batch_size=256 * 1024)
        _never_create_topics(writer.client)
        try:
            async with asyncio.timeout(PATIENCE_SECONDS):
                await writer.start()
            yield writer
        finally:
            await drop_producer(writer)

    def _failed(self, error: BaseException) -> None:
        while isinstance(error, ExceptionGroup):
            error = error.exceptions[0]
        if isinstance(error, UserError):
            fault = str(error)
        elif isinstance(error, errors.TopicAuthorizationFailedError):
            fault = f"Kafka denies access to {self.topic}; check the ACLs"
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
        self._options["bootstrap_servers"] = [*self._servers, *brokers]
        self.partitions = [TopicPartition(self.topic, n) for n in range(counts[self.topic])]
        homes = await self._read_layout() if counts[topics.layout] else None
        # Without the layout: the worker creates its topics with one partition for each home.
        self.home_of = home_finder(homes or counts[topics.decisions] or counts[self.topic])

    async def _metadata(self, topics: list[str]) -> Any:
        """Asked on a bare connection, because aiokafka's clients hide why one is refused."""
        options = dict(self._options)
        causes = []
        for host, port, _ in collect_hosts(options.pop("bootstrap_servers")):
            try:
                async with asyncio.timeout(PATIENCE_SECONDS):
                    connection = await create_conn(host, port, **options)
                    try:
                        request = MetadataRequest(topics, allow_auto_topic_creation=False)
                        return await connection.send(request)
                    finally:
                        connection.close()
            except (OSError, *KAFKA_FAULTS) as error:
                causes.append(f"{host}:{port}: {_cause(error)}")
        raise UserError(f"cannot connect to Kafka at {min(causes)}")

    async def _read_layout(self) -> int | None:
        layout = TopicPartition(self._topics.layout, 0)
        async with self.reader(fetch_max_wait_ms=10) as reader:
            try:
                async for records in read_range(reader, layout, 0, 1):
                    return msgspec.json.decode(records[0].value or b"", type=Layout).partitions
            except (errors.TopicAuthorizationFailedError, TimeoutError, msgspec.DecodeError):
                log.debug("Cannot read %s", layout.topic, exc_info=True)
        return None


async def read_range(
    reader: AIOKafkaConsumer, partition: TopicPartition, start: int, end: int
) -> AsyncIterator[list[Record]]:
    """The committed records from `start` up to `end`, in lists that are not empty."""
    if reader.assignment() != {partition}:
        reader.assign([partition])
    reader.seek(partition, start)
    while start < end:
        records: list[Record] = []
        async with asyncio.timeout(PATIENCE_SECONDS):
            while await reader.position(partition) == start:
                batches = await reader.getmany(timeout_ms=20, max_records=2000)
                records = batches.get(partition, [])
        start = await reader.position(partition)
        if records := [record for record in records if record.offset < end]:
            yield records
        await asyncio.sleep(0)  # What was fetched already comes back without a pause.


def _never_create_topics(client: AIOKafkaClient) -> None:
    """aiokafka lets the broker create each topic that it asks about by name, so it names none."""
    update = client._metadata_update
    client._metadata_update = lambda metadata, _: update(metadata, None)


def _cause(error: BaseException) -> str:
    if isinstance(error, TimeoutError):
        return f"no answer in {PATIENCE_SECONDS} s"
    return str(error) or type(error).__name__
