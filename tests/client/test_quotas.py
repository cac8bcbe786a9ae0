"""A real broker that throttles the client. Its quotas span 2 s, so that they bite at once."""

from contextlib import closing

import pytest

from stream_agent.client import Client, brokers
from stream_agent.client.brokers import Topic
from stream_agent.local.broker import Broker
from tests.client.support import LONG, create_topics, decision, settings
from tests.support.cluster import set_quotas
from tests.support.deployment import wait_until


@pytest.fixture(scope="module")
def kafka(tmp_path_factory):
    broker = Broker(tmp_path_factory.mktemp("kafka"), properties={"quota.window.num": 2})
    broker.start()
    yield broker
    broker.kill()


@pytest.fixture
def throttles(monkeypatch):
    """The seconds of each throttle."""
    seen, ask = [], Topic._ask

    async def spy(*arguments):
        answer = await ask(*arguments)
        if answer.throttle_time_ms:
            seen.append(answer.throttle_time_ms / 1000)
        return answer

    monkeypatch.setattr(Topic, "_ask", spy)
    return seen


def test_a_throttled_catch_up_gives_the_newest_first_and_then_the_rest(app, throttles, caplog):
    create_topics(app, decisions=1)
    set_quotas(app.bootstrap_servers, app.app_id, consumer_byte_rate=100_000)
    busy = [decision("busy", step, "a", note="x" * 1000) for step in range(1, 401)]
    producer = app.producer(batch_size=10_000)
    app.send("decisions", decision("quiet", 1, "a"), *busy, producer=producer)

    with closing(Client(**settings(app))) as client:
        first = client.next_decision("busy", "x", timeout=LONG)
        assert (first.step, client.decision("quiet", "x").is_default) == (400, True)
        app.send("decisions", decision("busy", 401, "a"))

        assert client.next_decision("quiet", "x", timeout=LONG).arm == "a"
        wait_until(lambda: client.decision("busy", "x").step == 401, "the newest decision")

    assert throttles
    assert caplog.text == ""


def test_rewards_wait_out_a_throttle_that_outlasts_the_clients_patience(
    app, throttles, monkeypatch, caplog
):
    monkeypatch.setattr(brokers, "PATIENCE_SECONDS", 2.0)
    set_quotas(app.bootstrap_servers, app.app_id, producer_byte_rate=10_000)
    create_topics(app, decisions=1, rewards=1)

    with closing(Client(**settings(app))) as client:
        for count in 700, 1:
            for _ in range(count):
                client.reward('["e", 1, "a", null]', 1)
            assert client.flush(LONG)

    assert throttles
    assert (len(app.read("rewards").wait_for(701)), caplog.text) == (701, "")
