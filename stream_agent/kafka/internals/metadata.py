"""Describes topics with their ids, which come in a later Metadata version than aiokafka speaks."""

from collections.abc import Iterable
from io import BytesIO
from typing import Any, NamedTuple

from aiokafka import errors
from aiokafka.protocol.api import Request, RequestStruct, Response
from aiokafka.protocol.metadata import MetadataRequest, MetadataRequestStruct
from aiokafka.protocol.types import (
    AbstractType,
    Boolean,
    CompactArray,
    CompactString,
    Int16,
    Int32,
    Schema,
    TaggedFields,
)

_NO_ID = bytes(16)
_TEXT, _NODES, _TAGS = CompactString("utf-8"), CompactArray(Int32), ("tags", TaggedFields)
_ABSENT = (errors.UnknownTopicOrPartitionError, errors.TopicAuthorizationFailedError)


class TopicInfo(NamedTuple):
    id: bytes | None
    """It differs if the topic is made anew. Brokers before Kafka 2.8 have none."""
    partitions: int
    replicas: int

    def replaces(self, earlier_id: bytes | None) -> bool:
        return None not in (self.id, earlier_id) and self.id != earlier_id


class _Uuid(AbstractType[bytes]):  # type: ignore[misc]
    @classmethod
    def encode(cls, value: bytes) -> bytes:
        return value

    @classmethod
    def decode(cls, data: BytesIO) -> bytes:
        return data.read(len(_NO_ID))


class _Version10Response(Response):  # type: ignore[misc]
    API_KEY, API_VERSION = MetadataRequest.API_KEY, 10
    SCHEMA = Schema(
        ("throttle_time_ms", Int32),
        (
            "brokers",
            CompactArray(("id", Int32), ("host", _TEXT), ("port", Int32), ("rack", _TEXT), _TAGS),
        ),
        ("cluster_id", _TEXT),
        ("controller_id", Int32),
        (
            "topics",
            CompactArray(
                ("error_code", Int16),
                ("topic", _TEXT),
                ("id", _Uuid),
                ("is_internal", Boolean),
                (
                    "partitions",
                    CompactArray(
                        ("error_code", Int16),
                        ("partition", Int32),
                        ("leader", Int32),
                        ("leader_epoch", Int32),
                        ("replicas", _NODES),
                        ("isr", _NODES),
                        ("offline_replicas", _NODES),
                        _TAGS,
                    ),
                ),
                ("authorized_operations", Int32),
                _TAGS,
            ),
        ),
        ("authorized_operations", Int32),
        _TAGS,
    )


class _Version10(RequestStruct):  # type: ignore[misc]
    API_KEY, API_VERSION = MetadataRequest.API_KEY, 10
    FLEXIBLE_VERSION = True
    RESPONSE_TYPE = _Version10Response
    SCHEMA = Schema(
        ("topics", CompactArray(("id", _Uuid), ("topic", _TEXT), _TAGS)),
        ("allow_auto_topic_creation", Boolean),
        ("include_cluster_authorized_operations", Boolean),
        ("include_topic_authorized_operations", Boolean),
        _TAGS,
    )


class _Describe(Request[MetadataRequestStruct | _Version10]):  # type: ignore[misc]
    API_KEY = MetadataRequest.API_KEY

    def __init__(self, topics: list[str]) -> None:
        self._topics = topics

    def build(self, version: type) -> Any:
        if version is _Version10:
            return version([(_NO_ID, topic, {}) for topic in self._topics], False, False, False, {})
        return MetadataRequest(self._topics, allow_auto_topic_creation=False).build(version)


async def describe(client: Any, node: int, topics: Iterable[str]) -> dict[str, TopicInfo]:
    """Those of the topics that exist and that this user may see, as that node knows them."""
    # On a connection of its own, where it waits behind no fetch and no trim.
    answer = await client.send(node, _Describe(sorted(set(topics))), group="metadata")
    described = {}
    for topic in answer.to_object()["topics"]:
        if (error := errors.for_code(topic["error_code"])) is errors.NoError:
            partitions = topic["partitions"]
            replicas = min((len(each["replicas"]) for each in partitions), default=0)
            known_id = None if topic.get("id") == _NO_ID else topic.get("id")
            described[topic["topic"]] = TopicInfo(known_id, len(partitions), replicas)
        elif error not in _ABSENT:
            raise error(topic["topic"])
    return described
