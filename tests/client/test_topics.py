"""Real Kafka and no worker: the test writes the decisions, and reads what the client writes."""

import asyncio
import json
import socket
import subprocess
import sys
import threading
from contextlib import closing

import pytest
from confluent_kafka.admin import NewPartitions, NewTopic

from stream_agent.client import Client, UserError, brokers, cache
from stream_agent.client.brokers import Topic
from stream_agent.kafka.topics import home_finder
from tests.client.support import (
    LONG,
    connect,
    create_topics,
    decision,
    lose_every_other_answer,
    settings,
    with_async_client,
)
from tests.support.deployment import wait_until

HUGE = {"context": {"note": "x" * 2**21}}


@pytest.fixture
def searched(monkeypatch):
    """The number of offsets in each stretch that a client reads at its start, or backwards."""
    lengths, read = [], Topic.read

    def spy(topic, offsets):
        lengths.extend(map(len, offsets.values()))
        return read(topic, offsets)

    monkeypatch.setattr(Topic, "read", spy)
    return lengths


def at_home(partition, of):
    """The name of an experiment that lives there."""
    return next(name for name in map(str, range(100)) if home_finder(of)(name) == partition)


def test_a_long_topic_is_read_only_as_far_back_as_the_wanted_decisions(app, searched):
    create_topics(app, decisions=1)
    busy = [decision("busy", step, "a") for step in range(1, 40_001)]
    quiet = [decision("quiet", 1, "old"), decision("quiet", 2, "new")]
    app.send("decisions", decision("ancient", 7, "z"), *busy[:37_000], *quiet, *busy[37_000:])

    with closing(connect(app, experiments=["busy"])) as client:
        assert (client.decision("busy", "x").step, sum(searched)) == (40_000, 1000)

    with closing(connect(app, experiments=["quiet"])) as client:
        assert client.decision("quiet", "x").arm == "new"
        assert sum(searched) < 7000

        assert client.next_decision("ancient", "x", timeout=LONG).step == 7
        assert client.decision("quiet", "x").arm == "new"
        assert client.decision("busy", "x").step == 40_000
        assert sum(searched) < 42_000


def test_a_tombstone_drops_a_decision_and_no_older_one_takes_its_place(app):
    create_topics(app, decisions=1)
    app.send("decisions", decision("early", 1, "a"), decision("live", 1, "a"))
    app.send("decisions", *(decision("busy", step, "a") for step in range(1, 2000)))
    app.send("decisions", None, key="early")

    with closing(connect(app, experiments=["early", "live"])) as client:
        assert client.decision("early", "x").is_default
        assert client.decision("live", "x").arm == "a"

        app.send("decisions", None, key="live")
        wait_until(lambda: client.decision("live", "x").is_default, "the decision to be dropped")


def test_a_full_cache_keeps_what_is_in_use_and_finds_again_what_it_forgot(app, monkeypatch):
    monkeypatch.setattr(cache, "_MOST_BYTES", 20_000)
    create_topics(app, decisions=1)
    app.send("decisions", decision("used", 1, "a"), decision("name-3", 1, "old"))

    async def scenario(client):
        for first in range(0, 1500, 20):
            names = [f"name-{n}" for n in range(first, first + 20)]
            await asyncio.to_thread(app.send, "decisions", *(decision(n, 2, "new") for n in names))
            await client.next_decision(names[-1], "x", timeout=LONG)
            assert client.decision("used", "x").arm == "a"
        assert len(client._here()._cache._entries) < 100
        assert client.decision("name-3", "x").is_default
        return await client.next_decision("name-3", "x", timeout=LONG)

    assert with_async_client(app, scenario).arm == "new"


def test_a_batch_whose_answer_is_lost_is_sent_again_under_the_same_numbers(app, monkeypatch):
    create_topics(app, decisions=3, rewards=3)
    lose_every_other_answer(monkeypatch)
    with closing(connect(app)) as client:
        for number in range(2500):
            client.reward(f'["e{number % 7}", 1, "a", null]', number)
        assert client.flush(LONG)

    highest, counted = {}, []
    for record in app.read("rewards").wait_for(5000):
        sender, number = dict(record.headers())["stream-agent.sender"].split()
        if int(number) > highest.get((sender, record.partition()), 0):
            highest[sender, record.partition()] = int(number)
            counted.append(json.loads(record.value())["reward"])
    assert sorted(counted) == list(range(2500))


