"""The private names of aiokafka and Faust that the worker leans on. These guard a new pin."""

import asyncio
import gc
import itertools
import socket
import struct
from contextlib import asynccontextmanager, suppress
from types import SimpleNamespace
from unittest.mock import AsyncMock, Mock

import pytest
import uvloop
from aiokafka import (
    AIOKafkaClient,
    AIOKafkaProducer,
    ConsumerRebalanceListener,
    TopicPartition,
    errors,
)
from aiokafka.conn import AIOKafkaConnection
from aiokafka.protocol.admin import ApiVersionRequest
from aiokafka.protocol.metadata import MetadataRequest
from aiokafka.protocol.transaction import EndTxnRequest

from stream_agent.kafka import internals
from stream_agent.kafka.channel import Channel
from stream_agent.kafka.connection import drop_echoes
from stream_agent.local.processes import LOOPBACK
from stream_agent.worker.app import build_app
from stream_agent.worker.consumer import Cursor, Delivery
from tests.support import topics


async def until(condition):
    async with asyncio.timeout(90):
        while not condition():  # noqa: ASYNC110
            await asyncio.sleep(0.01)


@pytest.mark.parametrize("turns", range(6))
def test_a_request_just_after_a_reset_fails_as_on_any_broken_connection(turns):
    async def scenario(server):
        connection = Channel(*server.getsockname())
        connection._do_version_lookup = AsyncMock()
        await connection.connect()
        with server.accept()[0] as peer:
            peer.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
        # The news takes a few turns of the loop to get from the socket to aiokafka.
        for _ in range(turns):
            await asyncio.sleep(0)
        with pytest.raises(errors.KafkaConnectionError):
            await connection.send(ApiVersionRequest())
        assert not connection.connected()

    with socket.create_server((LOOPBACK, 0)) as server:
        uvloop.run(scenario(server))


class Assignments(ConsumerRebalanceListener):
    count = 0

    def on_partitions_revoked(self, revoked):
        pass

    def on_partitions_assigned(self, assigned):
        self.count += 1


@pytest.fixture
def topic(app):
    topics.create(app.admin(), app.topic("any"), 1)
    return app.topic("any")


@asynccontextmanager
async def member(app, topic):
    options = {"bootstrap_servers": app.bootstrap_servers}
    consumer = internals.Reader(options, group_id=app.app_id)
    assignments = Assignments()
    consumer.subscribe([topic], listener=assignments)
    async with consumer:
        await until(lambda: assignments.count)
        yield consumer, assignments


def test_a_member_can_ask_for_a_rebalance(app, topic):
    async def scenario():
        async with member(app, topic) as (consumer, assignments):
            before = assignments.count
            consumer.rejoin()
            await until(lambda: assignments.count > before)

    asyncio.run(scenario())


@pytest.mark.parametrize(
    "task_of",
    [lambda c: c._fetcher._fetch_task, lambda c: c._coordinator._coordination_task],
    ids=["fetching", "coordinating"],
)
def test_a_consumer_whose_task_has_ended_is_known_to_be_broken(app, topic, task_of):
    async def scenario():
        async with member(app, topic) as (consumer, _):
            assert not consumer.has_broken_down()
            await until(lambda: not task_of(consumer).cancel())
            assert consumer.has_broken_down()

    asyncio.run(scenario())


def test_stopping_a_reader_in_mid_retry_does_not_cancel_its_caller(app):
    async def scenario():
        async with internals.Reader({"bootstrap_servers": app.bootstrap_servers}) as one:
            await asyncio.sleep(0)
            one._fetcher._pending_tasks.add(asyncio.create_task(asyncio.Event().wait()))
        return one._client._sync_task

    assert asyncio.run(scenario()) is None


@pytest.mark.parametrize("handler", [None, drop_echoes])
def test_a_start_that_is_cancelled_logs_no_unclosed_connection(kafka, monkeypatch, caplog, handler):
    def send(connection, request, *rest, send=AIOKafkaConnection.send):
        if isinstance(request, MetadataRequest):
            raise asyncio.CancelledError
        return send(connection, request)

    async def scenario():
        asyncio.get_running_loop().set_exception_handler(handler)
        with suppress(asyncio.CancelledError):
            await AIOKafkaClient(bootstrap_servers=kafka.bootstrap_servers).bootstrap()
        gc.collect()

    monkeypatch.setattr(AIOKafkaConnection, "send", send)
    asyncio.run(scenario())
    assert ("Unclosed AIOKafkaConnection" in caplog.text) == (handler is None)


def transactional(app):
    return AIOKafkaProducer(bootstrap_servers=app.bootstrap_servers, transactional_id=app.app_id)


def test_a_commit_that_gets_no_answer_is_not_sent_again(app, topic):
    commits = []

    async def scenario():
        producer = transactional(app)

        async def lose_commits(node, request, send=producer.client.send, **options):
            if isinstance(request, EndTxnRequest):
                commits.append(request)
                if len(commits) == 1:
                    raise errors.KafkaConnectionError
            return await send(node, request, **options)

        producer.client.send = lose_commits
        internals.never_repeat_a_commit(producer)
        await producer.start()
        await producer.begin_transaction()
        await producer.send_and_wait(topic, b"value")
        with pytest.raises(errors.KafkaError):
            await producer.commit_transaction()
        await internals.drop_producer(producer)

    asyncio.run(scenario())
    assert len(commits) == 1


