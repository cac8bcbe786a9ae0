"""Rewards with several metrics, and amendments."""

import random
import re
from collections import deque
from pathlib import Path

import pytest

from stream_agent.embedded import Agent
from stream_agent.errors import ConfigError, UserError
from tests.support.program import succeed

PAGE = (Path(__file__).parents[2] / "docs" / "objectives.md").read_text("utf-8")
QUALITY = {"a": 0.4, "b": 0.8}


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


@pytest.mark.parametrize("name", ["view-1", "v" * 256])
def test_a_plain_reward_is_added_to_under_its_own_id(clock, name):
    agent = Agent(tables(), clock=clock)
    decision = agent.decision("e", "a")

    agent.reward(decision, 0, id=name)
    for _ in range(2):
        agent.amend(decision, 1, id=name)

    assert (agent.summary("e")["rewards"], agent.summary("e")["mean_reward"]) == (1, 1)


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


def test_a_sample_that_comes_late_finds_the_best_arm_and_gives_true_claims(clock):
    table = tables(maximize="quality - 2 * failed", control="a", rollout=0.8, verdict={"days": 0})
    agent, rng, late = Agent(table, clock=clock), random.Random(0), deque()
    for _ in range(12_000):
        clock.now += 0.01
        decision = agent.decision("e", "a")
        agent.reward(decision, {"failed": rng.random() < 0.02, "quality": None})
        if rng.random() < 0.1:
            late.append((clock.now + 20, decision.token, rng.gauss(QUALITY[decision.arm], 0.05)))
        while late and late[0][0] < clock.now:
            _, token, quality = late.popleft()
            agent.amend(token, {"quality": quality})

    summary = agent.summary("e")
    b = summary["arms"]["b"]
    assert summary["rewards"] == 12_000
    assert (summary["best"], summary["winner"]) == ("b", "b")
    assert summary["weights"]["b"] > 0.88
    assert b["low"] < 0.76 < b["high"] < 0.85
    assert b["lift"]["absolute"]["low"] < 0.4 < b["lift"]["absolute"]["high"]
    assert (b["current"], b["mean_reward"]) == pytest.approx((0.76, 0.76), abs=0.03)


def test_an_amendment_adds_to_a_metric_that_every_trial_has(clock):
    agent = Agent(tables(maximize="revenue"), clock=clock)
    decision = agent.played("e", "a")
    agent.tally(decision, 9, {"revenue": 0}, {"revenue": 0})
    agent.reward(decision, 0)

    agent.amend(decision, {"revenue": 50})
    agent.amend(decision, {"revenue": -10})
    clock.now += 1

    summary = agent.summary("e")
    assert (summary["metrics"]["revenue"]["count"], summary["mean_reward"]) == (10, 4)


def test_a_changed_objective_needs_a_new_revision_and_a_changed_limit_does_not(state, clock):
    Agent(tables(maximize="x - y"), state=state, clock=clock).close()
    Agent(tables(maximize="-y + x", constraints=["y <= 1"]), state=state, clock=clock).close()

    with pytest.raises(ConfigError, match="maximize"):
        Agent(tables(maximize="x - 2 * y"), state=state, clock=clock)


def test_check_status_and_the_report_speak_in_the_metrics_own_units(config, state, clock):
    config.write_text(re.search(r"```toml\n(.*?)```", PAGE, re.DOTALL)[1])
    costs, rng = {"mini": 0.00002, "mid": 0.003, "large": 0.02}, random.Random(0)
    with Agent(config, state=state, clock=clock) as agent:
        for _ in range(3000):
            clock.now += 0.02
            decision = agent.decision("llm", "mini")
            quality = 0.2 * list(costs).index(decision.arm) + rng.random() / 2
            known = {"failed": False, "cost": costs[decision.arm], "seconds": rng.random()}
            agent.reward(decision, known | {"quality": quality})

    said = " ".join(succeed("check", config).split())
    assert "to maximize the mean of quality minus 2 times failed." in said
    assert "It paces large to at most 4,800 requests in each minute (UTC)." in said
    assert "it keeps the mean of failed at most 1.2 times the baseline's." in said
    status = succeed("status", config, "llm", "--embedded", state)
    assert re.search(r"llm: cost per day <= 500 binds, at [\d.]+ now", status)
    assert re.search(r"\nmini .* 0\.00002 \[", status)
    assert re.search(r"\ncost <= 0.004 +[\d.]+ +0.004", status)
    succeed("report", config, "llm", page := state.with_name("llm.html"), "--embedded", state)
    assert "<td>p95(seconds) &lt;= 3</td>" in page.read_text()


def thin_traffic(clock, seed):
    """Gives the prices, and a function that plays requests for their mean quality and cost."""
    quality, prices = {"a": 0.55, "b": 0.72, "c": 0.85}, {"a": 0.0005, "b": 0.003, "c": 0.012}
    table = tables(arms=[*prices], maximize="quality", constraints=["cost <= 0.0025"])
    agent, rng = Agent(table, clock=clock), random.Random(seed)

    def means(requests):
        earned = spent = 0
        for _ in range(requests):
            clock.now += 57.5
            decision = agent.decision("e", "a")
            cost = prices[decision.arm] * rng.lognormvariate(-0.32, 0.8)
            mean = quality[decision.arm]
            agent.reward(decision, {"cost": cost, "quality": mean + rng.uniform(-0.15, 0.15)})
            earned, spent = earned + mean, spent + cost
        return earned / requests, spent / requests

    return prices, means


def test_an_arm_is_not_written_off_as_dear_after_three_requests(clock):
    _, means = thin_traffic(clock, 5)
    assert means(800)[0] > 0.65


def test_in_thin_traffic_one_dear_request_is_no_outage_but_a_new_price_is_followed(clock):
    prices, means = thin_traffic(clock, 0)
    earned, spent = means(800)
    assert earned > 0.65  # The best mix earns 0.686.
    assert spent < 0.0027
    prices["b"] *= 4
    assert means(300)[1] < 0.003
