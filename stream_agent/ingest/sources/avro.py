"""Avro values, each read with the schema that wrote it."""

import json
from collections.abc import Callable, Iterator
from datetime import date, timedelta
from io import BytesIO
from typing import Any
from uuid import UUID

import fastavro
from fastavro import _read_py
from fastavro.io.binary_decoder import BinaryDecoder

from stream_agent.ingest.sources.formats import DECODED_VALUES, Reader, TooLarge
from stream_agent.ingest.sources.values import decimal_of, time_of

_OURS = "stream-agent"
"""The logical type that stands for all others, as the library's own fail on odd values."""
_EMPTY = "stream-agent-empty"
"""Avro allows a `fixed` of no bytes and fastavro 1.15 does not, so it becomes an empty record."""
_STRUCTURE = ("type", "name", "namespace", "fields", "items", "values", "symbols", "size")
_FREE_VALUES = 8
"""A type that can give more values than this for each byte must be counted while it is read."""


def _time_of_day(micros: int) -> str:
    return str(time_of(micros).time())


_LOGICAL: dict[str, Callable[[Any, Any], Any]] = {
    _EMPTY: lambda *_: b"",
    "decimal": decimal_of,
    "uuid": lambda value, _: str(UUID(bytes=value)) if type(value) is bytes else value.lower(),
    "date": lambda days, _: str(date(1970, 1, 1) + timedelta(days)),
    "time-millis": lambda value, _: _time_of_day(value * 1000),
    "time-micros": lambda value, _: _time_of_day(value),
    "timestamp-millis": lambda value, _: time_of(value * 1000),
    "timestamp-micros": lambda value, _: time_of(value),
    "timestamp-nanos": lambda value, _: time_of(value // 1000),
}


def _read_logical(value: Any, schema: Any, _: Any) -> Any:
    kind, scale = schema[_OURS]
    try:
        return _LOGICAL[kind](value, scale)
    except (ValueError, TypeError, AttributeError, OverflowError):
        return value


for _base in "int", "long", "bytes", "fixed", "string", "record":
    fastavro.read.LOGICAL_READERS[f"{_base}-{_OURS}"] = _read_logical


def build_reader(schema: str, references: dict[str, str]) -> Reader:
    """`references` come in an order in which each follows those that it needs."""
    named: dict[str, Any] = {}
    for text in *references.values(), schema:
        parsed = fastavro.parse_schema(_essence(json.loads(text)), named)
    # Only a record carries the types that it refers to, so a union of references needs one.
    field = {"name": "value", "type": parsed}
    whole = {"type": "record", "name": "_", "fields": [field]}
    if _needs_counting(parsed, named):
        return lambda value: _read_counting(value, whole, named)
    whole |= {"__fastavro_parsed": True, "__named_schemas": named}  # type: ignore[dict-item]
    read: Any = fastavro.schemaless_reader
    return lambda value: read(BytesIO(value), whole, None, handle_unicode_errors="replace")["value"]


def _essence(schema: Any) -> Any:
    """Only what reading needs. Registries hold schemas whose defaults, for one, are invalid."""
    if isinstance(schema, list):
        return [_essence(each) for each in schema]
    if not isinstance(schema, dict):
        return schema
    kept = {key: _essence(schema[key]) for key in _STRUCTURE if key in schema}
    kind = str(schema.get("logicalType")).removeprefix("local-")
    if kept.get("type") == "fixed" and kept.get("size") == 0:
        kept, kind = kept | {"type": "record", "fields": []}, _EMPTY
    if kind in _LOGICAL:
        kept |= {"logicalType": _OURS, _OURS: (kind, schema.get("scale", 0))}
    return kept


def _needs_counting(root: Any, named: dict[str, Any]) -> bool:
    """Whether a few bytes could give endless values, or a depth that overflows the C stack."""
    free: dict[str, float] = {}

    def values(schema: Any) -> float:
        """The most that it gives in excess of what the bytes that it takes allow."""
        if isinstance(schema, list):
            return max(map(values, schema), default=0) - _FREE_VALUES
        if isinstance(schema, dict):
            if "fields" in schema:
                free[schema["name"]] = float("inf")
                free[schema["name"]] = 1 + sum(values(each["type"]) for each in schema["fields"])
                return free[schema["name"]]
            if "items" in schema or "values" in schema:
                is_endless = values(schema.get("items", schema.get("values"))) > 0
                return float("inf") if is_endless else 1 - _FREE_VALUES
            return values(schema["type"])
        if schema in named:
            return free[schema] if schema in free else values(named[schema])
        return 1 if schema == "null" else 1 - _FREE_VALUES

    return values(root) > DECODED_VALUES


class _CountingDecoder(BinaryDecoder):
    def __init__(self, value: bytes) -> None:
        super().__init__(BytesIO(value))  # type: ignore[no-untyped-call]
        self._room = DECODED_VALUES

    def _count(self) -> None:
        self._room -= 1
        if self._room < 0:
            raise TooLarge

    def read_null(self) -> None:
        self._count()

    def read_index(self) -> Any:
        self._count()
        return self.read_long()  # type: ignore[no-untyped-call]

    def iter_array(self) -> Iterator[None]:
        for _ in self._iter_array_or_map():  # type: ignore[no-untyped-call]
            self._count()
            yield

    iter_map = iter_array


def _read_counting(value: bytes, schema: Any, named: dict[str, Any]) -> Any:
    read: Any = _read_py.read_data
    options = {"handle_unicode_errors": "replace"}
    both = {"writer": named, "reader": {}}
    return read(_CountingDecoder(value), schema, both, None, options)["value"]
