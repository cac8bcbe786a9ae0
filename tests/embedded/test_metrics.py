"""Rewards with several metrics, and amendments."""

import pytest

from stream_agent.embedded import Agent
from stream_agent.errors import ConfigError, UserError


def tables(**table):
    return {"experiments": {"e": {"arms": ["a", "b"], **table}}}


def test_an_amendment_is_no_new_trial_and_counts_once_under_its_trials_id(clock):
    agent = Agent(tables(maximize="quality - 2 * failed"), clock=clock)
    decision = agent.decision("e", "a")

    for _ in range(2):
        agent.reward(decision, {"failed": False}, id="call-1")
        agent.amend(decision.token, {"quality": 0.8}, id="call-1")
    clock.now += 1

    summary = agent.summary("e")
    assert (summary["rewards"], summary["duplicates"]) == (1, 2)
    assert agent.health().rewards_rejected == 0


@pytest.mark.parametrize(
    ("table", "reward", "words"),
    [
        ({"maximize": "quality"}, {"qualty": 1}, "no metric 'qualty'; it has quality"),
        ({}, {"cost": 1}, "no metric 'cost'; its table names none"),
        ({"maximize": "quality - cost"}, 1, "send the metrics quality, cost"),
        ({"minimize": "cost", "metrics": {"cost": {"min": 0}}}, {"cost": -1}, "`metrics.cost`"),
        ({"metrics": {"cost": {}}}, {"reward": 2, "cost": 1}, "the reward 2 is outside"),
    ],
)
def test_a_wrong_metric_is_rejected_by_name(clock, caplog, table, reward, words):
    agent = Agent(tables(**table), clock=clock)

    agent.reward(agent.decision("e", "a"), reward)

    assert agent.summary("e")["rewards"] == 0
    assert words in caplog.text


@pytest.mark.parametrize("value", ["0.5", [1], float("inf")])
def test_a_metric_that_is_no_number_is_refused_at_the_call(clock, value):
    agent = Agent(tables(minimize="cost"), clock=clock)

    with pytest.raises(UserError, match="the metric 'cost'"):
        agent.reward(agent.decision("e", "a"), {"cost": value})


@pytest.mark.parametrize(
    ("table", "words"),
    [
        ({"maximize": "quality * cost"}, "multiplied or divided only by a number"),
        ({"maximize": "quality / 0"}, "multiplied or divided only by a number"),
        ({"maximize": "2 quality"}, "write a sum with factors"),
        ({"maximize": "log(cost)"}, "write a sum with factors"),
        ({"maximize": "(" * 240 + "x" + ")" * 240}, "write a sum with factors"),
        ({"maximize": "x # y"}, "write a sum with factors"),
        ({"minimize": ""}, "`minimize`: cannot read"),
        ({"maximize": "x - x"}, "names no metric"),
        ({"maximize": "1e999 * x"}, "must lie within"),
        ({"maximize": "x", "minimize": "y"}, "either `maximize` or `minimize`"),
        ({"maximize": "x", "reward": {"max": 5}}, "`reward` does not go with `maximize`"),
        ({"maximize": "baseline"}, "cannot name a metric"),
        ({"maximize": "x", "policy": "tracker"}, "`maximize` needs a policy that publishes"),
        ({"constraints": ["cost = 1"]}, "write a constraint as"),
        ({"constraints": ["p100(cost) <= 1"]}, "write a constraint as"),
        ({"constraints": ["cost <= quality"]}, "numbers and `baseline`, not `quality`"),
        ({"budgets": [{"most": 1, "per": "day"}]}, "give `metric` or `arm`"),
        ({"budgets": [{"arm": "c", "most": 1, "per": "day"}]}, "'c', which is not an arm"),
        ({"budgets": [{"arm": "a", "most": 1, "per": "week"}]}, "per"),
        ({"budgets": [{"arm": "a", "most": 1, "per": "day"}] * 2}, "has two for requests of a"),
        ({"metrics": {f"m{n}": {} for n in range(16)}}, "17 metrics; the limit is 16"),
    ],
)
def test_a_wrong_table_is_refused_with_the_cause(table, words):
    with pytest.raises(ConfigError, match=words):
        Agent(tables(**table))
