import random

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec.structs import replace

from stream_agent.engine.host.learner import PolicyState
from stream_agent.errors import StateError
from stream_agent.store.envelope import encode
from tests.support.driver import ARM_POLICIES, BOX_POLICIES, Driver, any_policy, arms, box

MIXED = (
    arms("guard = { min_share = 0.1 }", table="counted")
    + arms("step = { seconds = 2 }\nreward = { missing = 0 }", table="timed", policy="tracker")
    + arms("step = { on_request = true, grace_seconds = 5, max_open = 4 }", table="asked")
    + arms("idle_seconds = 6", table="p.*", policy="remix-ucb")
    + arms("rollout = 0.8\nguard = { max_share = 0.6 }", table="split", policy="split")
    + arms("new_arms = true\narm_idle_seconds = 8", table="open", policy="split")
    + box("step = { rewards = 2, grace_seconds = 3 }\nguard = { min_seconds = 1 }")
)
NAMES = ["counted", "timed", "asked", "p.1", "p.2", "split", "open", "open", "e"]


@pytest.mark.parametrize("policy", ARM_POLICIES + BOX_POLICIES)
def test_a_restore_at_step_500_of_1000_changes_no_decision(policy):
    def decisions(restore):
        driver, draw = Driver(any_policy(policy)), random.Random(1).random
        driver.play(500, lambda _: draw())
        if restore:
            driver.crash()  # From the journal.
            driver.crash()  # From the snapshot that the first recovery wrote.
        driver.play(500, lambda _: draw())
        return driver.decisions

    assert decisions(restore=True) == decisions(restore=False)


def act(driver, rng):
    name = rng.choice(NAMES)
    steps = [each["step"] for each in driver.decisions if each["experiment"] == name] or [1]
    roll = rng.random()
    if roll < 0.55:
        fields = rng.choice([{}, {"step": rng.choice(steps[-3:])}, {"arm": "a"}])
        if name == "open":
            fields = {"arm": (arm := rng.choice("abcxyz")), "eligible": [arm, rng.choice("abcxyz")]}
        driver.reward(rng.random(), experiment=name, id=str(rng.randrange(80)), **fields)
    elif roll < 0.7:
        driver.request(rng.randrange(30), experiment="asked")
    elif roll < 0.78:
        action = rng.choice(["pin", "unpin", "pause", "resume", "reset", "add"])
        expiry = {"seconds": 3} if action in ("pin", "pause") else {}
        driver.command(action, experiment=name, arm=rng.choice("abcx"), **expiry)
    else:
        driver.wait(rng.choice([0.3, 1, 4]))


@settings(derandomize=True, deadline=None, max_examples=30, database=None)
@given(st.integers(0, 2**32), st.sets(st.integers(0, 199), min_size=1, max_size=6))
@pytest.mark.slow
def test_a_crash_at_any_point_changes_no_decision(seed, crashes):
    def run(crashes):
        driver, rng = Driver(MIXED), random.Random(seed)
        for moment in range(200):
            act(driver, rng)
            if moment in crashes:
                driver.crash()
        decisions = sorted(driver.decisions, key=lambda each: each["experiment"])
        return decisions, {name: driver.summary(name) for name in driver.ledger.roster.active}

    assert run(crashes) == run(set())


@settings(derandomize=True, deadline=None, max_examples=8, database=None)
@given(st.integers(0, 2**32))
def test_what_is_stored_equals_what_is_in_memory_after_every_commit(seed):
    def content(ledger):
        experiments = ledger.roster.active.items()
        images = {
            name: (encode(e.image(PolicyState())), e.policy.snapshot()) for name, e in experiments
        }
        return images, ledger.roster.expired

    driver, rng = Driver(MIXED), random.Random(seed)
    for _ in range(60):
        act(driver, rng)
        assert content(driver.recovered()) == content(driver.ledger)


