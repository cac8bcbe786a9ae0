"""The time up to which every reward, in whichever partition it arrived, has reached its step."""

import asyncio
from collections.abc import Iterable

from aiokafka import TopicPartition, errors

from stream_agent.clock import SteadyClock
from stream_agent.kafka.cluster import Cluster

_POLL_SECONDS = 0.05


class Watermark:
    """Steps settle by this time, not by the clock, so that a backlog cannot make a reward late."""

    def __init__(self, cluster: Cluster, clock: SteadyClock) -> None:
        self.obstacle = "the inputs have not been looked at since the partition was taken over"
        """What last held it up, for the log."""
        self._cluster, self._clock = cluster, clock
        self._time = self._setbacks = 0

    @property
    def time(self) -> int:
        """Once the clock has gone back, steps may yet begin before the time that was reached."""
        return self._time if self._setbacks == self._clock.setbacks else 0

    async def advance(self) -> None:
        """Move to the present, once all the workers have committed what the inputs hold now."""
        topics, now, setbacks = self._cluster.topics, self._clock.now(), self._clock.setbacks
        counts = await self._partition_counts()
        # What was read in another partition is now in the forwarded topic, so that comes second.
        for stage in topics.kinds, [topics.forwarded]:
            await self._wait_for(TopicPartition(t, n) for t in stage for n in range(counts[t]))
        self._time, self._setbacks = now, setbacks

    async def _partition_counts(self) -> dict[str, int]:
        inputs = self._cluster.topics.inputs
        counts = await self._cluster.partition_counts(inputs)
        for topic in set(inputs) - counts.keys():
            # A broker that has just started may not know it yet, and its backlog still counts.
            raise errors.UnknownTopicOrPartitionError(topic)
        return counts

    async def _wait_for(self, partitions: Iterable[TopicPartition]) -> None:
        ends = await self._cluster.ends(list(partitions))
        pause = _POLL_SECONDS
        while True:
            committed = await self._cluster.committed()
            behind = [tp for tp, end in ends.items() if committed.get(tp, 0) < end]
            if not behind:
                return
            self.obstacle = f"{behind[0].topic}[{behind[0].partition}] is not read to its end"
            await asyncio.sleep(pause)
            pause = min(1.0, pause * 1.5)
            if pause == 1.0:
                # A topic that was made anew would never reach its old end.
                newer = await self._cluster.ends(behind)
                ends = {tp: min(ends[tp], end) for tp, end in newer.items()}
