import json

import pytest

from stream_agent.client.buffer import Message
from stream_agent.client.parcels import parcels_of
from stream_agent.ingest.wire.decode import is_message
from stream_agent.ingest.wire.encode import rejected_record
from stream_agent.ingest.wire.output import Output
from stream_agent.ingest.wire.processor import Processor
from stream_agent.protocol import limits
from stream_agent.protocol.records import SENDER_HEADER, PlainRecord
from tests.support.driver import Driver, arms

GOOD = b'{"experiment":"e","arm":"a","reward":1}'
SPLIT = arms(policy="split") + arms(policy="split", table="other")


def packed(*values):
    return b"[%s]" % b", ".join(values)


def with_field(text):
    return b'%s,"x":%s}' % (GOOD[:-1], text)


@pytest.mark.parametrize(
    ("bad", "cause"),
    [
        (b"1", "invalid"),
        (packed(GOOD), "invalid"),
        (b'{"arm":"a","reward":1}', "invalid"),
        (GOOD.replace(b'"e"', b'"other"'), "invalid"),
        (GOOD.replace(b"1", b"2"), "out_of_range"),
        (GOOD.replace(b"1", b"NaN"), "not_finite"),
        (GOOD.replace(b'"a"', b'"z"'), "unknown_arm"),
        (GOOD.replace(b'"a"', b'"\xff"'), "malformed"),
        (with_field(b'"\xff"'), "malformed"),
        (with_field(b'["],[", tru]'), "malformed"),
        (with_field(b"[" * 64 + b"]" * 64), "too_deep"),
        (with_field(b"[" * 50_000 + b"]" * 50_000), "too_deep"),
    ],
    ids=range(12),
)
def test_a_bad_reward_in_a_pack_is_rejected_alone_as_it_was_written(bad, cause):
    driver = Driver(SPLIT)
    headers = [("trace", b"t"), (SENDER_HEADER, b"web 1")]
    driver.send("reward", packed(*[GOOD] * 20, bad, *[GOOD] * 20), headers=headers)
    assert driver.summary()["rewards"] == 40
    (rejection,) = driver.rejections
    _, value, kept = rejected_record(rejection)
    assert (rejection.cause, value) == (cause, bad)
    assert kept[:2] == [("trace", b"t"), ("stream-agent.place", b"20")]


@pytest.mark.parametrize(
    ("value", "cause"),
    [
        (b" [ ] ", "empty"),
        (packed(GOOD, GOOD)[:-1], "malformed"),
        (packed(GOOD, GOOD) * 2, "malformed"),
        (packed(GOOD, GOOD)[:-1] + b"}", "malformed"),
        (packed(*[GOOD] * (limits.PACK_REWARDS + 1)), "too_large"),
        (packed(*[b"NaN"] * 50_000), "too_large"),
        (packed(*[with_field(b'"%s"' % (b"x" * 100_000))] * 3), "too_large"),
    ],
    ids=range(7),
)
def test_a_pack_that_is_at_fault_as_a_whole_is_rejected_whole(value, cause):
    driver = Driver(SPLIT)
    driver.send("reward", value, packed(*[GOOD] * limits.PACK_REWARDS))
    assert [(each.cause, each.record.value) for each in driver.rejections] == [(cause, value)]
    assert driver.summary()["rewards"] == limits.PACK_REWARDS


@pytest.mark.parametrize(("good", "key"), [(2, None), (2, b"typo"), (1, b"e")])
def test_a_misspelt_first_experiment_costs_a_pack_no_other_reward(good, key):
    driver, typo = Driver(SPLIT), b'{"experiment":"typo","arm":"a","reward":1}'
    driver.send("reward", packed(typo, *[typo.replace(b"typo", b"e")] * good), key=key)
    assert [each.record.value for each in driver.rejections] == [typo]
    assert driver.summary()["rewards"] == good


def test_a_pack_may_leave_its_experiment_to_the_key_and_counts_once_if_it_comes_twice():
    driver, tally = Driver(SPLIT), b'{"arm":"b","count":10,"sum":5}'
    for _ in range(2):
        value = packed(b'{"arm":"a","reward":"1"}', b"{}", tally, GOOD)
        driver.send("reward", value, key=b"e", headers=[(SENDER_HEADER, b"web 7")])
        driver.crash()
    assert (driver.summary()["rewards"], driver.summary()["duplicates"]) == (12, 12)
    assert len(driver.rejections) == 1


def test_rejections_do_not_each_repeat_large_headers():
    driver = Driver(SPLIT)
    driver.send("reward", packed(*[b"1"] * 1000), headers=[("trace", bytes(200_000))])
    assert len(driver.rejections) == 1000
    assert {len(each.record.headers) for each in driver.rejections} == {1}


def test_a_pack_is_forwarded_whole_and_only_its_home_looks_at_its_number():
    roster, out = Driver(arms(table="other")).ledger.roster, Output(0)
    record = PlainRecord("r", 0, 0, 0, None, packed(b"1", GOOD), [(SENDER_HEADER, b"web 7")])
    assert Processor(roster, 0, lambda _: 1, 2).resume("reward", [record], 0, out, bool) == (1, 0)
    assert (out.forwards, out.rejections, roster.senders.newest) == (
        {(1, "reward"): [record]},
        [],
        {},
    )


def test_pipe_tells_a_pack_from_an_event_that_is_an_array():
    found = [
        is_message(PlainRecord("stdin", 0, 0, 0, None, value))
        for value in (packed(GOOD), b"[]", b"[1]", b'[{"item":1}]')
    ]
    assert found == [True, False, False, False]


def test_the_client_packs_in_order_and_within_the_limits():
    batch = [Message("ef"[n % 2], b"%d" % n) for n in range(2500)]
    batch[2400].timestamp = 5
    batch += [Message("e", b'"%s"' % (b"x" * 100_000)) for _ in range(3)]
    records = [each.record(b"web") for each in parcels_of(batch, lambda e: (0, e == "e"), 10)]
    values = {key: [json.loads(r.value) for r in records if r.key == key] for key in (b"e", b"f")}
    assert values[b"f"] == list(range(1, 2500, 2))
    assert values[b"e"][:3] == [list(range(0, 2000, 2)), list(range(2000, 2400, 2)), 2400]
    assert max(len(each.value) for each in records) < limits.RECORD_BYTES
    numbers = [int(each.headers[0][1].split()[1]) for each in records]
    assert numbers == sorted(set(numbers))
    assert numbers[-1] == 10 + len(batch)


def test_a_turn_sees_the_work_of_rewards_with_metrics_that_wait_in_runs():
    """These have unlike metrics, so each run is declined, and is slow."""
    driver = Driver(arms('constraints = ["cost <= 1"]', policy="split", table="e*"))
    unlike = [{"arm": "a", "reward": 1, "metrics": each} for each in ({}, {"cost": 1})]
    value = json.dumps(unlike * 250).encode()
    records = [PlainRecord("r", 0, n, driver.now, b"e%d" % n, value) for n in range(20)]
    out = Output(driver.now)
    driver.processor.resume("reward", records, 0, out, lambda: sum(out.counts.values()) < 100)
    assert 100 <= sum(out.counts.values()) <= 2500
