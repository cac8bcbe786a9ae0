"""One visit to the cluster. Unlike a worker, it does not wait for a Kafka that is down."""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from typing import TypeVar

from aiokafka.errors import KafkaConnectionError

from stream_agent.config.kafka import KafkaConfig
from stream_agent.errors import UserError
from stream_agent.kafka.cluster import Cluster
from stream_agent.kafka.connection import KAFKA_FAULTS, drop_echoes, raise_if_denied
from stream_agent.kafka.topics import home_finder

T = TypeVar("T")


def visit(config: KafkaConfig, work: Callable[[Cluster], Awaitable[T]]) -> T:
    """Connect, do the work and disconnect. Any fault of Kafka's becomes a UserError."""

    async def connected() -> T:
        asyncio.get_running_loop().set_exception_handler(drop_echoes)
        async with Cluster(config) as cluster:
            return await work(cluster)

    # aiokafka logs each retry, and the outcome is all that the operator needs.
    logging.getLogger("aiokafka").setLevel(logging.CRITICAL)
    try:
        return asyncio.run(connected())
    except KAFKA_FAULTS as error:
        raise_if_denied(error)
        servers = ", ".join(config.servers)
        if isinstance(error, KafkaConnectionError):
            raise UserError(f"cannot reach Kafka at {servers}") from None
        fault = "it did not answer in time" if isinstance(error, TimeoutError) else error
        raise UserError(f"Kafka at {servers} failed: {fault}") from None


async def home_partitions(cluster: Cluster) -> int:
    """The number of home partitions of an app that must exist already."""
    partitions = await cluster.home_partitions()
    if partitions is None:
        raise UserError(
            f"found no app {cluster.config.app_id!r} on this cluster: no worker has ever started "
            f"with that app_id, or this user may not see the topic {cluster.topics.layout}"
        )
    return partitions


async def home_of(cluster: Cluster, experiment: str) -> int:
    return home_finder(await home_partitions(cluster))(experiment)
