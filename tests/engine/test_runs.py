"""Rewards that are applied in runs leave the state that they would leave one by one."""

import json
import math
import random

import msgspec
import pytest

from stream_agent.engine.experiment import Experiment
from stream_agent.engine.one_arm.experiment import OneArmExperiment
from stream_agent.engine.split.experiment import SplitExperiment
from stream_agent.ingest.wire.output import Output
from stream_agent.ingest.wire.rewards import RewardBatch
from stream_agent.protocol.records import SENDER_HEADER, PlainRecord
from tests.support.driver import Driver, arms

TABLES = {
    "timed split": arms("remember_ids = 100", policy="split", table="e*"),
    "counted split": arms("step.rewards = 150", policy="split", table="e*"),
    "split in other units": arms(
        'reward = { min = -1, max = 3, goal = "minimize", out_of_range = "clip" }',
        policy="split",
        table="e*",
    ),
    "timed, one arm": arms("step.seconds = 1\nreward.missing = 0", table="e*"),
    "counted, one arm": arms("step = { rewards = 90, grace_seconds = 2 }", table="e*"),
}
ODDITIES = [
    {"reward": 7},
    {"reward": "0.5"},
    {"reward": None},
    {"reward": None, "count": 40, "sum": 10},
    {"discard": True},
    {"arm": "nobody"},
    {"arm": {"x": 1}},
    {"arm": None},
    {"step": 10**6},
    {"step": "1"},
    {"probability": 0},
    {"probability": "high"},
    {"eligible": []},
    {"experiment": "unknown"},
    {"request_id": "r"},
    {"note": [{"é": 1}]},
    {"note": json.loads("[" * 64 + "]" * 64)},
]
ODD_HEADERS = [
    [("trace", b"s0 1")],
    [(SENDER_HEADER, None)],
    [(SENDER_HEADER, b"s0 1\ns0 99999999")],
    [(SENDER_HEADER, b"s0 1"), ("trace", b"x" * 300_000)],
]


def batch(rng, driver, sent):
    """Mostly what clients send. Some batches have late rewards or retries, and some odd records."""
    odd, late, by_time = rng.choice([0, 0, 0.02]), rng.choice([0, 0.2]), rng.choice([0, 0.5])
    retried, numbered = rng.choice([0, 0, 0.1]), rng.choice([0, 0.5, 1, 1])
    newest = {d["experiment"]: d for d in driver.decisions}
    for _ in range(rng.randrange(1, 300)):
        name = rng.choice(["e1", "e2"])
        decision = newest.get(name, {"step": 1, "arm": "a"})
        fields = {"experiment": name, "reward": rng.choice([0, 1, True, rng.randrange(64) / 64])}
        fields |= {"step": decision["step"], "arm": decision["arm"]}
        time = driver.now - (rng.randrange(40_000) if rng.random() < late else 0)
        if "weights" in decision:
            fields |= {"arm": rng.choice("abc"), "probability": rng.choice([None, 0.25, 0.5])}
            fields["eligible"] = rng.choice([None, None, ["a", "b", "c"], [fields["arm"], "a"]])
        if rng.random() < late:
            fields["step"] = rng.randint(1, decision["step"])
        if rng.random() < by_time:
            del fields["step"]
        fields["id"] = rng.choice([None, rng.randrange(400), f"id-{rng.randrange(10**6)}"])
        value = json.dumps(fields | (rng.choice(ODDITIES) if rng.random() < odd else {})).encode()
        number = len(sent) - (rng.randrange(3) if rng.random() < retried else 0)
        headers = [(SENDER_HEADER, b"s%d %d" % (rng.randrange(2), number))]
        headers = rng.choice(ODD_HEADERS) if rng.random() < odd else headers
        headers = headers if rng.random() < numbered else ()
        value = value[:-1] if rng.random() < odd else value
        sent.append(PlainRecord("r", 0, len(sent), time, None, value, headers))
        yield sent[-1]


def outcome(table, seed):
    rng, driver, sent, counts = random.Random(seed), Driver(table), [], []
    for _ in range(12):
        driver.now += rng.choice([0, 300, 1100])
        out = Output(driver.now)
        driver.processor.process("reward", list(batch(rng, driver, sent)), out)
        driver.processor.finish(driver.now, out)
        driver.commit(out)
        counts.append({key: count for key, count in sorted(out.counts.items()) if count})
    roster = driver.recovered().roster
    return {
        "counts": counts,
        "decisions": driver.decisions,
        "rejections": sorted((r.record.offset, r.cause, r.message) for r in driver.rejections),
        "senders": sorted(roster.senders.newest.items()),
        "stored": {
            name: msgspec.to_builtins(each.image(each.learner.image()))
            for name, each in sorted(roster.active.items())
        },
    }


def leaves(value):
    if isinstance(value, dict):
        value = sorted(value.items())
    if isinstance(value, list | tuple):
        return [leaf for each in value for leaf in leaves(each)]
    return [value]


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("table", TABLES.values(), ids=TABLES)
def test_runs_and_single_rewards_give_the_same_state(table, seed, monkeypatch):
    """The rewards are multiples of 1/64, so their sums do not depend on the order of adding."""
    taken = []
    for kind in OneArmExperiment, SplitExperiment:

        def noting(self, *arguments, real=kind.reward_run):
            taken.append(real(self, *arguments))
            return taken[-1]

        monkeypatch.setattr(kind, "reward_run", noting)
    joined = []

    def noting_blocks(self, block, real=RewardBatch._join_runs):
        joined.append(real(self, block))
        return joined[-1]

    monkeypatch.setattr(RewardBatch, "_join_runs", noting_blocks)
    monkeypatch.setattr("stream_agent.ingest.wire.rewards._BLOCK", 20)
    in_runs = outcome(table, seed)
    assert any(taken)
    assert any(joined)

    monkeypatch.setattr(Experiment, "room_for_a_run", lambda _: 0)
    taken.clear()
    one_by_one = outcome(table, seed)
    assert not taken
    for part, expected in one_by_one.items():
        for found, wanted in zip(leaves(in_runs[part]), leaves(expected), strict=True):
            assert found == wanted or math.isclose(found, wanted, rel_tol=1e-12), part


def test_a_bad_record_in_a_run_is_rejected_alone():
    driver = Driver(arms(policy="split"))
    good = {"arm": "a", "reward": 1}
    driver.send("reward", *[good] * 50, good | {"reward": 2}, b"{", good | {"arm": "z"}, good)
    causes = {each.record.offset: each.cause for each in driver.rejections}
    assert causes == {50: "out_of_range", 51: "malformed", 52: "unknown_arm"}
    assert driver.summary()["rewards"] == 51
