"""What any release stored opens, whole, in this one."""

import msgspec
import pytest

from stream_agent.engine.host import lessons
from stream_agent.ingest.wire.bundles import unpack
from stream_agent.protocol.records import PlainRecord
from stream_agent.store.envelope import FORMAT_VERSION
from tests.store.record_fixture import FIXTURES, Fixture, summaries
from tests.support.driver import Driver

FACTS = ["policy", "step", "playing", "rewards", "mean_reward", "late", "pin", "paused"]


@pytest.fixture(params=range(1, FORMAT_VERSION + 1))
def stored(request):
    content = (FIXTURES / f"format-{request.param}.msgpack").read_bytes()
    return msgspec.msgpack.decode(content, type=Fixture)


def facts(all_summaries):
    return {name: [each[fact] for fact in FACTS] for name, each in all_summaries.items()}


def learned(all_summaries):
    """The pulls and the mean of each arm. A tree may cut its cells anew, so it gives its total."""
    found = {}
    for name, summary in all_summaries.items():
        found[name] = sum(leaf["pulls"] for leaf in summary.get("leaves", ()))
        for arm, estimate in summary.get("arms", {}).items():
            found[name, arm, "pulls"], found[name, arm, "mean"] = (
                estimate["pulls"],
                estimate["mean"],
            )
    return found


def has_learned(driver, expected):
    return learned(summaries(driver)) == pytest.approx(learned(expected), abs=0.05)


def test_snapshots_open_with_all_that_was_learned(stored):
    journal = stored.journal[: stored.journal_at_snapshots]
    driver = Driver(stored.config, stored.snapshots_only, journal)
    assert facts(summaries(driver)) == facts(stored.summaries_at_snapshots)
    assert has_learned(driver, stored.summaries_at_snapshots)
    roster = driver.ledger.roster
    assert (list(roster.retired), roster.expired) == (["retired"], {"idle.gone": 2})


def test_the_journals_tail_is_counted_and_learned_and_every_experiment_goes_on(stored):
    driver = Driver(stored.config, stored.snapshots_only, stored.journal)
    driver.crash()
    assert facts(summaries(driver)) == facts(stored.summaries_at_end)
    assert has_learned(driver, stored.summaries_at_end)
    assert driver.decisions == []
    for name, before in stored.summaries_at_end.items():
        newest = {"experiment": name, "step": before["step"], "arm": before["playing"]}
        if join := before.get("join"):
            user = (driver.now - 250) // 250
            driver.send("reward", {"experiment": name, "key": user, "metrics": {"revenue": 1}})
            assert driver.summary(name)["join"]["open"] == join["open"] > 0
            assert driver.summary(name)["join"]["matched"] == join["matched"] + 1
            continue
        driver.reward(1, id=f"{driver.now - 250}", **newest)
        driver.reward(1, id="new", **newest)
        after = driver.summary(name)
        assert after["rewards"] == before["rewards"] + 1
        assert after["duplicates"] == before["duplicates"] + 1
    assert driver.request("r5", experiment="asked")["step"] == 6


def test_means_and_gains_open_as_they_were_stored_and_go_on(stored):
    """Format 1 had no experiment that splits its traffic."""
    driver = Driver(stored.config, stored.snapshots_only, stored.journal)
    for _ in "migrated", "stored again":
        for name, before in stored.summaries_at_end.items():
            after = driver.summary(name)
            assert after["alarms"] == [] and after["answer"]
            for key in {"gain", "projected_gain"} & before.keys() if "weights" in before else ():
                assert after[key]["mean"] == pytest.approx(before[key]["mean"], abs=0.005)
                assert after[key]["low"] < before[key]["mean"] < after[key]["high"]
            for arm, estimate in before["arms"].items() if name == "split" else ():
                assert after["arms"][arm]["mean"] == pytest.approx(estimate["mean"], abs=0.005)
        driver.crash()


def test_learning_that_is_lost_does_not_pass(stored, monkeypatch):
    monkeypatch.setattr(lessons, "_learn", lambda policy, choice, *_: policy.abandon(choice))
    driver = Driver(stored.config, stored.snapshots_only, stored.journal)
    assert facts(summaries(driver)) == facts(stored.summaries_at_end)
    assert not has_learned(driver, stored.summaries_at_end)


def test_a_forwarded_record_opens(stored):
    (record,) = unpack(PlainRecord("forwarded", 0, 0, 0, None, stored.forwarded)).records
    assert record == PlainRecord("t", 1, 2, 3, b"k", b"v", [("h", b"1")])
