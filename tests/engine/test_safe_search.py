"""`start`, `max_change` and `guard.probe_share`, through the engine and its storage."""

import numpy as np
import pytest

from stream_agent.errors import ConfigError
from tests.support.driver import Driver, arms

CANARY = "guard.probe_share = 0.2\nstep = { rewards = 10 }"


def search(more="", keys="", low=0, high=100):
    return f"[experiments.e]\nparameters.x = {{ min = {low}, max = {high}{keys} }}\n{more}\n"


def hill(x):
    return max(0.0, 0.8 - ((x - 60) / 100) ** 2)


def serve(driver, steps, reward=lambda step, x: hill(x), rng=None):
    """Ten rewards a step, two of them from the probe if there is one."""
    for _ in range(steps):
        step, best, probe = driver.last["step"], driver.last["arm"], driver.last.get("probe")
        played = [probe["arm"] if probe else best] * 2 + [best] * 8
        luck = rng.normal(0, 0.01, 10) if rng else np.zeros(10)
        messages = [
            {"step": step, "arm": arm, "reward": reward(step, **arm) + float(noise)}
            for arm, noise in zip(played, luck, strict=True)
        ]
        driver.send("reward", *messages)


def probing(toml):
    driver = Driver(toml)
    assert "probe" in driver.last
    return driver


def test_a_canary_search_climbs_from_its_start_under_shocks_far_larger_than_the_curve():
    driver = Driver(search(CANARY, ", start = 10, max_change = 15"))
    assert driver.last["best"] == {"x": 10}
    rng = np.random.default_rng(0)
    shocks = rng.uniform(0, 0.7, 400)
    serve(driver, 300, lambda step, x: hill(x) / 4 + float(shocks[step]), rng)
    summary = driver.summary()
    assert summary["best"]["x"] == pytest.approx(60, abs=10)
    truth = (hill(**summary["best"]) - hill(10)) / 4
    assert 0 < summary["gain"]["low"] <= truth <= summary["gain"]["high"] < 2 * truth
    assert not driver.rejections
    for decision in driver.decisions:
        assert decision["arm"] == decision["best"]
        if probe := decision.get("probe"):
            assert (probe["share"], decision["probability"]) == (0.2, 0.8)
            assert 0 < abs(probe["arm"]["x"] - decision["best"]["x"]) <= 15


def test_the_gain_is_in_the_users_units_and_above_zero_for_a_cost_that_fell():
    units = 'reward = { min = 0, max = 500, goal = "minimize" }'
    driver = Driver(search(units, ", start = 20"))
    assert driver.summary()["gain"] is None
    driver.play(150, lambda arm: 100 + (arm["x"] - 60) ** 2 / 16)
    assert driver.summary()["gain"]["mean"] == pytest.approx(100, abs=5)


def test_crashes_in_the_middle_of_steps_change_no_decision():
    def run(crash):
        driver = Driver(search(CANARY.replace("10", "20")))
        for _ in range(120):
            serve(driver, 1)
            if crash:
                driver.crash()
        return driver.decisions, driver.summary()["leaves"]

    assert run(crash=True) == run(crash=False)


def test_a_reward_must_name_one_of_the_two_settings():
    driver = probing(search(CANARY))
    driver.reward(0.5, step=1)
    driver.reward(0.5, step=1, arm={"x": 0.123})
    assert [each.cause for each in driver.rejections] == ["invalid", "wrong_arm"]
    driver.reward(0.5, arm=driver.last["probe"]["arm"])
    assert driver.summary()["rewards"] == 1


def test_a_counted_step_waits_for_both_sides_but_not_for_a_silent_one():
    driver = probing(search("guard.probe_share = 0.2"))
    best, probe = driver.last["arm"], driver.last["probe"]["arm"]
    for arm, step in (best, 1), (best, 1), (probe, 2):
        driver.reward(0.5, step=1, arm=arm)
        assert driver.last["step"] == step
    for _ in range(25):
        assert driver.last["step"] == 2
        driver.reward(0.5, step=2, arm=best)
    assert driver.last["step"] == 3


