"""What befalls a worker over months: costly input, stuck commits, and a world that changes."""

import json
import signal

import pytest
from aiokafka import AIOKafkaClient, errors
from aiokafka.protocol.commit import OffsetFetchRequest

from stream_agent.admin.session import visit
from stream_agent.config.kafka import kafka_config
from stream_agent.kafka.topics import home_finder
from tests.support import topics
from tests.support.deployment import wait_until
from tests.support.patched import patched

GATEWAY = '[experiments.gateway]\narms = ["a", "b"]\npolicy = "remix-auto"\n'
COUNTING = f"{GATEWAY}step = {{ rewards = 100_000 }}\n"
BYSTANDER = (
    '[experiments.bystander]\narms = ["a", "b"]\npolicy = "remix-auto"\nstep = { seconds = 0.1 }\n'
)

COSTLY_REWARDS = """
    import time
    from stream_agent.engine.experiment import Experiment
    from stream_agent.engine.roster import Roster

    def accept(roster, event, out, accept=Roster.accept):
        time.sleep(0.1)
        accept(roster, event, out)

    Roster.accept = accept
    Experiment.room_for_a_run = lambda _: 0
"""
HANG_AT_A_REWARD = """
    import threading
    from stream_agent.policies.remix_auto import RemixAuto

    RemixAuto.learn_many = lambda *_: threading.Event().wait()
"""
STICK_IN_PARTITION_0 = """
    import asyncio
    from unittest.mock import patch
    from aiokafka import AIOKafkaProducer

    async def send(producer, offsets, group, send=AIOKafkaProducer.send_offsets_to_transaction):
        if any(source.partition == 0 and offset for source, offset in offsets.items()):
            await asyncio.Event().wait()
        await send(producer, offsets, group)

    AIOKafkaProducer.send_offsets_to_transaction = send
    patch("stream_agent.worker.health._STUCK_SECONDS", 0.5).start()
    patch("stream_agent.worker.consumer._QUEUED_BYTES", 1000).start()
    patch("stream_agent.kafka.transaction._COMMIT_SECONDS", 300).start()
    patch("stream_agent.kafka.transaction._OFFSETS_SECONDS", 0).start()
"""
OFFSETS_AT_ONCE = """
    from unittest.mock import patch

    patch("stream_agent.kafka.transaction._OFFSETS_SECONDS", 0).start()
"""
CLOCK_FROM_A_FILE = """
    import pathlib, time
    from unittest.mock import patch

    ahead = pathlib.Path({path!r})
    time.time_ns = lambda now=time.time_ns: now() + ahead.exists() * 1800 * 10**9
    patch("stream_agent.clock._DOUBT_MILLIS", {doubt}).start()
"""


def rewards(count, name="gateway", **fields):
    return [{"experiment": name, "reward": 1} | fields] * count


def summary(worker, name="gateway"):
    return worker.summaries().get(name, {})


def wait_for_rewards(worker, count):
    wait_until(lambda: summary(worker).get("rewards", 0) >= count, f"{count} rewards")
    assert summary(worker)["rewards"] == count


def wait_for_steps(worker, count):
    """Of the bystander, from now."""
    goal = summary(worker, "bystander")["step"] + count
    wait_until(lambda: summary(worker, "bystander")["step"] >= goal, "the bystander's steps")


def test_a_costly_backlog_holds_up_no_timer_or_command_and_counts_once_across_a_crash(app):
    app.configure(COUNTING + BYSTANDER, partitions=2)
    worker = app.spawn(patched(COSTLY_REWARDS)).wait_ready()
    (home,) = set(map(home_finder(2), ["gateway", "bystander"]))
    # Ten minutes of work. Half of it is forwarded, in bundles that outlast any turn.
    for partition in 0, 1:
        app.send("rewards", *rewards(3000), partition=partition)
    wait_until(lambda: worker.metric("forwarded_total") == 3000, "the forwarding")

    app.send("control", {"command": "pin", "experiment": "bystander", "arm": "b"}, partition=home)
    app.read("audit").wait_for(1)
    wait_for_steps(worker, 5)

    assert 0 < worker.metric("rewards_total") < 3000
    assert worker.metric("lag_records") > 0
    worker.stop(signal.SIGKILL)
    worker = app.start()
    wait_until(lambda: summary(worker)["rewards"] >= 6000, "the backlog")
    wait_until(lambda: not worker.metric("lag_records"), "the lag to go")
    assert summary(worker)["rewards"] == 6000


