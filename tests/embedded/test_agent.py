"""What only the embedded agent has. test_same_as_kafka.py has what it shares with the client."""

import asyncio
import inspect
import multiprocessing
import threading
import tomllib
from concurrent.futures import ThreadPoolExecutor

import pytest

from stream_agent.client import AsyncClient, Client
from stream_agent.embedded import Agent, AsyncAgent, ConfigError, UserError
from tests.embedded.support import TABLES, Clock, play


@pytest.fixture
def agent(config, clock):
    with Agent(config, clock=clock) as agent:
        yield agent


@pytest.mark.parametrize(("client", "embedded"), [(Client, Agent), (AsyncClient, AsyncAgent)])
def test_it_has_every_method_of_the_client(client, embedded):
    def methods(kind):
        found = inspect.getmembers(kind, inspect.isfunction)
        return {(name, str(inspect.signature(each))) for name, each in found if name[0] != "_"}

    assert methods(client) < methods(embedded)


def test_it_finds_the_better_arm_with_no_thread(config, clock):
    threads = set(threading.enumerate())
    with Agent(config, clock=clock) as agent:
        arms = [decision.arm for decision in play(agent, clock, 3000)]

        assert set(threading.enumerate()) <= threads
        assert arms[-500:].count("stripe") > 450
        assert agent.summary("gateway")["rewards"] == 3000


def test_the_same_calls_give_the_same_draws_from_a_file_a_dict_and_with_state(config, state):
    def run(config, **options):
        clock = Clock()
        with Agent(config, clock=clock, **options) as agent:
            return *play(agent, clock, 500), agent.request("ask.1", "a")

    tables = tomllib.loads(TABLES)

    assert run(config) == run(tables) == run(config, state=state) != run(config, seed=1)
    assert tables == tomllib.loads(TABLES)


def test_a_month_costs_a_step_for_each_request_and_not_for_each_second(agent, clock):
    decisions = play(agent, clock, 30 * 24, gap=3600)

    assert decisions[-1].step <= 2 * len(decisions)
    assert decisions[-1].time.timestamp() == clock.now
    assert agent.summary("gateway")["rewards"] == len(decisions)


def test_each_call_first_does_what_is_due(agent, clock):
    agent.pin("gateway", "worldpay", seconds=60, by="ops")
    clock.now += 59
    assert agent.decision("gateway", "adyen").reason == "pinned"
    assert agent.summary("gateway")["pin"]["by"] == "ops"

    clock.now += 1

    assert agent.decision("gateway", "adyen").reason != "pinned"


def test_a_reward_that_waits_reaches_its_step_before_that_settles(clock):
    step = {"seconds": 1, "grace_seconds": 0}
    tables = {"experiments": {"x": {"arms": ["a", "b"], "policy": "remix-auto", "step": step}}}
    with Agent(tables, clock=clock) as agent:
        clock.now += 0.999
        agent.reward(agent.decision("x", "a"), 1)
        clock.now += 100

        assert [agent.summary("x")[key] for key in ("rewards", "late")] == [1, 0]


def test_steps_go_on_when_the_clock_goes_back(agent, clock):
    last = play(agent, clock, 300)[-1]
    clock.now -= 86_400

    assert play(agent, clock, 300)[-1].step >= last.step + 2
    assert agent.summary("gateway")["rewards"] == 600


def test_a_rejected_reward_is_logged_and_counted_and_takes_no_other_with_it(agent, caplog):
    decision = agent.decision("gateway", "adyen")
    for reward in (7, 7, 7, 1):
        agent.reward(decision, reward)
    agent.reward(agent.decision("gatewya", "adyen"), 1)

    assert agent.flush()
    assert (agent.health().rewards_sent, agent.health().rewards_rejected) == (5, 4)
    assert agent.summary("gateway")["rewards"] == 1
    assert "[0, 1]" in caplog.text
    assert "'gatewya' is not configured" in caplog.text


def test_every_order_takes_effect_at_once(agent, clock):
    def weights():
        return agent.decision("gateway", "adyen").weights

    play(agent, clock, 1000)
    agent.pause("gateway", "stripe")
    assert weights()["stripe"] == 0
    agent.resume("gateway", "stripe")
    assert weights()["stripe"] > 0.5
    agent.pin("gateway", "adyen")
    assert weights()["adyen"] == 1
    agent.unpin("gateway")
    agent.rollout("gateway", 0)
    assert weights()["stripe"] == pytest.approx(1 / 3)
    agent.reset("gateway")
    assert agent.summary("gateway")["rewards"] == 0


@pytest.mark.parametrize(
    ("mistake", "words"),
    [
        (lambda agent: agent.pause("gateway", "paypal"), "paypal"),
        (lambda agent: agent.pin("nothing", "a"), "not configured"),
        (lambda agent: agent.pin("gateway", "adyen", seconds=float("nan")), "seconds"),
        (lambda agent: agent.pause("gateway", "adyen", seconds=float("nan")), "seconds"),
        (lambda agent: agent.rollout("gateway", 2), "share"),
        (lambda agent: agent.summary("nothing"), "no experiment 'nothing'"),
    ],
)
def test_a_mistaken_order_raises(agent, mistake, words):
    with pytest.raises(UserError, match=words):
        mistake(agent)


@pytest.mark.parametrize("time", [1_767_225_600_000, float("nan"), -1, "noon"])
def test_a_clock_that_gives_no_seconds_is_refused(config, time):
    with pytest.raises(UserError, match="seconds since 1970"):
        Agent(config, clock=lambda: time)


def test_a_mistake_in_a_dict_names_its_key():
    with pytest.raises(ConfigError, match="armz"):
        Agent({"experiments": {"x": {"armz": ["a"]}}})


def test_threads_share_one_agent_and_no_reward_is_lost(config, state):
    with Agent(config, state=state) as agent, ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda _: play(agent, Clock(), 5000), range(4)))

    with Agent(config, state=state) as agent:
        assert agent.summary("gateway")["rewards"] == 20_000


def test_tasks_wait_for_a_step_without_holding_up_their_loop(config):
    async def main():
        async with AsyncAgent(config) as agent:
            first = agent.decision("batch", "a")
            waits = [agent.next_decision("batch", "a", after=first, timeout=60) for _ in range(100)]
            waiting = asyncio.gather(*waits)
            await asyncio.sleep(0)
            agent.reward(first, 1)
            return {decision.step for decision in await waiting}

    assert asyncio.run(main()) == {2}


def test_a_forked_child_is_refused_and_leaves_the_parents_agent_whole(config, state):
    def child():
        with pytest.raises(UserError, match="after the fork"):
            agent.decision("gateway", "adyen")
        agent.close()

    with Agent(config, state=state) as agent:
        process = multiprocessing.get_context("fork").Process(target=child)
        process.start()
        process.join()
        play(agent, Clock(), 10)

        assert process.exitcode == 0
        assert agent.flush(60)
