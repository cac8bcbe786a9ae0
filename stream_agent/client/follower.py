"""Reads the decisions topic: forwards from its end, and backwards for what came before."""

import asyncio
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

from stream_agent.client.brokers import END, FIRST, Topic
from stream_agent.client.cache import DecisionCache
from stream_agent.client.link import Link
from stream_agent.client.published import Published, from_record
from stream_agent.kafka.connection import CONNECTION_FAULTS
from stream_agent.kafka.tasks import together
from stream_agent.protocol.records import READS_PACKS, Record

_TAIL_OFFSETS, _FIRST_WINDOW_OFFSETS = 1000, 16
_LONGEST_RESUME_OFFSETS = 100_000
_WINDOW_RECORDS = 50_000
# A broker answers a fetch after this long even with nothing, which tells a quiet one from a dead.
_FETCH_SECONDS = 1


@dataclass
class _Span:
    """The offsets of a partition that have been read or are being caught up on."""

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


class _Decoded(NamedTuple):
    experiment: str
    published: Published | None
    """None is a tombstone."""
    size: int
    offset: int


class Follower:
    """Keeps the cache current, and shows `on_answer` each answer to a request."""

    def __init__(
        self, link: Link, cache: DecisionCache, on_answer: Callable[[Published], None]
    ) -> None:
        self.settled = asyncio.Event()
        """The first attempt is over: what was wanted has been looked for, or there is a fault."""
        self._link, self._cache, self._on_answer = link, cache, on_answer
        self._spans: dict[int, _Span] = {}
        self._unread: dict[int, list[range]] = {}
        """What is left to catch up on in each partition, oldest first. It outlasts a session."""
        self._posted_from: dict[str, int] = {}
        """While catching up: the offset of each experiment's newest record so far."""

    async def run(self) -> None:
        await self._link.keep(self._session, on_fault=self.settled.set)

    async def _session(self, topic: Topic) -> None:
        self._find_unread(await topic.offsets(FIRST), await topic.offsets(END))
        await self._catch_up(topic, _FIRST_WINDOW_OFFSETS)
        self._link.working()
        groups = topic.by_leader(topic.partitions).values()
        await together(*(self._follow(topic, each) for each in groups), self._search(topic))

    def _find_unread(self, firsts: dict[int, int], ends: dict[int, int]) -> None:
        resumes = self._spans.keys() == ends.keys() and all(
            max(firsts[n], ends[n] - _LONGEST_RESUME_OFFSETS) <= span.high <= ends[n]
            for n, span in self._spans.items()
        )
        if not resumes:
            self._cache.doubt_all()
            self._spans, self._unread, self._posted_from = {}, {}, {}
        is_under_way = bool(self._unread)
        for partition, end in ends.items():
            first = firsts[partition]
            tail = max(first, end - _TAIL_OFFSETS)
            span = self._spans.get(partition) or _Span(tail, tail, tail)
            # A new catch-up always takes in the tail, in case the topic has been made anew.
            gap = range(span.high if is_under_way else min(span.high, tail), end)
            stretches = *self._unread.pop(partition, ()), gap
            if kept := [rest for s in stretches if (rest := range(max(first, s.start), s.stop))]:
                self._unread[partition] = kept
            self._spans[partition] = _Span(span.low, end, first)

    async def _catch_up(self, topic: Topic, window: int) -> None:
        """Read the newest offsets that are unread, since a quota may leave the rest for later."""
        offsets = {partition: unread[-1][-window:] for partition, unread in self._unread.items()}
        # Only the newest is posted, so that nobody plays a decision that is over.
        newest: dict[str, _Decoded] = {}
        async for records in topic.read(offsets):
            newest |= self._newest(records)
        for decoded in newest.values():
            self._post(decoded, is_fresh=False)
        for partition in offsets:
            unread = self._unread[partition]
            if rest := unread.pop()[:-window]:
                unread.append(rest)
            elif not unread:
                del self._unread[partition]
        if not self._unread:
            self._posted_from = {}

    def _post(self, decoded: _Decoded, *, is_fresh: bool) -> None:
        cache, experiment = self._cache, decoded.experiment
        if self._unread:
            if decoded.offset <= self._posted_from.get(experiment, -1):
                return
            self._posted_from[experiment] = decoded.offset
        if is_fresh or not cache.knows(experiment) or decoded.published != cache.peek(experiment):
            cache.post(experiment, decoded.published, decoded.size, is_fresh=is_fresh)

    async def _follow(self, topic: Topic, partitions: list[int]) -> None:
        try:
            await self._keep_fetching(topic, partitions)
        except CONNECTION_FAULTS as error:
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
                for decoded in self._newest(fetched.records).values():
                    self._post(decoded, is_fresh=True)
                self._spans[partition].high = fetched.next_offset

    def _newest(self, records: Iterable[Record]) -> dict[str, _Decoded]:
        newest = {}
        for decoded in _decode(records):
            newest[decoded.experiment] = decoded
            if decoded.published is not None and decoded.published.request_id is not None:
                self._on_answer(decoded.published)
        return newest

    async def _search(self, followed: Topic) -> None:
        searches: dict[int, _Search] = {}
        window = _FIRST_WINDOW_OFFSETS
        while True:
            with followed.apart() as topic:
                while self._unread:
                    window = min(4 * window, _WINDOW_RECORDS)
                    await self._catch_up(topic, window)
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
        for decoded in _decode(last.values()):
            # Once the cache has forgotten any, what it lacks may have a newer decision than this.
            is_newest = cache.is_whole or decoded.experiment in search.experiments
            if is_newest and not cache.knows(decoded.experiment):
                cache.post(decoded.experiment, decoded.published, decoded.size)
        search.low, span.low = start, min(span.low, start)
        # By records and not by offsets, because compaction leaves long stretches nearly empty.
        if count < _WINDOW_RECORDS:
            search.window *= 2
        if start == span.first:
            for experiment in search.experiments & cache.wanted.keys():
                if not cache.knows(experiment):
                    cache.post(experiment, None)


def _decode(records: Iterable[Record]) -> Iterator[_Decoded]:
    for record in records:
        if record.value is None:
            if record.key:
                yield _Decoded(record.key.decode(errors="replace"), None, 0, record.offset)
        elif published := from_record(record.value):
            published.packs_go_to = record.partition if READS_PACKS in record.headers else None
            yield _Decoded(published.experiment, published, len(record.value), record.offset)
