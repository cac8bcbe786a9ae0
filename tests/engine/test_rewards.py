import random

import numpy as np
import pytest

from stream_agent.engine.recent_ids import RecentIds, digest_of
from tests.support.driver import ARM_POLICIES, BOX_POLICIES, Driver, any_policy, arms, box

every_policy = pytest.mark.parametrize("policy", ARM_POLICIES + BOX_POLICIES)
arm_policies = pytest.mark.parametrize("policy", ARM_POLICIES)


@every_policy
@pytest.mark.parametrize(
    ("spelling", "cause", "named"),
    [
        ("NaN", "not_finite", "NaN"),
        ("-Infinity", "not_finite", "Infinity"),
        ('"inf"', "not_finite", "inf"),
        ("1e308", "out_of_range", "1e+308"),
        ("1e999", "invalid", "reward"),
        ("null", "invalid", "null"),
        ('"abc"', "invalid", "abc"),
        ('"0_1"', "invalid", "0_1"),
        ("250", "out_of_range", "250"),
    ],
)
def test_a_bad_reward_changes_nothing_and_the_next_one_works(policy, spelling, cause, named):
    driver = Driver(any_policy(policy))
    before = driver.summary()
    driver.send("reward", b'{"experiment": "e", "id": "x", "reward": %s}' % spelling.encode())
    (rejection,) = driver.rejections
    assert (rejection.cause, driver.summary()) == (cause, before)
    assert named in rejection.message
    driver.reward(1, id="x")
    assert (driver.summary()["rewards"], driver.last["step"]) == (1, 2)


@every_policy
@pytest.mark.parametrize(("given", "learned"), [("0.9", 0.9), (True, 1), (0.01, 0.01), (0, 0)])
def test_each_spelling_of_a_number_is_learned(policy, given, learned):
    driver = Driver(any_policy(policy))
    driver.reward(given)
    summary = driver.summary()
    assert summary["mean_reward"] == learned
    estimates = summary["arms"].values() if "arms" in summary else summary["leaves"]
    assert sum(each["pulls"] for each in estimates) == 1


@every_policy
@pytest.mark.parametrize(
    ("fields", "cause", "named"),
    [
        ({"arm": "zeta"}, "unknown_arm", "zeta"),
        ({"arm": {"y": 1}}, "unknown_arm", "y"),
        ({"experiment": "other"}, "unknown_experiment", "other"),
        ({"step": 7}, "future_step", "7"),
        ({"step": 0}, "invalid", "step"),
    ],
)
def test_a_reward_for_something_unknown_is_rejected_by_name(policy, fields, cause, named):
    driver = Driver(any_policy(policy))
    driver.reward(1, **fields)
    assert driver.rejections[0].cause == cause
    assert named in driver.rejections[0].message
    assert driver.summary()["rewards"] == 0


def test_a_reward_out_of_range_can_be_clipped_and_counted():
    driver = Driver(arms('reward = { out_of_range = "clip" }'))
    driver.reward(250)
    summary = driver.summary()
    assert (summary["mean_reward"], summary["clipped"]) == (1, 1)


def test_the_key_names_the_experiment_and_unknown_fields_are_ignored():
    driver = Driver(arms())
    driver.send("reward", b'{"reward": 1, "time": "noon", "tags": [{}]}', key=b"e")
    driver.send("reward", b'{"reward": 1, "experiment": "e"}', key=b"payment-17")
    assert driver.summary()["rewards"] == 2


@arm_policies
def test_the_cheapest_arm_wins_and_the_summary_shows_milliseconds(policy):
    costs = {"a": 300, "b": 100, "c": 200}
    driver = Driver(arms('reward = { max = 1000, goal = "minimize" }', policy=policy))
    played = driver.play(300, costs.get)
    summary = driver.summary()
    assert summary["best"] == max(costs, key=played.count) == "b"
    for name, arm in summary["arms"].items():
        assert arm["mean"] == pytest.approx(costs[name], rel=0.05)
        assert arm["low"] <= arm["mean"] <= arm["high"]


