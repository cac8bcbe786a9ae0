"""Real Kafka and no worker: what the client draws from published weights, and reports of it."""

import json
import time
import uuid
from collections import Counter
from contextlib import closing
from datetime import UTC, datetime
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import patch

import numpy as np
import pytest
from confluent_kafka.admin import NewTopic

from stream_agent.client import Client, Decision, published
from stream_agent.client import kafka as transport
from stream_agent.protocol.draw import draw_for_key
from tests.client.support import LONG, connect, create_topics, decision, settings
from tests.support.deployment import wait_until

WEIGHTS = {"a": 0.625, "b": 0.25, "c": 0.125, "paused": 0.0}
VECTORS = Path(__file__).parents[2] / "docs" / "schemas" / "context-vectors.json"


@pytest.fixture
def client(app):
    create_topics(app, decisions=1, rewards=1, requests=1)
    app.send("decisions", decision("e", 7, "a", weights=WEIGHTS), decision("one", 3, "a"))
    with closing(connect(app)) as client:
        yield client


def publish(app, client, message):
    app.send("decisions", message, decision(marker := uuid.uuid4().hex, 1, "a"))
    assert not client.next_decision(marker, "x", timeout=LONG).is_default


def sent(app, client):
    assert client.flush(LONG)
    reader = app.read("rewards")

    def has_all():
        return sum(v.get("count", 1) for v in reader.values()) >= client.health().rewards_sent

    wait_until(has_all, "the rewards")
    return reader.values()


@pytest.mark.parametrize("is_keyed", [False, True])
@pytest.mark.parametrize(
    ("eligible", "shares"),
    [
        (None, {"a": 0.625, "b": 0.25, "c": 0.125}),
        (["c", "b", "paused", "retired"], {"b": 2 / 3, "c": 1 / 3}),
    ],
)
def test_arms_are_drawn_as_often_as_their_probability_says(client, is_keyed, eligible, shares):
    keys = range(10_000) if is_keyed else [None] * 10_000

    drawn = [client.decision("e", "b", key=key, eligible=eligible) for key in keys]

    assert {d.arm: d.probability for d in drawn} == shares
    counts = Counter(d.arm for d in drawn)
    assert {arm: counts[arm] / 10_000 for arm in counts} == pytest.approx(shares, abs=0.03)
    if is_keyed and eligible is None:
        assert [d.arm for d in drawn] == [draw_for_key(WEIGHTS, "e", str(k))[0] for k in keys]


def test_a_request_that_can_use_no_arm_in_play_gets_its_default(client):
    assert client.decision("e", "paused", eligible=["paused"]).is_default
    assert client.decision("one", "b", eligible=["b", "c"]).is_default
    assert client.decision("one", "b", eligible=["a", "b"], key=1, context={"n": 1}).arm == "a"


def test_a_context_is_drawn_by_the_model_and_one_that_cannot_be_read_is_passed_over(app, client):
    vectors = json.loads(VECTORS.read_text())
    case = next(case for case in vectors["cases"] if case["context"] and not case["eligible"])
    model = vectors["models"][case["model"]]
    weights = dict.fromkeys(model["arms"], 0.0) | {model["arms"][0]: 1.0}
    publish(app, client, decision("m", 1, "a", weights=weights, model=model))
    publish(app, client, decision("later", 1, "a", weights=weights, model={"form": 2}))

    drawn = [client.decision("m", "x", key=n, context=case["context"]) for n in range(200)]

    assert all(d.probability == pytest.approx(case["probabilities"][d.arm]) for d in drawn)
    assert client.decision("m", "x").probability == 1
    assert client.decision("later", "x", context=case["context"]).probability == 1


def test_only_rewards_that_are_alike_in_everything_are_folded(app, client):
    drawn = client.decision("e", "a", key=1)
    german = client.decision("e", "a", key=1, context={"country": "DE", "gone": None})
    limited = client.decision("e", "a", key=1, eligible=[*WEIGHTS, "retired"])
    for _ in range(1000):
        for each, value in (drawn, 0.5), (drawn, 250), (german.token, 0.5), (limited, 0.5):
            client.reward(each, value)
    client.reward(drawn, 0.5, id="pay-1")
    client.discard(drawn)

    values = sent(app, client)

    totals, same = Counter(), {"step": 7, "arm": drawn.arm, "probability": drawn.probability}
    same["bucket"] = drawn.bucket
    for value in values[:-2]:
        count = value.get("count", 1)
        mean = value["sum"] / count if count > 1 else value["reward"]
        assert value.items() >= same.items()
        assert value.get("sum_of_squares", mean**2) == count * mean**2
        totals[mean, str(value.get("context")), len(value.get("eligible", []))] += count
    assert totals == {
        (0.5, "None", 0): 1000,
        (250, "None", 0): 1000,
        (0.5, "{'country': 'DE'}", 0): 1000,
        (0.5, "None", 4): 1000,
    }
    assert len(values) < 2000
    assert values[-2] == {"experiment": "e", "reward": 0.5, "id": "pay-1"} | same
    assert values[-1] == {"experiment": "e", "discard": True} | same
    assert client.health().rewards_sent == 4002


