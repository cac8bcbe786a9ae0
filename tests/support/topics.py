"""What tests ask of a topic as a whole, through librdkafka."""

from confluent_kafka import OFFSET_BEGINNING, Consumer, KafkaError, TopicPartition
from confluent_kafka.admin import (
    AlterConfigOpType,
    ConfigEntry,
    ConfigResource,
    NewTopic,
    OffsetSpec,
)

from tests.support.deployment import wait_until


def create(admin, topic, partitions, config=None):
    admin.create_topics([NewTopic(topic, partitions, config=config or {})])[topic].result()
    wait_until(lambda: len(partitions_of(admin, topic)) == partitions, f"the topic {topic}")


def alter(admin, topic, config):
    entries = [
        ConfigEntry(key, str(value), incremental_operation=AlterConfigOpType.SET)
        for key, value in config.items()
    ]
    resource = ConfigResource(ConfigResource.Type.TOPIC, topic, incremental_configs=entries)
    admin.incremental_alter_configs([resource])[resource].result()


def partitions_of(client, topic):
    """Metadata by partition. It asks for every topic, as asking for one could create it."""
    described = client.list_topics(timeout=60).topics.get(topic)
    return described.partitions if described else {}


def starts(admin, topic):
    return _offsets(admin, topic, OffsetSpec.earliest())


def ends(admin, topic):
    return _offsets(admin, topic, OffsetSpec.latest())


def _offsets(admin, topic, which):
    asked = {TopicPartition(topic, number): which for number in partitions_of(admin, topic)}
    answers = admin.list_offsets(asked, request_timeout=60)
    return {where.partition: answer.result().offset for where, answer in answers.items()}


def read_to_end(settings, topic):
    """Every committed record that the topic has now."""
    consumer = Consumer(
        settings
        | {
            "group.id": "independent-reader",
            "enable.auto.commit": False,
            "enable.partition.eof": True,
            "isolation.level": "read_committed",
            "fetch.wait.max.ms": 10,
            "fetch.queue.backoff.ms": 10,
        }
    )
    try:
        unfinished = set(partitions_of(consumer, topic))
        consumer.assign([TopicPartition(topic, n, OFFSET_BEGINNING) for n in unfinished])
        while unfinished:
            record = consumer.poll(90)
            assert record is not None, f"timed out reading {topic}"
            if not record.error():
                yield record
            elif record.error().code() == KafkaError._PARTITION_EOF:
                unfinished.discard(record.partition())
    finally:
        consumer.close()
