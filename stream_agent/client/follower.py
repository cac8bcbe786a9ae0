"""Reads the decisions topic: forwards from near its end, and backwards only for what is missing."""

import asyncio
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from itertools import chain
from typing import Any

from aiokafka import AIOKafkaConsumer, TopicPartition

from stream_agent.client.board import Board
from stream_agent.client.connections import PATIENCE_SECONDS, read_range, reading
from stream_agent.client.decision import Decision, from_record
from stream_agent.client.link import Link
from stream_agent.wire.records import Record

_TAIL_OFFSETS = 1000
_LONGEST_RESUME_OFFSETS = 100_000
_WINDOW_RECORDS = 50_000
_PULSE_SECONDS, _PULSE_PATIENCE_SECONDS = 1, 5


@dataclass
class _Span:
    """The offsets of a partition that have been read, without a gap."""

    low: int
    high: int
    first: int = 0
    """The partition's first offset."""
    window: int = 4 * _TAIL_OFFSETS


class Follower:
    """Keeps the board current, and shows `on_decision` each decision that it reads forwards."""

    def __init__(
        self, link: Link, board: Board, on_decision: Callable[[Decision[Any]], None]
    ) -> None:
        self.settled = asyncio.Event()
        """The first attempt is over: what was wanted has been looked for, or there is a fault."""
        self._link, self._board, self._on_decision = link, board, on_decision
        self._spans: dict[TopicPartition, _Span] = {}

    async def run(self) -> None:
        await self._link.keep(self._session, on_fault=self.settled.set)

    async def _session(self) -> None:
        async with reading(self._link.options) as reader:
            await self._catch_up(reader)
            self._link.working()
            async with asyncio.TaskGroup() as tasks:
                tasks.create_task(self._follow(reader))
                tasks.create_task(self._check_pulse(reader))
                tasks.create_task(self._search())

    async def _catch_up(self, reader: AIOKafkaConsumer) -> None:
        """Read to the end, and only then post, so that nobody plays a decision that is over."""
        partitions = self._link.partitions
        reader.assign(partitions)
        async with asyncio.timeout(PATIENCE_SECONDS):
            firsts = await reader.beginning_offsets(partitions)
            ends = await reader.end_offsets(partitions)
        resumes = self._spans.keys() == ends.keys() and all(
            max(firsts[p], ends[p] - _LONGEST_RESUME_OFFSETS) <= span.high <= ends[p]
            for p, span in self._spans.items()
        )
        spans = {}
        for partition, end in ends.items():
            tail = max(firsts[partition], end - _TAIL_OFFSETS)
            read = self._spans[partition] if resumes else _Span(tail, tail)
            reader.seek(partition, min(read.high, tail))
            spans[partition] = _Span(read.low, end, firsts[partition])

        newest: dict[str, Decision[Any]] = {}
        async with asyncio.timeout(3 * PATIENCE_SECONDS):
            while any([await reader.position(p) < end for p, end in ends.items()]):
                newest |= await self._poll(reader, spans, timeout_ms=20)
        if not resumes:
            self._board.doubt_all()
        self._board.post(newest.values())
        self._spans = spans

    async def _follow(self, reader: AIOKafkaConsumer) -> None:
        while True:
            self._board.post((await self._poll(reader, self._spans, timeout_ms=1000)).values())

    async def _poll(
        self, reader: AIOKafkaConsumer, spans: dict[TopicPartition, _Span], timeout_ms: int
    ) -> dict[str, Decision[Any]]:
        await asyncio.sleep(0)  # What was fetched already comes back without a pause.
        batches = await reader.getmany(timeout_ms=timeout_ms, max_records=2000)
        newest = {}
        for decision in _decisions(chain.from_iterable(batches.values())):
            self._on_decision(decision)
            newest[decision.experiment] = decision
        for partition, records in batches.items():
            spans[partition].high = max(spans[partition].high, records[-1].offset + 1)
        return newest

    async def _check_pulse(self, reader: AIOKafkaConsumer) -> None:
        """To a consumer, a cluster that is down looks like a topic that is quiet."""
        while True:
            await asyncio.sleep(_PULSE_SECONDS)
            async with asyncio.timeout(_PULSE_PATIENCE_SECONDS):
                await reader.end_offsets(self._link.partitions)

    async def _search(self) -> None:
        while True:
            if self._partitions_to_search():
                async with reading(self._link.options, fetch_max_wait_ms=10) as reader:
                    while partitions := self._partitions_to_search():
                        for partition in partitions:
                            await self._read_further_back(reader, partition)
            self.settled.set()
            await self._board.wants.wait()

    def _partitions_to_search(self) -> set[TopicPartition]:
        """The homes of the wanted experiments. It gives up on one whose home is read whole."""
        board, homes = self._board, set()
        for experiment in board.wanted.copy():
            home = TopicPartition(self._link.topic, self._link.home_of(experiment))
            span = self._spans.get(home)
            if span and span.low > span.first and experiment not in board.newest:
                homes.add(home)
            else:
                board.close_search(experiment)
        return homes

    async def _read_further_back(self, reader: AIOKafkaConsumer, partition: TopicPartition) -> None:
        span = self._spans[partition]
        start = max(span.first, span.low - span.window)
        last: dict[bytes | None, Record] = {}
        count = 0
        async for records in read_range(reader, partition, start, span.low):
            count += len(records)
            last |= {record.key: record for record in records}
        known = self._board.newest
        self._board.post(d for d in _decisions(last.values()) if d.experiment not in known)
        span.low = start
        # By records and not by offsets, because compaction leaves long stretches nearly empty.
        if count < _WINDOW_RECORDS:
            span.window *= 2


def _decisions(records: Iterable[Record]) -> Iterable[Decision[Any]]:
    return filter(None, (from_record(record.value) for record in records))
