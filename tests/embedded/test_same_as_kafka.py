"""One suite for `Client` on real Kafka and for the embedded agent, so that they cannot drift."""

import asyncio
import inspect
import json
import tomllib
from collections import Counter
from contextlib import closing

import pytest

from stream_agent.client import AsyncClient, Client, UserError
from stream_agent.embedded import Agent, AsyncAgent
from tests.client.support import LONG
from tests.support.deployment import Deployment, wait_until
from tests.support.program import run, succeed

TABLES = """
[experiments."split.*"]
arms = ["x", "y", "z"]
baseline = "x"
step = { seconds = 3600 }
context = { country = "category" }

[experiments."timed.*"]
arms = ["x", "y"]
step = { seconds = 0.1 }

[experiments."counted.*"]
arms = ["x", "y"]
step = { rewards = 50 }

[experiments."loop.*"]
arms = ["x", "y", "z"]
policy = "remix-auto"

[experiments."price.*"]
parameters = { price = { min = 1, max = 20 } }

[experiments."ask.*"]
arms = ["x", "y", "z"]
step = { on_request = true }
"""


class Awaited:
    """An asynchronous client, called as a blocking one is."""

    def __init__(self, client, runner):
        self._client, self._runner = client, runner

    def __getattr__(self, name):
        async def call(*arguments, **options):
            result = getattr(self._client, name)(*arguments, **options)
            return await result if inspect.isawaitable(result) else result

        return lambda *arguments, **options: self._runner.run(call(*arguments, **options))


class OnKafka:
    def __init__(self, app):
        self._config = app.config_path

    def summary(self, name):
        ended = run("status", self._config, name, "--json")
        return {} if ended.code else json.loads(ended.out)["experiments"][name]

    def pause(self, *words):
        assert run("pause", self._config, *words, "--wait", LONG).code == 0

    def pin(self, *words):
        succeed("pin", self._config, *words, "--wait", LONG)


class Side:
    """A client, its operator, and experiments that no other test has."""

    def __init__(self, client, operator, suffix):
        self.client, self.operator, self._suffix = client, operator, suffix

    def name(self, kind):
        return f"{kind}.{self._suffix}"

    def started(self, kind, default="x"):
        """The name of a pattern's experiment, which its first reward starts."""
        name = self.name(kind)
        self.client.reward(self.client.decision(name, default), 1)
        assert not self.client.next_decision(name, default, timeout=LONG).is_default
        return name

    def summary(self, name, **expected):
        def reached():
            found = self.operator.summary(name)
            return expected.items() <= found.items() and found

        assert self.client.flush(LONG)
        return wait_until(reached, f"{name} to have {expected}")


@pytest.fixture(scope="module")
def live(kafka, tmp_path_factory):
    with Deployment(kafka.bootstrap_servers, tmp_path_factory.mktemp("live")) as deployment:
        deployment.configure(TABLES, partitions=1)
        deployment.start()
        yield deployment


@pytest.fixture(
    params=[
        Agent,
        AsyncAgent,
        *(pytest.param(c, marks=pytest.mark.broker) for c in (Client, AsyncClient)),
    ]
)
def side(request, tmp_path):
    kind = request.param
    if kind in (Agent, AsyncAgent):
        client = operator = kind(tomllib.loads(TABLES), state=tmp_path / "agent.db")
    else:
        app = request.getfixturevalue("live")
        client, operator = kind(app.bootstrap_servers, app_id=app.app_id), OnKafka(app)
    with (
        asyncio.Runner() as runner,
        closing(client if kind in (Agent, Client) else Awaited(client, runner)) as client,
    ):
        client.start(LONG)
        yield Side(client, operator, tmp_path.name)


def test_an_experiment_that_is_not_configured_gives_the_default(side):
    decision = side.client.decision("unknown", "x")

    assert (decision.arm, decision.reason, decision.step) == ("x", "default", None)
    assert (side.client.health().defaults, side.client.health().fault) == (1, None)


def test_draws_follow_the_weights_and_each_reward_credits_its_arm(side):
    client, name = side.client, side.started("split")

    decisions = [client.decision(name, "x", eligible=["x", "y"]) for _ in range(200)]
    for decision in decisions:
        client.reward(decision, decision.arm == "y")

    arms, played = side.summary(name, rewards=201)["arms"], Counter(d.arm for d in decisions)
    assert {arm: arms[arm]["rewards"] for arm in played} == played + Counter("x")
    assert arms["y"]["mean_reward"] == 1
    weights = decisions[0].weights
    for each in decisions:
        assert each.probability == pytest.approx(weights[each.arm] / (1 - weights["z"]))


