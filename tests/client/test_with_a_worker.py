import asyncio
import json
import subprocess
import sys
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import pytest

from tests.client.support import (
    LONG,
    connect,
    environment,
    lose_every_other_answer,
    summary,
    wait_for_rewards,
    with_async_client,
)
from tests.support.deployment import wait_until

ROOT = Path(__file__).parents[2]
EXAMPLE = ROOT / "examples" / "client.py"


@pytest.fixture
def client(live):
    with closing(connect(live)) as client:
        yield client


def run_python(app, *arguments):
    done = subprocess.run(
        [sys.executable, *arguments], env=environment(app), capture_output=True, text=True
    )
    assert (done.returncode, done.stderr) == (0, "")
    return done.stdout


def started(client, experiment, default):
    client.reward(client.decision(experiment, default), 1)
    decision = client.next_decision(experiment, default, timeout=LONG)
    assert not decision.is_default
    return decision


def test_the_ten_line_example_teaches_the_agent(live):
    before = summary(live, "gateway")["rewards"]

    run_python(live, EXAMPLE)

    assert len(EXAMPLE.read_text().splitlines()) <= 10
    assert EXAMPLE.read_text() in (ROOT / "docs" / "client.md").read_text()
    wait_for_rewards(live, "gateway", before + 200)


@pytest.mark.parametrize(("name", "default"), [("loop.one", "b"), ("price.eu", {"price": 9.99})])
def test_a_single_loop_plays_each_step_once(live, client, name, default):
    decision = started(client, name, default)
    first, credited = decision.step, summary(live, name)["rewards"]

    for step in range(first, first + 10):
        assert decision.step == step
        client.reward(decision, 0.5)
        decision = client.next_decision(name, default, after=decision, timeout=LONG)

    wait_for_rewards(live, name, credited + 10)
    assert decision == client.decision(name, default)


def test_a_default_starts_a_pattern_experiment_and_counts_for_no_other_arm(live, client):
    defaults = {f"hour.{arm}{n}": arm for arm in "abc" for n in range(3)}
    played = [client.decision(name, arm) for name, arm in defaults.items()]
    for decision in played * 50:
        client.reward(decision, 1)

    decided = {n: client.next_decision(n, arm, timeout=LONG).arm for n, arm in defaults.items()}

    assert all(decision.is_default for decision in played)
    assert decided != defaults
    for name, default in defaults.items():
        arms = summary(live, name)["arms"]
        credited = {arm for arm in arms if arms[arm]["rewards"]}
        assert credited == ({default} if decided[name] == default else set())
    assert client.flush(LONG)
    health = client.health()
    assert health.rewards_sent + health.rewards_left_out == 50 * len(defaults)


def test_one_arm_rewards_count_once_though_each_batch_is_sent_twice(live, client, monkeypatch):
    decision = started(client, "hour.twice", "a")
    credited = summary(live, "hour.twice")["rewards"]
    lose_every_other_answer(monkeypatch)

    for _ in range(2500):
        client.reward(decision, 1)

    wait_until(lambda: summary(live, "hour.twice")["duplicates"] == 2500, "the copies")
    wait_for_rewards(live, "hour.twice", credited + 2500)


def test_threads_share_a_client_and_every_reward_counts_once(live, client):
    started(client, "hour.threads", "a")
    credited = summary(live, "hour.threads")["rewards"]

    def serve(thread):
        for payment in range(500):
            decision = client.decision("hour.threads", "a")
            client.reward(decision, 1, id=f"{thread % 4}-{payment}")

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(serve, range(8)))

    assert client.flush(LONG)
    wait_until(lambda: summary(live, "hour.threads")["duplicates"] == 2000, "the repeated ids")
    wait_for_rewards(live, "hour.threads", credited + 2000)


