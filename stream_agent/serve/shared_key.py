"""The secret that an app's sidecars share when none is configured: its rewards topic's id.

Kafka draws that id at random, keeps it for the topic's life, and shows it to those who have a right
on the topic. So it needs no disk, and no right beyond that of reporting rewards.
"""

import asyncio
import logging
from collections.abc import Callable
from contextlib import suppress

from stream_agent.config.kafka import KafkaConfig
from stream_agent.kafka.connection import (
    CONNECTION_FAULTS,
    connection_options,
)
from stream_agent.kafka.internals import Admin, TopicInfo
from stream_agent.kafka.topics import Topics

log = logging.getLogger(__name__)

_RETRY_SECONDS = 1
_REFRESH_SECONDS = 60
_PATIENCE_SECONDS = 15


class SharedKey:
    def __init__(self, config: KafkaConfig, on_found: Callable[[bytes], None]) -> None:
        self._options, self._topic = connection_options(config), Topics(config).rewards
        self._on_found = on_found
        self._has_tried = asyncio.Event()

    async def follow(self) -> None:
        """It goes on asking, because a topic that is made anew has another id."""
        pause = _RETRY_SECONDS
        while True:
            topic = await self._describe()
            self._has_tried.set()
            if topic is not None:
                if topic.id is None:
                    log.warning(
                        "This Kafka gives topics no ids, so tokens are good in this process only; "
                        "set serve.signing_key"
                    )
                    return
                self._on_found(topic.id)
                pause = _REFRESH_SECONDS
            await asyncio.sleep(pause)

    async def first_try(self, timeout: float) -> None:
        with suppress(TimeoutError):
            await asyncio.wait_for(self._has_tried.wait(), timeout)

    async def _describe(self) -> TopicInfo | None:
        admin = Admin(self._options, trimmed=[self._topic])
        try:
            async with asyncio.timeout(_PATIENCE_SECONDS):
                await admin.start()
                return (await admin.describe([self._topic])).get(self._topic)
        except CONNECTION_FAULTS:
            return None  # The client meets the same fault, and names it.
        finally:
            await admin.close()
