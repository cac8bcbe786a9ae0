"""Avro and Protobuf, as confluent-kafka's serializers write them."""

import base64
import io
import json
import uuid
from datetime import UTC, datetime
from decimal import Decimal

import fastavro
import pytest
from confluent_kafka.schema_registry import (
    Schema,
    SchemaReference,
    header_schema_id_serializer,
    topic_subject_name_strategy,
)
from confluent_kafka.schema_registry.avro import AvroSerializer
from confluent_kafka.schema_registry.protobuf import ProtobufSerializer
from confluent_kafka.serialization import SerializationContext
from google.protobuf import descriptor_pool, message_factory, text_format, timestamp_pb2
from google.protobuf.descriptor_pb2 import FileDescriptorProto

from tests.sources.support import NOW, Mapper, source
from tests.support.registry import Registry

WHEN = datetime.fromtimestamp(NOW / 1000 - 5, UTC)
FLAT = {"where": None, "id": None, "arm": "value.psp", "reward": "value.ok"}
SUBJECTS = {"subject.name.strategy": topic_subject_name_strategy}


@pytest.fixture
def registry():
    with Registry("me:secret") as running:
        yield running


def mapper_for(registry, form, password="secret", more="", **keys):
    table = f'[schema_registry]\nurl = "{registry.url}"\nusername = "me"\npassword = "{password}"'
    return Mapper(source(format=form, **FLAT | keys), table, more)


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


def registered(registry, schema, references=(), kind="AVRO", subject="events-value"):
    """The start of a value, for a schema that no client has checked."""
    listed = [{"name": name, "subject": name, "version": 1} for name in references]
    body = {"schema": schema, "schemaType": kind, "references": listed}
    return b"\0" + registry.register(subject, body)["id"].to_bytes(4)


def encoded(**fields):
    """Each field is a type and a value."""
    schema = json.loads(avro_schema(**{name: kind for name, (kind, _) in fields.items()}))
    value = {name: each for name, (_, each) in fields.items()}
    fastavro.schemaless_writer(body := io.BytesIO(), schema, value)
    return body.getvalue()


def decimal(scale):
    return {"type": "bytes", "logicalType": "decimal", "precision": 38, "scale": scale}


def test_an_avro_union_of_references(registry):
    # As Apicurio does for Avro, in a worker that also reads Protobuf.
    registry.formatted = lambda *_: (400, {})
    registered(registry, avro_schema("Fee", amount="int"), subject="Fee")
    registered(registry, avro_schema("Refund", fee="Fee"), ["Fee"], subject="Refund")
    registered(registry, avro_schema(psp="string", fee="Fee"), ["Fee"], subject="Payment")
    start = registered(registry, '["Refund", "Payment"]', ["Refund", "Payment"])
    other = source("other", topic="other", format="protobuf")
    keys = {"where": "has(value.psp)", "reward": "value.fee.amount"}
    mapper = mapper_for(registry, "avro", more=other, **keys)
    assert mapper.one(start + b"\2\x0aadyen\2")["reward"] == 1
    assert (mapper(start + b"\0\2"), mapper.out.rejections) == ([], [])


@pytest.mark.parametrize("expression", ["value.id", "string(value.id)"])
@pytest.mark.parametrize("scale", [0, 2])
def test_avro_decimals_are_exact(registry, expression, scale):
    start = registered(registry, avro_schema(psp="string", id=decimal(scale)))
    mapper = mapper_for(registry, "avro", id=expression, reward="value.id > 5 && value.id * 2 > 9")
    for number in 2**53 + 1, 10**30 + 1, 10**30 + 2:
        reward = mapper.one(start + encoded(psp=("string", "a"), id=("bytes", number.to_bytes(16))))
        assert (reward["id"], reward["reward"]) == (str(Decimal(f"{number}e-{scale}")), True)


