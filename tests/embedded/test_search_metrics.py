"""A search of parameters whose objective is made of metrics."""

import json
import random

import pytest

from stream_agent.embedded import Agent
from stream_agent.errors import ConfigError

STEP = {"seconds": 1, "grace_seconds": 30}


def tables(**table):
    return {"experiments": {"e": {"parameters": {"x": {"min": 0, "max": 10}}, **table}}}


def only_leaf(agent):
    (leaf,) = (each for each in agent.summary("e")["leaves"] if each["pulls"])
    return leaf


@pytest.mark.parametrize("guard", [{}, {"probe_share": 0.5}])
@pytest.mark.parametrize("unit", [1e-6, 1e6])
def test_a_sum_is_minimized_in_its_own_units_though_a_term_is_late_and_rare(clock, unit, guard):
    table = tables(minimize="seconds + 2 * cost", step=STEP, guard=guard)
    agent, luck, due = Agent(table, clock=clock, seed=1), random.Random(1), {}

    for step in range(250):
        for _ in range(6):
            decision = agent.decision("e", {"x": 5})
            x = decision.arm["x"]
            agent.reward(decision, {"seconds": unit * (100 + (x - 4) ** 2)})
            if luck.random() < 0.5:
                due.setdefault(step + 10, []).append((decision.token, {"cost": unit * 2 * x}))
        for amendment in due.pop(step, ()):
            agent.amend(*amendment)
        clock.now += 1

    summary = agent.summary("e")
    assert summary["best"]["x"] == pytest.approx(2, abs=0.5)
    (best,) = (each for each in summary["leaves"] if each["arm"] == summary["best"])
    assert best["low"] <= best["mean"] <= best["high"]
    assert best["mean"] == pytest.approx(112 * unit, rel=0.02)
    assert (summary["rewards"], summary["late"]) == (1500, 0)


def test_amendments_and_tallies_count_once_through_restarts(clock, state):
    def reopened():
        return Agent(tables(maximize="revenue - 5", step=STEP), state=state, clock=clock)

    with reopened() as agent:
        decision = agent.decision("e", {"x": 5})
        agent.tally(decision, 3, {"revenue": 0})
        agent.flush()
        agent.reward(decision, 20)
    for _ in range(2):
        with reopened() as agent:
            agent.amend(decision.token, {"revenue": 400}, id="order")
            clock.now += 1

    with reopened() as agent:
        clock.now += 32
        summary = agent.summary("e")
        assert (summary["rewards"], summary["mean_reward"]) == (4, 100)
        leaf = only_leaf(agent)
        assert (leaf["mean"], leaf["low"], leaf["high"]) == (100, None, None)
        json.dumps(summary, allow_nan=False)


def test_a_requested_step_waits_for_the_metric_that_it_lacks(clock):
    agent = Agent(tables(maximize="a + b", step={"on_request": True}), clock=clock)
    decision = agent.request("e", {"x": 5})

    agent.reward(decision, {"a": 1})
    clock.now += 60
    agent.amend(decision.token, {"b": 2})

    assert only_leaf(agent)["mean"] == 3


@pytest.mark.parametrize(
    ("table", "words"),
    [
        ({"policy": "hct"}, "cannot honour `maximize`; use hct-auto"),
        ({"constraints": ["cost <= 1"]}, "`constraints` needs"),
        ({"metrics": {"cost": {}}}, "`metrics` needs"),
    ],
)
def test_what_a_search_cannot_do_is_refused(table, words):
    with pytest.raises(ConfigError, match=words):
        Agent(tables(maximize="revenue", **table))
