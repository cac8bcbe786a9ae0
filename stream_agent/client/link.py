"""The client's tie to one topic: it finds the topic, connects again by itself, and names faults."""

import asyncio
import math
import time
from collections.abc import Awaitable, Callable
from random import SystemRandom
from typing import Any

import msgspec
from aiokafka import errors

from stream_agent.client.brokers import END, Address, Topic, addresses, cause, describe
from stream_agent.client.buffer import log
from stream_agent.config.kafka import KafkaConfig
from stream_agent.errors import UserError
from stream_agent.kafka.connection import CONNECTION_FAULTS, denial
from stream_agent.kafka.topics import TopicLayout, Topics, home_finder

_FIRST_PAUSE_SECONDS, _LONGEST_PAUSE_SECONDS = 0.1, 2.0
_HICCUP_GAP_SECONDS = 0.5
_random = SystemRandom()


class Link:
    """Runs a session with Kafka again and again. `fault` says why it is down, while it is."""

    def __init__(self, config: KafkaConfig, options: dict[str, Any], topic: str) -> None:
        self.topic = topic
        self.fault: str | None = None
        self.is_up = False
        self.home_of = home_finder(config.partitions)
        self._topics = Topics(config)
        self._options = options
        self._configured = addresses(config.servers)
        self._brokers: list[Address] = []
        self._working_since = math.inf

    async def keep(
        self,
        session: Callable[[Topic], Awaitable[None]],
        on_fault: Callable[[], None] | None = None,
    ) -> None:
        """Until cancelled. The session calls `working` once it is, and raises to start anew."""
        pause = _FIRST_PAUSE_SECONDS
        while True:
            self._working_since = math.inf
            try:
                with await self._find() as topic:
                    await session(topic)
            except Exception as error:
                if self._is_hiccup(error):
                    log.debug("Connecting to %s again: %s", self.topic, cause(error))
                    continue
                pause = _FIRST_PAUSE_SECONDS if self.is_up else pause
                self._failed(error)
            if on_fault:
                on_fault()
            pause = await _rest(pause)

    async def outlast(self, error: Exception) -> None:
        """Wait until every partition has a leader that answers, in a session that has lost one."""
        pause, is_hiccup = _FIRST_PAUSE_SECONDS, self._is_hiccup(error)
        while True:
            if not is_hiccup:
                self._failed(error)
                pause = await _rest(pause)
            try:
                with await self._find() as topic:
                    await topic.offsets(END)
                return
            except (UserError, *CONNECTION_FAULTS) as latest:
                error, is_hiccup = latest, False

    def working(self) -> None:
        if self.fault is not None:
            log.info("%s is in reach again", self.topic)
        self.is_up, self.fault = True, None
        self._working_since = min(self._working_since, time.monotonic())

    def _is_hiccup(self, error: Exception) -> bool:
        """Leaders move, and brokers end idle connections and SASL sessions. That is no fault."""
        has_lasted = time.monotonic() > self._working_since + _HICCUP_GAP_SECONDS
        return has_lasted and isinstance(error, errors.KafkaError) and error.retriable

    def _failed(self, error: Exception) -> None:
        if isinstance(error, UserError):
            fault = str(error)
        elif isinstance(error, errors.TopicAuthorizationFailedError):
            fault = str(denial(f"access to the topic {self.topic}"))
        else:
            fault = f"lost {self.topic}: {cause(error)}"
        if fault != self.fault:
            expected = isinstance(error, (UserError, *CONNECTION_FAULTS))
            log.warning("%s; trying again", fault, exc_info=None if expected else error)
        self.is_up, self.fault = False, fault

    async def _find(self) -> Topic:
        """Learn the topic's leaders and the experiments' homes."""
        names = self.topic, self._topics.decisions, self._topics.layout
        # The configured servers may be down one day while the other brokers are up.
        servers = list({*self._configured, *self._brokers})
        _random.shuffle(servers)
        metadata = await describe(names, servers, self._options)
        self._brokers = metadata.brokers
        error = errors.for_code(metadata.errors[self.topic])
        if error is errors.UnknownTopicOrPartitionError:
            raise UserError(f"there is no topic {self.topic}; has a worker run with this app_id?")
        if error is not errors.NoError:
            raise error(self.topic)
        topic, decisions, layout = (metadata.topics[name] for name in names)
        homes = await _read_layout(layout) if layout.partitions else None
        # Without the layout: the worker creates its topics with one partition for each home.
        self.home_of = home_finder(homes or len(decisions.partitions) or len(topic.partitions))
        return topic


async def _rest(pause: float) -> float:
    """Returns the next pause. It is uneven, so that a fleet does not come back all at once."""
    await asyncio.sleep(pause * _random.uniform(0.5, 1))
    return min(2 * pause, _LONGEST_PAUSE_SECONDS)


async def _read_layout(layout: Topic) -> int | None:
    with layout:
        try:
            async for records in layout.read({0: range(1)}):
                for record in records:
                    return msgspec.json.decode(record.value or b"", type=TopicLayout).partitions
        except (errors.TopicAuthorizationFailedError, TimeoutError, msgspec.DecodeError):
            log.debug("Cannot read %s", layout.name, exc_info=True)
    return None
