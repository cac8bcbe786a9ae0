"""Creates an app's missing topics, and checks that those which exist are safe to use."""

import asyncio
import logging

import msgspec
from aiokafka import TopicPartition, errors
from aiokafka.admin import NewPartitions, NewTopic
from aiokafka.admin.config_resource import ConfigResource, ConfigResourceType

from stream_agent.errors import ConfigError, UserError
from stream_agent.kafka.cluster import Cluster, Layout

log = logging.getLogger(__name__)

_RETENTION = ("cleanup.policy", "retention.ms", "retention.bytes")


async def provision(cluster: Cluster) -> int:
    """Make the topics ready, and return the number of home partitions."""
    config, topics = cluster.config, cluster.topics
    existing = await cluster.partition_counts()
    for topic in config.reward_topics:
        if topic not in existing:
            raise ConfigError(
                f"kafka.reward_topics: {topic} does not exist, or may not be described"
            )
    await _ensure(cluster, {topics.layout: 1, topics.audit: 1})
    homes = await cluster.home_partitions() or await _fix_layout(cluster, existing)
    if homes != config.partitions:
        log.warning(
            "kafka.partitions is %d, but the experiments stay in the %d partitions that %s started "
            "with. To change that, export the state and import it under a new app_id.",
            config.partitions,
            homes,
            config.app_id,
        )
    others = [topic for topic in topics.settings() if topic not in (topics.layout, topics.audit)]
    await _ensure(cluster, dict.fromkeys(others, homes))
    await _check_retention(cluster)
    return homes


async def _fix_layout(cluster: Cluster, existing: dict[str, int]) -> int:
    # If only the layout topic was lost, the journal still shows how many partitions there were.
    partitions = existing.get(cluster.topics.journal, cluster.config.partitions)
    layout = msgspec.json.encode(Layout(partitions))
    await cluster.append(TopicPartition(cluster.topics.layout, 0), None, layout)
    # Another worker may have been first.
    return await cluster.home_partitions() or partitions


async def _ensure(cluster: Cluster, wanted: dict[str, int]) -> None:
    """Create or grow topics. Users' own may have any number of partitions."""
    topics, counts = cluster.topics, await cluster.partition_counts()
    if missing := {topic: count for topic, count in wanted.items() if topic not in counts}:
        await _create(cluster, missing)
    least = {topic: 1 if topic in topics.kinds else count for topic, count in wanted.items()}
    short = {t: NewPartitions(n) for t, n in least.items() if counts.get(t, n) < n}
    if short:
        await cluster.admin.create_partitions(short)
    async with asyncio.timeout(30):
        while any(counts.get(topic, 0) < count for topic, count in least.items()):
            await asyncio.sleep(0.05)
            counts = await cluster.partition_counts()


async def _create(cluster: Cluster, partitions: dict[str, int]) -> None:
    brokers = len((await cluster.admin.describe_cluster())["brokers"])
    replicas = cluster.config.replication_factor or min(3, brokers)
    settings = cluster.topics.settings()
    response = await cluster.admin.create_topics(
        [NewTopic(t, n, replicas, topic_configs=settings[t]) for t, n in partitions.items()]
    )
    for topic, code, message in response.topic_errors:
        error = errors.for_code(code)
        if error is errors.NoError:
            log.info("Created the topic %s", topic)
        elif error.retriable:
            raise error(message)
        elif error is not errors.TopicAlreadyExistsError:
            raise UserError(f"cannot create the topic {topic}: {message or error.__name__}")


async def _check_retention(cluster: Cluster) -> None:
    """A topic that someone else made may be set to delete what recovery depends on."""
    topics, settings = cluster.topics, cluster.topics.settings()
    vital = (topics.layout, topics.forwarded, topics.journal, topics.state)
    keys = dict.fromkeys(_RETENTION)
    resources = [
        ConfigResource(ConfigResourceType.TOPIC, t, keys) for t in (*vital, topics.decisions)
    ]
    (response,) = await cluster.admin.describe_configs(resources)
    for code, _, _, topic, entries in response.resources:
        if code:
            raise errors.for_code(code)(topic)
        for key, value, *_ in entries:
            if value != (wanted := settings[topic].get(key, value)):
                problem = f"the topic {topic} has {key}={value}, so Kafka could delete records "
                problem += f"that are still needed; set {key}={wanted}"
                if topic in vital:
                    raise UserError(problem)
                log.warning("%s", problem)
