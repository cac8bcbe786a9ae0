"""Reads the decisions topic: forwards from near its end, and backwards only for what is missing."""

import asyncio
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

from stream_agent.client.brokers import END, FIRST, Topic
from stream_agent.client.cache import DecisionCache
from stream_agent.client.link import Link
from stream_agent.client.published import Published, from_record
from stream_agent.kafka.connection import KAFKA_FAULTS
from stream_agent.protocol.records import Record

_TAIL_OFFSETS = 1000
_LONGEST_RESUME_OFFSETS = 100_000
_WINDOW_RECORDS = 50_000
# A broker answers a fetch after this long even with nothing, which tells a quiet one from a dead.
_FETCH_SECONDS = 1


@dataclass
class _Span:
    """The offsets of a partition that have been read, without a gap."""

    low: int
    high: int
    first: int
    """The partition's first offset."""


@dataclass
class _Search:
    """Experiments that have no decision from `low` on in their home partition."""

    experiments: set[str]
    low: int
    window: int = 4 * _TAIL_OFFSETS


class _News(NamedTuple):
    experiment: str
    published: Published | None
    """None is a tombstone."""
    size: int


class Follower:
    """Keeps the cache current, and shows `on_answer` each answer to a request."""

    def __init__(
        self, link: Link, cache: DecisionCache, on_answer: Callable[[Published], None]
    ) -> None:
        self.settled = asyncio.Event()
        """The first attempt is over: what was wanted has been looked for, or there is a fault."""
        self._link, self._cache, self._on_answer = link, cache, on_answer
        self._spans: dict[int, _Span] = {}

    async def run(self) -> None:
        await self._link.keep(self._session, on_fault=self.settled.set)

    async def _session(self, topic: Topic) -> None:
        await self._catch_up(topic)
        self._link.working()
        async with asyncio.TaskGroup() as tasks:
            for partitions in topic.by_leader(topic.partitions).values():
                tasks.create_task(self._follow(topic, partitions))
            tasks.create_task(self._search(topic))

    async def _catch_up(self, topic: Topic) -> None:
        """Post only what is newest at the end, so that nobody plays a decision that is over."""
        firsts, ends = await topic.offsets(FIRST), await topic.offsets(END)
        resumes = self._spans.keys() == ends.keys() and all(
            max(firsts[n], ends[n] - _LONGEST_RESUME_OFFSETS) <= span.high <= ends[n]
            for n, span in self._spans.items()
        )
        spans: dict[int, _Span] = {}
        unread: dict[int, range] = {}
        for partition, end in ends.items():
            tail = max(firsts[partition], end - _TAIL_OFFSETS)
            read = self._spans[partition] if resumes else _Span(tail, tail, tail)
            # The tail is always read, in case the topic has been made anew meanwhile.
            unread[partition] = range(min(read.high, tail), end)
            spans[partition] = _Span(read.low, end, firsts[partition])
        newest: dict[str, _News] = {}
        async for records in topic.read(unread):
            newest |= self._newest(records)
        if not resumes:
            self._cache.doubt_all()
        for news in newest.values():
            if not self._cache.knows(news.experiment) or self._is_new(news):
                self._cache.post(*news)
        self._spans = spans

    def _is_new(self, news: _News) -> bool:
        return news.published != self._cache.peek(news.experiment)

    async def _follow(self, topic: Topic, partitions: list[int]) -> None:
        try:
            await self._keep_fetching(topic, partitions)
        except (OSError, *KAFKA_FAULTS) as error:
            # Kafka takes seconds to replace a leader that has crashed. The others are read so long.
            if len(partitions) < len(topic.partitions):
                await self._link.outlast(error)
            raise

    async def _keep_fetching(self, topic: Topic, partitions: list[int]) -> None:
        while True:
            # A broker fills its answer in this order, so a busy partition must not always lead.
            partitions.append(partitions.pop(0))
            starts = {partition: self._spans[partition].high for partition in partitions}
            for partition, fetched in (await topic.fetch(starts, _FETCH_SECONDS)).items():
                for news in self._newest(fetched.records).values():
                    self._cache.post(*news, is_fresh=True)
                self._spans[partition].high = fetched.next_offset

    def _newest(self, records: Iterable[Record]) -> dict[str, _News]:
        newest = {}
        for news in _decode(records):
            newest[news.experiment] = news
            if news.published is not None and news.published.request_id is not None:
                self._on_answer(news.published)
        return newest

    async def _search(self, followed: Topic) -> None:
        searches: dict[int, _Search] = {}
        while True:
            with followed.apart() as topic:
                while searches := self._plan(searches):
                    for partition, search in searches.items():
                        await self._read_further_back(topic, partition, search)
            self.settled.set()
            await self._cache.wants.wait()

    def _plan(self, searches: dict[int, _Search]) -> dict[int, _Search]:
        """The searches that go on, and new ones in the other homes of wanted experiments."""
        cache = self._cache
        for search in searches.values():
            search.experiments &= cache.wanted.keys()
        searches = {home: search for home, search in searches.items() if search.experiments}
        begun: dict[int, _Search] = {}
        for experiment in cache.wanted.copy():
            home = self._link.home_of(experiment) % len(self._spans)
            if cache.knows(experiment):
                del cache.wanted[experiment]
            elif home not in searches:
                span = self._spans[home]
                search = _Search(set(), span.low if cache.is_whole else span.high)
                begun.setdefault(home, search).experiments.add(experiment)
        return searches | begun

    async def _read_further_back(self, topic: Topic, partition: int, search: _Search) -> None:
        span, cache = self._spans[partition], self._cache
        start = max(span.first, search.low - search.window)
        last: dict[bytes | None, Record] = {}
        count = 0
        async for records in topic.read({partition: range(start, search.low)}):
            count += len(records)
            last |= {record.key: record for record in records}
        for news in _decode(last.values()):
            # Once the cache has forgotten any, what it lacks may have a newer decision than this.
            is_newest = cache.is_whole or news.experiment in search.experiments
            if is_newest and not cache.knows(news.experiment):
                cache.post(*news)
        search.low, span.low = start, min(span.low, start)
        # By records and not by offsets, because compaction leaves long stretches nearly empty.
        if count < _WINDOW_RECORDS:
            search.window *= 2
        if start == span.first:
            for experiment in search.experiments & cache.wanted.keys():
                if not cache.knows(experiment):
                    cache.post(experiment, None)


def _decode(records: Iterable[Record]) -> Iterator[_News]:
    for record in records:
        if record.value is None:
            if record.key:
                yield _News(record.key.decode(errors="replace"), None, 0)
        elif published := from_record(record.value):
            yield _News(published.experiment, published, len(record.value))
