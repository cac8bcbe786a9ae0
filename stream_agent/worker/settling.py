"""Advances the watermark for the steps that wait for it, and says so when they wait long."""

import asyncio
import logging

from stream_agent.kafka.connection import KAFKA_FAULTS, raise_if_denied
from stream_agent.worker.assignment import Assignment

log = logging.getLogger(__name__)

_POLL_SECONDS = 0.1
_LAGGING_SECONDS = 0.4
_RETRY_SECONDS = 1.0
_WARN_SECONDS = 60


def settle_delay(assignment: Assignment) -> float | None:
    """The seconds since the longest-waiting step fell due to settle, if one waits."""
    due = (ledger.roster.by_watermark.earliest() for ledger in assignment.ledgers().values())
    now = assignment.context.clock.now()
    return max(((now - at) / 1000 for at in due if at is not None and at <= now), default=None)


async def keep_settling(assignment: Assignment) -> None:
    watermark = assignment.context.watermark
    while True:
        await asyncio.sleep(_POLL_SECONDS)
        if settle_delay(assignment) is None:
            continue
        try:
            await watermark.advance(assignment.context.sources.feeds)
        except KAFKA_FAULTS as error:
            raise_if_denied(error)
            watermark.obstacle = f"Kafka does not answer ({error})"
            await asyncio.sleep(_RETRY_SECONDS)
        for partition in assignment.partitions.values():
            partition.wake()
        if watermark.lags:
            # The steps of what they feed stay due, and would keep this loop busy.
            await asyncio.sleep(_LAGGING_SECONDS)


def warn_if_unsettled(assignment: Assignment) -> None:
    if (seconds := settle_delay(assignment) or 0) > _WARN_SECONDS:
        obstacle = assignment.context.watermark.obstacle
        log.warning("Steps have waited %d s to settle, because %s", seconds, obstacle)
