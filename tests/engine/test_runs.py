"""Rewards in packs and in runs leave the state that they would leave one by one."""

import itertools
import json
import math
import random

import msgspec
import pytest
from msgspec.structs import replace

from stream_agent.engine.one_arm.experiment import OneArmExperiment
from stream_agent.engine.recent_ids import RecentIds
from stream_agent.engine.split.experiment import SplitExperiment
from stream_agent.ingest.wire.decode import decode_sender
from stream_agent.ingest.wire.output import Output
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
    "context": arms('context = { os = "category", size = "number" }', policy="split", table="e*"),
    "new arms": arms("new_arms = true", policy="split", table="e*"),
    "a sum of metrics": arms(
        'maximize = "gain - 2 * cost + 1"\nconstraints = ["p90(cost) <= 0.5"]\n'
        'budgets = [{ metric = "cost", most = 900, per = "day" },'
        ' { arm = "a", most = 30, per = "second" }]',
        policy="split",
        table="e*",
    ),
    "a reward with metrics": arms(
        'reward = { min = -1, max = 3 }\nconstraints = ["cost <= 0.4"]\n'
        'context = { os = "category" }',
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
    {"request_id": "r"},
    {"expose": True, "key": "ann"},
    {"key": 7},
    {"kept": 1},
    {"reward": math.nan},
    {"context": {"os": [], "size": "large"}},
    {"metrics": {"cost": "dear"}},
    {"metrics": {"cost": None}},
    {"metrics": {"cost": 10**400}},
    {"metrics": {"colour": 1}},
    {"metrics": 3},
    {"reward": None, "count": 0, "metrics": {"gain": 1}},
    {"note": [{"é": 1}]},
    {"note": json.loads("[" * 64 + "]" * 64)},
]
ODD_HEADERS = [
    [("trace", b"s0 1")],
    [(SENDER_HEADER, None)],
    [(SENDER_HEADER, b"s0 1\ns0 99999999")],
    [(SENDER_HEADER, b"s0 1"), ("trace", b"x" * 300_000)],
]


def rewards_of(rng, driver, name, count, odd, late, by_time, is_whole):
    decision = {d["experiment"]: d for d in driver.decisions}.get(name, {"step": 1, "arm": "a"})
    goal = driver.config.experiments["e*"].goal
    for _ in range(count):
        fields = {"experiment": name, "reward": rng.choice([0, 1, True, rng.randrange(64) / 64])}
        fields |= {"step": decision["step"], "arm": decision["arm"]}
        if "weights" in decision:
            fields |= {"arm": rng.choice("abc"), "probability": rng.choice([None, 0.25, 0.5])}
            fields["eligible"] = rng.choice([None, None, ["a", "b", "c"], [fields["arm"], "a"]])
            fields["kept"] = rng.choice([None, None, True])
            fields["bucket"] = rng.choice([None, rng.randrange(4)])
            fields["context"] = rng.choice(
                [None, {"os": rng.choice("xy"), "size": rng.randrange(9)}]
            )
            if is_whole and not fields["context"]:
                fields["context"] = {"size": rng.random(), "os": rng.choice("xyz"), "other": 1}
        if goal:
            fields["metrics"] = {"cost": rng.choice([False, 1, rng.randrange(64) / 64])}
            if goal.is_sum and (gain := fields.pop("reward")) is not None and is_whole:
                fields["metrics"]["gain"] = gain
        if rng.random() < late:
            fields["step"] = rng.randint(1, decision["step"])
        if rng.random() < by_time:
            del fields["step"]
        fields["id"] = rng.choice([None, rng.randrange(400), f"id-{rng.randrange(10**6)}"])
        yield json.dumps(fields | (rng.choice(ODDITIES) if rng.random() < odd else {})).encode()


def batch(rng, driver, numbers):
    """Mostly what clients send, as each record's time, rewards and headers.

    Some batches have late rewards or retries, and some have odd records.
    """
    odd, late, by_time = rng.choice([0, 0, 0.02]), rng.choice([0, 0.2]), rng.choice([0, 0.5])
    retried, numbered = rng.choice([0, 0, 0.1]), rng.choice([0, 0.5, 1, 1])
    left, most, is_whole = rng.randrange(1, 300), rng.choice([1, 5, 100]), rng.random() < 0.7
    while left > 0:
        left -= (count := rng.randint(1, most))
        time = driver.now - (rng.randrange(40_000) if rng.random() < late else 0)
        name = rng.choice(["e1", "e2"])
        values = list(rewards_of(rng, driver, name, count, odd, late, by_time, is_whole))
        number = next(numbers) - (rng.randrange(3) if rng.random() < retried else 0)
        headers = [(SENDER_HEADER, b"s%d %d" % (rng.randrange(2), number))]
        if count == 1 and rng.random() < odd:
            values, headers = rng.choice(
                [([values[0][:-1]], headers), (values, rng.choice(ODD_HEADERS))]
            )
        yield time, values, headers if rng.random() < numbered else ()


