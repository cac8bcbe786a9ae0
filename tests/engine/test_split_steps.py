"""Split steps, under a policy that proposes what it is told to and notes what it is given."""

import random
import sys

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec import msgpack

from stream_agent.engine.spec import GuardSpec
from stream_agent.engine.split import allocation
from stream_agent.engine.split.pending import Pending
from stream_agent.errors import ConfigError
from stream_agent.policies.registry import policy_class
from stream_agent.policies.weights import Split, Trials
from tests.support.driver import Driver, arms

PROPOSAL = {"a": 0.1, "b": 0.8, "c": 0.1}


@pytest.fixture
def seen(monkeypatch):
    """The trials that the policy has observed."""
    trials, kind = [], policy_class("split")
    monkeypatch.setattr(kind, "observe", lambda _, more: trials.extend(more))
    monkeypatch.setattr(
        kind,
        "split",
        lambda _, eligible: Split(allocation.scaled(PROPOSAL, sorted(eligible or PROPOSAL))),
    )
    monkeypatch.setattr(kind, "jumped", lambda _, arm, count, total: count >= 5 and not total)
    return trials


def split(more=""):
    return Driver(arms(more, policy="split"))


def weights(driver):
    return pytest.approx(list(driver.last["weights"].values()))


def test_steps_last_a_second_by_default_and_arm_is_a_draw_from_the_weights(seen):
    driver = split()
    for _ in range(300):
        driver.wait(1)
    assert driver.last["step"] == 301
    assert all(d["probability"] == pytest.approx(PROPOSAL[d["arm"]]) for d in driver.decisions)
    assert 210 < [d["arm"] for d in driver.decisions].count("b") < 270


@pytest.mark.parametrize(
    ("keys", "expected"),
    [
        ("", [0.1, 0.8, 0.1]),
        ('baseline = "a"\nrollout = 0', [1, 0, 0]),
        ("baseline = { a = 0.7, b = 0.3 }\nrollout = 0.9", [0.16, 0.75, 0.09]),
        ("rollout = 0", [1 / 3] * 3),
        ("guard.max_share = { b = 0.6 }", [0.2, 0.6, 0.2]),
        ("guard.min_share = { a = 0.55 }", [0.55, 0.4, 0.05]),
    ],
)
def test_weights_are_what_servers_really_play(seen, keys, expected):
    assert expected == weights(split(keys))


def test_orders_act_on_the_weights_at_once_and_outlast_a_crash(seen):
    driver = split('baseline = "a"')
    driver.command("pause", arm="b")
    assert weights(driver) == [0.5, 0, 0.5]
    driver.command("rollout", share=0.5)
    assert weights(driver) == [0.75, 0, 0.25]
    driver.command("pin", arm="c", seconds=5)
    assert (weights(driver), driver.last["reason"]) == ([0, 0, 1], "pinned")
    driver.crash()
    driver.wait(5)
    driver.command("resume", arm="b")
    assert weights(driver) == [0.55, 0.4, 0.05]
    assert driver.summary()["rollout"] == 0.5
    driver.crash(arms('baseline = "a"\nrollout = 0', policy="split"))
    assert weights(driver) == [1, 0, 0]


def test_rollout_is_refused_where_it_means_nothing():
    assert "publishes weights" in Driver(arms()).command("rollout", share=0.5)
    assert "needs a `share`" in split().command("rollout")
    for keys in "rollout = 0.5", 'baseline = "a"', 'context = { size = "number" }':
        with pytest.raises(ConfigError, match='policy = "split"'):
            Driver(arms(keys))
    for keys, fault in ('baseline = "z"', "not an arm"), ("baseline = { a = 0.5 }", "add up to"):
        with pytest.raises(ConfigError, match=fault):
            split(keys)


@settings(derandomize=True, deadline=None, database=None)
@given(st.integers(0, 2**32))
def test_guards_hold_for_any_wish(seed):
    rng, names = random.Random(seed), list("abcdefg")
    proposal = {arm: rng.choice([0, 1e-6, rng.random()]) for arm in names}
    least = {arm: rng.choice([0, 0.14 * rng.random()]) for arm in names}
    most = {arm: rng.uniform(0.15, 0.4) for arm in names}
    found = allocation.within(
        GuardSpec(least, most), lambda some: allocation.scaled(proposal, some), names
    )
    assert sum(found.values()) == pytest.approx(1)
    assert all(least[arm] - 1e-9 <= found[arm] <= most[arm] + 1e-9 for arm in names)


