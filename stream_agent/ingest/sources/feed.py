"""The sources of one topic, between its records and the processor."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, TypeAlias

from stream_agent.config.sources import SourceConfig
from stream_agent.engine.events import Cause, HasTime, Rejected, always
from stream_agent.errors import UserError
from stream_agent.ingest.sources.formats import (
    EVENT_BYTES,
    SchemaNeeded,
    Schemas,
    envelope,
    read_json,
    read_text,
)
from stream_agent.ingest.sources.source import Source
from stream_agent.ingest.sources.withholding import source_of, withholding, without_payload
from stream_agent.ingest.wire.decode import MappedRecord
from stream_agent.ingest.wire.encode import Rejection
from stream_agent.ingest.wire.output import Output
from stream_agent.ingest.wire.processor import Processor
from stream_agent.protocol.records import CutRecord, Record

Read: TypeAlias = Callable[[bytes, Record], Any]


class Feed:
    """`read` decodes a value, once for all the sources."""

    def __init__(self, sources: Sequence[Source], read: Read) -> None:
        self.sources = sources
        self._read = read
        self._reads_envelope = any(source.reads_envelope for source in sources)
        # What cannot be read was taken by no `where`, so only a source without one may copy it.
        self._copies_unread = all(source.config.rejected_payloads for source in sources) and any(
            source.config.where is None for source in sources
        )

    def may_feed(self, experiment: str) -> bool:
        return any(source.may_feed(experiment) for source in self.sources)

    def may_copy(self, reward: Record) -> bool:
        """Whether a reward that was mapped here may be shown when it is rejected."""
        name = source_of(reward)
        return self._copies_unread or any(
            source.name == name and source.config.rejected_payloads for source in self.sources
        )

    def process(
        self,
        processor: Processor,
        records: Iterable[Record],
        out: Output,
        has_time: HasTime = always,
    ) -> int:
        """Take records in order while there is time, and return how many.

        It stops before a record whose schema is not in the cache, and raises SchemaNeeded if that
        is the first.
        """
        taken = 0

        def rewards() -> Iterator[Record]:
            nonlocal taken
            for record in records:
                try:
                    yield from self.map(record, out)
                except SchemaNeeded:
                    if not taken:
                        raise
                    return
                taken += 1
                if not has_time():
                    return

        # An event's rewards must share a commit, so only here is the time looked at.
        with withholding(out, self.may_copy):
            processor.process("reward", rewards(), out)
        return taken

    def map(self, record: Record, out: Output) -> list[MappedRecord]:
        """The record's rewards. Its rejections and its counts go to `out`."""
        if (value := record.value) is None:
            out.sourced[record.topic, "", "ignored"] += 1
            return []
        try:
            if type(record) is CutRecord or len(value) > EVENT_BYTES:
                raise Rejected(Cause.TOO_LARGE, f"the event is larger than {EVENT_BYTES} bytes")
            event = {"value": self._read(value, record)}
        except Rejected as error:
            kept = record if self._copies_unread else without_payload(record)
            out.rejections.append(Rejection(kept, "reward", error.cause, str(error)))
            out.sourced[record.topic, "", "unreadable"] += 1
            return []
        if self._reads_envelope:
            event |= envelope(record)
        rewards, ignored = [], True
        for source in self.sources:
            result = source.map(event, record)
            if isinstance(result, MappedRecord):
                rewards.append(result)
                out.sourced[record.topic, source.name, "mapped"] += 1
            elif result is None:
                continue
            else:
                out.rejections.append(result)
                out.sourced[record.topic, source.name, "unmappable"] += 1
            ignored = False
        if ignored:
            out.sourced[record.topic, "", "ignored"] += 1
        return rewards


def sources_of(configs: Mapping[str, SourceConfig], topic: str | None) -> dict[str, SourceConfig]:
    """Those of one topic, or all. Raises UserError for a topic that none reads."""
    found = {name: each for name, each in configs.items() if topic in (None, each.topic)}
    if topic is not None and not found:
        raise UserError(f"no source reads the topic {topic!r}")
    return found


def build_feeds(configs: Mapping[str, SourceConfig], schemas: Schemas | None) -> dict[str, Feed]:
    """By topic. Without `schemas`, Avro and Protobuf events are taken as written out in JSON.

    Raises ConfigError for an expression that is at fault.
    """
    by_topic = defaultdict(list)
    for name, config in configs.items():
        by_topic[config.topic].append(Source(name, config))
    reads: dict[str, Read] = {"json": read_json, "text": read_text}
    framed = read_json if schemas is None else schemas.read
    return {
        topic: Feed(sources, reads.get(sources[0].config.format, framed))
        for topic, sources in by_topic.items()
    }