def test_a_policy_that_hangs_is_set_aside_and_the_worker_keeps_its_session(app):
    app.configure(GATEWAY + BYSTANDER, partitions=1, session_timeout_seconds=7)
    worker = app.spawn(patched(HANG_AT_A_REWARD)).wait_ready()

    app.send("rewards", *rewards(1))

    assert "took over" in wait_until(lambda: summary(worker)["set_aside"], "the hang to end")
    wait_for_steps(worker, 3)
    assert summary(worker)["rewards"] == 1
    assert worker.metric("partition_failures_total") == 0
    assert "'gateway' is set aside" in worker.log


def test_a_partition_stuck_in_a_commit_is_not_green_and_holds_up_no_other(app):
    names = {home_finder(2)(name): name for name in map("route.{}".format, range(9))}
    app.configure(COUNTING.replace("gateway", '"route.*"'), partitions=2)
    worker = app.spawn(patched(STICK_IN_PARTITION_0)).wait_ready()

    app.send("rewards", *rewards(1, names[0]), partition=0)
    stuck = (503, "partition 0 is stuck in a commit\n")
    wait_until(lambda: worker.get("/readyz") == stuck, "unreadiness")
    app.send("rewards", *rewards(20_000, names[0]), partition=0)
    app.send("rewards", *rewards(10, names[1]), partition=1)

    wait_until(lambda: worker.metric("rewards_total") == 10, "the other partition")
    wait_until(lambda: worker.metric("lag_records", partition="0") == 20_000, "the lag")
    wait_until(lambda: worker.partitions() == {1}, "only the other to be ready")


def test_a_topic_made_anew_is_read_from_its_start_whether_or_not_a_worker_runs(app):
    def make_anew(count, is_noticed=False):
        admin.delete_topics([topic])[topic].result(60)
        wait_until(lambda: not topics.partitions_of(admin, topic), "the deletion")
        if is_noticed:
            wait_until(lambda: f"{topic} does not exist" in worker.get("/readyz")[1], "unreadiness")
        topics.create(admin, topic, 1)
        app.send("rewards", *rewards(count), producer=app.producer())

    admin, topic = app.admin(), app.topic("rewards")
    app.configure(COUNTING, partitions=1, session_timeout_seconds=60)
    # Or a commit of offsets would wait for the deleted topic, and slow the test.
    worker = app.spawn(patched(OFFSETS_AT_ONCE)).wait_ready()
    app.send("rewards", *rewards(500))
    wait_until(lambda: worker.metric("rewards_total") == 500, "the first rewards")

    # Stopped, it sees no sign of it but the id: the new topic has the offset that it asks for.
    worker.process.send_signal(signal.SIGSTOP)
    make_anew(2000)
    worker.process.send_signal(signal.SIGCONT)
    wait_for_rewards(worker, 2500)
    # A summary is ahead of the commit, and what is not committed would go with its topic.
    wait_until(lambda: worker.metric("rewards_total") == 2500, "their commit")
    make_anew(10, is_noticed=True)
    wait_until(lambda: worker.metric("rewards_total") == 2510, "the third topic's rewards")
    assert worker.metric("inputs_replaced_total") == 2
    assert worker.stop() == 0

    make_anew(30)
    worker = app.start()
    wait_for_rewards(worker, 2540)
    assert f"WARNING The topic {topic} was made anew" in worker.log
    assert "Partition 0 is ready: 1 experiment, " in worker.log
    assert worker.metric("input_lost_total") == 0

    state = app.topic("state")
    admin.delete_topics([state])[state].result(60)
    wait_until(lambda: f"{state} does not exist" in worker.get("/readyz")[1], "unreadiness")
    topics.create(admin, state, 1)
    wait_until(lambda: f"{state} was made anew" in worker.get("/readyz")[1], "the new reason")