@pytest.mark.parametrize(("missing", "means"), [("reward.missing = 0", [0]), ("", [None])])
def test_a_probe_that_hangs_gets_the_missing_reward(missing, means):
    driver = probing(search(f"guard.probe_share = 0.2\n{missing}"))
    probe = driver.last["probe"]["arm"]
    driver.send("reward", *[{"reward": 0.5, "step": 1, "arm": driver.last["arm"]}] * 25)
    assert [leaf["mean"] for leaf in driver.summary()["leaves"] if leaf["arm"] == probe] == means


def test_a_probe_keeps_its_since_for_as_long_as_it_runs():
    driver = Driver(search(CANARY))
    serve(driver, 300, rng=np.random.default_rng(0))
    kept = 0
    for earlier, later in zip(driver.decisions, driver.decisions[1:], strict=False):
        if probe := later.get("probe"):
            goes_on = earlier.get("probe", {}).get("arm") == probe["arm"]
            assert probe["since"] == (earlier["probe"]["since"] if goes_on else later["step"])
            kept += goes_on
    assert kept


def test_a_pin_gets_all_the_traffic_and_a_new_probe_is_held_for_min_seconds():
    driver = probing(search(CANARY + "\nguard.min_seconds = 5"))
    serve(driver, 1)
    assert driver.last["step"] == 1
    driver.wait(5)
    assert driver.last["step"] == 2
    driver.command("pin", arm={"x": 7})
    assert (driver.last["arm"], driver.last.get("probe")) == ({"x": 7}, None)


def test_the_guard_can_be_added_and_taken_away_without_losing_the_best():
    plain = search("step = { rewards = 10 }")
    driver = Driver(plain)
    for toml in plain, search(CANARY), plain:
        driver.crash(toml)
        known = len(driver.decisions)
        serve(driver, 100)
        assert any("probe" in each for each in driver.decisions[known:]) == (toml != plain)
        assert driver.summary()["best"]["x"] == pytest.approx(60, abs=3)


def test_ranges_widen_and_narrow_and_keep_what_was_learned():
    def pulls():
        return sum(leaf["pulls"] for leaf in driver.summary()["leaves"])

    driver = Driver(search(high=40))
    driver.play(100, lambda arm: hill(**arm))
    driver.crash(search(low=-50, high=100))
    assert driver.summary()["best"]["x"] >= 40
    assert pulls() == 100
    driver.play(100, lambda arm: hill(**arm))
    assert driver.summary()["best"]["x"] == pytest.approx(60, abs=3)

    driver.crash(search(low=0, high=50))
    assert driver.last["best"] == {"x": 50}
    assert all(0 <= arm["x"] <= 50 for arm in driver.play(100, lambda arm: hill(**arm)))
    driver.crash(search(low=0, high=100))
    driver.play(1, lambda arm: hill(**arm))
    assert driver.summary()["best"]["x"] == pytest.approx(60, abs=3)


@pytest.mark.parametrize(
    ("toml", "words"),
    [
        (search(keys=", start = 101"), "`start` must lie between"),
        (search(keys=", step = 10, start = 14"), "the nearest is 10"),
        (search(keys=", max_change = 0"), "`max_change` must be above 0"),
        (search(keys=", step = 10, max_change = 5"), "at least `step`"),
        (search('policy = "hct"', ", start = 0"), "cannot honour `parameters.x.start`"),
        (search('policy = "hct"\nguard.probe_share = 0.1'), "cannot honour `guard.probe_share`"),
        (search("guard.probe_share = 1"), "probe_share"),
        (search("guard.probe_share = 0.1\nstep.on_request = true"), "clients make the draw"),
        (arms("guard.probe_share = 0.1"), "is for `parameters`"),
    ],
)
def test_what_cannot_be_honoured_is_refused(toml, words):
    with pytest.raises(ConfigError, match=words):
        Driver(toml)