def test_what_a_capped_leader_leaves_goes_to_the_next_best_and_not_to_the_probes():
    def proposal(some):
        return {arm: 1 - 0.01 * (len(some) - 1) if arm == min(some) else 0.01 for arm in some}

    found = allocation.within(GuardSpec(max_share={"a": 0.5}), proposal, ["a", "b", "dead"])
    assert found["dead"] < 0.02


def test_rewards_and_tallies_of_any_arm_reach_the_policy_folded(seen):
    driver = split("reward = { min = 0, max = 10, goal = 'minimize' }")
    driver.send(
        "reward",
        {"step": 1, "arm": "a", "reward": 2},
        {"step": "1", "arm": "a", "count": 3.0, "sum": 6, "sum_of_squares": 12},
        {"step": 1, "arm": "b", "reward": 10, "probability": 0.3},
        {"arm": "c", "count": 0, "sum": 1},
    )
    driver.wait(1)
    found = [(t.arm, t.count, t.total, t.squares, t.probability) for t in seen]
    expected = [("a", 4, 3.2, 2.56, 0.1), ("b", 1, 0, 0, 0.3), ("c", 0, -0.1, 0.9**2 - 1, 0.1)]
    assert found == [pytest.approx(each) for each in expected]
    assert (driver.summary()["rewards"], driver.summary()["mean_reward"]) == (5, 19 / 5)


@pytest.mark.parametrize(
    ("table", "name"),
    [
        ("reward = { min = 0, max = 10 }", None),
        ("reward = { min = 0, max = 10, goal = 'minimize' }", None),
        ("reward = { min = 0, max = 10 }\nmetrics.cost = {}", None),
        ("minimize = '3 * paid'", "paid"),
    ],
)
def test_a_tally_of_amendments_with_its_squares_teaches_what_they_would_singly(seen, table, name):
    def tally(count, total, squares=None):
        if name is None:
            return {"arm": "a", "count": count, "sum": total, "sum_of_squares": squares}
        sums = {"metrics": {name: total}, "metric_squares": squares and {name: squares}}
        return {"arm": "a", "count": count} | sums

    def taught(*amendments):
        seen.clear()
        driver = split(table)
        driver.send("reward", tally(50, 0), *amendments)
        driver.wait(1)
        evidence = driver.ledger.roster.active["e"].split.evidence
        assert not driver.rejections
        return sum(t.total for t in seen), sum(t.squares for t in seen), evidence.low, evidence.high

    assert taught(tally(0, 8, 16)) == pytest.approx(taught(*[tally(0, 2)] * 4))
    assert taught(tally(0, 8, 16)) != pytest.approx(taught(tally(0, 8)))
    assert taught(tally(0, 8, -1)) == taught(tally(0, 8))


def test_a_late_reward_teaches_with_its_age(seen):
    driver = split()
    for _ in range(100):
        driver.wait(1)
    driver.reward(1, step=99, arm="a")
    driver.reward(1, step=1, arm="b")
    driver.send("reward", {"reward": 1, "arm": "c"}, time=driver.now - 60_000)
    driver.wait(1)
    assert [(t.age, t.probability) for t in seen] == [
        (2, 0.1),
        (100, None),
        (pytest.approx(60, abs=1), None),
    ]
    assert (driver.summary()["rewards"], driver.summary()["late"]) == (3, 0)


def test_a_reward_that_names_no_arm_is_for_the_one_that_was_drawn(seen):
    driver = split()
    driver.reward(1, step=1)
    assert driver.summary()["arms"][driver.last["arm"]]["rewards"] == 1


def test_traffic_that_ignores_the_weights_gets_its_real_shares(seen):
    driver = split()
    for counts in (100, 800, 100), (500, 100, 400):
        driver.send(
            "reward",
            *({"arm": a, "count": n, "sum": 1} for a, n in zip("abc", counts, strict=True)),
        )
        driver.wait(1)
    assert [t.probability for t in seen] == pytest.approx([0.1, 0.8, 0.1, 0.5, 0.1, 0.4])