def test_tallies_and_defaults_count_once_though_each_batch_is_sent_twice(live, client, monkeypatch):
    lose_every_other_answer(monkeypatch)
    counts, sums = Counter(), Counter()

    def serve(requests):
        for n in range(requests):
            eligible = None if n % 2 else ["a", "b"]
            decision = client.decision(
                "split.eu", "a", eligible=eligible, context={"country": "DE"}
            )
            client.reward(decision, value := (n % 4 + "abc".index(decision.arm)) / 5)
            counts[decision.arm] += 1
            sums[decision.arm] += value
        return decision

    decision = serve(100)
    for _ in range(5):
        client.next_decision("split.eu", "a", after=decision, timeout=LONG)
        decision = serve(2000)

    assert client.flush(LONG)
    assert client.health().defaults >= 1
    wait_until(lambda: summary(live, "split.eu").get("duplicates"), "the copies")
    arms = wait_for_rewards(live, "split.eu", 10_100)["arms"]
    assert {arm: arms[arm]["rewards"] for arm in counts} == counts
    means = {arm: sums[arm] / counts[arm] for arm in counts}
    assert {arm: arms[arm]["mean_reward"] for arm in counts} == pytest.approx(means)


def test_rewards_from_both_sides_of_a_probe_complete_its_step(live, client):
    default = {"limit": 40}
    first = decision = started(client, "canary.eu", default)
    sides = set()

    for _ in range(4):
        for host in range(100):
            decision = client.decision("canary.eu", default, key=host)
            client.reward(decision, 0.5)
            sides.add((decision.arm == decision.best, decision.probability))
        decision = client.next_decision("canary.eu", default, after=first, timeout=LONG)
        assert decision.step > first.step
        first = decision

    assert sides - {(True, 1.0)} == {(True, 0.8), (False, 0.2)}
    assert not [r for r in live.read("rejected").poll() if r.key() == b"canary.eu"]


def test_thousands_of_requests_each_get_their_own_eligible_decision(live):
    choices = [["a", "b"], ["b", "c"], ["c"]] * 1000

    async def scenario(client):
        asking = [
            client.request("ask.many", arms[0], request_id=n, eligible=arms, timeout=LONG)
            for n, arms in enumerate(choices)
        ]
        decisions = await asyncio.gather(*asking)
        for decision in reversed(decisions):
            client.reward(decision, 1)
        assert await client.flush(LONG)
        return decisions

    decisions = with_async_client(live, scenario)

    assert [int(d.request_id) for d in decisions] == list(range(3000))
    assert sorted(d.step for d in decisions) == list(range(1, 3001))
    assert all(d.arm in arms for d, arms in zip(decisions, choices, strict=True))
    arms = wait_for_rewards(live, "ask.many", 3000)["arms"]
    assert {arm: arms[arm]["rewards"] for arm in arms} == Counter(d.arm for d in decisions)


def test_a_repeated_request_gets_the_same_decision_and_nobody_else_follows_it(client):
    def ask(_):
        return client.request("ask.again", "a", request_id="pay-1", timeout=LONG)

    with ThreadPoolExecutor(4) as pool:
        decisions = list(pool.map(ask, range(8)))

    assert decisions[0].step == 1
    assert decisions == [decisions[0]] * 8
    assert client.decision("ask.again", "b").is_default


def test_another_process_reports_a_reward_with_the_token_and_exits_without_closing(live, client):
    decision = client.request("ask.later", "c", eligible=["c"], timeout=LONG)
    program = "import sys, stream_agent.client as c; c.Client().reward(sys.argv[1], 0.25)"

    run_python(live, "-c", program, decision.token)

    assert wait_for_rewards(live, "ask.later", 1)["arms"]["c"]["mean_reward"] == 0.25


FORKING = """
import json, os, sys
from stream_agent.client import Client

agent = Client()
first = agent.next_decision("hour.fork", "a", timeout=90)
for _ in range(100):
    agent.reward(first, 1)
for _ in range(2):
    if os.fork() == 0:
        assert agent.decision("hour.fork", "a") == first
        assert not agent.request("ask.fork", "a", timeout=90).is_default
        agent.reward(first, 1)
        sys.exit()
if os.fork() == 0:
    sys.exit()
statuses = [os.wait()[1] for _ in range(3)]
step = agent.request("ask.fork", "a", timeout=90).step
print(json.dumps([statuses, step, agent.health().fault]))
"""


def test_forked_children_connect_by_themselves_and_leave_their_parent_connected(live, client):
    started(client, "hour.fork", "a")
    credited = summary(live, "hour.fork")["rewards"]

    output = run_python(live, "-W", "ignore::DeprecationWarning", "-c", FORKING)

    assert json.loads(output) == [[0, 0, 0], 3, None]
    assert wait_for_rewards(live, "hour.fork", credited + 102)["duplicates"] == 0
