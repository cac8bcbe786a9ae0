"""Whether the worker can do its job. aiokafka retries without a word, so silence proves nothing."""

import asyncio
import logging
import time
from collections.abc import Iterator

from aiokafka import TopicPartition

from stream_agent.client.log_limit import LogLimit
from stream_agent.kafka.connection import KAFKA_FAULTS, raise_if_denied
from stream_agent.kafka.internals import TopicInfo
from stream_agent.kafka.quota import patience, throttling
from stream_agent.kafka.refusal import raise_if_refused
from stream_agent.worker.assignment import Assignment
from stream_agent.worker.partition import Partition

log = logging.getLogger(__name__)

_LOOK_SECONDS = 1.0
_SILENCE_SECONDS = 6.0
_STUCK_SECONDS = 10.0
_LOGIN_CHECK_SECONDS = 5.0


class WorkerHealth:
    def __init__(self, assignment: Assignment) -> None:
        self._assignment = assignment
        self._context = assignment.context
        self._answered_at = time.monotonic()
        self._topic_fault: str | None = None
        self._topics: dict[str, TopicInfo] = {}
        self._throttle_warnings = LogLimit()
        self._state_ids: dict[str, bytes | None] = {}

    @property
    def hears_kafka(self) -> bool:
        return time.monotonic() - max(self._answered_at, throttling.until) < _SILENCE_SECONDS

    def is_working(self, partition: Partition) -> bool:
        return not (self._kafka_fault() or self._fault_of(partition))

    def fault(self) -> str | None:
        """Why the worker is not ready, if it is not."""
        if not self._assignment.in_group:
            return "waiting for Kafka and the consumer group"
        faults = map(self._fault_of, self._assignment.partitions.values())
        return self._kafka_fault() or next(filter(None, faults), None)

    async def watch(self) -> None:
        """Keep asking Kafka about the app. Raises UserError once a login is refused."""
        logged, logged_in_at = None, time.monotonic()
        while True:
            await self._look()
            self._warn_if_throttled()
            if (fault := self._kafka_fault() if self._assignment.in_group else logged) != logged:
                log.warning("%s", f"Not ready: {fault}" if fault else "Kafka is in order again")
                logged = fault
            # Open connections can outlive their credentials, so a worker that works is left to.
            if self.fault() is None:
                logged_in_at = time.monotonic()
            elif time.monotonic() - logged_in_at > _LOGIN_CHECK_SECONDS:
                await self._check_login()
                logged_in_at = time.monotonic()
            await asyncio.sleep(_LOOK_SECONDS)

    def _kafka_fault(self) -> str | None:
        if not self.hears_kafka:
            return "Kafka does not answer"
        if self._topic_fault:
            return self._topic_fault
        if time.monotonic() - self._context.consumer.worked_at() > _SILENCE_SECONDS:
            return "the consumer cannot fetch, or cannot reach its group"
        return None

    def _fault_of(self, partition: Partition) -> str | None:
        if partition.ledger is None:
            return "recovering"
        if partition.commit_seconds() > _STUCK_SECONDS:
            how = "throttled" if throttling.is_recent else "stuck"
            return f"partition {partition.number} is {how} in a commit"
        context = self._context
        for name in self._topics.keys() & context.cluster.topics.inputs:
            count = self._topics[name].partitions
            for number in range(partition.number, count, context.partitions):
                if not context.consumer.follows(TopicPartition(name, number)):
                    return f"{name}[{number}] is not being read yet"
        return None

    def _warn_if_throttled(self) -> None:
        if throttling.is_recent and self._throttle_warnings.allows():
            client = self._context.cluster.options["client_id"]
            log.warning("Kafka throttles this worker: the client %s is over its quota", client)

    async def _look(self) -> None:
        cluster = self._context.cluster
        needed = sorted({*cluster.topics.inputs, *cluster.topics.settings()})
        try:
            async with patience(_SILENCE_SECONDS / 2, at_most=2 * _SILENCE_SECONDS):
                topics = self._topics = await cluster.describe(needed)
                self._topic_fault = next(self._topic_faults(needed, topics), None)
                await self._context.consumer.look_at_ends(topics)
            self._answered_at = time.monotonic()
        except KAFKA_FAULTS as error:
            raise_if_denied(error)

    def _topic_faults(self, needed: list[str], topics: dict[str, TopicInfo]) -> Iterator[str]:
        names = self._context.cluster.topics
        for name in needed:
            if (topic := topics.get(name)) is None:
                yield f"the topic {name} does not exist"
            elif name in (names.journal, names.state) and topic.replaces(
                self._state_ids.setdefault(name, topic.id)
            ):
                yield f"the topic {name} was made anew, so what was stored in it is lost"

    async def _check_login(self) -> None:
        try:
            await raise_if_refused(self._context.cluster.options)
        except KAFKA_FAULTS as error:
            log.warning("Cannot log in to Kafka: %s", error)
