"""What `check` says of sources, and of sample events."""

import codecs
from collections.abc import Iterator, Sequence
from pathlib import Path

import msgspec

from stream_agent.clock import wall_clock
from stream_agent.config.file import Config
from stream_agent.config.sources import SourceConfig
from stream_agent.engine.catalog import Catalog
from stream_agent.engine.events import Cause
from stream_agent.engine.roster import Roster
from stream_agent.errors import UserError
from stream_agent.ingest.sources.feed import Feed, build_feeds, sources_of
from stream_agent.ingest.sources.formats import SchemaNeeded, Schemas
from stream_agent.ingest.wire.output import Output
from stream_agent.ingest.wire.processor import Processor
from stream_agent.protocol.messages import iso_time
from stream_agent.protocol.records import PlainRecord

_ABOUT_THE_MOMENT = (Cause.FUTURE_STEP, Cause.WRONG_ARM)
"""A sample is tried on an experiment that has just begun, of which these say nothing."""


def describe(source: SourceConfig) -> str:
    events = "every event" if source.where is None else f"each event where {source.where}"
    target = source.experiment or f"the experiment that {source.experiment_from} names"
    start = f"its {source.start}" if isinstance(source.start, str) else source.start.isoformat()
    kept = "with" if source.rejected_payloads else "without"
    made = "an exposure" if source.expose else "a result" if source.key else "a reward"
    return (
        f"Reads {source.format} from {source.topic}, at first from {start}. Makes {made} for "
        f"{target} of {events}. One that cannot be mapped is rejected {kept} its payload."
    )


def mismatches(source: SourceConfig, catalog: Catalog) -> Iterator[str]:
    """Warnings of what its experiment would reject, ignore or misread in every reward."""
    if (name := source.experiment) is None or (spec := catalog.spec_for(name)) is None:
        return
    if source.count is not None and not spec.splits:
        yield f'Warning: {name} will reject every tally, as only policy = "split" takes them.'
    features = source.context if isinstance(source.context, dict) else {}
    if unknown := [feature for feature in features if feature not in spec.context]:
        yield f"Warning: {name} will ignore {', '.join(unknown)}, which its `context` lacks."
    if source.arm is None and source.reward is not None and spec.guard.probe_share:
        yield f"Warning: with no `arm`, {name} will reject each reward that comes during a probe."
    if (
        source.arm is None
        and source.key is None
        and spec.splits
        and not spec.step.on_request
        and source.discard is not True
    ):
        yield (
            "Warning: with no `arm`, each reward counts for the one `arm` of its step's decision. "
            "That is wrong if your servers draw from the weights."
        )


class Samples:
    """Says what the events in a file become. `rejected` counts those that would be rejected."""

    def __init__(self, config: Config, topic: str | None) -> None:
        self.rejected = 0
        # A sample is on the user's own screen, so a message may quote it.
        self._sources = {
            name: msgspec.structs.replace(source, rejected_payloads=True)
            for name, source in sources_of(config.sources, topic).items()
        }
        if not self._sources:
            raise UserError("--event is for sources, and the configuration has none")
        self._config = config
        self._schemas = Schemas()
        self._processor = Processor(Roster(Catalog({}), config.limits.experiments))
        self._processor.roster.configure(
            Catalog(config.experiments), self._processor.is_home, Output(wall_clock())
        )

    def explain(self, path: Path, key: str | None, headers: Sequence[str]) -> Iterator[str]:
        try:
            content = path.read_bytes()
        except OSError as error:
            raise UserError(f"cannot read {path}: {error.strerror}") from None
        is_framed = content[:1] in (b"\0", b"\1")
        feeds = build_feeds(self._sources, self._schemas if is_framed else None)
        pairs = [(name, text.encode()) for name, _, text in (h.partition("=") for h in headers)]
        for number, value in enumerate([content] if is_framed else _events(content), 1):
            for topic, feed in feeds.items():
                raw_key = None if key is None else key.encode()
                yield f"Event {number}, on {topic}"
                record = PlainRecord(topic, 0, number, wall_clock(), raw_key, value, pairs)
                yield from (f"  {line}" for line in self._outcomes(feed, record))

    def _outcomes(self, feed: Feed, record: PlainRecord) -> Iterator[str]:
        out = Output(record.timestamp)
        try:
            rewards = feed.map(record, out)
        except SchemaNeeded as needed:
            from stream_agent.worker.sources import registry_of

            registry = registry_of(self._config)
            assert registry is not None
            self._schemas.add(needed.schema, registry.look_up(needed.schema, record.topic))
            rewards = feed.map(record, out)
        for reward in rewards:
            when = "" if reward.timestamp == out.now else f" at {iso_time(reward.timestamp)}"
            yield f"becomes {msgspec.json.format(reward.value or b'', indent=0).decode()}{when}"
        self._processor.process("reward", rewards, out)
        for rejection in out.rejections:
            if rejection.cause not in _ABOUT_THE_MOMENT:
                self.rejected += 1
                yield f"is rejected as {rejection.cause}: {rejection.message}"
        if not rewards and not out.rejections:
            yield "is ignored: no `where` takes it"


def _events(content: bytes) -> list[bytes]:
    """One JSON value, however it is laid out, or else one event a line."""
    if content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        content = content.decode("utf-16", errors="replace").encode()
    content = content.removeprefix(codecs.BOM_UTF8)
    try:
        msgspec.json.decode(content, type=msgspec.Raw)
    except (msgspec.DecodeError, RecursionError):
        return [line for line in content.splitlines() if line.strip()] or [b""]
    return [content]
