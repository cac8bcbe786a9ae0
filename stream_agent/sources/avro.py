"""Avro values, each read with the schema that wrote it."""

import json
from collections.abc import Iterator
from datetime import date, time
from decimal import Decimal
from io import BytesIO
from typing import Any
from uuid import UUID

import fastavro
from fastavro import _read_py

from stream_agent.sources.formats import Reader

_AS_TEXT = (UUID, date, time)


def build_reader(schema: str, references: dict[str, str]) -> Reader:
    """`references` come in an order in which each follows those that it needs."""
    named: dict[str, Any] = {}
    for reference in references.values():
        fastavro.parse_schema(json.loads(reference), named)
    parsed = fastavro.parse_schema(json.loads(schema), named)
    parts = list(_parts(parsed, named, ()))
    # The compiled reader overflows the stack on a deep value, which only such a schema allows.
    read: Any = _read_py.schemaless_reader if None in parts else fastavro.schemaless_reader
    logical = {part.get("logicalType", "timestamp") for part in parts if part}
    if all("timestamp" in kind for kind in logical):
        return lambda value: read(BytesIO(value), parsed, None)
    return lambda value: _simplified(read(BytesIO(value), parsed, None))


def _parts(
    schema: Any, named: dict[str, Any], within: tuple[str, ...], seen: set[str] | None = None
) -> Iterator[dict[str, Any] | None]:
    """Each type in a schema, and None wherever a record holds itself."""
    seen = set() if seen is None else seen
    if isinstance(schema, list):
        inner = schema
    elif isinstance(schema, dict):
        yield schema
        inner = [field["type"] for field in schema.get("fields", ())]
        inner += [schema[key] for key in ("items", "values") if key in schema]
        within += (schema.get("name", ""),)
        seen.add(within[-1])
    else:
        if schema in within:
            yield None
        inner = [named[schema]] if schema in named and schema not in seen else []
    for each in inner:
        yield from _parts(each, named, within, seen)


def _simplified(value: Any) -> Any:
    """CEL has no decimal, UUID, date or time of day."""
    kind = type(value)
    if kind is dict:
        return {name: _simplified(each) for name, each in value.items()}
    if kind is list:
        return [_simplified(each) for each in value]
    return float(value) if kind is Decimal else str(value) if kind in _AS_TEXT else value
