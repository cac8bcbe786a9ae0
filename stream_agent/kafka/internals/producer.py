"""Producers that can be dropped at any moment, and never leave a commit in doubt."""

import asyncio
import contextlib
from collections.abc import Iterator
from typing import Any

from aiokafka import AIOKafkaProducer, errors
from aiokafka.producer.sender import Sender
from aiokafka.protocol.transaction import EndTxnRequest

from stream_agent.kafka.connection import KAFKA_FAULTS
from stream_agent.kafka.internals.client import mend
from stream_agent.kafka.tasks import end_tasks


def new_producer(options: dict[str, Any], **settings: Any) -> AIOKafkaProducer:
    producer = AIOKafkaProducer(**options, **settings)
    mend(producer.client, options)
    return producer


def never_repeat_a_commit(producer: AIOKafkaProducer) -> None:
    """Have the producer fail when a commit gets no answer, where aiokafka would send it again.

    A commit does not name its transaction. The first copy could still be on its way, and would
    commit half of a later one. A new producer has a new epoch, which makes that copy void.
    """
    send = producer.client.send

    async def send_commit_once(node: int, request: object, **options: Any) -> Any:
        try:
            return await send(node, request, **options)
        except (errors.KafkaConnectionError, errors.RequestTimedOutError) as error:
            if isinstance(request, EndTxnRequest):
                raise ConnectionError("a commit got no answer") from error
            raise

    producer.client.send = send_commit_once


@contextlib.contextmanager
def naming_the_failure(producer: AIOKafkaProducer) -> Iterator[None]:
    """Raise what ended a transaction between two calls, such as a fence.

    aiokafka would only say that the second call is out of place, which looks like a bug of ours.
    """
    try:
        yield
    except (errors.IllegalOperation, AssertionError):
        ended = producer._txn_manager.wait_for_transaction_end()
        if ended is not None and ended.done():
            ended.result()
        raise


async def drop_producer(producer: AIOKafkaProducer) -> None:
    """Close a producer without its unsent records, which `stop` would wait for without end."""
    producer._closed = True
    await end_tasks(lambda: _tasks_of(producer._sender), patience=0.05)
    with contextlib.suppress(*KAFKA_FAULTS):
        await producer.client.close()


def _tasks_of(sender: Sender) -> Iterator[asyncio.Task[Any]]:
    """Its routine and its requests, which would outlive the routine and connect again."""
    for task in asyncio.all_tasks():
        frame = getattr(task.get_coro(), "cr_frame", None)
        if frame is None or not frame.f_code.co_qualname.startswith("Sender."):
            continue
        if frame.f_locals.get("self") is sender:
            yield task