def test_one_batch_that_unpacks_to_far_more_than_a_turn_takes_counts_whole(app):
    app.configure(COUNTING, partitions=2)
    worker = app.start()
    bulk = {"message_max_bytes": 10**8, "batch_size": 10**8, "linger_ms": 1000}
    producer = app.producer(compression_type="zstd", **bulk)

    huge = json.dumps(rewards(1, pad="x" * 5_000_000)[0]).encode()
    padded = rewards(75, pad="x" * 200_000)
    away = 1 - home_finder(2)("gateway")
    app.send("rewards", *padded, huge, *padded, producer=producer, partition=away)

    wait_for_rewards(worker, 150)
    (rejected,) = app.read("rejected").wait_for(1)
    assert int(dict(rejected.headers())["stream-agent.truncated"]) == len(huge)


@pytest.mark.parametrize("is_believed", [False, True], ids=["brief", "lasting"])
def test_steps_go_on_through_a_jump_of_the_clock_and_only_a_lasting_one_ends_a_pin(
    app, tmp_path, is_believed
):
    ahead = tmp_path / "ahead"
    clock = CLOCK_FROM_A_FILE.format(path=str(ahead), doubt=100 if is_believed else 10**6)
    app.configure(BYSTANDER, partitions=1)
    worker = app.spawn(patched(clock)).wait_ready()
    app.send("control", {"command": "pin", "experiment": "bystander", "arm": "b", "seconds": 600})
    wait_until(lambda: summary(worker, "bystander")["pin"], "the pin")

    ahead.touch()
    wait_until(lambda: worker.metric("clock_jumps_total"), "the jump to be noticed")
    wait_for_steps(worker, 5)
    assert (summary(worker, "bystander")["pin"] is None) == is_believed
    ahead.unlink()
    wait_for_steps(worker, 5)

    settled = worker.metric("steps_settled_total")
    wait_until(lambda: worker.metric("steps_settled_total") > settled, "a step to settle")
    assert worker.metric("clock_jumps_total") == 1 + is_believed
    assert "WARNING The clock has jumped" in worker.log


def test_a_rolling_restart_that_adds_a_pattern_rejects_none_of_its_names(app):
    kafka = {"partitions": 2, "session_timeout_seconds": 60}
    app.configure(GATEWAY, **kafka)
    old = app.start()
    app.configure(GATEWAY + GATEWAY.replace("gateway", '"new.*"'), **kafka)
    new = app.spawn()
    wait_until(lambda: len(old.partitions()) == len(new.partitions()) == 1, "an even split")

    names = [f"new.{number}" for number in range(40)]
    app.send("rewards", *(rewards(1, name, step=1)[0] for name in names))
    wait_until(lambda: old.metric("rewards_total") + new.metric("rewards_total") == 40, "all")

    assert old.metric("rewards_total", outcome="accepted") > 0
    assert old.stop() == 0
    wait_until(lambda: len(new.partitions()) == 2, "the handover")
    assert [summary(new, name).get("rewards") for name in names] == [1] * 40
    page = json.loads(new.get("/experiments?after=new.1&limit=2")[1])
    assert (list(page), new.get("/experiments?limit=x")[0]) == (["new.10", "new.11"], 400)
    # The layout and two configurations, however often they start.
    assert new.stop() == 0
    app.start()
    assert topics.ends(app.admin(), app.topic("layout")) == {0: 3}


def test_a_failed_query_of_the_groups_offsets_is_not_taken_for_none(app, monkeypatch):
    async def send(client, node, request, send=AIOKafkaClient.send, **options):
        answer = await send(client, node, request, **options)
        if isinstance(request, OffsetFetchRequest):
            answer.topics, answer.error_code = [], next(failures).errno
        return answer

    async def committed(cluster):
        with pytest.raises(errors.InvalidGroupIdError):
            await cluster.committed()

    failures = iter([errors.CoordinatorLoadInProgressError, errors.InvalidGroupIdError])
    monkeypatch.setattr(AIOKafkaClient, "send", send)

    visit(kafka_config({"bootstrap_servers": app.bootstrap_servers}, {}), committed)
