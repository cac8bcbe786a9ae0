"""The connections and the metadata under every consumer, producer and admin client."""

import asyncio
import contextlib
import random
import time
from collections.abc import Collection, Mapping
from functools import partial
from typing import Any

import aiokafka.client
from aiokafka import AIOKafkaClient
from aiokafka.conn import CloseReason
from aiokafka.protocol.fetch import FetchRequest
from aiokafka.protocol.group import HeartbeatRequest, JoinGroupRequest, SyncGroupRequest
from aiokafka.protocol.metadata import MetadataRequest
from aiokafka.protocol.produce import ProduceRequest

from stream_agent.kafka.channel import Channel, connect
from stream_agent.kafka.connection import CONNECTION_FAULTS, login_of
from stream_agent.kafka.quota import patience, throttling

_PATIENCE_SECONDS = 10
_KEEPING_THE_SESSION = (HeartbeatRequest, JoinGroupRequest, SyncGroupRequest)


async def _connect(host: str, port: int, **options: Any) -> Channel:
    """A client makes one connection at a time, so a silent address must not hold it for long."""
    async with asyncio.timeout(_PATIENCE_SECONDS):
        return await connect(host, port, **options)


aiokafka.client.create_conn = _connect


class _Client(AIOKafkaClient):  # type: ignore[misc]
    login: dict[str, Any]
    answered_at: dict[int, float]
    """When a request last got an answer, by its API key."""
    muted_until: dict[tuple[int, Any], float]
    """When the broker will read again from a connection that it has throttled."""
    gives_way: float
    """After a throttled fetch, it fetches nothing from that broker for so many seconds more."""
    gives_way_until: dict[int, float]

    async def send(self, node: int, request: Any, *, group: Any = 0) -> Any:
        """Wait out a throttle first, or the request's own time limit would run meanwhile."""
        is_fetch, muted = isinstance(request, FetchRequest), self.muted_until.get((node, group), 0)
        until = max(muted, self.gives_way_until.get(node, 0)) if is_fetch else muted
        if (wait := until - time.monotonic()) > 0:
            await asyncio.sleep(wait)
        if not isinstance(request, _KEEPING_THE_SESSION):
            await throttling.wait_for_turn()
        if is_fetch:
            request._max_bytes = throttling.allowance(request._max_bytes)
        answer = await super().send(node, request, group=group)
        now = self.answered_at[request.API_KEY] = time.monotonic()
        if seconds := getattr(answer, "throttle_time_ms", 0) / 1000:
            self.muted_until[node, group] = now + seconds
            if is_fetch and not throttling.limits_requests:
                self.gives_way_until[node] = now + seconds + self.gives_way
        throttling.note(seconds, carries_records=isinstance(request, FetchRequest | ProduceRequest))
        return answer

    async def _get_conn(self, node: int, *, group: Any = 0, **options: Any) -> Any:
        """Replace a connection before its SASL session ends, when the broker would drop it."""
        channel = self._conns.get((node, group))
        if channel is not None and channel.renew_at < time.monotonic():
            if unanswered := [answer for *_, answer in channel._requests]:
                await asyncio.wait(unanswered)
            channel.close(reason=CloseReason.IDLE_DROP)
        return await super()._get_conn(node, group=group, **options)

    async def _metadata_update(self, cluster: Any, topics: Collection[str]) -> bool:
        """Ask about the topics in use only, and create none.

        If no known broker answers, they may all have moved, so the bootstrap servers are next.
        """
        request = MetadataRequest(list(topics), allow_auto_topic_creation=False)
        known = [partial(self.send, broker.nodeId) for broker in self.cluster.brokers()]
        random.shuffle(known)
        listed = [partial(self._ask_once, host, port) for host, port, _ in self.hosts]
        for ask in known + listed:
            with contextlib.suppress(*CONNECTION_FAULTS):
                async with patience(_PATIENCE_SECONDS, at_most=3 * _PATIENCE_SECONDS):
                    metadata = await ask(request)
                if metadata.brokers:
                    cluster.update_metadata(metadata)
                    self._leave_old_addresses()
                    return True
        return False

    async def _ask_once(self, host: str, port: int, request: Any) -> Any:
        channel = await connect(host, port, **self.login)
        try:
            return await channel.send(request)
        finally:
            channel.close()

    def _leave_old_addresses(self) -> None:
        for (node, _), channel in self._conns.items():
            broker = self.cluster.broker_metadata(node)
            if broker and (broker.host, broker.port) != (channel.host, channel.port):
                channel.close(reason=CloseReason.IDLE_DROP)


def mend(client: AIOKafkaClient, options: Mapping[str, Any]) -> None:
    """Make a new client one of ours. aiokafka's classes build their own, and take no other."""
    client.__class__ = _Client
    client.login = login_of(options)
    client.answered_at, client.muted_until = {}, {}
    client.gives_way, client.gives_way_until = 0.0, {}
