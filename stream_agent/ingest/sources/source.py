"""One `[sources.NAME]` table: which events it takes, and the reward that each becomes."""

import re
from collections.abc import Iterator
from typing import Any

from stream_agent.config.sources import SourceConfig
from stream_agent.engine.events import Cause
from stream_agent.errors import ConfigError
from stream_agent.ingest.sources.event import Event, Expression, Missing, Unfit
from stream_agent.ingest.sources.extras import needing
from stream_agent.ingest.sources.fields import ENTRIES, FIELDS, WHERE, Field
from stream_agent.ingest.sources.plain import compile_plain
from stream_agent.ingest.sources.withholding import without_payload
from stream_agent.ingest.wire.decode import MappedRecord
from stream_agent.ingest.wire.encode import Rejection
from stream_agent.protocol import limits
from stream_agent.protocol.draw import key_digest
from stream_agent.protocol.names import fitting_id
from stream_agent.protocol.records import Record

_RESULTS = ("reward", "count", "sum", "sum_of_squares", "metrics")
_NEVER_NULL = ("experiment_from", "reward", "count", "sum")
_FIXED_START = re.compile(r"""\s*(['"])([^'"\\]*)\1\s*(?:\+[^?]*)?""")
"""Text, with perhaps more added to it, and no condition that could give something else."""


class Source:
    """Making one compiles its expressions, and raises ConfigError for one that is at fault."""

    def __init__(self, name: str, config: SourceConfig) -> None:
        self.name, self.config = name, config
        self.reads_envelope = False
        """Whether an expression may read `key` or `headers`."""
        self._where = None if config.where is None else self._compile("where", config.where)
        self._fields = list(self._compile_fields())
        self._is_tally = config.count is not None
        self._constants = {"source": name, "experiment": config.experiment}

    def may_feed(self, experiment: str) -> bool:
        if self.config.experiment_from is None:
            return experiment == self.config.experiment
        start = _FIXED_START.fullmatch(self.config.experiment_from.replace(".?", "."))
        return start is None or experiment.startswith(start[2])

    def map(self, event: Event, record: Record) -> MappedRecord | Rejection | None:
        """The reward, in a record with the event's origin. None if `where` does not take it."""
        if self._where is not None:
            try:
                if (taken := self._where(event)) is False or taken is None:
                    return None
                if taken is not True:
                    WHERE.convert(taken)
            except Missing:
                return None
            except Unfit as error:
                # It may be an event of another kind, so nothing of it is copied.
                return self._reject(record, "where", error, with_payload=False)
        reward: dict[str, Any] = self._constants.copy()
        try:
            for key, table, name, expression, ready, convert in self._fields:
                if "discard" in reward and reward["discard"] and (table or key) in _RESULTS:
                    continue
                try:
                    value = expression(event)
                except Missing:
                    # A request may lack a feature or a metric, and its reward still counts.
                    if (table or key) in ("context", "metrics"):
                        continue
                    raise
                if type(value) not in ready:
                    if value is None:
                        if key in _NEVER_NULL:
                            raise Unfit("it is null")
                        continue
                    value = convert(value)
                (reward if table is None else reward.setdefault(table, {}))[name] = value
        except Unfit as error:
            return self._reject(record, key, error, with_payload=self.config.rejected_payloads)
        if (who := reward.pop("key", "")) != "":
            reward["key_digest"] = f"{key_digest(reward['experiment'], who):016x}"
        elif self.config.key and "arm" not in reward and not reward.get("discard"):
            absent = Unfit("it is null or empty")
            return self._reject(record, "key", absent, with_payload=self.config.rejected_payloads)
        if self.config.metrics and "metrics" not in reward:
            if reward.get("count") == 0 and "sum" not in reward:
                return None  # It amends nothing.
            reward["metrics"] = {}
        if self._is_tally and reward.get("count") == 0 and "id" in reward:
            # It adds to a trial, as a click does to an impression, and may well have its id.
            reward["id"] = fitting_id(f"{self.name}:{reward['id']}")
        time = reward.pop("time", record.timestamp)
        is_small = len(record.value or b"") <= limits.RECORD_BYTES // 16
        return MappedRecord(record.topic, record.partition, record.offset, time, reward, is_small)

    def _reject(self, record: Record, key: str, error: Unfit, *, with_payload: bool) -> Rejection:
        message = f"sources.{self.name}.{key}: {error}"
        if not with_payload:
            record = without_payload(record)
        elif error.detail:
            message += f": {error.detail}"
        return Rejection(record, "reward", Cause.UNMAPPABLE, message)

    def _compile_fields(self) -> Iterator[tuple[Any, ...]]:
        """Flat tuples, as `map` unpacks one for each field of each event."""
        for key, field in FIELDS.items():
            given = getattr(self.config, key)
            if isinstance(given, dict):
                for name, text in given.items():
                    yield self._field(f"{key}.{name}", key, name, text, ENTRIES[key])
            elif given is not None:
                yield self._field(key, None, key.removesuffix("_from"), given, field)

    def _field(
        self, key: str, table: str | None, name: str, given: str | float, field: Field
    ) -> tuple[Any, ...]:
        return key, table, name, self._compile(key, given), *field

    def _compile(self, key: str, given: str | float) -> Expression:
        if not isinstance(given, str):
            return lambda _: given
        self.reads_envelope |= bool(re.search(r"\b(key|headers)\b", given))
        if plain := compile_plain(given.strip()):
            return plain
        with needing("sources", f"the expression of sources.{self.name}.{key}"):
            from stream_agent.ingest.sources.cel import Program
        try:
            return Program(given, as_id=key in ("id", "request_id", "key"))
        except ValueError as error:
            hint = f"; for the text itself, write \"'{given}'\"" if given.isidentifier() else ""
            raise ConfigError(f"sources.{self.name}.{key}: {error}{hint}") from None