def in_packs(driver, records, out):
    """Time runs out now and then, in the middle of a pack too."""
    rng, within = random.Random(len(records)), 0
    records = [
        PlainRecord("r", 0, n, time, None, b"[%s]" % b",".join(v) if len(v) > 1 else v[0], headers)
        for n, (time, v, headers) in enumerate(records)
    ]
    while records:
        taken, within = driver.processor.resume(
            "reward", records, within, out, lambda: rng.random() < 0.9
        )
        records = records[taken:]


def one_by_one(driver, records, out):
    senders = driver.ledger.roster.senders
    for offset, (time, values, headers) in enumerate(records):
        singles = [PlainRecord("r", 0, offset, time, None, value, headers) for value in values]
        if len(values) > 1 and headers:
            writer, number = decode_sender(singles[0])
            if senders.is_new(writer, number):
                singles = [replace(each, headers=()) for each in singles]
        for each in singles:
            before = len(out.rejections)
            driver.processor.process("reward", [each], out)
            if len(values) > 1 and each.headers:
                del out.rejections[before:]  # Those of a pack's retry are not rejected again.


def outcome(table, seed, apply):
    rng, driver, numbers, counts = random.Random(seed), Driver(table), itertools.count(2), []
    for _ in range(12):
        driver.now += rng.choice([0, 300, 1100])
        out = Output(driver.now)
        apply(driver, list(batch(rng, driver, numbers)), out)
        driver.processor.finish(driver.now, out)
        driver.commit(out)
        counts.append({key: count for key, count in sorted(out.counts.items()) if count})
    roster = driver.recovered().roster
    return {
        "counts": counts,
        "decisions": driver.decisions,
        "rejections": sorted((r.record.value, r.cause, r.message) for r in driver.rejections),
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


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("table", TABLES.values(), ids=TABLES)
def test_packs_runs_and_single_rewards_give_the_same_state(table, seed, monkeypatch):
    """The rewards are multiples of 1/64, so their sums do not depend on the order of adding."""
    taken = []
    for kind in OneArmExperiment, SplitExperiment:

        def noting(self, *arguments, real=kind.reward_run):
            taken.append(real(self, *arguments))
            return taken[-1]

        monkeypatch.setattr(kind, "reward_run", noting)
    in_runs = outcome(table, seed, in_packs)
    assert any(taken)

    taken.clear()
    alone = outcome(table, seed, one_by_one)
    assert not taken
    for part, expected in alone.items():
        for found, wanted in zip(leaves(in_runs[part]), leaves(expected), strict=True):
            assert found == wanted or math.isclose(found, wanted, rel_tol=1e-12), part


def test_a_bad_record_in_a_run_is_rejected_alone():
    driver = Driver(arms(policy="split"))
    good = {"arm": "a", "reward": 1}
    driver.send("reward", *[good] * 50, good | {"reward": 2}, b"{", good | {"arm": "z"}, good)
    causes = {each.record.offset: each.cause for each in driver.rejections}
    assert causes == {50: "out_of_range", 51: "malformed", 52: "unknown_arm"}
    assert driver.summary()["rewards"] == 51


@pytest.mark.parametrize("capacity", [100, 3000])
def test_ids_are_remembered_and_forgotten_alike_in_bulk_and_one_by_one(capacity):
    rng, bulk, alone, seen = random.Random(0), RecentIds(), RecentIds(), [bytes(8)]
    for _ in range(40):
        digests = [rng.randbytes(8) for _ in range(rng.randrange(1, 900))]
        if rng.random() < 0.5:
            digests.append(rng.choice(rng.choice([digests, seen[-4000:]])))
        known = [at for at, each in enumerate(digests) if alone.add([each], capacity)]
        assert (bulk.add(digests, capacity), bulk) == (known, alone)
        seen += digests
