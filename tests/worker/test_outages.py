"""Kafka or the worker is away for a while, or input goes missing on its way."""

import pytest
from confluent_kafka import TopicPartition

from stream_agent.local.broker import Broker
from tests.support import topics
from tests.support.deployment import Deployment, wait_until
from tests.support.patched import patched

GATEWAY = """
[experiments.gateway]
arms = ["a", "b"]
policy = "remix-auto"
"""
AN_HOUR_AGO = """
    import time
    time.time_ns = lambda now=time.time_ns: now() - 3600 * 10**9
"""
SOON_UNREADY = """
    from unittest.mock import patch
    patch("stream_agent.worker.health._SILENCE_SECONDS", 3.0).start()
"""
NO_TIMED_METADATA = """
    from unittest.mock import patch
    patch("stream_agent.worker.consumer._METADATA_MILLIS", 10**7).start()
"""
DROP_THE_SECOND_BATCH = """
    from stream_agent.worker.assignment import Assignment

    def deliver(assignment, batch, deliver=Assignment.deliver, seen=[]):
        seen += [batch] if batch.fetch else []
        if len(seen) != 2 or not batch.fetch:
            deliver(assignment, batch)

    Assignment.deliver = deliver
"""
FAIL_AFTER_THE_SECOND_FETCH = """
    from aiokafka import AIOKafkaConsumer, errors

    async def getmany(consumer, *arguments, getmany=AIOKafkaConsumer.getmany, seen=[], **options):
        fetched = await getmany(consumer, *arguments, **options)
        if any(source.topic.endswith(".rewards") for source in fetched):
            seen.append(True)
            if len(seen) == 2:
                raise errors.CorruptRecordException("in another partition")
        return fetched

    AIOKafkaConsumer.getmany = getmany
"""
FAIL_THE_FIRST_HEARTBEAT = """
    from aiokafka import errors
    from aiokafka.consumer.group_coordinator import GroupCoordinator

    async def heartbeat(coordinator, send=GroupCoordinator._do_heartbeat):
        GroupCoordinator._do_heartbeat = send
        raise errors.KafkaError("Unexpected exception in heartbeat task: UnknownError()")

    GroupCoordinator._do_heartbeat = heartbeat
"""
SWALLOW_A_SIGTERM_WHILE_CONNECTING = """
    import asyncio, contextlib, signal
    from stream_agent.kafka.cluster import Cluster

    async def enter(cluster, enter=Cluster.__aenter__):
        signal.raise_signal(signal.SIGTERM)
        with contextlib.suppress(asyncio.CancelledError):
            await asyncio.Event().wait()
        return await enter(cluster)

    Cluster.__aenter__ = enter
"""


def rewards(*steps):
    return [{"experiment": "gateway", "step": step, "reward": 1} for step in steps]


def delete_below(app, role, offsets):
    below = [TopicPartition(app.topic(role), *place) for place in offsets.items()]
    admin = app.admin()
    for deletion in admin.delete_records(below).values():
        deletion.result()


@pytest.mark.broker
def test_a_worker_waits_for_the_broker_to_start_and_follows_it_to_another_address(tmp_path):
    broker, moved = Broker(tmp_path / "kafka"), Broker(tmp_path / "kafka")
    with Deployment(f"{broker.bootstrap_servers},{moved.bootstrap_servers}", tmp_path) as app:
        app.callback(broker.kill)
        app.callback(moved.kill)
        app.configure(GATEWAY, partitions=1, session_timeout_seconds=6)
        worker = app.spawn(patched(SOON_UNREADY))
        wait_until(lambda: worker.get("/healthz")[0] == 200, "the worker to be alive")
        assert worker.get("/readyz")[0] == 503
        broker.start()
        worker.wait_ready()
        assert "Waiting for Kafka" in worker.log
        decisions = app.read("decisions")
        app.send("rewards", *rewards(1, 2))
        decisions.wait_for(3)

        broker.kill()
        wait_until(lambda: worker.get("/readyz") == (503, "Kafka does not answer\n"), "unreadiness")
        assert worker.get("/healthz")[0] == 200
        assert (worker.partitions(), worker.samples("lag_records")) == (set(), [])
        moved.start()
        app.send("rewards", *rewards(3, 4), producer=app.producer())
        decisions = app.read("decisions")
        decisions.wait_for(5)
        worker.wait_ready()

        assert [decision["step"] for decision in decisions.values()] == [1, 2, 3, 4, 5]
        assert "Traceback" not in worker.log


