"""Where the topics of sources are first read from.

"The end" must mean one place for every worker, whenever each gets its partition. So the first
worker that meets a topic writes its offsets to the layout topic, and the first such record counts.
"""

import logging
from collections.abc import Iterable
from datetime import UTC, datetime

import msgspec
from aiokafka import TopicPartition, errors

from stream_agent.config.sources import SourceConfig
from stream_agent.errors import ConfigError
from stream_agent.kafka.cluster import Cluster
from stream_agent.kafka.connection import denial
from stream_agent.store.envelope import damaged

log = logging.getLogger(__name__)

_KEY = b"start"


class _Start(msgspec.Struct, frozen=True):
    topic: str
    offsets: dict[int, int]


async def fix_starts(
    cluster: Cluster, sources: Iterable[SourceConfig]
) -> dict[TopicPartition, int]:
    """A partition that is left out, as one added later is, starts at its beginning."""
    wanted = {source.topic: source.start for source in sources}
    if not wanted:
        return {}
    layout = TopicPartition(cluster.topics.layout, 0)
    for topic in wanted.keys() - (await _stored(cluster, layout)).keys():
        if wanted[topic] == "beginning":
            continue
        start = _Start(topic, await _offsets(cluster, topic, wanted[topic]))
        try:
            await cluster.append(layout, _KEY, msgspec.json.encode(start))
        except errors.TopicAuthorizationFailedError:
            raise denial(f"Write on the topic {layout.topic}, to note a new source") from None
        log.info("The topic %s is new to the app, and is read from: %s", topic, wanted[topic])
    return {
        TopicPartition(topic, number): offset
        for topic, offsets in (await _stored(cluster, layout)).items()
        if topic in wanted
        for number, offset in offsets.items()
    }


async def _offsets(cluster: Cluster, topic: str, start: str | datetime) -> dict[int, int]:
    partitions = await cluster.require(topic)
    if not isinstance(start, datetime):
        return {each.partition: end for each, end in (await cluster.ends(partitions)).items()}
    if start > datetime.now(UTC):
        raise ConfigError(f"the `start` of the sources of {topic} lies in the future")
    time = max(0, round(start.timestamp() * 1000))
    return {each.partition: await cluster.offset_at(each, time) for each in partitions}


async def _stored(cluster: Cluster, layout: TopicPartition) -> dict[str, dict[int, int]]:
    found: dict[str, dict[int, int]] = {}
    async for records in cluster.read(layout):
        for record in records:
            if record.key == _KEY:
                try:
                    start = msgspec.json.decode(record.value or b"", type=_Start)
                except msgspec.DecodeError as error:
                    raise damaged(f"the topic {layout.topic}", str(error)) from None
                found.setdefault(start.topic, start.offsets)
    return found
