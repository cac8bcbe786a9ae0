"""A worker's sources: their feeds, and the schema look-ups that an input may have to wait for."""

import asyncio
import logging
from collections.abc import Callable, Sequence

from aiokafka import TopicPartition

from stream_agent.config.file import Config
from stream_agent.engine.events import HasTime
from stream_agent.protocol.records import Record
from stream_agent.sources.feed import build_feeds
from stream_agent.sources.formats import SchemaId, SchemaNeeded, Schemas
from stream_agent.sources.registry import RegistryDown, open_registry
from stream_agent.wire.output import Output
from stream_agent.wire.processor import Processor

log = logging.getLogger(__name__)

_LONGEST_PAUSE_SECONDS = 10.0
_ASK_AGAIN_SECONDS = 60.0


class Sources:
    """Making it raises ConfigError for a bad expression, before the worker touches Kafka."""

    def __init__(self, config: Config) -> None:
        self._schemas = Schemas()
        self.feeds = build_feeds(config.sources, self._schemas)
        self.starts: dict[TopicPartition, int] = {}
        """Where an input that was never read begins, if not at its beginning."""
        self._registry = open_registry(config)
        self._look_ups: dict[SchemaId, asyncio.Task[None]] = {}
        self._waiters: set[Callable[[], None]] = set()

    def awaited(self) -> int:
        """How many schemas some input is waiting for."""
        return len(self._look_ups)

    def process(
        self,
        processor: Processor,
        records: Sequence[Record],
        out: Output,
        has_time: HasTime,
        wake: Callable[[], None],
    ) -> int:
        """Take some of one input's records. If none, `wake` is called when it is worth trying."""
        try:
            return self.feeds[records[0].topic].process(processor, records, out, has_time)
        except SchemaNeeded as needed:
            self._waiters.add(wake)
            if needed.schema not in self._look_ups:
                self._look_ups[needed.schema] = asyncio.create_task(self._look_up(needed.schema))
            return 0

    async def _look_up(self, schema: SchemaId) -> None:
        assert self._registry is not None
        pause = 0.25
        while True:
            try:
                reader = await asyncio.to_thread(self._registry.look_up, schema)
                break
            except RegistryDown as error:
                log.warning("A source waits, and loses nothing: %s", error)
                await asyncio.sleep(pause)
                pause = min(_LONGEST_PAUSE_SECONDS, 2 * pause)
        self._schemas.add(schema, reader)
        if isinstance(reader, str):
            # Someone may yet register it, or mend it.
            asyncio.get_running_loop().call_later(_ASK_AGAIN_SECONDS, self._schemas.forget, schema)
        del self._look_ups[schema]
        while self._waiters:
            self._waiters.pop()()