def test_a_batch_keeps_its_partitions_though_the_topic_grows_between_two_tries(app, monkeypatch):
    create_topics(app, decisions=3, rewards=1)
    produce, tries, admin = Topic.produce, [], app.admin()

    async def lose_answers_until_it_has_grown(topic, batches):
        refusals = await produce(topic, batches)
        tries.append(set(batches))
        if len(tries) == 1:
            admin.create_partitions([NewPartitions(topic.name, 3)])[topic.name].result(LONG)
        if len(topic.partitions) == 1:
            raise TimeoutError
        return refusals

    monkeypatch.setattr(Topic, "produce", lose_answers_until_it_has_grown)
    with closing(connect(app)) as client:
        client.reward(f'["{at_home(2, of=3)}", 1, "a", null]', 1)
        assert client.flush(LONG)

    assert set().union(*tries) == {0}


def test_records_that_the_topic_refuses_are_dropped_and_hold_up_no_others(app, caplog):
    create_topics(app, decisions=1)
    topic, admin = (
        NewTopic(app.topic("rewards"), 1, config={"max.message.bytes": "2000"}),
        app.admin(),
    )
    admin.create_topics([topic])[topic.topic].result(LONG)
    large = json.dumps(["e", 1, "a", None, {"context": {"note": "x" * 3000}}])

    with closing(connect(app)) as client:
        for number in range(102):
            client.reward(large if number in (0, 50) else '["e", 1, "a", null]', number)
        assert client.flush(LONG)
        assert (client.health().rewards_sent, client.health().rewards_dropped) == (100, 2)

    arrived = [json.loads(record.value())["reward"] for record in app.read("rewards").wait_for(100)]
    assert arrived == [*range(1, 50), *range(51, 102)]
    assert "Kafka refuses one with MESSAGE_TOO_LARGE" in caplog.text


def test_while_one_leader_is_down_the_other_partitions_are_still_followed(app, monkeypatch):
    create_topics(app, decisions=2)
    metadata, ask, down = brokers._metadata, Topic._ask, set()

    def with_two_leaders(*arguments):
        found = metadata(*arguments)
        leaders = found.topics[app.topic("decisions")]._leaders
        leaders[1] = "localhost", leaders[1][1]
        return found

    async def ask_unless_down(topic, leader, *arguments):
        if leader[0] in down:
            raise ConnectionRefusedError
        return await ask(topic, leader, *arguments)

    def publish(home, step):
        producer, name = app.producer(), at_home(home, of=2)
        producer.produce(app.topic("decisions"), json.dumps(decision(name, step, "a")), name, home)
        producer.flush()
        return lambda: client.decision(name, "x").step == step

    monkeypatch.setattr(brokers, "_metadata", with_two_leaders)
    monkeypatch.setattr(Topic, "_ask", ask_unless_down)
    with closing(connect(app)) as client:
        for home in 0, 1:
            wait_until(publish(home, 1), "the first decisions")
        down.add("localhost")
        wait_until(lambda: client.health().fault, "the fault to be noticed")
        has_the_missed_one = publish(1, 2)

        wait_until(publish(0, 2), "a decision from the leader that is up")
        assert not has_the_missed_one()

        down.clear()
        wait_until(has_the_missed_one, "the decision from the outage")
        wait_until(lambda: client.health().fault is None, "the fault to clear")


def test_only_committed_decisions_are_played_and_other_records_do_no_harm(app):
    create_topics(app, decisions=1)
    agent = app.producer(transactional_id=app.app_id)
    agent.init_transactions(LONG)

    def publish(end, *messages):
        agent.begin_transaction()
        app.send("decisions", *messages, producer=agent)
        end(LONG)

    publish(agent.commit_transaction, decision("e", 1, "kept"))
    publish(agent.abort_transaction, decision("e", 2, "aborted"))
    with closing(connect(app)) as client:
        assert client.decision("e", "x").arm == "kept"

        publish(agent.abort_transaction, decision("e", 2, "aborted"))
        future = decision("later", 1, {"n": 32}, reason="new-reason", new_field=[1])
        publish(agent.commit_transaction, b"\xff", b"[]", None, {"experiment": "e"}, future)

        later = client.next_decision("later", {"n": 1}, timeout=LONG)
        assert (repr(later.arm), later.reason, later.time.year) == ("{'n': 32}", "new-reason", 2026)
        assert client.decision("e", "x").arm == "kept"


