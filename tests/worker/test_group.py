"""Workers that come, go and freeze."""

import signal

import psutil
import pytest

from tests.support import topics
from tests.support.deployment import wait_until
from tests.support.patched import QUICK_TIMERS, patched

EXPERIMENTS = """
[experiments."route.*"]
arms = ["a", "b"]
policy = "remix-auto"
"""
NAMES = [f"route.{n}" for n in range(8)]

FREEZE_BEFORE_THE_COMMIT = """
    import signal
    from aiokafka import AIOKafkaProducer
    from stream_agent.kafka.transaction import Writer

    async def freeze_and_commit(producer, commit=AIOKafkaProducer.commit_transaction):
        AIOKafkaProducer.commit_transaction = commit
        signal.raise_signal(signal.SIGSTOP)
        await commit(producer)

    async def watch(writer, ledger, out, *arguments, commit=Writer.commit, **options):
        if out.decisions:
            Writer.commit, AIOKafkaProducer.commit_transaction = commit, freeze_and_commit
        await commit(writer, ledger, out, *arguments, **options)

    Writer.commit = watch
"""
# A heartbeat would soon tell it that it is out. Without one, it has to find out the hard way.
HEAR_NOTHING_ONCE_WOKEN = """
    import signal
    from aiokafka.consumer.group_coordinator import GroupCoordinator
    from stream_agent.worker.consumer import GroupConsumer

    async def heartbeat(coordinator, send=GroupCoordinator._do_heartbeat):
        return bool(deaf) or await send(coordinator)

    def rejoin(consumer, rejoin=GroupConsumer.rejoin):
        deaf.clear()
        rejoin(consumer)

    deaf = []
    signal.signal(signal.SIGCONT, lambda *_: deaf.append(True))
    GroupCoordinator._do_heartbeat, GroupConsumer.rejoin = heartbeat, rejoin
"""
FREEZE_BEFORE_THE_REPLAY = """
    import signal
    from stream_agent.store.restore import Restorer

    def freeze_and_load(restorer, state, load=Restorer.load):
        Restorer.load = load
        signal.raise_signal(signal.SIGSTOP)
        return load(restorer, state)

    Restorer.load = freeze_and_load
"""
FREEZE_BEFORE_THE_FIRST_FETCH = """
    import signal
    from stream_agent.worker.consumer import GroupConsumer

    def freeze_and_follow(consumer, *arguments, follow=GroupConsumer.follow):
        GroupConsumer.follow = follow
        signal.raise_signal(signal.SIGSTOP)
        follow(consumer, *arguments)

    GroupConsumer.follow = freeze_and_follow
"""


def play(app, decisions, step, names=NAMES):
    """Reward this step of each experiment, and wait for the next."""
    app.send("rewards", *({"experiment": name, "step": step, "reward": 1} for name in names))
    decisions.wait_for((step + 1) * len(names))


def steps_of(decisions, name):
    return [each["step"] for each in decisions.values() if each["experiment"] == name]


def wait_until_frozen(worker):
    process = psutil.Process(worker.process.pid)
    wait_until(lambda: process.status() == psutil.STATUS_STOPPED, "the worker to freeze")


def test_two_workers_share_the_partitions_and_hand_over_on_sigterm(app):
    # Longer than any wait below, so only a worker that leaves the group can be replaced in time.
    app.configure(EXPERIMENTS, session_timeout_seconds=300)
    first, second = app.spawn(), app.spawn()
    wait_until(lambda: len(first.partitions()) == len(second.partitions()) == 2, "an even split")
    assert first.partitions() | second.partitions() == {0, 1, 2, 3}
    decisions = app.read("decisions")
    play(app, decisions, 1)
    assert first.summaries()
    assert sorted([*first.summaries(), *second.summaries()]) == NAMES

    assert first.stop() == 0
    play(app, decisions, 2)

    wait_until(lambda: second.partitions() == {0, 1, 2, 3}, "the handover")
    assert [summary["rewards"] for summary in second.summaries().values()] == [2] * len(NAMES)
    assert all(steps_of(decisions, name) == [1, 2, 3] for name in NAMES)


def test_a_worker_frozen_past_its_session_writes_nothing_when_it_wakes(app):
    app.configure(EXPERIMENTS, partitions=1, session_timeout_seconds=2)
    sleeper = app.spawn(patched(FREEZE_BEFORE_THE_COMMIT, HEAR_NOTHING_ONCE_WOKEN)).wait_ready()
    decisions = app.read("decisions")
    app.send("rewards", {"experiment": "route.0", "step": 1, "reward": 1})
    wait_until_frozen(sleeper)
    heir = app.start()
    play(app, decisions, 2, ["route.0"])

    sleeper.process.send_signal(signal.SIGCONT)
    wait_until(lambda: sleeper.metric("partition_failures_total"), "the commit to be refused")
    assert sleeper.metric("decisions_total") == 0
    assert heir.stop() == 0
    play(app, decisions, 3, ["route.0"])

    assert steps_of(decisions, "route.0") == [1, 2, 3, 4]
    assert sleeper.summaries()["route.0"]["rewards"] == 3
    assert "Traceback" not in sleeper.log


@pytest.mark.parametrize(
    "freeze", [FREEZE_BEFORE_THE_REPLAY, FREEZE_BEFORE_THE_FIRST_FETCH], ids=["replay", "fetch"]
)
def test_a_worker_that_wakes_to_trimmed_topics_reports_no_damage_or_loss(app, freeze):
    app.configure(EXPERIMENTS, partitions=2, session_timeout_seconds=2)
    sleeper = app.spawn(patched(freeze, HEAR_NOTHING_ONCE_WOKEN))
    wait_until_frozen(sleeper)
    heir = app.spawn(patched(QUICK_TIMERS)).wait_ready()
    admin, trimmed = app.admin(), [app.topic("journal"), app.topic("forwarded")]

    def all_trimmed():
        for partition in 0, 1:
            rewards = ({"experiment": name, "reward": 1} for name in NAMES)
            app.send("rewards", *rewards, partition=partition)
        return all(min(topics.starts(admin, topic).values()) > 4 for topic in trimmed)

    wait_until(all_trimmed, "the new owner to trim")
    assert heir.stop() == 0
    sleeper.process.send_signal(signal.SIGCONT)

    def dropped():
        assert sleeper.process.poll() is None, sleeper.log
        return sleeper.metric("partition_failures_total")

    wait_until(dropped, "the sleeper to drop a partition")
    sleeper.wait_ready()
    assert "INPUT LOST" not in sleeper.log
    assert sleeper.metric("input_lost_total") == 0
