"""The settings that a broker will allow for new topics, and a check of those that topics have."""

import logging
from collections.abc import Mapping

from aiokafka import errors
from aiokafka.admin import NewTopic
from aiokafka.admin.config_resource import ConfigResource, ConfigResourceType

from stream_agent.errors import UserError
from stream_agent.kafka.cluster import Cluster
from stream_agent.kafka.connection import denial

log = logging.getLogger(__name__)

Settings = dict[str, str]

_RETENTION = ("cleanup.policy", "retention.ms", "retention.bytes")
"""The only settings that the app cannot do without. The others tune it, or guard its writes."""
_FORBIDDEN = (
    errors.PolicyViolationError,
    errors.InvalidConfigurationError,
    errors.InvalidRequestError,
)
_LEAST_MESSAGE_BYTES = 1_000_000
_KAFKAS_MESSAGE_BYTES = 1_048_588
_SET_ON_THE_TOPIC = 1


async def allowed_settings(
    cluster: Cluster, partitions: Mapping[str, int], replicas: int
) -> dict[str, Settings]:
    """For topics to be created: what they should have, less the tuning that the broker forbids."""

    async def forbidden(settings: Mapping[str, Settings]) -> set[str]:
        new = [NewTopic(t, partitions[t], replicas, topic_configs=s) for t, s in settings.items()]
        response = await cluster.admin.create_topics(new, validate_only=True)
        return {t for t, code, _ in response.topic_errors if errors.for_code(code) in _FORBIDDEN}

    wanted = {topic: _wanted(cluster, topic, replicas) for topic in partitions}
    refused = await forbidden(wanted)
    for key in sorted({key for topic in refused for key in wanted[topic]} - set(_RETENTION)):
        trials = {
            t: _retention(wanted[t]) | {key: wanted[t][key]} for t in refused if key in wanted[t]
        }
        for topic in sorted(await forbidden(trials)):
            log.info("Kafka does not allow %s=%s for %s", key, wanted[topic].pop(key), topic)
    return wanted


async def check_settings(cluster: Cluster) -> None:
    """Mend the topics that Kafka auto-created, and refuse or warn of any other that is unsafe."""
    topics = cluster.topics
    vital = (topics.layout, topics.forwarded, topics.journal, topics.state)
    described = await cluster.describe([*vital, topics.decisions])
    resources = [ConfigResource(ConfigResourceType.TOPIC, t) for t in (*vital, topics.decisions)]
    (response,) = await cluster.admin.describe_configs(resources)
    for code, _, _, topic, entries in response.resources:
        if (error := errors.for_code(code)) is errors.TopicAuthorizationFailedError:
            raise denial(f"DescribeConfigs on the topic {topic}")
        if code or topic not in described:
            raise (error if code else errors.UnknownTopicOrPartitionError)(topic)
        replicas = described[topic].replicas
        wanted, actual = _wanted(cluster, topic, replicas), {k: v for k, v, *_ in entries}
        wrong = {k: actual[k] for k, v in _retention(wanted).items() if actual.get(k, v) != v}
        # To alter one setting is to replace them all, so a topic that has any is left alone.
        is_bare = all(source != _SET_ON_THE_TOPIC for _, _, _, source, *_ in entries)
        if wrong and is_bare and (mended := await _configure(cluster, topic, wanted)):
            actual |= mended
        elif wrong:
            problem = (
                f"the topic {topic} has {_listed(wrong)}, so Kafka could delete records that are "
                f"still needed; set {_listed(_retention(wanted))}"
            )
            if topic in vital:
                raise UserError(problem)
            log.warning("%s", problem)
        _check_writes(topic, actual, replicas)


def _check_writes(topic: str, actual: Settings, replicas: int) -> None:
    size = int(actual.get("max.message.bytes") or _KAFKAS_MESSAGE_BYTES)
    if size < _LEAST_MESSAGE_BYTES:
        raise UserError(
            f"the topic {topic} has max.message.bytes={size}, so Kafka would refuse a large "
            f"commit; set {_LEAST_MESSAGE_BYTES} or more"
        )
    remedies = []
    if actual.get("unclean.leader.election.enable") == "true":
        remedies.append("unclean.leader.election.enable=false")
    if replicas > 2 and actual.get("min.insync.replicas") == "1":
        remedies.append("min.insync.replicas=2")
    if remedies:
        log.warning(
            "The topic %s can lose committed records when a broker fails; set %s",
            *(topic, " and ".join(remedies)),
        )


def _wanted(cluster: Cluster, topic: str, replicas: int) -> Settings:
    """Some brokers' defaults would lose acknowledged writes, or refuse large ones."""
    guards = {"unclean.leader.election.enable": "false"}
    if replicas > 2:
        guards["min.insync.replicas"] = str(replicas // 2 + 1)
    if topic not in cluster.topics.kinds:
        guards["max.message.bytes"] = str(_KAFKAS_MESSAGE_BYTES)
    return cluster.topics.settings()[topic] | guards


def _retention(settings: Settings) -> Settings:
    return {key: value for key, value in settings.items() if key in _RETENTION}


async def _configure(cluster: Cluster, topic: str, wanted: Settings) -> Settings:
    """The settings that were made: none if Kafka will not have it, as for want of a right."""
    for settings in wanted, _retention(wanted):
        resource = ConfigResource(ConfigResourceType.TOPIC, topic, settings)
        (response,) = await cluster.admin.alter_configs([resource])
        if not any(code for code, *_ in response.resources):
            log.info("The topic %s had the broker's defaults; set %s", topic, _listed(settings))
            return settings
    return {}


def _listed(settings: Settings) -> str:
    return ", ".join(f"{key}={value}" for key, value in settings.items())
