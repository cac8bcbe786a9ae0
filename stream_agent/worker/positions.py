"""Where a recovered partition starts on each of its inputs."""

import logging

from aiokafka import TopicPartition, errors

from stream_agent.errors import StateError
from stream_agent.store.ledger import Ledger
from stream_agent.store.values import Position
from stream_agent.worker.context import WorkerContext

log = logging.getLogger(__name__)


async def place_inputs(
    ledger: Ledger, sources: list[TopicPartition], context: WorkerContext
) -> None:
    """Give each source a position, in the topic that now has its name."""
    cluster = context.cluster
    topics = await cluster.describe(source.topic for source in sources)
    for source in sources:
        if source.topic not in topics or source.partition >= topics[source.topic].partitions:
            raise errors.UnknownTopicOrPartitionError(source)
    if not ledger.positions:
        await _check_is_new(sources, context)
    unread = [source for source in sources if source not in ledger.positions]
    for source, offset in (await cluster.starts(unread)).items():
        ledger.move(source, Position(context.sources.starts.get(source, offset)))
    for source in sources:
        position, topic = ledger.positions[source], topics[source.topic]
        if topic.replaces(position.topic_id):
            _report_replaced(source, context)
            position = Position(0)
        ledger.move(source, position._replace(topic_id=topic.id or position.topic_id))


async def _check_is_new(sources: list[TopicPartition], context: WorkerContext) -> None:
    """Starting afresh would read the inputs again, and publish other decisions for old steps.

    The group's offsets are committed with the journal's entries, so they cannot come before them.
    """
    cluster = context.cluster
    committed = await cluster.committed()
    for source in sources:
        if source.topic == cluster.topics.forwarded and source in committed:
            journal = TopicPartition(cluster.topics.journal, source.partition)
            if not (await cluster.ends([journal]))[journal]:
                raise StateError(
                    f"{journal.topic} was made anew, so all that partition {source.partition} had "
                    "learned is lost. Take a new app_id, and import a backup if there is one"
                )


def _report_replaced(source: TopicPartition, context: WorkerContext) -> None:
    if source.topic == context.cluster.topics.forwarded:
        raise StateError(f"{source.topic} was made anew, so forwarded records are lost")
    log.warning(
        "The topic %s was made anew, so its partition %d is read from the start. What was left "
        "unread in the old one is lost.",
        *source,
    )
    context.metrics.inputs_replaced.inc()