def test_snapshots_let_the_journal_be_trimmed():
    driver = Driver(arms())
    for _ in range(30):
        driver.play(5, lambda _: 1)
        driver.wait(1)
    before = driver.summary()
    assert driver.ledger.replay_offset > 100
    driver.journal = [
        replace(record, value=None) if record.offset < driver.ledger.replay_offset else record
        for record in driver.journal
    ]
    driver.crash()
    assert driver.summary() == before


def test_whole_numbers_stay_whole_across_a_restart():
    table = "[experiments.e]\nparameters.n = { min = 1, max = 64, step = 1 }\n"
    driver = Driver(table + "step = { on_request = true }")
    driver.request("before")
    assert "whole numbers" in driver.command("pin", arm={"n": 7.5})
    driver.command("pin", arm={"n": 32.0})
    for request in ("before", "after"):
        driver.crash()
        driver.request(request)
    assert {type(each[key]["n"]) for each in driver.decisions for key in ("arm", "best")} == {int}


def flip(value, at):
    return value[:at] + bytes([value[at] ^ 2]) + value[at + 1 :]


SNAPSHOT = b"0 experiment e"


@pytest.mark.parametrize(
    ("harm", "message"),
    [
        (lambda d: d.state.update({SNAPSHOT: flip(d.state[SNAPSHOT], 40)}), "'e'.*checksum"),
        (lambda d: d.state.update({SNAPSHOT: flip(d.state[SNAPSHOT], 4)}), "newer release"),
        (lambda d: d.state.update({SNAPSHOT: d.state[SNAPSHOT][:-1]}), "length"),
        (lambda d: d.state.update({SNAPSHOT: b"{}"}), "header"),
        (lambda d: d.state.pop(SNAPSHOT), "0 snapshots, not 1"),
        (lambda d: d.state.pop(b"0 checkpoint"), "checkpoint.*missing"),
        (lambda d: d.state.clear(), "empty, but the journal is not"),
        (lambda d: d.journal.pop(2), "entry 3 is missing"),
        (lambda d: d.journal.clear(), "entry 1 is missing"),
    ],
)
def test_damaged_or_newer_state_is_refused(harm, message):
    driver = Driver(arms())
    driver.play(5, lambda _: 1)
    harm(driver)
    with pytest.raises(StateError, match=message):
        driver.crash()


def test_a_lost_patch_is_damage():
    driver = Driver(arms("step = { on_request = true }"))
    driver.send("request", *({"request_id": number} for number in range(500)))
    for number in range(500, 503):
        driver.request(number)
        driver.wait(6)
    del driver.state[b"0 patch 0 experiment e"]
    with pytest.raises(StateError, match="0 patches, not 2"):
        driver.crash()


ASKED = arms("step = { on_request = true, grace_seconds = 1000 }")


def states_as_time_passes():
    """The state topic after each of many checkpoints, in which patches and snapshots take turns."""
    driver = Driver(ASKED)
    driver.send("request", *({"request_id": number} for number in range(20)))
    for number in range(40):
        driver.request(20 + number)
        driver.reward(1, request_id=19 + number)
        driver.wait(6)
        yield driver


def test_patches_whose_tombstones_a_replica_has_missed_are_passed_over():
    ever, stale = {}, 0
    for driver in states_as_time_passes():
        ever |= driver.state
        stale += len(ever) > len(driver.state)
        whole = Driver(ASKED, driver.state, driver.journal)
        assert Driver(ASKED, ever, driver.journal).summary() == whole.summary()
    assert stale


def test_a_read_that_later_snapshots_overtook_is_damage_and_no_other_error():
    """It holds an old snapshot, and the patches of one that compaction took before it was read."""
    first, refused = None, 0
    for driver in states_as_time_passes():
        first = first or driver.state[SNAPSHOT]
        if driver.state[SNAPSHOT] != first and b"0 patch 0 experiment e" in driver.state:
            with pytest.raises(StateError, match="a change does not fit"):
                Driver(ASKED, driver.state | {SNAPSHOT: first}, driver.journal)
            refused += 1
    assert refused