def test_rewards_go_to_the_home_partition_after_partitions_were_added(app):
    create_topics(app, layout=1, decisions=5, rewards=7)
    app.send("layout", {"partitions": 3})
    names = [f"shop.{n}" for n in range(20)]
    for name in names:
        app.send("decisions", decision(name, 4, "a"), partition=home_finder(3)(name))

    with closing(connect(app)) as client:
        for name in names:
            client.reward(client.decision(name, "x"), True, id=7)

    records = app.read("rewards").wait_for(len(names))
    assert {r.key().decode(): r.partition() for r in records} == {
        name: home_finder(3)(name) for name in names
    }
    assert json.loads(records[0].value()) == {
        "experiment": records[0].key().decode(),
        "step": 4,
        "arm": "a",
        "reward": 1,
        "id": "7",
    }


def test_a_client_that_starts_before_the_agent_creates_no_topic_and_joins_in_later(app):
    with closing(connect(app)) as client:
        default = client.decision("e", "x")
        client.reward(default, 1)
        assert default.is_default
        assert client.request("e", "x", timeout=2 * LONG).is_default
        assert not client.flush(0.3)
        assert "has a worker run with this app_id" in client.health().fault
        assert not [name for name in app.admin().list_topics().topics if app.app_id in name]

        create_topics(app, decisions=1, rewards=1)

        (first,) = app.read("rewards").wait_for(1)
        assert json.loads(first.value()) == {"experiment": "e", "arm": "x", "reward": 1}
        app.send("decisions", decision("e", 1, "a"))
        assert client.next_decision("e", "x", timeout=LONG).arm == "a"
        wait_until(lambda: client.health().fault is None, "the faults to clear")


def test_a_deleted_topic_is_not_created_again_and_its_successor_is_read_afresh(app):
    create_topics(app, decisions=1)
    app.send("decisions", *(decision("e", step, "old") for step in range(1, 50)))
    app.send("decisions", decision("gone", 3, "old"))
    admin, topic = app.admin(), app.topic("decisions")

    with closing(connect(app)) as client:
        admin.delete_topics([topic])[topic].result(LONG)
        wait_until(lambda: "there is no topic" in (client.health().fault or ""), "the fault")
        assert topic not in admin.list_topics().topics
        old = client.decision("e", "x")
        assert old.step == 49

        create_topics(app, decisions=1)
        app.send("decisions", decision("e", 1, "new"))

        assert client.next_decision("e", "x", after=old, timeout=LONG).arm == "new"
        wait_until(lambda: client.decision("gone", "x").is_default, "the old one to be dropped")