def test_what_no_expression_reads_rejects_nothing(registry):
    odd = {
        "never": ({"type": "long", "logicalType": "timestamp-millis"}, "long", 2**63 - 1),
        "day": ({"type": "int", "logicalType": "date"}, "int", 2**31 - 1),
        "uuid": ({"type": "string", "logicalType": "uuid"}, "string", ""),
        "text": ("string", "bytes", b"\xff"),
        "amount": (decimal(2), "bytes", b"1" * 900_000),
    }
    schema = json.loads(avro_schema(psp="string", **{k: v[0] for k, v in odd.items()}))
    schema["fields"][0]["default"] = None
    value = registered(registry, json.dumps(schema))
    value += encoded(psp=("string", "adyen"), **{k: v[1:] for k, v in odd.items()})
    keys = {"reward": "value.never > timestamp(0)"}
    assert mapper_for(registry, "avro", **keys).one(value)["reward"] is True
    rejection = mapper_for(registry, "avro", reward="value.amount").rejection(value)
    assert "must be a number" in rejection.message


@pytest.mark.parametrize(
    "item",
    [
        "null",
        {"type": "record", "name": "Empty", "fields": []},
        {"type": "fixed", "name": "Nothing", "size": 0},
    ],
    ids=str,
)
def test_a_count_of_items_that_take_no_bytes_is_bounded(registry, item):
    start = registered(registry, avro_schema(psp="string", all={"type": "array", "items": item}))
    mapper = mapper_for(registry, "avro", reward="size(value.all)")

    def value(count):
        return start + encoded(psp=("string", "adyen"), count=("long", count), end=("long", 0))

    assert mapper.one(value(3))["reward"] == 3
    assert mapper.rejection(value(2**60)).cause == "too_large"


def test_a_fixed_of_no_bytes_is_read_as_empty_bytes(registry):
    nothing = {"type": "fixed", "name": "Nothing", "size": 0}
    start = registered(registry, avro_schema(one=nothing, two="Nothing", psp="string"))
    mapper = mapper_for(registry, "avro", reward="value.one == b'' && value.two == b''")

    assert mapper.one(start + encoded(psp=("string", "adyen")))["reward"] is True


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


PSP = 'syntax = "proto3"; package shop; enum Psp { adyen = 0; stripe = 1; }'
PAYMENT = """syntax = "proto3"; package shop;
import "shop/psp.proto"; import "google/protobuf/timestamp.proto";
message Other {}
message Payment {
  Psp psp = 1; optional bool ok = 2; map<string, string> tags = 3;
  google.protobuf.Timestamp never = 4; repeated Payment parts = 5;
}"""
PAID = b"\x08\1\x10\1\x1a\6\x0a\1a\x12\1b\x22\x0a\x08" + b"\xff" * 8 + b"\x7f"
INVALID = """syntax: "proto3" message_type { name: "Other" } message_type { name: "Payment"
  field { name: "tags" number: 3 type_name: "map<string, string>" } }"""


def as_karapace(version, path):
    if "/subjects/" in path:
        return 200, version
    descriptor = text_format.Parse(INVALID, FileDescriptorProto()).SerializeToString()
    return 200, version | {"schema": base64.b64encode(descriptor).decode()}


def as_apicurio(version, _):
    return 200, version | {"schema": "\n\x0cschema.proto\x12\4shop\ufffd"}


@pytest.mark.parametrize("formatted", [as_karapace, as_apicurio])
def test_protobuf_from_a_registry_whose_descriptors_are_of_no_use(registry, formatted):
    registry.formatted = formatted
    registered(registry, PSP, kind="PROTOBUF", subject="shop/psp.proto")
    start = registered(registry, PAYMENT, ["shop/psp.proto"], "PROTOBUF")
    mapper = mapper_for(registry, "protobuf", context="value.tags")
    indexes, name = b"\2\2", b"\x09\x0a\7Payment"
    for which in indexes, name, name + indexes:
        reward = mapper.one(start + which + PAID)
        assert (reward["arm"], reward["reward"], reward["context"]) == ("stripe", 1, {"a": "b"})
    assert mapper.rejection(start + indexes + b"\x2a\0" * 50_000).cause == "too_large"
