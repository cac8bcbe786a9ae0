"""Creates an app's missing topics, and checks that those which exist are safe to use."""

import asyncio
import contextlib
import logging

import msgspec
from aiokafka import TopicPartition, errors
from aiokafka.admin import NewPartitions, NewTopic

from stream_agent.errors import ConfigError, UserError
from stream_agent.kafka.cluster import Cluster
from stream_agent.kafka.connection import denial
from stream_agent.kafka.internals import Reader
from stream_agent.kafka.settings import allowed_settings, check_settings
from stream_agent.kafka.topics import TopicLayout

log = logging.getLogger(__name__)

_PAST_ANY_END = 2**62


async def provision(cluster: Cluster) -> int:
    """Make the topics ready, and return the number of home partitions."""
    config, topics = cluster.config, cluster.topics
    existing = await cluster.describe(config.reward_topics)
    for topic in config.reward_topics:
        if topic not in existing:
            raise ConfigError(
                f"kafka.reward_topics or a source: {topic} does not exist, or may not be described"
            )
    if not await cluster.partitions_of(topics.layout):
        # A new cluster has no coordinator until enough brokers have joined to replicate its own.
        await cluster.workers()
    await _ensure(cluster, {topics.layout: 1, topics.audit: 1})
    homes = await cluster.home_partitions() or await _fix_layout(cluster)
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
    await check_settings(cluster)
    await _check_trimming(cluster)
    await _check_reading(cluster)
    return homes


async def _fix_layout(cluster: Cluster) -> int:
    # If only the layout topic was lost, the journal still shows how many partitions there were.
    # One that was never written shows nothing: a client's question may have had it created.
    journal = await cluster.partitions_of(cluster.topics.journal)
    is_used = bool(journal) and any((await cluster.ends(journal)).values())
    partitions = len(journal) if is_used else cluster.config.partitions
    layout = msgspec.json.encode(TopicLayout(partitions))
    await cluster.append(TopicPartition(cluster.topics.layout, 0), None, layout)
    # Another worker may have been first.
    return await cluster.home_partitions() or partitions


async def _ensure(cluster: Cluster, wanted: dict[str, int]) -> None:
    """Create or grow topics. Users' own may have any number of partitions."""
    topics, counts = cluster.topics, await cluster.partition_counts(wanted)
    if missing := {topic: count for topic, count in wanted.items() if topic not in counts}:
        await _create(cluster, missing)
    least = {topic: 1 if topic in topics.kinds else count for topic, count in wanted.items()}
    for topic, count in least.items():
        if counts.get(topic, count) < count:
            await _grow(cluster, topic, count)
    async with asyncio.timeout(30):
        while any(counts.get(topic, 0) < count for topic, count in least.items()):
            await asyncio.sleep(0.05)
            counts = await cluster.partition_counts(wanted)


async def _grow(cluster: Cluster, topic: str, partitions: int) -> None:
    try:
        await cluster.admin.create_partitions({topic: NewPartitions(partitions)})
    except errors.TopicAuthorizationFailedError:
        raise denial(f"Alter on the topic {topic}, which needs {partitions} partitions") from None
    except errors.InvalidPartitionsError:
        log.debug("Another worker has grown %s", topic)


async def _replicas(cluster: Cluster) -> int:
    """Three, unless the cluster is smaller. A broker that is down just now must not decide that."""
    running = len((await cluster.admin.describe_cluster())["brokers"])
    for replicas in range(3, running, -1):
        # Unlike the list of brokers, a trial counts those that are registered and down.
        trial = NewTopic(f"{cluster.config.app_id}.trial", 1, replicas)
        response = await cluster.admin.create_topics([trial], validate_only=True)
        if errors.for_code(response.topic_errors[0][1]) is errors.NoError:
            return replicas
    return min(3, running)


async def _create(cluster: Cluster, partitions: dict[str, int]) -> None:
    replicas = cluster.config.replication_factor or await _replicas(cluster)
    settings = await allowed_settings(cluster, partitions, replicas)
    response = await cluster.admin.create_topics(
        [NewTopic(t, n, replicas, topic_configs=settings[t]) for t, n in partitions.items()]
    )
    for topic, code, message in response.topic_errors:
        error = errors.for_code(code)
        if error is errors.NoError:
            log.info("Created the topic %s", topic)
        elif error.retriable:
            raise error(message)
        elif error is errors.TopicAuthorizationFailedError:
            raise denial(f"access to the topic {topic}, or the right to create it")
        elif error is not errors.TopicAlreadyExistsError:
            raise UserError(f"cannot create the topic {topic}: {message or error.__name__}")
    # This tells a hidden one from a slow one.
    for described in await cluster.admin.describe_topics(list(partitions)):
        if errors.for_code(described["error_code"]) is errors.TopicAuthorizationFailedError:
            raise denial(f"access to the topic {described['topic']}")


async def _check_reading(cluster: Cluster) -> None:
    """Read nothing, to learn now and not at the first recovery whether the worker may."""
    topics = cluster.topics
    partitions = [TopicPartition(t, 0) for t in (topics.journal, topics.state, topics.forwarded)]
    reader = Reader(cluster.options, fetch_max_wait_ms=0)
    try:
        await reader.start()
        reader.assign(partitions)
        for partition in partitions:
            reader.seek(partition, _PAST_ANY_END)
        for partition in partitions:
            with contextlib.suppress(errors.OffsetOutOfRangeError, TimeoutError):
                await asyncio.wait_for(reader.getone(partition), 5)
    finally:
        await reader.stop()


async def _check_trimming(cluster: Cluster) -> None:
    """Delete nothing, to learn now and not from a full disk whether the worker may."""
    for topic in cluster.topics.journal, cluster.topics.forwarded:
        try:
            await cluster.trim({TopicPartition(topic, 0): 0})
        except errors.TopicAuthorizationFailedError:
            raise denial(f"Delete on the topic {topic}") from None
        except errors.BrokerResponseError as error:
            log.debug("%s cannot be trimmed yet: %r", topic, error)