def test_the_callers_own_choice_is_reported_without_a_probability_that_it_never_had(app, client):
    context = {"amount": np.float32(2.5), "items": np.int64(3), "new": np.True_, "age": np.nan}
    client.reward(client.played("e", "c", context=context).token, 1)
    client.reward(client.played("e", "b", probability=0.3), 0)
    client.reward(client.played("one", "b"), 1)

    plain = {"amount": 2.5, "items": 3, "new": True}
    assert sent(app, client) == [
        {"experiment": "e", "step": 7, "arm": "c", "reward": 1, "context": plain},
        {"experiment": "e", "step": 7, "arm": "b", "reward": 0, "probability": 0.3},
    ]


def test_a_cold_client_leaves_out_only_the_defaults_of_a_one_arm_experiment(
    app, client, caplog, monkeypatch
):
    monkeypatch.setattr(transport, "_LOOK_UP_SECONDS", LONG)
    with closing(Client(**settings(app))) as cold:
        for name in ["e", "one", "unborn"] * 50:
            cold.reward(Decision(name, "a"), 1)

        values, health = sent(app, cold), cold.health()

    assert Counter(value["experiment"] for value in values) == {"e": 50, "unborn": 50}
    assert all(value["arm"] == "a" and "step" not in value for value in values)
    assert (health.rewards_left_out, health.rewards_dropped, caplog.text) == (50, 0, "")


def test_a_reward_that_has_grown_too_old_for_its_topic_is_still_sent(app):
    topic = NewTopic(app.topic("rewards"), 1, config={"message.timestamp.before.max.ms": "60000"})
    admin = app.admin()
    admin.create_topics([topic])[topic.topic].result(LONG)
    create_topics(app, decisions=1)
    app.send("decisions", decision("e", 1, "a", weights=WEIGHTS))

    with closing(connect(app)) as client:
        long_ago = SimpleNamespace(**vars(time) | {"time_ns": lambda: 10**18})
        with patch.object(transport, "time", long_ago):
            client.reward('["e", null, "a", null]', 1)

        assert sent(app, client) == [{"experiment": "e", "arm": "a", "reward": 1}]


def test_an_answer_that_comes_after_its_timeout_is_discarded(app, client):
    assert client.request("asked", "x", request_id=9, context={"n": 1}, timeout=0.05).is_default

    publish(app, client, decision("asked", 4, "a", request_id="9"))

    (value,) = sent(app, client)
    assert (value["step"], value["discard"], "reward" in value) == (4, True, False)


def test_a_probe_goes_to_its_share_of_keys_and_the_next_probe_to_others(app, client):
    def probed(since):
        probe = {"arm": {"limit": 44}, "share": 0.25, "since": since}
        publish(app, client, decision("p", since, {"limit": 40}, probe=probe))
        drawn = [client.decision("p", {"limit": 1}, key=host) for host in range(2000)]
        assert {(d.arm["limit"], d.probability) for d in drawn} == {(44, 0.25), (40, 0.75)}
        return {host for host, d in enumerate(drawn) if d.arm["limit"] == 44}

    first, second = probed(17), probed(18)

    assert 430 < len(first) < 570
    assert len(first & second) < 200


def test_an_overdue_probe_gives_way_to_the_best_arm_until_the_next_step(app, client, monkeypatch):
    monkeypatch.setattr(published, "_OVERDUE_SECONDS", 0)
    publish(app, client, decision("pin", 1, "dead", best="good", reason="pinned", seconds=0.01))
    publish(app, client, decision("t", 1, "dead", best="good", seconds=0.01))

    wait_until(lambda: client.decision("t", "x").arm == "good", "the best arm")
    assert "the next step of 't' is overdue" in client.health().fault
    fallback = client.decision("t", "x")
    client.reward(fallback, 1)
    client.reward(fallback.token, 1)
    assert (fallback.reason, sent(app, client)) == ("overdue", [])

    # Its time lies long in the past, as from an agent whose clock is wrong.
    publish(app, client, decision("t", 2, "new", best="good", seconds=3600))
    assert (client.decision("t", "x").arm, client.health().fault) == ("new", None)
    assert client.decision("pin", "x").arm == "dead"


def test_a_client_that_starts_late_judges_a_step_by_its_time(app):
    create_topics(app, decisions=1)
    timed, now = {"best": "good", "seconds": 3600}, datetime.now(UTC).isoformat()
    app.send("decisions", decision("old", 1, "probe", **timed))
    app.send("decisions", decision("new", 1, "probe", **timed, time=now))

    with closing(connect(app)) as client:
        assert [client.decision(name, "x").arm for name in ("old", "new")] == ["good", "probe"]
