"""The client for asyncio programs."""

from collections.abc import Iterable
from typing import Any

from stream_agent.client.api import AsyncApi
from stream_agent.client.kafka import MAX_BUFFERED, KafkaTransport


class AsyncClient(AsyncApi):
    """Follows an app's decisions and reports rewards. No fault of Kafka's reaches the caller.

    Args:
        bootstrap_servers: As in the `[kafka]` table.
        experiments: Names whose newest decisions `start` waits for, however old they are.
        max_buffered: How many rewards may wait for Kafka. Past that, the oldest are dropped.
        kafka: Other keys of the `[kafka]` table, such as `app_id`. A key that is not given comes
            from its STREAM_AGENT_KAFKA__ variable.
    """

    def __init__(
        self,
        bootstrap_servers: str | list[str] | None = None,
        *,
        experiments: Iterable[str] = (),
        max_buffered: int = MAX_BUFFERED,
        **kafka: Any,
    ) -> None:
        self._transport = KafkaTransport(bootstrap_servers, experiments, max_buffered, kafka)

    def _here(self) -> KafkaTransport:
        return self._transport
