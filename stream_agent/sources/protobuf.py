"""Protobuf values, each read with the schema that wrote it, into maps and lists."""

import base64
from datetime import UTC
from decimal import Decimal
from typing import Any

# Importing it registers the well-known files, which a schema may import with no reference.
import confluent_kafka.schema_registry.protobuf  # noqa: F401
from google.protobuf import descriptor_pool, json_format, message_factory
from google.protobuf.descriptor_pb2 import FileDescriptorProto

from stream_agent.sources.formats import Reader

_WRAPPERS = ("Double", "Float", "Int64", "UInt64", "Int32", "UInt32", "Bool", "String", "Bytes")
_WELL_KNOWN: dict[str, Any] = {
    "google.protobuf.Timestamp": lambda message: message.ToDatetime(UTC),
    "google.protobuf.Duration": lambda message: message.ToTimedelta(),
    "confluent.type.Decimal": lambda message: float(
        Decimal(int.from_bytes(message.value, signed=True)).scaleb(-message.scale)
    ),
    **{f"google.protobuf.{name}Value": lambda message: message.value for name in _WRAPPERS},
    **{
        f"google.protobuf.{name}": json_format.MessageToDict
        for name in ("Struct", "Value", "ListValue")
    },
}


def build_reader(schema: str, references: dict[str, str]) -> Reader:
    """The schema and its references, by file name, are descriptors in base64."""
    pool = descriptor_pool.DescriptorPool()
    added: set[str] = set()

    def add(name: str, encoded: str | None) -> FileDescriptorProto:
        if encoded is None:
            serialized = descriptor_pool.Default().FindFileByName(name).serialized_pb
        else:
            serialized = base64.b64decode(encoded, validate=True)
        file = FileDescriptorProto.FromString(serialized)
        file.name = name
        added.add(name)
        for needed in file.dependency:
            if needed not in added:
                add(needed, references.get(needed))
        pool.Add(file)
        return file

    root = add("", schema)

    def read(value: bytes) -> Any:
        indexes, start = _message_indexes(value)
        names, messages = [root.package] if root.package else [], root.message_type
        for index in indexes:
            names.append(messages[index].name)
            messages = messages[index].nested_type
        kind = message_factory.GetMessageClass(pool.FindMessageTypeByName(".".join(names)))
        return _message(kind.FromString(value[start:]))

    return read


def _message_indexes(value: bytes) -> tuple[list[int], int]:
    """Which of the file's messages this is, and where it starts. A lone 0 means the first."""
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


def _message(message: Any) -> Any:
    """A field at its default is there, as false or 0 is a result. One that is unset is not."""
    descriptor = message.DESCRIPTOR
    if convert := _WELL_KNOWN.get(descriptor.full_name):
        return convert(message)
    fields = {}
    for field in descriptor.fields:
        if field.has_presence and not message.HasField(field.name):
            continue
        value = getattr(message, field.name)
        if field.message_type and field.message_type.GetOptions().map_entry:
            entry = field.message_type.fields_by_name["value"]
            value = {key: _single(entry, each) for key, each in value.items()}
        elif field.is_repeated:
            value = [_single(field, each) for each in value]
        else:
            value = _single(field, value)
        fields[field.name] = value
    return fields


def _single(field: Any, value: Any) -> Any:
    if field.message_type:
        return _message(value)
    if field.enum_type and (known := field.enum_type.values_by_number.get(value)):
        return known.name
    return value
