"""Packs on real Kafka count each reward once, wherever they are cut."""

import json
import os
import signal
from contextlib import closing
from pathlib import Path

import pytest
from confluent_kafka.admin import NewTopic

from stream_agent.client.brokers import Topic
from stream_agent.kafka.topics import home_finder
from stream_agent.protocol.records import SENDER_HEADER
from tests.client.support import LONG, connect, wait_for_rewards
from tests.support.deployment import wait_until
from tests.upgrade import release

SLOW = """
[experiments.slow]
arms = ["a", "b"]
policy = "troubled"
step.grace_seconds = 0
options = { seconds = 0.01 }
"""
REWARDS = 400


def send_a_slow_pack(app, partition):
    """Its rewards have no id, so one that was applied again would count as late."""
    pack = [{"experiment": "slow", "step": n + 1, "reward": 1} for n in range(REWARDS)]
    pack.insert(3, {"experiment": "slow", "reward": 2})
    headers = [(SENDER_HEADER, b"web 1")]
    app.send("rewards", json.dumps(pack).encode(), partition=partition, headers=headers)


@pytest.fixture(autouse=True)
def plugin(monkeypatch, tmp_path):
    release.install(tmp_path, "troubled", "tests.faults.plugin:Troubled")
    monkeypatch.setenv(
        "PYTHONPATH", os.pathsep.join(map(str, [Path(__file__).parents[2], tmp_path]))
    )


@pytest.mark.parametrize("is_forwarded", [False, True])
def test_a_pack_that_a_crash_cuts_goes_on_where_it_was(app, is_forwarded):
    app.configure(SLOW, partitions=2)
    first, decisions = app.start(), app.read("decisions")
    send_a_slow_pack(app, home_finder(2)("slow") ^ is_forwarded)
    decisions.wait_for(10)
    first.stop(signal.SIGKILL)
    assert len(decisions.poll()) < REWARDS
    second = app.start()
    wait_until(lambda: len(decisions.poll()) > REWARDS, "a decision for each reward")
    wait_until(lambda: second.metric("lag_records") == 0, "the backlog to drain")
    summary = second.summaries()["slow"]
    assert (summary["rewards"], summary["late"], summary["duplicates"]) == (REWARDS, 0, 0)
    assert len(app.read("rejected").wait_for(1)) == 1


def test_an_export_keeps_its_place_within_a_pack(app, tmp_path):
    app.configure(SLOW, partitions=1)
    first, decisions = app.start(), app.read("decisions")
    send_a_slow_pack(app, 0)
    decisions.wait_for(10)
    first.stop()
    assert len(decisions.poll()) < REWARDS
    assert app.command("state", "export", "CONFIG", str(tmp_path / "export")).returncode == 0

    source = app.topic("rewards")
    moved = {"app_id": f"{app.app_id}-2", "reward_topics": [source], "partitions": 1}
    app.configure(SLOW, **moved)
    imported = app.command("state", "import", "CONFIG", str(tmp_path / "export"))
    assert imported.returncode == 0, imported.stderr
    second = app.start()

    def counted():
        summary = second.summaries()["slow"]
        return summary["rewards"] + summary["late"]

    wait_until(lambda: counted() >= REWARDS and not second.metric("lag_records"), "the rest")
    assert counted() == REWARDS


def test_the_clients_packs_count_once_though_kafka_takes_them_twice_or_wants_them_halved(
    app, monkeypatch
):
    topic = NewTopic(app.topic("rewards"), 1, config={"max.message.bytes": "20000"})
    admin = app.admin()
    admin.create_topics([topic])[topic.topic].result(LONG)
    app.configure('[experiments.e]\narms = ["a", "b"]\npolicy = "split"', partitions=1)
    app.start()
    produce, lost = Topic.produce, set()

    async def lose_each_first_answer(topic, batches):
        refusals, number = await produce(topic, batches), batches[0][-1].headers[0][1]
        if not refusals and number not in lost and len(lost) < 3:
            lost.add(number)
            raise TimeoutError
        return refusals

    monkeypatch.setattr(Topic, "produce", lose_each_first_answer)
    with closing(connect(app, experiments=["e"])) as client:
        decision = client.decision("e", default="a")
        for number in range(900):
            client.reward(decision, number / 1000)
        assert client.flush(LONG)
        assert client.health().rewards_sent == 900
    assert wait_for_rewards(app, "e", 900)["duplicates"] > 0
    assert len(app.read("rewards").wait_for(1)) < 100
