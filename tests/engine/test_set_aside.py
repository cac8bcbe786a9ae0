"""A policy that fails is set aside by name, loses nothing, and stops no other experiment."""

import math

import pytest

from stream_agent.engine.one_arm.experiment import OneArmExperiment
from stream_agent.policies import Choice
from stream_agent.policies.registry import policy_class
from tests.support.driver import Driver, arms, box

OTHER = arms(policy="tracker", table="other")


def break_(monkeypatch, policy, method, result=None):
    def fail(*_):
        return 1 / 0 if result is None else result

    monkeypatch.setattr(policy_class(policy), method, fail)


def total_pulls(driver):
    summary = driver.summary()
    return sum(each["pulls"] for each in summary.get("leaves") or summary["arms"].values())


@pytest.mark.parametrize("mend", ["restart", "wait"])
@pytest.mark.parametrize("method", ["choose", "learn", "best", "snapshot"])
def test_it_goes_on_with_its_best_arm_and_learns_everything_once_mended(method, mend, monkeypatch):
    driver = Driver(arms(policy="remix-ucb") + OTHER)
    driver.reward(1, step=1)
    driver.play(29, lambda arm: float(arm == "b"))
    with monkeypatch.context() as patch:
        break_(patch, "remix-ucb", method)
        played = driver.play(40, lambda arm: float(arm == "b"))
        driver.crash()
        driver.play(10, lambda _: 1)
        driver.reward(1, experiment="other", step=1)
        assert "ZeroDivisionError" in driver.summary()["set_aside"]
    assert set(played[-10:]) == {driver.summary()["best"]}
    assert str(driver.incidents[0]).startswith("The experiment 'e' is set aside")
    assert driver.summary("other")["step"] == 2

    driver.crash() if mend == "restart" else driver.wait(300)
    assert (driver.summary()["set_aside"], driver.summary()["rewards"]) == (None, 80)
    assert total_pulls(driver) == 80


@pytest.mark.parametrize(
    "choice",
    [Choice("nobody", "explore"), Choice("a", "whim"), Choice("a", "explore", math.nan), "a"],
)
def test_a_plug_ins_choice_that_cannot_be_published_is_a_fault(choice, monkeypatch):
    monkeypatch.setattr("stream_agent.engine.host.learner.BUILT_IN", {})
    driver = Driver(arms())
    break_(monkeypatch, "remix-auto", "choose", choice)
    driver.play(3, lambda _: 1)
    driver.crash()
    assert {each["arm"] for each in driver.decisions} <= {"a", "b", "c"}
    assert "is set aside" in str(driver.incidents[0])


def test_orders_and_eligible_arms_hold_while_it_is_set_aside(monkeypatch):
    driver = Driver(arms("step = { on_request = true }"))
    break_(monkeypatch, "remix-auto", "choose")
    assert [driver.request(arm, eligible=[arm])["arm"] for arm in "abc"] == ["a", "b", "c"]
    driver.command("pin", arm="b")
    assert driver.request("pinned")["arm"] == "b"


def test_a_tree_search_is_taught_the_settings_that_stood_in(monkeypatch):
    driver = Driver(box())
    with monkeypatch.context() as patch:
        break_(patch, "hct-auto", "choose")
        driver.play(10, lambda _: 1)
    driver.wait(300)
    assert total_pulls(driver) == 10


def test_split_steps_keep_their_last_weights(monkeypatch):
    driver = Driver(arms(policy="split"))
    weights = driver.last["weights"]
    with monkeypatch.context() as patch:
        break_(patch, "split", "observe")
        for _ in range(5):
            driver.send("reward", {"arm": "a", "count": 10, "sum": 9})
            driver.wait(1)
        assert driver.last["weights"] == pytest.approx(weights)
    driver.crash()
    assert driver.pulls() == {"a": 50, "b": 0, "c": 0}


def test_a_long_fault_takes_bounded_room(monkeypatch):
    monkeypatch.setattr("stream_agent.engine.host.learner._MOST_QUEUED_BYTES", 500)
    driver = Driver(arms(policy="split"))
    with monkeypatch.context() as patch:
        break_(patch, "split", "advance")
        for _ in range(200):
            driver.send("reward", {"arm": "a", "count": 10, "sum": 9})
            driver.wait(1)
        assert driver.ledger.roster.active["e"].learner._queued_bytes < 1000
    driver.crash()
    assert driver.pulls()["a"] == 2000


def test_a_reset_or_a_new_revision_starts_it_afresh(monkeypatch):
    driver = Driver(arms(policy="remix-ucb"))
    break_(monkeypatch, "remix-ucb", "learn")
    driver.play(3, lambda _: 1)
    driver.command("reset")
    assert driver.summary()["set_aside"] is None
    driver.play(3, lambda _: 1)
    assert driver.summary()["set_aside"]
    driver.crash(arms("revision = 2", policy="tracker"))
    assert driver.summary()["set_aside"] is None


def test_a_fault_of_the_engine_costs_one_record_or_one_tick(monkeypatch):
    driver = Driver(arms("step = { seconds = 1 }") + arms(policy="split", table="other"))
    with monkeypatch.context() as patch:
        patch.setattr(OneArmExperiment, "reward", lambda *_: 1 / 0)
        patch.setattr(OneArmExperiment, "tick", lambda *_: 1 / 0)
        driver.send("reward", {"reward": 1}, {"reward": 1, "experiment": "other"})
        driver.wait(1)
    assert [each.cause for each in driver.rejections] == ["fault"]
    assert (driver.summary("other")["rewards"], driver.summary("other")["step"]) == (1, 2)
    assert {incident.experiment for incident in driver.incidents} == {"e"}
    driver.wait(10)
    assert driver.summary()["step"] == 2
