"""A log teaches a split experiment once, and does not blind it to what happens now."""

from base64 import b64encode

import pytest

from stream_agent.engine.state import EventCounts
from tests.support.driver import Driver, arms

SPLIT = arms(names=("a", "b"), policy="split")


def part(number=1, parts=1, log="january", **changes):
    tallies = [
        {"arm": "a", "count": 1_000_000, "sum": 900_000},
        {"arm": "b", "count": 1_000_000, "sum": 980_000} | changes,
    ]
    return {"log": log, "rows": 2_000_000, "part": number, "parts": parts, "tallies": tallies}


def test_a_log_moves_the_weights_at_once_and_counts_as_no_reward():
    driver = Driver(SPLIT)
    assert driver.command("learn", history=part()) is None
    assert (driver.last["step"], driver.last["best"]) == (2, "b")
    assert driver.last["weights"]["b"] > 0.6
    summary = driver.summary()
    assert summary["arms"]["b"]["mean"] == pytest.approx(0.98, abs=0.001)
    assert (summary["history_trials"], summary["rewards"], summary["gain"]) == (2_000_000, 0, None)


def test_a_log_is_learned_once_across_crashes_months_and_many_other_ids():
    driver = Driver(arms("remember_ids = 100", names=("a", "b"), policy="split"))
    driver.command("learn", history=part(1, parts=2), id="first")
    driver.crash()
    driver.send("reward", *({"arm": "a", "reward": 1, "id": n} for n in range(300)))
    driver.wait(90 * 86_400)
    for number in 1, 2, 1, 2:
        assert driver.command("learn", history=part(number, parts=2), id="first") is None
        driver.crash()
    assert driver.pulls()["b"] == 2_000_000
    driver.command("learn", history=part(log="february"))
    assert driver.pulls()["b"] == 3_000_000


def test_a_reset_forgets_the_log_so_it_can_be_learned_again():
    driver = Driver(SPLIT)
    driver.command("learn", history=part())
    driver.command("reset")
    driver.command("learn", history=part())
    assert driver.pulls()["b"] == 1_000_000


def test_a_million_good_trials_do_not_hide_an_outage_today():
    driver = Driver(SPLIT)
    driver.command("learn", history=part())
    for _ in range(3):
        counts = {arm: max(1, round(100 * share)) for arm, share in driver.last["weights"].items()}
        sums = {"a": round(0.9 * counts["a"]), "b": 0}
        driver.send(
            "reward", *({"arm": arm, "count": counts[arm], "sum": sums[arm]} for arm in "ab")
        )
        driver.wait(1)
    assert driver.last["weights"]["b"] < 0.1


@pytest.mark.parametrize(
    ("toml", "fields", "refusal"),
    [
        (SPLIT, {}, "learn needs a `history`"),
        (SPLIT, {"history": part(2, parts=2)}, "part 2 of this log has come before part 1"),
        (SPLIT, {"history": part(arm="c")}, "there is no arm 'c'"),
        (SPLIT, {"history": part(sum=2e6)}, "cannot have a `sum` of 2000000"),
        (SPLIT, {"history": part(), "experiment": "*"}, "for one experiment"),
        (arms(policy="remix-auto"), {"history": part()}, 'with policy = "split"'),
    ],
)
def test_a_refused_part_teaches_nothing(toml, fields, refusal):
    driver = Driver(toml)
    assert refusal in driver.command("learn", **fields)
    assert not any(driver.pulls().values())


def test_the_logs_that_are_remembered_have_a_limit():
    driver = Driver(SPLIT)
    assert not any(driver.command("learn", history=part(log=str(n))) for n in range(64))
    assert "64 logs, which is the limit" in driver.command("learn", history=part())
    assert driver.command("learn", history=part(log="0")) is None


def outline(last):
    sketch = b64encode(bytes(1536)).decode()
    return {"is_dated": True, "samples": [[0, 1], [last, 2]], "at_end": 1, "sketch": sketch}


def test_of_two_senders_that_saw_the_same_logs_only_the_first_is_learned():
    driver, seen = Driver(SPLIT), {"seen": {"logs": 0}}
    assert driver.command("learn", history=part(1, parts=2) | seen) is None
    assert "run it again" in driver.command("learn", history=part(log="grown") | seen)
    assert driver.command("learn", history=part(2, parts=2) | seen) is None
    assert driver.pulls()["b"] == 2_000_000


def test_live_rewards_that_the_sender_did_not_see_refuse_only_a_log_that_may_hold_them():
    driver, unaware = Driver(SPLIT), part() | {"seen": {"logs": 0}}
    driver.send("reward", {"arm": "a", "reward": 1})
    driver.crash()
    for history in unaware, unaware | {"outline": outline(4e9)}:
        assert "live rewards" in driver.command("learn", history=history)
    assert driver.command("learn", history=unaware | {"outline": outline(1)}) is None
    driver.send("reward", {"arm": "a", "reward": 1})
    driver.wait(1)
    driver.crash()
    [log] = driver.ledger.roster.active["e"].split.logs.values()
    assert log.outline.samples == [(0, 1), (1, 2)]


@pytest.mark.parametrize(("stored", "since"), [(EventCounts(), 5), (EventCounts(rewards=3), None)])
def test_rewards_that_were_stored_without_a_time_keep_the_earliest_unknown(stored, since):
    for time in 7, 5, 9:
        stored.note_time(time)
        stored.rewards += 1
    assert stored.since == since
