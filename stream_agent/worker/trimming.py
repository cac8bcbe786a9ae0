"""Deletes the journal entries and forwarded records that no recovery can need."""

import logging

from aiokafka import TopicPartition

from stream_agent.kafka.connection import KAFKA_FAULTS
from stream_agent.worker.assignment import Assignment

log = logging.getLogger(__name__)


async def trim(assignment: Assignment) -> None:
    offsets: dict[TopicPartition, int] = {}
    for partition in assignment.partitions.values():
        offsets |= partition.trimmable
    try:
        await assignment.context.cluster.trim(offsets)
    except KAFKA_FAULTS as error:
        log.warning("Could not trim the journal, which grows until it is: %r", error)