def test_eligible_arms_narrow_the_probability(seen):
    driver = split()
    driver.reward(1, arm="a", eligible=["c", "a", "removed"])
    driver.wait(1)
    assert (seen[0].probability, seen[0].eligible) == (0.5, ("a", "c"))


@pytest.mark.parametrize(
    ("fields", "cause", "words"),
    [
        ({"count": 10, "sum": 11}, "impossible", "cannot have a `sum` of 11"),
        ({"count": 10, "sum": -1}, "impossible", "cannot have a `sum`"),
        ({"count": 10, "sum": 5, "sum_of_squares": 6}, "impossible", "`sum_of_squares`"),
        ({"count": 10, "sum": 5, "sum_of_squares": 2}, "impossible", "`sum_of_squares`"),
        ({"count": 0, "sum": 1e9}, "impossible", "more than"),
        ({"count": -1, "sum": 0}, "invalid", "count"),
        ({"count": 1.5, "sum": 0}, "invalid", "count"),
        ({"count": 3}, "invalid", "`sum`"),
        ({"reward": 1, "probability": 0}, "impossible", "`probability`"),
        ({"reward": 1, "probability": 1.2}, "impossible", "`probability`"),
        ({"reward": 1, "probability": "high"}, "invalid", "probability"),
        ({"reward": 1, "eligible": ["b"]}, "impossible", "`eligible`"),
        ({"reward": 1, "context": {"size": "big"}}, "invalid", "context.size"),
        ({"reward": 2}, "out_of_range", "outside"),
        ({"reward": 1, "arm": "z"}, "unknown_arm", "'z'"),
        ({"reward": 1, "step": 2}, "future_step", "step 2"),
    ],
)
def test_what_cannot_be_is_rejected_with_its_cause_and_changes_nothing(fields, cause, words):
    driver = split('context = { size = "number" }')
    before = driver.summary()
    driver.send("reward", {"arm": "a", "id": "x"} | fields)
    assert (driver.rejections[0].cause, words in driver.rejections[0].message) == (cause, True)
    assert driver.summary() == before


def test_steps_of_one_arm_ignore_the_fields_of_split_steps_but_check_their_types():
    driver = Driver(arms())
    driver.reward(1, step=1.0, probability=7, context={"a": []}, eligible=["z"])
    assert (driver.rejections, driver.summary()["rewards"]) == ([], 1)
    driver.send("reward", {"arm": "a", "count": 2, "sum": 1}, {"reward": 1, "probability": "high"})
    assert "split" in driver.rejections[0].message
    assert "probability" in driver.rejections[1].message


def test_a_tally_with_an_id_counts_once():
    driver = split()
    driver.send("reward", *[{"arm": "a", "count": 7, "sum": 1, "id": "batch-1"}] * 2)
    assert (driver.summary()["rewards"], driver.summary()["duplicates"]) == (7, 7)


def test_a_jump_ends_a_timed_step_early_even_after_many_good_results(seen):
    driver = split("step = { seconds = 60 }")
    driver.send("reward", {"arm": "b", "count": 5000, "sum": 4900})
    driver.wait(30)
    assert driver.last["step"] == 1
    driver.send("reward", *[{"arm": "b", "reward": 0}] * 5)
    assert driver.last["step"] == 2


def test_counted_steps_count_trials_whichever_step_they_name(seen):
    driver = split("step = { rewards = 100 }")
    for _ in range(5):
        driver.send("reward", {"step": 1, "arm": "a", "count": 50, "sum": 1})
    assert driver.last["step"] == 3


def test_requests_get_a_draw_of_their_own_and_silence_can_count(seen):
    driver = split("step = { on_request = true, grace_seconds = 2 }\nreward = { missing = 0 }")
    answers = [driver.request(number, eligible=["a", "c"]) for number in range(3)]
    assert {(each["arm"] in "ac", each["probability"]) for each in answers} == {(True, 0.5)}
    driver.send("reward", {"request_id": "0", "discard": True})
    driver.wait(1.5)
    driver.reward(1, request_id="2")
    driver.wait(1)
    driver.request("next")
    assert sorted((t.total, t.arm, t.probability, t.eligible) for t in seen) == [
        (0, answers[1]["arm"], 0.5, ("a", "c")),
        (1, answers[2]["arm"], 0.5, ("a", "c")),
    ]
    assert (driver.summary()["discarded"], driver.summary()["missing"]) == (1, 1)


