"""The four questions that the client puts to Kafka: metadata, offsets, fetch and produce.

It asks them on bare connections. aiokafka's consumer and producer cannot be guests in a user's
program: they let the broker create topics, hide why a login fails, and stall on a compacted topic
unless they are patched. librdkafka's threads and locks do not survive a fork.
"""

import asyncio
import time
from collections.abc import AsyncIterator, Container, Iterable, Mapping, Sequence
from enum import IntEnum
from typing import Any, NamedTuple, Self

from aiokafka import TopicPartition, errors
from aiokafka.conn import collect_hosts
from aiokafka.protocol.fetch import FetchRequest
from aiokafka.protocol.metadata import MetadataRequest
from aiokafka.protocol.offset import OffsetRequest
from aiokafka.protocol.produce import ProduceRequest
from aiokafka.record.default_records import DefaultRecordBatchBuilder

from stream_agent.errors import UserError
from stream_agent.kafka.channel import Channel, connect
from stream_agent.kafka.connection import CONNECTION_FAULTS, login_of
from stream_agent.kafka.fetch import Fetch
from stream_agent.kafka.refusal import why_refused
from stream_agent.kafka.tasks import together
from stream_agent.protocol.records import Headers, Record

PATIENCE_SECONDS = 5.0
"""How long Kafka may leave a call unanswered before the connection is made anew."""
FIRST, END = -2, -1

_READ_COMMITTED, _ALL_REPLICAS, _NOT_A_REPLICA = 1, -1, -1
_PARTITION_BYTES, _FETCH_BYTES, _LEAST_FETCH_BYTES = 2**20, 4 * 2**20, 2**14

Address = tuple[str, int]


class Refusal(IntEnum):
    """Kafka's codes for records that it will refuse however often they are sent."""

    MESSAGE_TOO_LARGE = 10
    RECORD_LIST_TOO_LARGE = 18
    INVALID_TIMESTAMP = 32
    INVALID_RECORD = 87


class Outgoing(NamedTuple):
    timestamp: int | None
    """None is now."""
    key: bytes
    value: bytes
    headers: Headers


class Fetched(NamedTuple):
    records: list[Record]
    next_offset: int


