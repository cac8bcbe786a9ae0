"""A broker of its own, which asks for a password and can be killed."""

from contextlib import closing

import pytest

from stream_agent.client import Client
from stream_agent.local.broker import Broker, Listener
from tests.client.support import LONG, connect, create_topics, decision
from tests.serve.support import Served
from tests.support.deployment import wait_until

LOGIN = Listener("LOGIN", "SASL_PLAINTEXT")
USERS = 'org.apache.kafka.common.security.plain.PlainLoginModule required user_shop="right";'


@pytest.fixture(scope="module")
def kafka(tmp_path_factory):
    properties = {
        "sasl.enabled.mechanisms": "PLAIN",
        "listener.name.login.plain.sasl.jaas.config": USERS,
    }
    broker = Broker(tmp_path_factory.mktemp("kafka"), properties=properties, listeners=[LOGIN])
    broker.start()
    yield broker
    broker.kill()


def test_a_wrong_password_is_named_and_the_right_one_comes_from_a_variable(
    app, monkeypatch, caplog
):
    create_topics(app, decisions=1)
    app.send("decisions", decision("e", 1, "a"))
    login = {"app_id": app.app_id, "security_protocol": "SASL_PLAINTEXT", "sasl_username": "shop"}

    def look(password):
        monkeypatch.setenv("STREAM_AGENT_KAFKA__SASL_PASSWORD", password)
        with closing(Client(LOGIN.bootstrap_servers, **login)) as client:
            client.start(LONG)
            return client.decision("e", "default").arm, client.health().fault

    arm, fault = look("hunter2")
    assert arm == "default"
    assert "refuses the PLAIN login of 'shop'" in fault
    assert fault in caplog.text
    assert "hunter2" not in caplog.text
    assert look("right") == ("a", None)


def test_through_an_outage_it_plays_the_last_decision_and_keeps_the_newest_rewards(
    kafka, app, caplog
):
    create_topics(app, decisions=1, rewards=1, requests=1)
    app.send("decisions", decision("e", 1, "a"))
    app.configure('[experiments.e]\narms = ["x", "a", "b"]\npolicy = "remix-auto"')
    sidecar = Served(app).wait_ready()
    with closing(connect(app, max_buffered=100)) as client:
        last = client.decision("e", "x")
        client.reward(last, 1, id="before")
        assert client.flush(LONG)

        kafka.kill()
        wait_until(lambda: not client.health().connected, "the outage to be noticed")
        # What may have reached Kafka is kept under its numbers, and is never the one to go.
        client.reward(last, 1, id="under way")
        wait_until(lambda: f"lost {app.topic('rewards')}" in caplog.text, "its sending to fail")
        for number in range(250):
            client.reward(client.decision("e", "x"), 1, id=number)

        assert client.decision("e", "x") == last
        assert client.request("asked", "x", timeout=2 * LONG).is_default
        wait_until(lambda: not sidecar.is_ready(), "the sidecar to notice too")
        assert sidecar.ok("/decide/e")["arm"] == "a"
        assert sidecar.agent_check(b"e a\n") == "100%\n"
        health = client.health()
        assert (health.rewards_buffered, health.rewards_dropped) == (100, 151)
        assert caplog.text.count("the buffer is full") == 1
        with closing(connect(app)) as newcomer:
            assert newcomer.decision("e", "x").is_default
            assert "cannot connect to Kafka" in newcomer.health().fault
        newcomer = connect(app)
        for _ in range(12_000):
            newcomer.reward(newcomer.played("cold", "a"), 1)
        assert (newcomer.flush(0.1), newcomer.health().rewards_buffered) == (False, 12_000)

        kafka.start()
        app.send("decisions", decision("e", 2, "b"))

        assert client.next_decision("e", "x", after=last, timeout=LONG).arm == "b"
        assert client.flush(LONG)
        wait_until(lambda: client.health().fault is None, "the faults to clear")

    newcomer.close(LONG)
    assert newcomer.health().rewards_sent == 12_000
    rewards = app.read("rewards")
    rewards.wait_for(12_101)
    ids = dict.fromkeys(each["id"] for each in rewards.values() if each["experiment"] == "e")
    assert list(ids) == ["before", "under way", *map(str, range(151, 250))]
