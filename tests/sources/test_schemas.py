"""Avro and Protobuf, as confluent-kafka's serializers write them."""

import json
import uuid
from datetime import UTC, datetime
from decimal import Decimal

import pytest
from confluent_kafka.schema_registry import Schema, SchemaReference, header_schema_id_serializer
from confluent_kafka.schema_registry.avro import AvroSerializer
from confluent_kafka.schema_registry.protobuf import ProtobufSerializer
from confluent_kafka.serialization import SerializationContext
from google.protobuf import descriptor_pool, message_factory, text_format, timestamp_pb2
from google.protobuf.descriptor_pb2 import FileDescriptorProto

from tests.sources.support import NOW, Mapper, source
from tests.support.registry import Registry

WHEN = datetime.fromtimestamp(NOW / 1000 - 5, UTC)
FLAT = {"where": None, "id": None, "arm": "value.psp", "reward": "value.ok"}
SUBJECTS = {"subject.name.strategy.type": "TOPIC"}


@pytest.fixture
def registry():
    with Registry("me:secret") as running:
        yield running


def mapper_for(registry, form, password="secret", **keys):
    table = f'[schema_registry]\nurl = "{registry.url}"\nusername = "me"\npassword = "{password}"'
    return Mapper(source(format=form, **FLAT | keys), table)


def avro_schema(name="Payment", **fields):
    listed = [{"name": field, "type": kind} for field, kind in fields.items()]
    return json.dumps({"type": "record", "name": name, "fields": listed})


def avro(registry, schema, value, headers=None, **settings):
    serializer = AvroSerializer(registry.client(), schema, conf=SUBJECTS | settings)
    return serializer(value, SerializationContext("events", "value", headers))


def test_avro_goes_on_working_as_its_schema_evolves(registry):
    mapper = mapper_for(registry, "avro", context={"country": "value.?country"})
    first = avro(registry, avro_schema(psp="string", ok="boolean"), {"psp": "adyen", "ok": True})
    schema = avro_schema(country=["null", "string"], ok="double", psp="string")
    second = avro(registry, schema, {"psp": "stripe", "ok": 0.5, "country": "DE"})
    rewards = [mapper.one(value) for value in (first, second, first)]
    assert [(each["arm"], each["reward"], each.get("context")) for each in rewards] == [
        ("adyen", 1, None),
        ("stripe", 0.5, {"country": "DE"}),
        ("adyen", 1, None),
    ]


def test_avro_references_and_logical_types(registry):
    money = {"type": "bytes", "logicalType": "decimal", "precision": 9, "scale": 2}
    registry.client().register_schema("fee", Schema(avro_schema("Fee", amount=money), "AVRO"))
    text = avro_schema(
        psp={"type": "enum", "name": "Psp", "symbols": ["adyen", "stripe"]},
        fee="Fee",
        id={"type": "string", "logicalType": "uuid"},
        at={"type": "long", "logicalType": "timestamp-micros"},
    )
    schema = Schema(text, "AVRO", [SchemaReference("Fee", "fee", 1)])
    event = {"psp": "stripe", "fee": {"amount": Decimal("0.75")}, "id": uuid.UUID(int=5)}
    keys = {"reward": "1.0 - value.fee.amount", "id": "value.id", "time": "value.at"}
    mapper = mapper_for(registry, "avro", context={"hour": "value.at.getHours()"}, **keys)
    reward = mapper.one(avro(registry, schema, event | {"at": WHEN}))
    assert (reward["arm"], reward["reward"], reward["id"]) == ("stripe", 0.25, str(event["id"]))
    assert (reward["context"], mapper.records[0].timestamp) == ({"hour": 9}, NOW - 5000)


def test_a_schema_may_be_named_in_a_header(registry):
    headers, settings = [], {"schema.id.serializer": header_schema_id_serializer}
    schema, event = avro_schema(psp="string", ok="int"), {"psp": "adyen", "ok": 1}
    value = avro(registry, schema, event, headers, **settings)
    assert mapper_for(registry, "avro").one(value, headers=headers)["arm"] == "adyen"


def test_a_value_that_cannot_be_read_is_rejected_with_the_reason(registry):
    mapper = mapper_for(registry, "avro")
    schema = avro_schema(next=["null", "Payment"], psp="string")
    good = avro(registry, schema, {"next": None, "psp": "adyen"})
    for value, complaint in (
        (b'{"psp": "adyen"}', "does not start with a schema's id"),
        (b"\0\0\0\0\x63", "the registry has no schema 99"),
        (good[:-2], "does not fit schema 1"),
        (good[:5] + b"\2" * 200_000, "RecursionError"),
    ):
        assert complaint in mapper.rejection(value).message
    assert "is avro" in mapper_for(registry, "protobuf").rejection(good).message


COMMON = """
name: "common.proto" package: "shop" syntax: "proto3"
enum_type { name: "Psp" value { name: "adyen" number: 0 } value { name: "stripe" number: 1 } }
"""
EVENTS = """
name: "events.proto" package: "shop" syntax: "proto3"
dependency: ["common.proto", "google/protobuf/timestamp.proto"]
message_type { name: "Other" }
message_type { name: "Outer" nested_type {
  name: "Payment"
  field { name: "psp" number: 1 type: TYPE_ENUM type_name: ".shop.Psp" }
  field { name: "ok" number: 2 type: TYPE_BOOL }
  field { name: "id" number: 3 type: TYPE_INT64 }
  field { name: "at" number: 4 type: TYPE_MESSAGE type_name: ".google.protobuf.Timestamp" }
  field { name: "could" number: 5 label: LABEL_REPEATED type: TYPE_ENUM type_name: ".shop.Psp" }
  field { name: "tags" number: 6 label: LABEL_REPEATED type: TYPE_MESSAGE type_name: "TagsEntry" }
  nested_type {
    name: "TagsEntry" options { map_entry: true }
    field { name: "key" number: 1 type: TYPE_STRING }
    field { name: "value" number: 2 type: TYPE_STRING }
  }
} }
"""


def test_protobuf_with_imports_nested_messages_and_defaults(registry):
    pool = descriptor_pool.DescriptorPool()
    pool.AddSerializedFile(timestamp_pb2.DESCRIPTOR.serialized_pb)
    for text in COMMON, EVENTS:
        pool.Add(text_format.Parse(text, FileDescriptorProto()))

    def written(name, **fields):
        kind = message_factory.GetMessageClass(pool.FindMessageTypeByName(name))
        serializer = ProtobufSerializer(kind, registry.client(), SUBJECTS)
        return serializer(kind(**fields), SerializationContext("events", "value"))

    keys = {"id": "value.id", "time": "value.?at", "eligible": "value.could"}
    mapper = mapper_for(registry, "protobuf", where="has(value.psp)", context="value.tags", **keys)
    fields = {"psp": 1, "ok": True, "id": 2**60 + 1, "could": [0, 1], "tags": {"country": "DE"}}
    full = mapper.one(written("shop.Outer.Payment", at=WHEN, **fields))
    assert (full["arm"], full["reward"], full["id"]) == ("stripe", 1, str(2**60 + 1))
    assert (full["eligible"], full["context"]) == (["adyen", "stripe"], {"country": "DE"})
    assert mapper.records[0].timestamp == NOW - 5000
    # A failure at the first provider is all defaults, so it has no bytes at all.
    empty = mapper.one(written("shop.Outer.Payment"))
    assert (empty["arm"], empty["reward"], mapper.records[0].timestamp) == ("adyen", 0, NOW)
    assert (mapper(written("shop.Other")), mapper.out.rejections) == ([], [])