def test_a_worker_goes_on_after_a_heartbeat_gets_an_unexpected_error(app):
    app.configure(GATEWAY, partitions=1)
    worker = app.spawn(patched(FAIL_THE_FIRST_HEARTBEAT))
    wait_until(lambda: worker.metric("rebalances_total") > 1, "the worker to rejoin")
    assert "in heartbeat task" in worker.log

    app.send("rewards", *rewards(1))

    app.read("decisions").wait_for(2)


def test_sigterm_stops_a_worker_though_aiokafka_swallows_the_cancellation(app):
    app.configure(GATEWAY, partitions=1)

    assert app.spawn(patched(SWALLOW_A_SIGTERM_WHILE_CONNECTING)).process.wait(90) == 0


def test_an_hours_backlog_reaches_its_timed_step_before_that_settles(app):
    app.configure(f"{GATEWAY}step = {{ seconds = 600, grace_seconds = 0.001 }}")
    assert app.spawn(patched(AN_HOUR_AGO)).wait_ready().stop() == 0
    # Several fetches deep, and mostly in partitions from which it has to be forwarded.
    for partition in range(4):
        app.send("rewards", *rewards(1) * 10_000, partition=partition)

    worker = app.start()
    wait_until(lambda: worker.metric("steps_settled_total"), "the first step to settle")

    summary = worker.summaries()["gateway"]
    assert (summary["rewards"], summary["late"]) == (40_000, 0)
    assert worker.metric("steps_settled_total", outcome="learned") == 1
    assert (summary["step"], summary["open_steps"]) == (2, 1)


def test_input_deleted_before_it_was_read_is_reported_and_the_rest_counts(app):
    app.configure(f"{GATEWAY}step = {{ rewards = 100 }}", partitions=1)
    assert app.start().stop() == 0
    app.send("rewards", *rewards(1) * 10)
    delete_below(app, "rewards", {0: 7})

    worker = app.start()
    wait_until(lambda: worker.metric("rewards_total") >= 3, "the rest to be read")

    assert worker.metric("rewards_total") == 3
    assert worker.metric("input_lost_total") == 7
    assert f"ERROR INPUT LOST: offsets 0 to 6 of {app.topic('rewards')}[0]" in worker.log


def test_a_worker_is_not_ready_until_it_reads_an_input_that_was_made_anew(app):
    app.configure(GATEWAY, partitions=1)
    worker = app.spawn(patched(NO_TIMED_METADATA)).wait_ready()
    admin, topic = app.admin(), app.topic("rewards")
    admin.delete_topics([topic])[topic].result(60)
    wait_until(lambda: f"{topic} does not exist" in worker.get("/readyz")[1], "unreadiness")
    wait_until(
        lambda: worker.metric("recovery_duration_seconds_count") > 1, "a recovery without it"
    )

    topics.create(admin, topic, 1)
    worker.wait_ready()

    assert worker.metric("inputs_replaced_total") == 1
    app.send("rewards", *rewards(1))
    app.read("decisions").wait_for(2)


def test_a_worker_does_not_start_afresh_when_its_state_topics_were_deleted(app):
    def delete(*roles):
        for topic in map(app.topic, roles):
            admin.delete_topics([topic])[topic].result(60)
            wait_until(lambda topic=topic: not topics.partitions_of(admin, topic), "the deletion")

    admin = app.admin()
    app.configure(GATEWAY, partitions=1)
    assert app.start().stop() == 0
    delete("journal", "state")

    worker = app.spawn()

    wait_until(lambda: worker.process.poll() or worker.get("/readyz")[0] == 200, "the outcome")
    assert worker.process.poll() == 1
    assert f"{app.topic('journal')} was made anew" in worker.log
    delete("forwarded")
    app.start()


def test_forwarded_records_deleted_before_they_were_read_stop_the_worker(app):
    app.configure(GATEWAY, partitions=1)
    assert app.start().stop() == 0
    app.send("forwarded", b"deleted unread")
    delete_below(app, "forwarded", topics.ends(app.admin(), app.topic("forwarded")))

    for _ in "the first worker", "and the next, as nothing was skipped":
        worker = app.spawn()
        assert worker.process.wait(90) == 1
        assert "forwarded records are lost" in worker.log


@pytest.mark.parametrize(
    "mishap", [DROP_THE_SECOND_BATCH, FAIL_AFTER_THE_SECOND_FETCH], ids=["dropped", "failed"]
)
def test_a_batch_that_goes_astray_is_read_again_though_no_other_follows(app, mishap):
    app.configure(GATEWAY, partitions=1)
    worker = app.spawn(patched(mishap)).wait_ready()
    decisions = app.read("decisions")

    for step in 1, 2:
        app.send("rewards", *rewards(step))
        decisions.wait_for(step + 1)

    assert "WARNING" in worker.log
    summary = worker.summaries()["gateway"]
    assert (summary["rewards"], summary["late"]) == (2, 0)
