"""An admin client for a cluster that has thousands of other people's topics."""

from collections.abc import Iterable
from typing import Any

from aiokafka import TopicPartition, errors
from aiokafka.admin import AIOKafkaAdminClient
from aiokafka.protocol.commit import OffsetFetchRequest
from aiokafka.protocol.metadata import MetadataRequest

from stream_agent.kafka.internals.client import mend
from stream_agent.kafka.internals.metadata import TopicInfo, describe


class Admin(AIOKafkaAdminClient):  # type: ignore[misc]
    """It creates no topic by asking about it, and can delete records only of `trimmed`."""

    def __init__(self, options: dict[str, Any], trimmed: list[str]) -> None:
        super().__init__(**options)
        mend(self._client, options)
        self._trimmed = trimmed

    async def _get_cluster_metadata(self, topics: list[str] | None = None) -> Any:
        request = MetadataRequest(topics or self._trimmed, allow_auto_topic_creation=False)
        return await self._send_request(request)

    async def describe(self, topics: Iterable[str]) -> dict[str, TopicInfo]:
        """Those of the topics that exist and that this user may see."""
        return await describe(self._client, self._client.get_random_node(), topics)

    async def group_offsets(self, group: str) -> dict[TopicPartition, int]:
        """aiokafka's own method takes a failure of the whole request for a group with none."""
        coordinator = await self.find_coordinator(group)
        answer = await self._send_request(OffsetFetchRequest(group, None), coordinator)
        found = [(topic, *each) for topic, partitions in answer.topics for each in partitions]
        for code in filter(None, [answer.error_code, *(code for *_, code in found)]):
            raise errors.for_code(code)(group)
        return {TopicPartition(topic, number): offset for topic, number, offset, *_ in found}