def test_a_key_keeps_its_arm(side):
    name = side.started("split")

    def arms():
        return [side.client.decision(name, "x", key=n).arm for n in range(100)]

    assert arms() == arms()
    assert len(set(arms())) > 1


def test_tokens_ids_discards_tallies_and_own_choices_count_as_the_manual_says(side):
    client, name = side.client, side.started("split")
    token = client.played(name, "y", context={"country": "DE"}).token

    client.reward(token, 1, id="order-1")
    client.reward(token, 1, id="order-1")
    client.reward(token, 7)
    client.discard(token)
    client.tally(client.played(name, "z", probability=0.25), 1000, 400, 200)

    arms = side.summary(name, rewards=1002, duplicates=1, discarded=1)["arms"]
    assert (arms["y"]["rewards"], arms["z"]["rewards"], arms["z"]["mean_reward"]) == (1, 1000, 0.4)
    assert (client.health().rewards_sent, client.health().rewards_buffered) == (1005, 0)


def test_time_alone_ends_a_timed_step(side):
    name = side.started("timed")
    first = side.client.decision(name, "x")

    assert side.client.next_decision(name, "x", after=first, timeout=LONG).step > first.step


def test_the_last_reward_of_a_counted_step_ends_it(side):
    client, name = side.client, side.started("counted")
    first = client.decision(name, "x")

    for _ in range(48):
        client.reward(first, 1)
    side.summary(name, rewards=49, step=first.step)
    assert client.next_decision(name, "x", after=first, timeout=0.01).step == first.step
    client.reward(first, 1)

    assert client.next_decision(name, "x", after=first, timeout=LONG).step == first.step + 1


@pytest.mark.parametrize(("kind", "default"), [("loop", "x"), ("price", {"price": 9.99})])
def test_a_single_loop_plays_each_step_once(side, kind, default):
    client, name = side.client, side.started(kind, default)
    decision = client.decision(name, default)
    first, before = decision.step, side.summary(name)["rewards"]

    for step in range(first, first + 3):
        assert decision.step == step
        client.reward(decision, 0.5)
        decision = client.next_decision(name, default, after=decision, timeout=LONG)

    side.summary(name, step=first + 3, rewards=before + 3)
    with pytest.raises(UserError, match="takes a tally"):
        client.tally(decision, 2, 1)


def test_a_request_gets_a_step_of_its_own_and_the_same_one_when_repeated(side):
    client, name = side.client, side.name("ask")

    first, second, again = (
        client.request(name, "y", request_id=each, eligible=["y", "z"], timeout=LONG)
        for each in (1, 2, 1)
    )
    client.reward(first, 1)

    assert (first.step, second.step, again) == (1, 2, first)
    assert {first.arm, second.arm} <= {"y", "z"}
    assert client.decision(name, "x").is_default
    assert side.summary(name, rewards=1)["arms"][first.arm]["rewards"] == 1


@pytest.mark.parametrize("kind", ["split", "loop"])
def test_a_paused_default_gives_way_to_an_eligible_arm(side, kind):
    client, name = side.client, side.started(kind)
    side.operator.pause(name, "x")
    side.operator.pin(name, "y")
    decision = None
    while decision is None or decision.reason != "pinned":
        decision = client.next_decision(name, "x", after=decision, timeout=LONG)

    decision = client.decision(name, "x", eligible=["x", "z"])

    assert (decision.arm, decision.is_default) == ("z", kind == "loop")
    assert client.decision(name, "x", eligible=["x"]).arm == "x"


def test_so_does_that_of_a_request_which_gets_no_answer(side):
    client, name = side.client, side.name("ask")
    side.operator.pause(name, "x")
    assert client.request(name, "x", timeout=LONG).arm != "x"

    decision = client.request(name, "x", eligible=["x", "z", "unknown"], timeout=0.1)

    assert (decision.arm, decision.reason) == ("z", "default")


@pytest.mark.parametrize(
    "mistake",
    [
        lambda client: client.decision("", "x"),
        lambda client: client.decision("split.1", "x", eligible=["y"]),
        lambda client: client.reward("no token", 1),
        lambda client: client.reward(client.played("split.1", "x"), float("nan")),
        lambda client: client.tally(client.played("split.1", "x"), 1.5, 1),
    ],
)
def test_a_mistake_raises(side, mistake):
    with pytest.raises(UserError):
        mistake(side.client)


def test_a_closed_one_gives_its_last_decision_and_counts_rewards_as_dropped(side):
    client, name = side.client, side.started("split")

    client.close()
    decision = client.decision(name, "x")
    client.reward(decision, 1)

    health = client.health()
    assert not decision.is_default
    assert client.request(side.name("ask"), "x").is_default
    assert (health.connected, health.rewards_sent, health.rewards_dropped) == (False, 1, 1)