def test_requests_stop_waiting_for_a_silent_agent_and_wait_again_once_it_answers(app):
    create_topics(app, decisions=1, requests=1, rewards=1)
    with closing(connect(app)) as client:

        def is_given_up():
            default = client.request("e", "x", timeout=0.1)
            assert default.is_default
            client.reward(default, 1)
            return client.health().fault

        assert "get no answer" in wait_until(is_given_up, "the silence to be noticed")
        # Each names its request, and so can count for no other's step.
        assert json.loads(app.read("rewards").wait_for(1)[0].value())["request_id"]
        asked = app.read("requests")
        before = len(asked.wait_for(1))
        for _ in range(30):
            client.request("e", "x", timeout=0.1)
        assert len(asked.poll()) < before + 20

        app.send("decisions", decision("e", 1, "a", request_id="late"), decision("seen", 1, "a"))
        assert not client.next_decision("seen", "x", timeout=LONG).is_default
        assert client.health().fault is None


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda c: c.decision("e", None), "the default must be an arm's name"),
        (lambda c: c.decision("", "a"), "a name has 1 to 200 characters"),
        (lambda c: c.reward(c.decision("e", "a"), float("nan")), "nan is not a finite number"),
        (lambda c: c.reward(c.decision("e", "a"), None), "None is not a finite number"),
        (lambda c: c.reward(c.decision("e", "a"), 1, id="x" * 257), "the reward's id"),
        (lambda c: c.reward("gateway", 1), "neither a decision nor a decision's token"),
        (lambda c: c.reward(json.dumps(["e", 1, "a", None, HUGE]), 1), "a token has 261,120"),
        (lambda c: c.reward(c.decision("e", "a" * 2**21), 1), "the reward takes 2,097,"),
        (lambda c: c.reward(c.decision("e", {"n": [object()]}), 1), "cannot be written as JSON"),
        (lambda c: c.request("e", "a", eligible=["b"]), "not among the eligible arms"),
        (lambda c: c.request("e", "a", request_id=""), "request_id"),
        (lambda c: c.decision("e", "a", eligible="ab"), "must be a list"),
        (lambda c: c.decision("e", "a", eligible=["a", 7]), "7, which is no arm's name"),
        (lambda c: c.decision("e", "a", key=object()), "the key must be text"),
        (lambda c: c.decision("e", "a", key="\ud800"), "not valid Unicode"),
        (lambda c: c.decision("e", "a", context=["DE"]), "must be a dict"),
        (lambda c: c.decision("e", "a", context={"cart": [1]}), "the feature 'cart' must be"),
        (lambda c: c.decision("e", "a", context={"n": float("inf")}), "the feature 'n' must be"),
        (lambda c: c.played("e", "a", probability=0), "the probability"),
        (lambda _: Client(ap_id="shop"), "unknown key `ap_id`"),
        (lambda _: Client(security_protocol="SASL_SSL"), "needs `sasl_username`"),
    ],
)
def test_a_mistake_in_a_call_is_named(app, mistake, message):
    with closing(Client(**settings(app))) as client, pytest.raises(UserError, match=message):
        mistake(client)


def test_a_closed_client_answers_with_defaults_and_counts_what_it_drops(app):
    client = connect(app)
    client.close()

    assert client.request("e", "x", timeout=2 * LONG).is_default
    assert client.next_decision("e", "x", timeout=2 * LONG).is_default
    client.reward('["e", 1, "a", null]', 1)
    assert (client.health().fault, client.health().rewards_dropped) == ("the client is closed", 1)


ENDS_WITHOUT_CLOSING = """
import sys
from stream_agent.client import Client

agent = Client(sys.argv[1], app_id=sys.argv[2])
agent.reward('["e", 1, "a", null]', 1, id="last")
"""


def test_the_last_reward_is_sent_at_exit_though_a_host_name_must_be_looked_up(kafka, app):
    create_topics(app, decisions=1, rewards=1)
    arguments = "-c", ENDS_WITHOUT_CLOSING, f"localhost:{kafka.port}", app.app_id

    done = subprocess.run([sys.executable, *arguments], capture_output=True, text=True)

    assert (done.returncode, done.stderr) == (0, "")
    assert json.loads(app.read("rewards").wait_for(1)[0].value())["id"] == "last"


def test_close_does_not_wait_for_a_look_up_that_hangs(monkeypatch):
    asked, released, answered = threading.Event(), threading.Event(), threading.Event()

    def hang(*_):
        asked.set()
        released.wait(LONG)
        answered.set()
        raise socket.gaierror

    monkeypatch.setattr(socket, "getaddrinfo", hang)
    with closing(Client("localhost:1")) as client:
        client.start(0)
        assert asked.wait(LONG)

    assert not answered.is_set()
    released.set()


def test_flush_waits_for_earlier_rewards_and_not_for_those_that_keep_coming(app):
    create_topics(app, decisions=1, rewards=1)

    async def scenario(client):
        for _ in range(2500):
            client.reward('["e", 1, "a", null]', 1)
        flush = asyncio.create_task(client.flush(LONG))
        while not flush.done():
            client.reward('["e", 2, "a", null]', 1)
            await asyncio.sleep(0)
        return flush.result(), client.health()

    is_flushed, health = with_async_client(app, scenario, max_buffered=10**6)

    assert is_flushed
    assert health.rewards_sent >= 2500
    assert health.rewards_buffered > 0
