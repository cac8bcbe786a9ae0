"""Who gets a request that the leader cannot have: `eligible`, `ranked`, and probes under keys."""

import random
from collections import Counter

import pytest

from stream_agent.embedded import Agent
from stream_agent.errors import UserError
from tests.embedded.support import Clock


class World:
    """200 requests a second to arms that succeed at the `rates`."""

    def __init__(self, rates, seed=0, **table):
        self.rates, self.clock, self.luck = dict(rates), Clock(), random.Random(seed)
        config = {"experiments": {"e": {"arms": list(rates), **table}}}
        self.agent = Agent(config, clock=self.clock, seed=seed)

    def requests(self, seconds):
        for _ in range(200 * seconds):
            self.clock.now += 0.005
            yield

    def attempt(self, decision):
        succeeds = self.luck.random() < self.rates[decision.arm]
        self.agent.reward(decision, succeeds)
        return succeeds

    def play(self, seconds, default="a", **options):
        played = Counter()
        for _ in self.requests(seconds):
            self.attempt(decision := self.agent.decision("e", default, **options))
            played[decision.arm] += 1 / (200 * seconds)
        return played

    def arms(self, count, default="a", **options):
        return [each.arm for each in self.agent.ranked("e", count, default, **options)]


def test_the_second_best_arm_takes_the_traffic_of_a_leader_that_is_not_eligible():
    world = World({"a": 0.99, "b": 0.9, "c": 0.1})
    world.play(60)

    assert world.play(10, "c", eligible=["b", "c"])["b"] >= 0.95


def test_a_retry_goes_to_an_arm_that_works_while_the_leader_is_dead():
    world = World({"a": 0.995, "b": 0.99, "c": 0.99, "d": 0.95, "e": 0.9})

    def failures(seconds):
        asked = (world.agent.ranked("e", 2, "a") for _ in world.requests(seconds))
        return sum(not any(map(world.attempt, each)) for each in asked) / (200 * seconds)

    failures(60)
    world.rates["a"] = 0

    assert failures(120) <= 0.0005


def test_no_tenant_bears_the_probes_of_a_dead_arm():
    world = World({"a": 0.99, "b": 0.95, "c": 0.9})
    world.play(60)
    world.rates["a"] = 0
    sent = Counter()

    for number, _ in enumerate(world.requests(120)):
        world.attempt(decision := world.agent.decision("e", "a", key=number % 200))
        sent[number % 200] += decision.arm == "a"

    assert 0 < max(sent.values()) <= 0.05 * 120


@pytest.mark.parametrize("has_keys", [False, True])
def test_each_place_has_the_probability_that_it_states(has_keys):
    world = World({"a": 0.9, "b": 0.6, "c": 0.6, "d": 0.55})
    world.play(1)
    world.clock.now += 1
    lists = [world.agent.ranked("e", 2, "a", key=n if has_keys else None) for n in range(8000)]

    stated = {(a.arm, b.arm): a.probability * b.probability for a, b in lists}
    seen = Counter((a.arm, b.arm) for a, b in lists)
    assert len(seen) > 4
    for pair, chance in stated.items():
        assert abs(seen[pair] - 8000 * chance) < 4 * (8000 * chance) ** 0.5 + 2
    assert all(set(b.eligible) == world.rates.keys() - {a.arm} for a, b in lists)


def test_an_arm_that_is_down_comes_last_but_for_a_paused_one():
    world = World({"a": 0.99, "b": 0.9, "c": 0.2, "d": 0.9})
    world.play(30)
    world.agent.pause("e", "d")
    world.rates["a"] = 0
    world.play(2)
    assert world.agent.summary("e")["arms"]["a"]["down"]

    orders = {"".join(world.arms(9)) for _ in range(3000)}

    assert "bcad" in orders
    assert orders <= {"bcad", "cbad", "abcd", "acbd"}


def test_a_pin_is_first_and_the_policy_ranks_the_rest():
    world = World({"a": 0.9, "b": 0.5, "c": 0.1})
    world.play(20)
    world.agent.pin("e", "c")

    ranked = world.agent.ranked("e", 3, "b")

    assert [each.arm for each in ranked] == ["c", "a", "b"]
    assert [each.reason == "pinned" for each in ranked] == [True, False, False]


def test_the_guards_hold_among_the_arms_that_are_left():
    most = {"b": 0.3, "e": 0}
    world = World({"a": 0.99, "b": 0.9, "c": 0.6, "d": 0.1, "e": 1}, guard={"max_share": most})
    world.play(30)

    played = world.play(10, "b", eligible=["b", "c", "d", "e"])

    assert (played["b"], played["c"]) == pytest.approx((0.3, 0.68), abs=0.04)
    assert "e" not in {*played, *world.arms(9)}


def test_a_rollout_steers_its_share_and_no_more():
    world = World({"a": 0.99, "b": 0.9, "c": 0.1}, baseline={"a": 0.5, "c": 0.5}, rollout=0.25)
    world.play(60)

    assert world.play(10, "b", eligible=["b", "c"])["b"] == pytest.approx(0.25, abs=0.04)


def test_the_projected_gain_is_that_of_the_rule():
    world = World({"a": 0.99, "b": 0.9, "c": 0.1}, rollout=0)
    world.play(5)
    world.play(60, "b", eligible=["b", "c"])

    assert world.agent.summary("e")["projected_gain"]["mean"] == pytest.approx(0.38, abs=0.04)


def test_where_the_agent_has_no_say_the_default_leads_the_callers_order():
    world = World({"a": 1, "b": 1, "c": 1}, baseline="b", rollout=0)

    assert world.arms(3, "c", eligible=["a", "b", "c"]) == ["b", "c", "a"]
    unknown = world.agent.ranked("other", 5, "y", eligible=["x", "y", "z", "x"])
    assert [(each.arm, each.is_default) for each in unknown] == [(arm, True) for arm in "yxz"]


@pytest.mark.parametrize("count", [0, -1, 1.5, "2", 1001])
def test_a_count_that_is_none_is_refused(count):
    with pytest.raises(UserError, match="the count"):
        World({"a": 1}).arms(count)