@every_policy
def test_one_id_counts_once_across_a_restart(policy):
    driver = Driver(any_policy(policy, "step = { rewards = 10 }"))
    driver.reward(1, id="pay-1")
    driver.reward(0, id="pay-1")
    driver.crash()
    driver.reward(0, id="pay-1")
    summary = driver.summary()
    assert (summary["rewards"], summary["duplicates"], summary["mean_reward"]) == (1, 2, 1)


@pytest.mark.parametrize("capacity", [100, 1000, 10_000])
def test_at_least_the_last_ids_are_remembered_in_bounded_memory(capacity):
    ids = RecentIds()
    assert not ids.add([digest_of(b"id-%d" % n) for n in range(5 * capacity)], capacity)
    last = [digest_of(b"id-%d" % n) for n in range(4 * capacity, 5 * capacity)]
    assert ids.add(last, capacity) == list(range(capacity))
    assert sum(map(len, ids.buckets)) <= 26 * capacity


@arm_policies
def test_the_decided_arm_is_not_credited_when_another_was_used(policy):
    driver = Driver(arms(policy=policy))
    used = next(arm for arm in "abc" if arm != driver.last["arm"])
    driver.reward(1, step=1, arm=used)
    assert driver.rejections[0].cause == "wrong_arm"
    driver.reward(1, arm=used)
    assert (driver.summary()["unplayed"], sum(driver.pulls().values())) == (1, 0)


def test_a_setting_names_its_step_even_as_a_32_bit_float():
    driver = Driver(box("step = { rewards = 5 }", high=0.7))
    x = driver.last["arm"]["x"]
    driver.reward(1, arm={"x": float(np.float32(x))})
    driver.reward(1, step=1, arm={"x": x + 0.01})
    assert (driver.summary()["rewards"], driver.rejections[0].cause) == (1, "wrong_arm")


def test_a_reward_for_a_settled_step_is_counted_but_not_learned():
    driver = Driver(arms())
    driver.reward(1, step=1)
    pulls = driver.pulls()
    driver.reward(0, step=1)
    assert (driver.summary()["late"], driver.pulls(), driver.rejections) == (1, pulls, [])


@pytest.mark.parametrize("policy", BOX_POLICIES)
def test_an_optimum_at_the_edge_keeps_every_value_in_range(policy):
    driver = Driver(box(low=185, high=23959, policy=policy))
    played = driver.play(1500, lambda arm: arm["x"] / 23959)
    assert all(185 <= arm["x"] <= 23959 for arm in played)
    assert driver.last["best"]["x"] > 15_000


@arm_policies
def test_a_single_arm_with_equal_rewards_keeps_a_bounded_state(policy):
    driver = Driver(arms(names=["only"], policy=policy))
    driver.play(2000, lambda _: 0.5)
    assert {(each["arm"], each["best"]) for each in driver.decisions} == {("only", "only")}
    assert driver.summary()["state_bytes"] < 20_000


def test_steps_past_the_horizon_go_on_with_the_best_arm():
    driver = Driver(arms("options = { horizon = 200, phi0 = 0 }", policy="remix-ucb"))
    draw = random.Random(0).random
    played = driver.play(600, lambda arm: draw() < (0.9 if arm == "c" else 0.1))
    assert set(played[400:]) == {"c"}


def test_the_recent_reward_shows_an_outage_that_the_mean_hides():
    driver = Driver(arms(names=["a"]))
    driver.play(400, lambda _: 1)
    driver.play(20, lambda _: 0)
    arm = driver.summary()["arms"]["a"]
    assert arm["recent_reward"] < 0.1 < 0.9 < arm["mean_reward"]


@pytest.mark.parametrize("step", ["1", 1.0, "1.0"])
def test_a_step_may_be_spelt_as_text_or_as_a_float(step):
    driver = Driver(arms())
    driver.reward(1, step=step)
    assert (driver.rejections, driver.last["step"]) == ([], 2)


def test_a_metric_that_is_not_a_number_is_named():
    driver = Driver(arms())
    driver.send("reward", b'{"experiment": "e", "reward": 1, "metrics": {"cost": NaN}}')
    (rejection,) = driver.rejections
    assert (rejection.cause, "cost NaN" in rejection.message) == ("not_finite", True)
