"""What only time brings: retries after long outages, clocks that jump, and many names."""

from itertools import count

import pytest

from stream_agent.engine.experiment import Experiment
from stream_agent.ingest.wire.encode import rejected_record
from stream_agent.ingest.wire.output import Output
from stream_agent.protocol.records import SENDER_HEADER, PlainRecord
from tests.support.driver import Driver, arms

TIMED = arms("step = { seconds = 1 }")


def send_as(driver, sender, number, **fields):
    header = (SENDER_HEADER, f"{sender} {number}".encode())
    driver.send("reward", {"reward": 1} | fields, headers=[header])


def test_a_senders_retries_count_once_however_many_rewards_came_between():
    driver = Driver(arms("step = { seconds = 60 }\nremember_ids = 100"))
    send_as(driver, "web-1", 0, id="first")
    for number in range(400):
        send_as(driver, "web-2", number, id=str(number))
    driver.crash()
    send_as(driver, "web-1", 0, id="first")
    send_as(driver, "web-1", 5)
    assert (driver.summary()["rewards"], driver.summary()["duplicates"]) == (402, 1)
    assert len(driver.ledger.roster.senders.newest) == 2


def test_a_rejected_reward_can_be_mended_and_sent_again():
    driver = Driver(TIMED)
    send_as(driver, "web-1", 0, reward=7)
    *_, headers = rejected_record(driver.rejections[0])
    driver.send("reward", {"reward": 1}, headers=headers)
    assert driver.summary()["rewards"] == 1


def test_a_bad_sender_header_is_rejected():
    driver = Driver(TIMED)
    send_as(driver, "web 1", "x")
    assert SENDER_HEADER in driver.rejections[0].message


def test_steps_and_pins_go_on_once_a_clock_that_ran_ahead_is_right():
    driver = Driver(TIMED)
    driver.wait(1800)
    driver.command("pin", arm="b", seconds=10)
    driver.crash()
    driver.wait(-1800)
    driver.crash()
    step = driver.last["step"]

    for _ in range(5):
        driver.reward(1)
        driver.wait(1)
    summary = driver.summary()
    assert (summary["step"], summary["rewards"], summary["late"]) == (step + 5, 5, 0)
    assert "the clock is 1800 s behind" in str(driver.incidents[0])
    assert summary["reason"] == "pinned"
    driver.wait(5)
    assert driver.last["reason"] != "pinned"


def test_the_timeline_goes_on_once_a_clock_that_ran_ahead_is_right():
    driver = Driver(arms(policy="split"))
    for seconds in (1, 86_400, 1, -86_400, 1, 1, 1):
        driver.reward(1, arm="a")
        driver.wait(seconds)
    readings = driver.ledger.roster.active["e"].split.timeline
    assert driver.now - 2000 <= readings[-1][0] <= driver.now
    assert driver.recovered().roster.active["e"].split.timeline == readings


def test_a_turn_takes_records_in_order_until_its_time_is_up():
    driver, out, looks = Driver(arms()), Output(0), count(1)
    records = [PlainRecord("t", 0, n, 2**60, b"e", b'{"reward": 1}') for n in range(10)]
    assert driver.processor.process("reward", records, out, lambda: next(looks) < 4) == 4
    assert driver.summary()["rewards"] == 4


def test_timers_that_miss_one_turn_come_first_in_the_next():
    driver = Driver(arms("step = { seconds = 1 }", table="p.*"))
    driver.send("reward", *({"reward": 1, "experiment": f"p.{n}"} for n in range(3)))
    ticked = []
    for turn in range(3):
        out = Output(driver.now + 1000 * (turn + 1))
        driver.processor.finish(0, out, lambda: False)
        ticked += out.changed
    assert sorted(ticked) == ["p.0", "p.1", "p.2"]


def test_rewards_find_their_steps_by_time_among_many():
    driver = Driver(arms("step = { on_request = true }"))
    start = driver.now
    for number in range(50):
        driver.request(number)
        driver.now += 10
    driver.reward(1, step=30)
    for step in 7, 28, 30, 31, 50:
        driver.send("reward", {"reward": 1}, time=start + 10 * step - 5)
    driver.send("reward", {"reward": 1}, time=start - 1)
    still_open = driver.ledger.roster.active["e"].steps.by_number
    assert set(range(1, 51)) - set(still_open) == {7, 28, 30, 31, 50}
    assert driver.summary()["late"] == 2


def test_an_idle_step_rests_until_a_reward_comes():
    driver = Driver(arms("step = { seconds = 1, rest_when_idle = true }"))
    for _ in range(5):
        driver.wait(10)
    assert len(driver.decisions) == 1
    assert "seconds" not in driver.last
    driver.reward(1, step=1)
    assert driver.last["step"] == 2


@pytest.mark.parametrize("policy", ["split", "remix-auto"])
def test_a_resting_policy_is_put_away_and_forgets_nothing(policy):
    def play(driver, pause):
        for step in range(1, 20):
            driver.reward(driver.last["arm"] == "b", step=step, arm=driver.last["arm"])
            driver.wait(1)
            pause(driver)
        return driver.decisions, driver.summary()

    def sleep(driver):
        driver.wait(1)
        driver.summary()
        assert not driver.ledger.roster.active["e"].learner.is_awake

    def sleep_and_crash(driver):
        sleep(driver)
        driver.crash()
        assert not driver.ledger.roster.active["e"].learner.is_awake

    table = arms("step = { seconds = 1, rest_when_idle = true }", policy=policy)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Experiment, "sleeps_at", lambda _: None)
        awake = play(Driver(table), lambda driver: driver.wait(1))
    assert play(Driver(table), sleep) == awake
    assert play(Driver(table), sleep_and_crash) == awake


def test_many_arms_meet_a_limit_in_bytes():
    names = [f"arm-{number}" for number in range(1000)]
    driver = Driver(
        "[limits]\nmegabytes = 2\n" + arms(names=names, table="p.*", policy="remix-ucb")
    )
    driver.send("reward", *({"reward": 1, "experiment": f"p.{n}"} for n in range(6)))
    assert [each.cause for each in driver.rejections] == ["too_many_experiments"] * 2
    assert "limits.megabytes = 2" in driver.rejections[0].message
    assert driver.ledger.roster.most_experiments() == 4


def test_an_expired_experiment_gets_a_tombstone():
    driver = Driver(arms("idle_seconds = 5", table="p.*"))
    driver.reward(1, experiment="p.1")
    driver.wait(6)
    assert driver.tombstones == ["p.1"]


def test_a_repeated_request_never_gets_an_arm_that_a_new_revision_lacks():
    asked = "step = { on_request = true }\n"
    driver = Driver(arms(asked))
    driver.request("gone", eligible=["a"])
    kept = driver.request("kept", eligible=["c"])
    driver.crash(arms(asked + "revision = 2", names=["c", "d"]))
    assert driver.request("kept") == kept
    again = driver.request("gone")
    assert (again["step"], again["arm"] in "cd") == (3, True)