def test_a_dropped_producer_does_not_wait_for_records_that_cannot_be_sent(app, topic):
    async def scenario():
        producer = transactional(app)
        await producer.start()
        await producer.partitions_for(topic)
        producer.client.send = AsyncMock(side_effect=errors.NodeNotReadyError)
        await producer.begin_transaction()
        await producer.send(topic, b"value")
        await until(lambda: producer.client.send.called)
        await asyncio.wait_for(internals.drop_producer(producer), 90)
        await until(lambda: len(asyncio.all_tasks()) == 1)
        assert producer._closed

    asyncio.run(scenario())


def test_a_dropped_producer_leaves_no_request_behind_to_connect_again(app, topic):
    async def scenario():
        producer = transactional(app)
        await producer.start()
        await producer.begin_transaction()
        await producer.send_and_wait(topic, b"value")
        unanswered = []

        async def never_answer(node, request, **options):
            unanswered.append(asyncio.current_task())
            await asyncio.Event().wait()

        producer.client.send = never_answer
        await producer.send(topic, b"value")
        offsets = producer.send_offsets_to_transaction({TopicPartition(topic, 0): 0}, app.app_id)
        sending = asyncio.create_task(offsets)
        await until(lambda: len(unanswered) == 2)
        sending.cancel()
        await internals.drop_producer(producer)
        assert all(task.done() for task in unanswered)

    asyncio.run(scenario())


SOURCE = TopicPartition("input", 0)


class StandIn:
    """An assignment and its consumer with no Kafka behind them, so that only Faust is on trial."""

    def __init__(self):
        self.delivered, self.faults = [], []
        self.assign, self.release = Mock(), AsyncMock()
        self.fetches = asyncio.Queue()
        self.listener = None
        self.context = SimpleNamespace(
            consumer=self,
            config=SimpleNamespace(kafka=SimpleNamespace(app_id="app")),
            cluster=SimpleNamespace(topics=SimpleNamespace(inputs=[SOURCE.topic])),
        )

    def subscribe(self, names, listener):
        assert list(names) == [SOURCE.topic]
        self.listener = listener

    async def fetch(self):
        try:
            fetched = await asyncio.wait_for(self.fetches.get(), 0.05)
        except TimeoutError:
            return []
        if isinstance(fetched, Exception):
            raise fetched
        return fetched

    def is_current(self, batch):
        return True

    def deliver(self, batch):
        self.delivered.append(batch)


def with_faust(scenario):
    async def run():
        assignment = StandIn()
        faust_app = build_app(assignment, assignment.faults.append)
        await faust_app.start()
        try:
            await until(lambda: assignment.listener)
            await assignment.listener.on_partitions_assigned([SOURCE])
            await scenario(assignment, faust_app)
        finally:
            await faust_app.stop()

    asyncio.run(run())


def test_faust_hands_over_every_batch_in_order_across_seeks_and_rebalances(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    starts = itertools.cycle([100, 0, 50])
    batches = [Delivery(SOURCE, Cursor(0), next(starts), 200 + n) for n in range(60)]

    async def scenario(assignment, _):
        assignment.fetches.put_nowait(batches[:30])
        await until(lambda: len(assignment.delivered) == 30)
        await assignment.listener.on_partitions_revoked([SOURCE])
        await assignment.listener.on_partitions_assigned([SOURCE])
        assignment.fetches.put_nowait(batches[30:])
        await until(lambda: len(assignment.delivered) == 60)
        assert (assignment.delivered, assignment.faults) == (batches, [])
        assert (assignment.assign.call_count, assignment.release.await_count) == (2, 1)

    with_faust(scenario)
    assert list(tmp_path.iterdir()) == []


def test_faust_starts_no_producer_or_web_server_and_has_no_offsets_to_commit():
    async def scenario(_, faust_app):
        assert not faust_app.producer.started
        assert not faust_app.tables.started
        assert not faust_app.conf.web_enabled
        assert faust_app.consumer.assignment() == set()
        assert faust_app._fetcher.started

    with_faust(scenario)


def test_an_error_that_faust_or_aiokafka_would_swallow_stops_the_worker():
    mishaps = [RuntimeError(where) for where in ("fetch", "deliver", "revoke", "assign")]

    async def scenario(assignment, _):
        assignment.deliver = Mock(side_effect=mishaps[1])
        assignment.release.side_effect, assignment.assign.side_effect = mishaps[2:]
        assignment.fetches.put_nowait(mishaps[0])
        assignment.fetches.put_nowait([Delivery(SOURCE, Cursor(0), 0, 1)])
        await until(lambda: len(assignment.faults) == 2)
        await assignment.listener.on_partitions_revoked([SOURCE])
        await assignment.listener.on_partitions_assigned([SOURCE])
        assert assignment.faults == mishaps

    with_faust(scenario)


def test_a_crash_of_a_faust_service_stops_the_worker():
    async def scenario(assignment, faust_app):
        await faust_app._fetcher.crash(mishap := RuntimeError("in the fetcher"))
        assert set(assignment.faults) == {mishap}

    with_faust(scenario)
