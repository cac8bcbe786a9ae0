"""The time up to which every reward, in whichever partition it arrived, has reached its step."""

import asyncio
import time
from collections.abc import Collection, Iterable
from typing import NamedTuple, TypeAlias

from aiokafka import TopicPartition, errors

from stream_agent.clock import SteadyClock
from stream_agent.kafka.cluster import Cluster

_POLL_SECONDS = 0.05
_PATIENCE_SECONDS = 2.0
"""How long a source's topic is waited for, before what it does not feed goes on without it."""

_Ends: TypeAlias = dict[TopicPartition, int]


class _Lag(NamedTuple):
    """A topic that is read up to `time`, and will be up to `next_time` once `ends` are reached."""

    time: int
    next_time: int
    ends: _Ends


class Watermark:
    """Steps settle by this time, not by the clock, so that a backlog cannot make a reward late."""

    def __init__(self, cluster: Cluster, clock: SteadyClock) -> None:
        self.obstacle = "the inputs have not been looked at since the partition was taken over"
        """What last held it up, for the log."""
        self.lags: dict[str, _Lag] = {}
        """The topics of sources that are behind the other inputs. Each advance makes a new one."""
        self._cluster, self._clock = cluster, clock
        self._time = self._setbacks = 0

    @property
    def time(self) -> int:
        """For every experiment."""
        return self.time_of(self.lags)

    def time_of(self, lagging: Iterable[str]) -> int:
        """For an experiment that is fed by only these of the topics in `lags`."""
        # Once the clock has gone back, steps may yet begin before the time that was reached.
        if self._setbacks != self._clock.setbacks:
            return 0
        return min([self._time, *(self.lags[topic].time for topic in lagging)])

    async def advance(self, sources: Collection[str]) -> None:
        """Move to the present, once all the workers have committed what the inputs hold now.

        Those of the topics `sources` that take long are left behind, in `lags`.
        """
        topics, now, setbacks = self._cluster.topics, self._clock.now(), self._clock.setbacks
        counts = await self._partition_counts()
        ends = await self._ends(topics.kinds, counts)
        earlier, reached = (self.lags, self._time) if setbacks == self._setbacks else ({}, 0)
        lags = {}
        for topic, lag in earlier.items():
            if await self._behind({tp: min(end, ends.get(tp, 0)) for tp, end in lag.ends.items()}):
                lags[topic] = lag
        ends = {tp: end for tp, end in ends.items() if tp.topic not in lags}
        for topic in await self._wait_for(ends, sources):
            own = {tp: end for tp, end in ends.items() if tp.topic == topic}
            lags[topic] = _Lag(earlier[topic].next_time if topic in earlier else reached, now, own)
        # What was read in another partition is now in the forwarded topic, so that comes second.
        await self._wait_for(await self._ends([topics.forwarded], counts), ())
        self._time, self._setbacks, self.lags = now, setbacks, lags
        if lags:
            self.obstacle = f"{min(lags)} is not read to its end"

    async def _partition_counts(self) -> dict[str, int]:
        inputs = self._cluster.topics.inputs
        counts = await self._cluster.partition_counts(inputs)
        for topic in set(inputs) - counts.keys():
            # A broker that has just started may not know it yet, and its backlog still counts.
            raise errors.UnknownTopicOrPartitionError(topic)
        return counts

    async def _ends(self, topics: Iterable[str], counts: dict[str, int]) -> _Ends:
        partitions = [TopicPartition(topic, n) for topic in topics for n in range(counts[topic])]
        return await self._cluster.ends(partitions)

    async def _behind(self, ends: _Ends) -> list[TopicPartition]:
        committed = await self._cluster.committed()
        return [tp for tp, end in ends.items() if committed.get(tp, 0) < end]

    async def _wait_for(self, ends: _Ends, sources: Collection[str]) -> set[str]:
        """Returns those of `sources` that it gave up on."""
        pause, patient_until = _POLL_SECONDS, time.monotonic() + _PATIENCE_SECONDS
        while behind := await self._behind(ends):
            needed = [tp for tp in behind if tp.topic not in sources]
            if not needed and time.monotonic() > patient_until:
                break
            first = (needed or behind)[0]
            self.obstacle = f"{first.topic}[{first.partition}] is not read to its end"
            await asyncio.sleep(pause)
            pause = min(1.0, pause * 1.5)
            if pause == 1.0:
                # A topic that was made anew would never reach its old end.
                newer = await self._cluster.ends(behind)
                ends = {tp: min(ends[tp], end) for tp, end in newer.items()}
        return {tp.topic for tp in behind}
