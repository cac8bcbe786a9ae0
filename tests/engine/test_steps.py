import pytest

from tests.support.driver import START, Driver, arms

TIMED = "step = { seconds = 60 }"
HOUR = 3600


def learned(driver):
    return sum(driver.pulls().values())


def test_a_fixed_experiment_publishes_step_one_at_start_up_and_only_then():
    driver = Driver(arms())
    driver.crash()
    (decision,) = driver.decisions
    assert list(decision) == ["experiment", "step", "arm", "reason", "best", "probability", "time"]
    assert (decision["step"], decision["time"]) == (1, "2026-01-05T10:00:00.000Z")


def test_a_counted_step_teaches_the_mean_of_its_rewards_once():
    driver = Driver(arms("step = { rewards = 4 }", names=["a"]))
    for value in (1, 0, 0):
        driver.reward(value)
    assert (driver.last["step"], learned(driver)) == (1, 0)
    driver.reward(0)
    arm = driver.summary()["arms"]["a"]
    assert (driver.last["step"], arm["pulls"], arm["mean"]) == (2, 1, pytest.approx(0.25))


def test_a_timed_step_ends_on_time_and_settles_one_step_later():
    driver = Driver(arms(TIMED))
    driver.wait(59.999)
    assert driver.last["step"] == 1
    driver.wait(0.001)
    assert driver.last["step"] == 2
    driver.wait(59.999)
    driver.reward(1, step=1)
    assert learned(driver) == 0
    driver.wait(0.001)
    driver.reward(1, step=1)
    assert (learned(driver), driver.summary()["late"]) == (1, 1)


def test_the_count_or_the_time_ends_a_step_whichever_comes_first():
    driver = Driver(arms("step = { rewards = 2, seconds = 60 }"))
    driver.send("reward", {"reward": 1}, {"reward": 1})
    assert driver.last["step"] == 2
    driver.wait(60)
    assert driver.last["step"] == 3


def test_a_reward_with_no_step_goes_to_the_one_in_force_at_its_timestamp():
    driver = Driver(arms(TIMED))
    driver.wait(60)
    for time in (START + 59_999, START + 60_000, START + 60_001):
        driver.send("reward", {"reward": 1}, time=time)
    assert [step.count for step in driver.ledger.roster.active["e"].steps] == [1, 2]


def test_a_reward_with_only_an_arm_goes_to_the_newest_open_step_that_plays_it():
    driver = Driver(arms(TIMED, names=["a"]))
    driver.wait(60)
    driver.reward(1, arm="a")
    assert [step.count for step in driver.ledger.roster.active["e"].steps] == [0, 1]


def test_a_record_from_1970_or_2099_does_not_move_the_clock():
    driver = Driver(arms(TIMED))
    driver.send("reward", {"reward": 1}, time=1)
    driver.send("reward", {"reward": 1}, time=4_070_908_800_000)
    summary = driver.summary()
    assert (summary["step"], summary["late"], summary["rewards"]) == (1, 1, 1)
    driver.wait(60)
    assert (driver.last["step"], driver.last["time"]) == (2, "2026-01-05T10:01:00.000Z")


def test_a_backlog_reaches_its_steps_before_they_settle():
    driver = Driver(arms(TIMED))
    driver.wait(60)
    read_up_to = driver.now
    driver.wait(HOUR, watermark=read_up_to)
    assert driver.last["step"] == 3
    driver.send("reward", {"reward": 1, "step": 1}, {"reward": 1, "step": 2}, watermark=read_up_to)
    driver.wait(60)
    assert (learned(driver), driver.summary()["late"]) == (2, 0)


def test_an_empty_step_teaches_nothing():
    driver = Driver(arms(TIMED))
    for _ in range(10):
        driver.wait(60)
    assert (learned(driver), driver.summary()["open_steps"]) == (0, 2)


def test_reward_missing_punishes_an_arm_that_never_answers():
    driver = Driver(arms(TIMED + "\nreward = { missing = 0 }"))
    for _ in range(60):
        driver.wait(30)
        if driver.last["arm"] != "b":
            driver.reward(0.9)
        driver.wait(30)
    estimates = driver.summary()["arms"]
    assert estimates["b"]["pulls"] > 0
    assert estimates["b"]["mean"] < 0.1 < 0.8 < estimates["a"]["mean"]


def test_an_hour_of_silence_punishes_no_arm():
    driver = Driver(arms(TIMED + "\nreward = { missing = 0 }"))
    for minute in range(100):
        driver.wait(30)
        if not 20 <= minute < 80:
            driver.reward(1)
        driver.wait(30)
    summary = driver.summary()
    assert summary["missing"] == 0
    assert [arm["mean"] for arm in summary["arms"].values()] == pytest.approx([1, 1, 1])


def test_a_timed_step_with_no_grace_still_waits_for_its_backlog():
    driver = Driver(arms("step = { seconds = 60, grace_seconds = 0 }"))
    driver.wait(HOUR, watermark=START)
    driver.reward(1, step=1)
    assert (learned(driver), driver.summary()["late"]) == (1, 0)
