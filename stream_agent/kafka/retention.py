"""A topic that someone else made may be set to delete records that the app depends on."""

import logging

from aiokafka import errors
from aiokafka.admin.config_resource import ConfigResource, ConfigResourceType

from stream_agent.errors import UserError
from stream_agent.kafka.cluster import Cluster
from stream_agent.kafka.connection import denial

log = logging.getLogger(__name__)

_RETENTION = ("cleanup.policy", "retention.ms", "retention.bytes")
_SET_ON_THE_TOPIC = 1


async def check_retention(cluster: Cluster) -> None:
    """Mend the topics that Kafka auto-created, and refuse or warn of any other that is unsafe."""
    topics, settings = cluster.topics, cluster.topics.settings()
    vital = (topics.layout, topics.forwarded, topics.journal, topics.state)
    resources = [ConfigResource(ConfigResourceType.TOPIC, t) for t in (*vital, topics.decisions)]
    (response,) = await cluster.admin.describe_configs(resources)
    for code, _, _, topic, entries in response.resources:
        if (error := errors.for_code(code)) is errors.TopicAuthorizationFailedError:
            raise denial(f"DescribeConfigs on the topic {topic}")
        if code:
            raise error(topic)
        wanted = settings[topic]
        wrong = {k: v for k, v, *_ in entries if k in _RETENTION and v != wanted.get(k, v)}
        # To alter one setting is to replace them all, so a topic that has any is left alone.
        is_bare = all(source != _SET_ON_THE_TOPIC for _, _, _, source, *_ in entries)
        if not wrong or (is_bare and await _configure(cluster, topic, wanted)):
            continue
        problem = (
            f"the topic {topic} has {_listed(wrong)}, so Kafka could delete records that are "
            f"still needed; set {_listed(wanted)}"
        )
        if topic in vital:
            raise UserError(problem)
        log.warning("%s", problem)


async def _configure(cluster: Cluster, topic: str, settings: dict[str, str]) -> bool:
    """False if Kafka will not have it, as when this user lacks the right."""
    resource = ConfigResource(ConfigResourceType.TOPIC, topic, settings)
    (response,) = await cluster.admin.alter_configs([resource])
    if any(code for code, *_ in response.resources):
        return False
    log.info("The topic %s had the broker's defaults; set %s", topic, _listed(settings))
    return True


def _listed(settings: dict[str, str]) -> str:
    return ", ".join(f"{key}={value}" for key, value in settings.items())