class Topic:
    """A topic's partitions as they were at one moment, and connections to their leaders.

    Leaving it closes those. Calls raise one of KAFKA_FAULTS, and then it is out of date.
    """

    def __init__(
        self, name: str, leaders: Mapping[int, Address | None], login: Mapping[str, Any]
    ) -> None:
        self.name = name
        self.partitions = range(len(leaders))
        self._leaders, self._login = leaders, login
        self._channels: dict[Address, Channel] = {}
        self._throttled_until: dict[Address, float] = {}
        self._fetch_bytes = _FETCH_BYTES

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        while self._channels:
            self._channels.popitem()[1].close()

    def apart(self) -> "Topic":
        """The same on connections of its own, since a fetch that waits holds up those behind it."""
        return Topic(self.name, self._leaders, self._login)

    def by_leader(self, partitions: Iterable[int]) -> dict[Address, list[int]]:
        groups: dict[Address, list[int]] = {}
        for partition in partitions:
            if (leader := self._leaders[partition]) is None:
                raise errors.LeaderNotAvailableError(f"partition {partition} has no leader")
            groups.setdefault(leader, []).append(partition)
        return groups

    async def offsets(self, which: int) -> dict[int, int]:
        """Each partition's FIRST offset, or the END of what is committed."""
        found: dict[int, int] = {}
        for leader, partitions in self.by_leader(self.partitions).items():
            wanted = [(self.name, [(partition, which) for partition in partitions])]
            answer = await self._ask(leader, OffsetRequest(_NOT_A_REPLICA, _READ_COMMITTED, wanted))
            found |= {partition: offset for partition, _, _, offset in self._parts(answer)}
        return found

    async def fetch(self, starts: Mapping[int, int], wait: float) -> dict[int, Fetched]:
        """What follows these offsets, in partitions of one leader. It waits if there is nothing."""
        (leader,) = self.by_leader(starts)
        wanted = [(self.name, [(*start, _PARTITION_BYTES) for start in starts.items()])]
        while True:
            size = self._fetch_bytes
            request = FetchRequest(round(wait * 1000), 1, size, _READ_COMMITTED, wanted)
            answer = await self._ask(leader, request, wait)
            parts = self._parts(answer)
            if not answer.throttle_time_ms or any(part[-1] for part in parts):
                break
            # A broker withholds the whole of an answer that would exceed the quota, so a large
            # one may never fit beside what the quota's other users read.
            self._fetch_bytes = max(_LEAST_FETCH_BYTES, size // 4)
        self._fetch_bytes = min(_FETCH_BYTES, 2 * size)
        fetched = {}
        for part in parts:
            partition, aborted, batches = part[0], part[5], part[-1]
            source = TopicPartition(self.name, partition)
            fetch = Fetch(source, batches or b"", starts[partition], aborted or ())
            records: list[Record] = [record for chunk in fetch.chunks() for record in chunk]
            fetched[partition] = Fetched(records, fetch.end)
        return fetched

    async def read(self, offsets: Mapping[int, range]) -> AsyncIterator[list[Record]]:
        """The committed records at these offsets of each partition."""
        for partitions in self.by_leader(offsets).values():
            starts = {partition: offsets[partition].start for partition in partitions}
            while starts := {n: start for n, start in starts.items() if start in offsets[n]}:
                fetched = await self.fetch(starts, PATIENCE_SECONDS)
                if all(starts[n] == each.next_offset for n, each in fetched.items()):
                    raise TimeoutError
                for partition, (records, next_offset) in fetched.items():
                    starts[partition] = next_offset
                    yield [record for record in records if record.offset in offsets[partition]]

    async def produce(self, batches: Mapping[int, Sequence[Outgoing]]) -> dict[int, Refusal]:
        """Write a batch to each of these partitions, and return those that refuse theirs.

        If it raises, any of them may have landed.
        """
        refusals: dict[int, Refusal] = {}

        async def write(leader: Address, partitions: list[int]) -> None:
            packed = [(self.name, [(n, _pack(batches[n])) for n in partitions])]
            request = ProduceRequest(None, _ALL_REPLICAS, round(PATIENCE_SECONDS * 1000), packed)
            answer = await self._ask(leader, request, PATIENCE_SECONDS)
            for partition, code, *_ in self._parts(answer, expected=set(Refusal)):
                if code:
                    refusals[partition] = Refusal(code)

        await together(*(write(*each) for each in self.by_leader(batches).items()))
        return refusals

    async def _ask(self, leader: Address, request: object, wait: float = 0.0) -> Any:
        # A broker that throttles a connection does not read from it, which would look like a fault.
        if (pause := self._throttled_until.get(leader, 0) - time.monotonic()) > 0:
            await asyncio.sleep(pause)
        channel = self._channels.get(leader)
        if channel is not None and channel.renew_at < time.monotonic():
            self._channels.pop(leader).close()  # Its SASL session is about to end.
        if leader not in self._channels:
            self._channels[leader] = await _connect(leader, self._login)
        async with asyncio.timeout(wait + PATIENCE_SECONDS):
            answer = await self._channels[leader].send(request)
        if answer.throttle_time_ms:
            self._throttled_until[leader] = time.monotonic() + answer.throttle_time_ms / 1000
        return answer

    def _parts(self, answer: Any, expected: Container[int] = ()) -> list[tuple[Any, ...]]:
        """The answer for each partition, which begins with its number and its error code."""
        parts = [part for _, parts in answer.topics for part in parts]
        for code in getattr(answer, "error_code", 0), *(part[1] for part in parts):
            if code and code not in expected:
                raise errors.for_code(code)(self.name)
        return parts


class Metadata(NamedTuple):
    brokers: list[Address]
    topics: dict[str, Topic]
    """One that cannot be seen has no partitions."""
    errors: dict[str, int]


def addresses(servers: list[str]) -> list[Address]:
    # Shuffling them would draw from the user's own random numbers.
    return [(host, port) for host, port, _ in collect_hosts(servers, randomize=False)]


async def describe(
    names: Iterable[str], servers: Iterable[Address], options: Mapping[str, Any]
) -> Metadata:
    """Ask each server in turn about these topics alone. Raises UserError if none answers."""
    login = login_of(options)
    request = MetadataRequest(sorted(set(names)), allow_auto_topic_creation=False)
    refusals, failures = [], []
    for host, port in servers:
        try:
            channel = await _connect((host, port), login)
            try:
                async with asyncio.timeout(PATIENCE_SECONDS):
                    return _metadata(await channel.send(request), login)
            finally:
                channel.close()
        except CONNECTION_FAULTS as error:
            if verdict := await why_refused(host, port, options):
                refusals.append(f"Kafka at {host}:{port} {verdict}")
            failures.append(f"cannot connect to Kafka at {host}:{port}: {cause(error)}")
    raise UserError(min(refusals or failures))


def cause(error: BaseException) -> str:
    if isinstance(error, TimeoutError):
        return "no answer in time"
    return str(error) or type(error).__name__


def _pack(records: Iterable[Outgoing]) -> bytes:
    """One batch, which a partition takes whole or not at all."""
    builder = DefaultRecordBatchBuilder(
        magic=2,
        compression_type=0,
        is_transactional=0,
        producer_id=-1,
        producer_epoch=-1,
        base_sequence=-1,
        batch_size=2**31 - 1,
    )
    for offset, record in enumerate(records):
        builder.append(offset, *record)
    return bytes(builder.build())


async def _connect(address: Address, login: Mapping[str, Any]) -> Channel:
    # A look-up, a handshake and a login, which may have to fetch a token.
    async with asyncio.timeout(2 * PATIENCE_SECONDS):
        return await connect(*address, **login)


def _metadata(answer: Any, login: Mapping[str, Any]) -> Metadata:
    brokers = {node: (host, port) for node, host, port, *_ in answer.brokers}
    topics, codes = {}, {}
    for code, name, _, partitions in answer.topics:
        leaders = {number: brokers.get(leader) for _, number, leader, *_ in partitions}
        topics[name], codes[name] = Topic(name, leaders, login), code
    return Metadata(list(brokers.values()), topics, codes)
