"""Protobuf values, each read with the schema that wrote it, into maps and lists."""

from collections.abc import Iterator
from typing import Any

from google.protobuf import json_format, message_factory

from stream_agent.ingest.sources.descriptors import load
from stream_agent.ingest.sources.formats import DECODED_VALUES, Reader, TooLarge
from stream_agent.ingest.sources.values import decimal_of, time_of

_FIRST_TAG = 8
"""No message starts with a lower byte."""
_WRAPPERS = ("Double", "Float", "Int64", "UInt64", "Int32", "UInt32", "Bool", "String", "Bytes")
_WELL_KNOWN: dict[str, Any] = {
    "google.protobuf.Timestamp": lambda at: time_of(at.seconds * 10**6 + at.nanos // 1000),
    "google.protobuf.Duration": lambda message: message.ToTimedelta(),
    "confluent.type.Decimal": lambda message: decimal_of(message.value, message.scale),
    **{f"google.protobuf.{name}Value": lambda message: message.value for name in _WRAPPERS},
    **{
        f"google.protobuf.{name}": json_format.MessageToDict
        for name in ("Struct", "Value", "ListValue")
    },
}


def build_reader(schema: str, references: dict[str, str]) -> Reader:
    """The schema, and its references by file name."""
    file, root = load(schema, references)
    # Apicurio names the message, in a field of a small message that has its length before it.
    by_name = {
        _delimited(b"\n" + _delimited(each.name.encode())): each.name for each in root.message_type
    }
    lengths = set(map(len, by_name))

    def name_of(value: bytes) -> tuple[str, int]:
        """Which of the file's messages this is, and where it starts."""
        for start in lengths:
            if name := by_name.get(value[:start]):
                if len(value) > start and value[start] < _FIRST_TAG:
                    start += _message_indexes(value[start:])[1]
                return name, start
        indexes, start = _message_indexes(value)
        names, messages = [], root.message_type
        for index in indexes:
            names.append(messages[index].name)
            messages = messages[index].nested_type
        return ".".join(names), start

    def read(value: bytes) -> Any:
        name, start = name_of(value)
        descriptor = file.pool.FindMessageTypeByName(f"{root.package}.{name}".lstrip("."))
        message = message_factory.GetMessageClass(descriptor).FromString(value[start:])
        return _message(message, iter(range(DECODED_VALUES)))

    return read


def _delimited(content: bytes) -> bytes:
    size = len(content)
    return bytes([size] if size < 0x80 else [size & 0x7F | 0x80, size >> 7]) + content


def _message_indexes(value: bytes) -> tuple[list[int], int]:
    """Confluent's way to name the message, and where it starts. A lone 0 means the first."""
    count, start = _varint(value, 0)
    indexes = []
    for _ in range(count):
        index, start = _varint(value, start)
        indexes.append(index)
    return indexes or [0], start


def _varint(value: bytes, start: int) -> tuple[int, int]:
    number = 0
    for place in range(5):
        number |= (value[start + place] & 0x7F) << 7 * place
        if value[start + place] < 0x80 and not number & 1:
            return number >> 1, start + place + 1
    raise ValueError("not a message's index")


def _message(message: Any, room: Iterator[int]) -> Any:
    """A field at its default is there, as false or 0 is a result. One that is unset is not."""
    descriptor = message.DESCRIPTOR
    if convert := _WELL_KNOWN.get(descriptor.full_name):
        try:
            return convert(message)
        except (ValueError, OverflowError, json_format.Error):
            return None  # It may be a field that no expression reads.
    fields = {}
    for field in descriptor.fields:
        if next(room, None) is None:
            raise TooLarge
        if field.has_presence and not message.HasField(field.name):
            continue
        value = getattr(message, field.name)
        if field.message_type and field.message_type.GetOptions().map_entry:
            entry = field.message_type.fields_by_name["value"]
            value = {key: _single(entry, each, room) for key, each in value.items()}
        elif field.is_repeated:
            value = [_single(field, each, room) for each in value]
        else:
            value = _single(field, value, room)
        fields[field.name] = value
    return fields


def _single(field: Any, value: Any, room: Iterator[int]) -> Any:
    if field.message_type:
        return _message(value, room)
    if field.enum_type and (known := field.enum_type.values_by_number.get(value)):
        return known.name
    return value
