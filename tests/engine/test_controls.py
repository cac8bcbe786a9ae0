import random
from collections import Counter

import pytest

from tests.support.driver import ARM_POLICIES, BOX_POLICIES, Driver, any_policy, arms, box

A_IS_BEST = {"a": 0.9, "b": 0.2, "c": 0.1}.get


@pytest.mark.parametrize("policy", ARM_POLICIES)
def test_a_pin_acts_in_mid_step_survives_a_restart_and_expires(policy):
    driver = Driver(arms("step = { seconds = 3600 }", policy=policy))
    assert driver.command("pin", arm="c", seconds=600, by="ada", why="incident 7") is None
    assert (driver.last["step"], driver.last["arm"], driver.last["reason"]) == (2, "c", "pinned")
    driver.crash()
    driver.wait(599)
    pin = driver.summary()["pin"]
    assert (driver.last["step"], pin["by"], pin["why"]) == (2, "ada", "incident 7")
    driver.wait(1)
    assert (driver.last["step"], driver.summary()["pin"]) == (3, None)
    assert driver.last["reason"] != "pinned"


def test_pinned_steps_are_counted_but_teach_nothing_until_unpin():
    driver = Driver(arms())
    driver.command("pin", arm="b")
    assert set(driver.play(20, A_IS_BEST)) == {"b"}
    assert (driver.summary()["rewards"], sum(driver.pulls().values())) == (20, 0)
    driver.command("unpin")
    assert driver.last["reason"] != "pinned"


@pytest.mark.parametrize("policy", BOX_POLICIES)
def test_a_setting_can_be_pinned_within_its_range(policy):
    driver = Driver(box(policy=policy))
    assert "outside [0, 1]" in driver.command("pin", arm={"x": 2})
    assert "named arms" in driver.command("pause", arm={"x": 0.3})
    assert driver.command("pin", arm={"x": 0.3}) is None
    assert driver.last["arm"] == {"x": 0.3}


def test_a_pin_yields_to_a_request_that_cannot_use_it():
    driver = Driver(arms("step = { on_request = true }"))
    driver.command("pin", arm="a")
    assert driver.request(1)["reason"] == "pinned"
    assert driver.request(2, eligible=["b"])["arm"] == "b"


@pytest.mark.parametrize("policy", ARM_POLICIES)
def test_the_best_arm_is_never_played_while_paused_and_keeps_its_statistics(policy):
    driver = Driver(arms(policy=policy))
    driver.play(200, A_IS_BEST)
    driver.command("pause", arm="a")
    pulls = driver.pulls()["a"]
    driver.crash()
    assert "a" not in driver.play(200, A_IS_BEST)
    assert driver.pulls()["a"] == pulls
    driver.command("resume", arm="a")
    assert driver.play(200, A_IS_BEST).count("a") > 100


@pytest.mark.parametrize(
    ("action", "fields", "reason"),
    [
        ("pin", {}, "needs an `arm`"),
        ("pin", {"arm": "zeta"}, "no arm 'zeta'"),
        ("pin", {"arm": "b"}, "is paused"),
        ("pause", {"arm": "a"}, "is pinned"),
        ("resume", {"arm": "c", "seconds": 5}, "no `seconds`"),
        ("reset", {"arm": "a"}, "no `arm`"),
        ("unpin", {"experiment": "other"}, "not configured"),
    ],
)
def test_a_command_that_makes_no_sense_is_refused_and_changes_nothing(action, fields, reason):
    driver = Driver(arms())
    driver.command("pin", arm="a")
    driver.command("pause", arm="b")
    before = driver.summary()
    assert reason in driver.command(action, **fields)
    assert (driver.summary(), len(driver.rejections)) == (before, 1)


@pytest.mark.parametrize("policy", ["split", "tracker"])
def test_decisions_say_at_once_which_arms_are_paused(policy):
    driver = Driver(arms("step = { seconds = 3600 }", policy=policy))
    driver.command("pin", arm="a")
    driver.command("pause", arm="b")
    assert driver.last["paused"] == ["b"]
    driver.command("resume", arm="b")
    assert "paused" not in driver.last


def test_the_last_arm_cannot_be_paused():
    driver = Driver(arms(names=["a", "b"]))
    driver.command("pause", arm="a")
    assert "last arm" in driver.command("pause", arm="b")


def test_a_command_among_rewards_or_with_a_misspelt_field_is_rejected():
    driver = Driver(arms())
    driver.send("reward", {"command": "pin", "arm": "c"})
    driver.send("command", {"command": "pin", "arm": "c", "second": 5})
    assert [each.cause for each in driver.rejections] == ["invalid", "invalid"]
    assert driver.summary()["pin"] is None


@pytest.mark.parametrize("policy", ARM_POLICIES + BOX_POLICIES)
def test_reset_forgets_what_was_learned_but_never_reuses_a_step(policy):
    driver = Driver(any_policy(policy))
    driver.play(50, lambda _: 0.5)
    driver.command("reset")
    driver.reward(1, step=51)
    summary = driver.summary()
    assert (summary["step"], summary["rewards"], summary["late"]) == (52, 0, 1)
    assert driver.last["arm"] == driver.decisions[0]["arm"]


@pytest.mark.parametrize("policy", ["remix-auto", "tracker"])
def test_shares_stay_within_their_bounds_over_any_stretch(policy):
    guard = "guard = { min_share = 0.1, max_share = { a = 0.6 } }"
    driver, draw = Driver(arms(guard, policy=policy)), random.Random(0).random
    played = driver.play(1500, lambda arm: draw() < A_IS_BEST(arm))
    for start in range(0, 1300, 50):
        counts = Counter(played[start : start + 200])
        assert counts["a"] <= 123
        assert min(counts["b"], counts["c"]) >= 16
    assert played[500:].count("a") > 550


def test_a_maximum_share_yields_when_the_other_arms_are_paused():
    driver = Driver(arms("guard = { max_share = 0.5 }", names=["a", "b"]))
    driver.command("pause", arm="b")
    assert set(driver.play(20, A_IS_BEST)) == {"a"}


def test_a_setting_stays_for_its_minimum_time():
    driver, changes = Driver(box("guard = { min_seconds = 30 }")), []
    for second in range(600):
        before = driver.last["arm"]
        driver.wait(1)
        driver.reward(driver.last["arm"]["x"])
        if driver.last["arm"] != before:
            changes.append(second + 1)
    assert len(changes) > 3
    assert min(b - a for a, b in zip([0, *changes], changes, strict=False)) >= 30


def test_weighting_by_probability_gives_the_true_means_under_a_guard():
    means = {"a": 0.3, "b": 0.6, "c": 0.5}
    driver = Driver(arms("guard = { min_share = 0.2 }"))
    driver.play(1500, means.get)
    played = driver.decisions[:1500]
    for arm, mean in means.items():
        weighted = sum(mean / each["probability"] for each in played if each["arm"] == arm)
        assert weighted / len(played) == pytest.approx(mean, abs=0.03)
