import random

import pytest

from stream_agent.errors import ConfigError
from stream_agent.policies.registry import build_policy
from tests.support.driver import ARM_POLICIES, Driver, arms, box

OTHER = arms(table="other")


@pytest.mark.parametrize("policy", ARM_POLICIES)
@pytest.mark.slow
def test_a_much_better_arm_that_is_added_late_is_tried_and_wins(policy):
    draw = random.Random(0).random

    def reward(arm):
        return draw() < (0.99 if arm == "new" else 0.5)

    driver = Driver(arms(names=["a", "b"], policy=policy))
    driver.play(10_000, reward)
    driver.crash(arms(names=["a", "b", "new"], policy=policy))
    assert driver.play(3000, reward)[-500:].count("new") > 400
    assert driver.last["best"] == "new"


@pytest.mark.parametrize("policy", ARM_POLICIES)
def test_the_other_arms_keep_their_own_statistics_when_the_first_is_removed(policy):
    means = {"a": 0.9, "b": 0.5, "c": 0.2}
    driver = Driver(arms(policy=policy))
    driver.play(200, means.get)
    driver.command("pin", arm="a")
    pulls = driver.pulls()
    driver.crash(arms(names=["c", "b"], policy=policy))
    assert driver.pulls() == {"b": pulls["b"], "c": pulls["c"]}
    for name, arm in driver.summary()["arms"].items():
        assert arm["mean"] == pytest.approx(means[name], abs=0.06)
    assert (driver.last["step"], driver.summary()["pin"]) == (203, None)
    assert "a" not in driver.play(50, means.get)


def test_a_new_step_length_applies_to_the_step_in_force():
    driver = Driver(arms("step = { seconds = 3600 }"))
    driver.reward(1)
    driver.crash(arms("step = { seconds = 10 }"))
    driver.wait(10)
    driver.wait(10)
    assert (driver.last["step"], sum(driver.pulls().values())) == (3, 1)


def test_a_policy_is_told_the_zero_and_each_new_length_of_a_step(monkeypatch):
    spaces = []

    def build(kind, space, *more):
        spaces.append(space)
        return build_policy(kind, space, *more)

    monkeypatch.setattr("stream_agent.engine.host.learner.build_policy", build)
    costs = 'reward = { min = 2, max = 10, goal = "minimize" }\n'
    driver = Driver(arms(costs, policy="split"))
    for _ in range(3):
        driver.reward(4, arm="a")
        driver.wait(1)
    assert (spaces[-1].zero, spaces[-1].step_seconds) == (1.25, 1)
    driver.crash(arms(costs + "step = { seconds = 5 }", policy="split"))
    assert spaces[-1].step_seconds == 5
    assert (driver.summary()["open_steps"], driver.pulls()["a"]) == (5, 3)


def test_steps_can_change_to_requests_and_back():
    driver = Driver(arms())
    driver.play(5, lambda _: 1)
    driver.crash(arms("step = { on_request = true }"))
    assert driver.request("r")["step"] == 7
    driver.crash(arms())
    driver.play(1, lambda _: 1)
    assert (driver.last["step"], driver.summary()["rewards"]) == (9, 6)


def test_a_retired_experiment_takes_nothing_and_comes_back_whole():
    driver = Driver(arms())
    driver.play(20, lambda _: 1)
    before = driver.summary()
    driver.crash(OTHER)
    driver.reward(1)
    assert "retired" in driver.rejections[0].message
    driver.crash(OTHER)
    driver.crash(arms())
    assert driver.summary() == before


@pytest.mark.parametrize(
    ("before", "after", "key"),
    [
        (arms(), arms(policy="tracker"), "policy"),
        (arms(), arms("reward = { max = 10 }"), "reward.max"),
        (arms(), arms('reward = { goal = "minimize" }'), "reward.goal"),
        (box(), box().replace("{ x =", "{ y ="), "parameters"),
        (box(policy="hct"), box(high=2, policy="hct"), "parameters"),
        (box(policy="hct"), box("options = { rho = 0.6 }", policy="hct"), "options"),
    ],
)
def test_a_change_of_meaning_is_refused_until_the_revision_is_raised(before, after, key):
    driver = Driver(before)
    driver.play(5, lambda _: 1)
    state = dict(driver.state)
    with pytest.raises(ConfigError, match=rf"`{key}` has changed.*revision = 2"):
        driver.crash(after)
    assert driver.state == state
    driver.crash(after + "revision = 2")
    assert (driver.last["step"], driver.summary()["rewards"]) == (7, 0)


def test_a_worker_with_the_old_file_does_not_undo_a_new_revision():
    driver = Driver(arms())
    driver.crash(arms("revision = 2", policy="tracker"))
    driver.play(5, lambda _: 1)
    driver.crash(arms())
    assert (driver.summary()["policy"], driver.summary()["rewards"]) == ("tracker", 5)
    driver.wait(1)
    driver.crash(arms("revision = 2", policy="tracker"))
    raised, lower = map(str, driver.incidents)
    assert "starts afresh: revision 2 replaces the stored 1" in raised
    assert "keeps its stored revision 2" in lower and "set revision = 3" in lower


@pytest.mark.parametrize(("change", "share"), [("", 0), ("rollout = 0.3", 0.3)])
def test_a_rollout_order_outlasts_a_new_revision_unless_the_files_rollout_changes(change, share):
    driver = Driver(arms(policy="split"))
    driver.command("rollout", share=0)
    driver.crash(arms(f"revision = 2\n{change}", policy="split"))
    assert driver.summary()["rollout"] == share


def test_reordering_the_parameters_swaps_no_axis():
    head, x, y = "[experiments.e]\n", *(f"parameters.{n} = {{ min = 0, max = 1 }}\n" for n in "xy")
    driver = Driver(head + x + y)
    driver.play(300, lambda arm: (1 + arm["x"] - arm["y"]) / 2)
    before = driver.summary()
    driver.crash(head + y + x)
    driver.crash()
    assert driver.summary() == before


def test_a_hold_ends_with_its_guard():
    driver = Driver(arms("guard = { min_seconds = 86400 }"))
    driver.reward(1)
    driver.crash(arms())
    driver.wait(1)
    assert driver.last["step"] == 2
