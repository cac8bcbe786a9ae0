"""A record's bytes become an event's `value`. Schemas come from a cache that others fill."""

import json
from collections.abc import Callable
from typing import Any, TypeAlias
from uuid import UUID

import msgspec

from stream_agent.engine.events import Cause, Rejected
from stream_agent.protocol.records import Record

EVENT_BYTES = 2**20
DECODED_VALUES = 200_000
"""The most in one event, where its schema lets values take next to no bytes."""
_SCHEMAS = 10_000
_ID_HEADER = "__value_schema_id"
_FRAME_BYTES = {0: 5, 1: 17}
"""Confluent's wire format: the byte 0 and a schema's number, or the byte 1 and its GUID."""

SchemaId: TypeAlias = int | str
Reader: TypeAlias = Callable[[bytes], Any]
"""Decodes what follows the schema's id."""

_decode_json = msgspec.json.Decoder().decode


class TooLarge(Exception):
    """A reader has passed DECODED_VALUES."""


class SchemaNeeded(Exception):
    """The record cannot be read until this schema is in the cache."""

    def __init__(self, schema: SchemaId, record: Record) -> None:
        self.schema, self.record = schema, record


def named(schema: SchemaId) -> str:
    """For a message. What passes for a long id may be the start of a payload."""
    is_short = isinstance(schema, int) and schema < 2**24
    return f"schema {schema}" if is_short else "schema (id withheld)"


class Schemas:
    """Each schema's reader, or why there can be none. The oldest makes way when it is full."""

    def __init__(self) -> None:
        self._known: dict[SchemaId, Reader | str] = {}

    def add(self, schema: SchemaId, reader: Reader | str) -> None:
        if len(self._known) >= _SCHEMAS:
            self.forget(next(iter(self._known)))
        self._known[schema] = reader

    def forget(self, schema: SchemaId) -> None:
        self._known.pop(schema, None)

    def read(self, value: bytes, record: Record) -> Any:
        """The value of an Avro or Protobuf record. Raises Rejected or SchemaNeeded."""
        for name, frame in record.headers:
            if name == _ID_HEADER and frame:
                value = frame + value
                break
        length = _FRAME_BYTES.get(value[0]) if value else None
        # A schema's number is a signed one, and never negative.
        if length is None or len(value) < length or (length == 5 and value[1] >= 0x80):
            raise Rejected(Cause.MALFORMED, "the value does not start with a schema's id")
        schema = int.from_bytes(value[1:5]) if length == 5 else str(UUID(bytes=value[1:17]))
        if (reader := self._known.get(schema)) is None:
            raise SchemaNeeded(schema, record)
        if isinstance(reader, str):
            raise Rejected(Cause.MALFORMED, reader)
        try:
            return reader(value[length:])
        except TooLarge:
            raise Rejected(Cause.TOO_LARGE, f"the event has over {DECODED_VALUES} values") from None
        except Exception as error:
            # Its text could quote the payload.
            raise Rejected(
                Cause.MALFORMED, f"the value does not fit {named(schema)} ({type(error).__name__})"
            ) from None


def read_json(value: bytes, _: Record) -> Any:
    try:
        return _decode_json(value)
    except (msgspec.DecodeError, ValueError, RecursionError):
        pass
    # A registry's serializer puts a schema's id first, Python writes NaN, and Windows adds a BOM.
    try:
        text = value[_FRAME_BYTES.get(value[0], 0) if value else 0 :].decode("utf-8-sig")
        decoded = json.loads(text)
        msgspec.json.encode(decoded)  # Half a surrogate pair would fail later, as a reward.
    except json.JSONDecodeError as error:
        raise Rejected(Cause.MALFORMED, f"the value is not JSON (character {error.pos})") from None
    except RecursionError:
        raise Rejected(Cause.TOO_DEEP, "the value is nested too deep") from None
    except ValueError:
        raise Rejected(Cause.MALFORMED, "the value is not JSON in UTF-8") from None
    return decoded


def read_text(value: bytes, _: Record) -> str:
    return value.decode(errors="replace").rstrip("\r\n")


def envelope(record: Record) -> dict[str, Any]:
    """An event's `key` and `headers`. Of headers with one name, the last counts."""
    headers = {name: _text_or_bytes(value) for name, value in record.headers}
    return {"key": _text_or_bytes(record.key), "headers": headers}


def _text_or_bytes(raw: bytes | None) -> str | bytes | None:
    try:
        return raw if raw is None or b"\0" in raw else raw.decode()
    except UnicodeDecodeError:
        return raw
