"""State that one release wrote, read by another whose policies, rules or keys differ."""

import random

import msgspec
import pytest

from stream_agent.engine.events import Outcome
from stream_agent.engine.spec import StepSpec
from stream_agent.errors import ConfigError, StateError
from stream_agent.policies.registry import policy_class
from stream_agent.store import stored_spec, values
from tests.support.driver import ARM_POLICIES, BOX_POLICIES, Driver, any_policy, arms

COUNTS = ["step", "playing", "rewards", "mean_reward", "late", "duplicates", "decisions"]


@pytest.fixture
def long_tail(monkeypatch):
    """No snapshot of a policy takes the place of its lessons, so a recovery teaches them all."""
    monkeypatch.setattr("stream_agent.engine.host.learner._SNAPSHOT_PER_LESSON_BYTES", 0)


def counts(summary):
    by_arm = {name: (a["decisions"], a["rewards"]) for name, a in summary.get("arms", {}).items()}
    return [summary[key] for key in COUNTS], by_arm


def pulls(summary):
    if "arms" in summary:
        return {name: arm["pulls"] for name, arm in summary["arms"].items()}
    return sum(leaf["pulls"] for leaf in summary["leaves"])


def choose_otherwise(monkeypatch, policy):
    """A release that spends an extra choice before each free one, and so goes another way."""
    kind = policy_class(policy)
    choose = kind.choose

    def later(self, eligible=None):
        if eligible is None:
            choose(self, {"c"} if policy in ARM_POLICIES else None)
        return choose(self, eligible)

    monkeypatch.setattr(kind, "choose", later)


@pytest.mark.usefixtures("long_tail")
@pytest.mark.parametrize("policy", ARM_POLICIES + BOX_POLICIES)
def test_a_policy_that_chooses_otherwise_changes_no_count_and_learns_every_reward(
    policy, monkeypatch
):
    driver, draw = Driver(any_policy(policy)), random.Random(1).random
    driver.play(300, lambda arm: draw() * (0.5 if arm == "b" else 1))
    before, published = driver.summary(), list(driver.decisions)

    choose_otherwise(monkeypatch, policy)
    out = driver.crash()

    after = driver.summary()
    assert (counts(after), driver.decisions) == (counts(before), published)
    # The paper's tree empties a cell when it splits it, and this one splits at other times.
    assert pulls(after) == pulls(before) or (policy == "hct" and pulls(after) > 0)
    assert out.counts[Outcome.DIFFERED] > 0
    assert "'e' would not make" in str(driver.incidents[0])
    assert driver.crash().counts[Outcome.DIFFERED] == 0


@pytest.mark.usefixtures("long_tail")
def test_open_requests_come_back_unchanged_and_teach_the_arm_that_was_played(monkeypatch):
    driver = Driver(arms("step = { on_request = true }"))
    answers = [driver.request(number) for number in range(60)]

    choose_otherwise(monkeypatch, "remix-auto")
    driver.crash()
    driver.crash()

    assert [driver.request(number) for number in range(60)] == answers
    for answer in answers:
        driver.reward(1, step=answer["step"])
    assert driver.pulls() == {arm: [a["arm"] for a in answers].count(arm) for arm in "abc"}


def test_a_release_that_ends_steps_otherwise_gives_back_the_same_state(monkeypatch):
    driver = Driver(arms())
    for step in range(1, 30):
        driver.reward(1, step=step, id=str(step))
    driver.command("pin", arm="c")
    before = driver.summary()
    monkeypatch.setattr(StepSpec, "quota", property(lambda _: 5))
    driver.crash()
    assert driver.summary() == before


def write_specs_with(monkeypatch, change):
    def store(spec, version):
        stored = stored_spec.store_spec(spec, version)
        table = msgspec.msgpack.decode(stored.table)
        change(table)
        return msgspec.structs.replace(stored, table=msgspec.msgpack.encode(table))

    monkeypatch.setattr(values, "store_spec", store)


def test_keys_from_a_newer_release_are_passed_over(monkeypatch):
    def add_keys(table):
        table["colour"] = table["step"]["jitter"] = table["parameters"]["x"]["unit"] = "new"

    write_specs_with(monkeypatch, add_keys)
    driver = Driver(any_policy("hct"))
    driver.play(20, lambda _: 1)
    before = driver.summary()
    driver.crash()
    assert driver.summary() == before


def test_a_value_from_a_newer_release_is_not_called_damage(monkeypatch):
    write_specs_with(monkeypatch, lambda table: table["reward"].update(goal="target"))
    with pytest.raises(StateError, match=r"from a newer release.*run that release"):
        Driver(arms()).crash()


@pytest.mark.parametrize("steps", ["", "step = { seconds = 5, grace_seconds = 5 }\n"])
def test_a_table_with_no_policy_keeps_the_stored_one_and_its_kind_of_step(steps):
    table = f'[experiments."*"]\narms = ["a", "b"]\n{steps}'
    driver = Driver(table + 'policy = "remix-auto"')
    driver.reward(1, step=1)
    driver.play(20, lambda _: 1)
    before, spec = driver.summary(), driver.ledger.roster.active["e"].spec

    driver.crash(table + "remember_ids = 500")
    driver.reward(1, experiment="new")
    driver.crash()

    assert (driver.summary()["policy"], driver.summary("new")["policy"]) == ("remix-auto", "split")
    assert pulls(driver.summary()) == pulls(before)
    assert driver.ledger.roster.active["e"].spec.step == spec.step
    driver.crash(table + "revision = 2")
    assert driver.summary()["policy"] == "split"


def test_a_stored_policy_that_cannot_honour_its_table_is_refused():
    driver = Driver(arms())
    with pytest.raises(ConfigError, match=r"keeps the policy remix-auto.*`rollout`.*revision = 2"):
        driver.crash('[experiments.e]\narms = ["a", "b", "c"]\nrollout = 0')


def test_a_policys_state_from_a_newer_release_is_kept_for_it(monkeypatch):
    kind = policy_class("remix-auto")
    monkeypatch.setattr(kind, "state_version", 99)
    driver = Driver(arms())
    driver.play(20, lambda _: 1)

    with monkeypatch.context() as older:
        older.setattr(kind, "state_version", 98)
        driver.crash()
        assert "from a newer release" in driver.summary()["set_aside"]
        driver.play(5, lambda _: 1)
    driver.crash()

    assert (driver.summary()["set_aside"], sum(driver.pulls().values())) == (None, 25)