def test_arms_come_and_go_with_results_pending():
    driver = split()
    driver.send("reward", *({"arm": arm, "count": 10, "sum": 5} for arm in "abc"))
    driver.crash(arms(names=["d", "b", "a"], policy="split"))
    assert list(driver.last["weights"]) == ["d", "b", "a"]
    assert driver.pulls() == {"d": 0, "b": 10, "a": 10}


def test_shadow_mode_says_what_a_rollout_would_have_earned():
    driver, rng = (
        split("rollout = 0\nreward = { min = 0, max = 100, goal = 'minimize' }"),
        random.Random(0),
    )
    for _ in range(400):
        costs = {arm: cost + rng.gauss(0, 1) for arm, cost in zip("abc", (20, 50, 80), strict=True)}
        driver.send("reward", *({"arm": a, "count": 30, "sum": 30 * c} for a, c in costs.items()))
        driver.wait(1)
    summary = driver.summary()
    assert summary["gain"]["low"] <= 1e-9 and summary["gain"]["high"] >= -1e-9
    assert 20 < summary["projected_gain"]["low"] < summary["projected_gain"]["high"] < 35


def test_an_arm_played_without_a_request_does_not_answer_another_request(seen):
    driver = split("step.on_request = true")
    asked = driver.request("r1")
    driver.reward(0, arm="a")
    driver.reward(1, step=asked["step"])
    assert (driver.summary()["rewards"], driver.summary()["late"]) == (2, 0)


def test_arms_whose_names_would_overflow_a_decision_are_refused():
    with pytest.raises(ConfigError, match="bytes in all"):
        Driver(arms(names=[f"{number:0200}" for number in range(300)], policy="split"))


def calls_of_a_step(monkeypatch, count):
    names, kind = [f"arm {number}" for number in range(count)], policy_class("split")
    even = Split(dict.fromkeys(names, 1 / count), dict.fromkeys(names, 0.5))
    for method, answer in ("observe", None), ("advance", None), ("jumped", False), ("split", even):
        monkeypatch.setattr(kind, method, lambda *_, answer=answer: answer)
    driver, calls = Driver(arms(names=names, policy="split")), []
    sys.setprofile(lambda *_: calls.append(None))
    try:
        driver.send("reward", *({"arm": name, "count": 9, "sum": 4} for name in names))
        driver.wait(1)
    finally:
        sys.setprofile(None)
    assert driver.last["step"] == 2
    return len(calls)


def test_the_work_of_a_step_grows_no_faster_than_its_arms(monkeypatch):
    assert calls_of_a_step(monkeypatch, 400) < 4.4 * calls_of_a_step(monkeypatch, 100)


def test_steps_without_trials_store_no_gain_and_a_crash_changes_none_of_their_draws(seen):
    steady, crashing = split(), split()
    for driver in steady, crashing:
        driver.send("reward", {"arm": "a", "count": 90, "sum": 40})
        driver.wait(1)
    with_trials = len(steady.journal[-1].value)
    for _ in range(30):
        steady.wait(1)
        crashing.wait(1)
        assert len(steady.journal[-1].value) < with_trials - 500
        crashing.crash()
    assert crashing.decisions == steady.decisions
    assert crashing.summary()["gain"] == steady.summary()["gain"]


def test_trials_that_format_2_left_pending_are_kept():
    stored = [[[7, "a", 0.25, ["a", "b"], {"shop": "x"}, 4, 3.0, 2.5]], {"a": [4, 3.0]}, False]
    pending = msgpack.decode(msgpack.encode(stored), type=Pending)
    expected = [Trials("a", 4, 3.0, 2.5, 0.25, 0.0, ("a", "b"), {"shop": "x"}, step=7)]
    assert msgpack.decode(msgpack.encode(pending), type=Pending).take() == expected
