"""A worker's sources: their feeds, and the schema look-ups that an input may have to wait for."""

import asyncio
import logging
from collections.abc import Callable, Sequence

from aiokafka import TopicPartition

from stream_agent.clock import wall_clock
from stream_agent.config.file import Config
from stream_agent.config.kafka import KafkaConfig
from stream_agent.engine.events import HasTime
from stream_agent.errors import ConfigError
from stream_agent.ingest.sources.feed import build_feeds
from stream_agent.ingest.sources.formats import Reader, SchemaId, SchemaNeeded, Schemas
from stream_agent.ingest.sources.registry import Registry, RegistryDown, open_registry
from stream_agent.ingest.wire.output import Output
from stream_agent.ingest.wire.processor import Processor
from stream_agent.kafka.tokens import TokenError, token_source
from stream_agent.protocol.records import Record

log = logging.getLogger(__name__)

_LONGEST_PAUSE_SECONDS = 10.0
_ASK_AGAIN_SECONDS = 60.0
_SPREAD_SECONDS = 3.0
"""How long a new schema may take to reach all of a registry's servers."""


def registry_of(config: Config) -> Registry | None:
    """With its bearer tokens, which are fetched and renewed as Kafka's are."""
    provider = config.schema_registry and config.schema_registry.oauth_provider
    if not provider:
        return open_registry(config)
    login = KafkaConfig(
        security_protocol="SASL_SSL", sasl_mechanism="OAUTHBEARER", oauth_provider=provider
    )
    try:
        tokens = token_source(login)
    except ConfigError as error:
        raise ConfigError(str(error).replace("kafka.", "schema_registry.", 1)) from None

    def bearer() -> str:
        try:
            return tokens().value
        except TokenError as error:
            # What the provider raised may quote its credentials.
            why = (
                f"{provider} raised {type(error.__cause__).__name__}" if error.__cause__ else error
            )
            raise RegistryDown(f"cannot be asked without a token: {why}") from None

    return open_registry(config, bearer)


class Sources:
    """Making it raises ConfigError for a bad expression, before the worker touches Kafka."""

    def __init__(self, config: Config) -> None:
        self._schemas = Schemas()
        self.feeds = build_feeds(config.sources, self._schemas)
        self.starts: dict[TopicPartition, int] = {}
        """Where an input that was never read begins, if not at its beginning."""
        self._registry = registry_of(config)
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
                self._look_ups[needed.schema] = asyncio.create_task(self._look_up(needed))
            return 0

    async def _look_up(self, needed: SchemaNeeded) -> None:
        schema, age = needed.schema, max(0, wall_clock() - needed.record.timestamp) / 1000
        reader = await self._answer(schema, needed.record.topic)
        if isinstance(reader, str) and age < _SPREAD_SECONDS:
            await asyncio.sleep(_SPREAD_SECONDS - age)
            reader = await self._answer(schema, needed.record.topic)
        self._schemas.add(schema, reader)
        if isinstance(reader, str):
            # Someone may yet register it, or mend it.
            asyncio.get_running_loop().call_later(_ASK_AGAIN_SECONDS, self._schemas.forget, schema)
        del self._look_ups[schema]
        while self._waiters:
            self._waiters.pop()()

    async def _answer(self, schema: SchemaId, topic: str) -> Reader | str:
        assert self._registry is not None
        pause = 0.25
        while True:
            try:
                return await asyncio.to_thread(self._registry.look_up, schema, topic)
            except RegistryDown as error:
                log.warning("A source waits on %s, and loses nothing: %s", topic, error)
                await asyncio.sleep(pause)
                pause = min(_LONGEST_PAUSE_SECONDS, 2 * pause)
