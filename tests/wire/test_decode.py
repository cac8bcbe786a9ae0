import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from stream_agent.engine.events import Cause
from stream_agent.ingest.wire.bundles import pack, unpack
from stream_agent.ingest.wire.encode import Rejection, rejected_record
from stream_agent.protocol import limits
from stream_agent.protocol.records import PlainRecord
from tests.support.driver import Driver, arms, box

GOOD = {"reward": 1}
CONFIG = arms() + arms("step = { on_request = true }", table="r*") + box(table="p")


def nested(depth):
    return b'{"experiment":"e","reward":1,"x":%s%s}' % (b"[" * depth, b"]" * depth)


@pytest.mark.parametrize(
    ("value", "cause"),
    [
        (None, "empty"),
        (b"", "empty"),
        (b'{"experiment":"e","reward":1,"note":"\xff"}', "malformed"),
        (b'{"experiment":"e","reward":1', "malformed"),
        (b'{"experiment":"e","reward":1,"id":"\\ud800"}', "malformed"),
        (b"[1]", "invalid"),
        (b'{"experiment":"e","reward":1,"arm":{"x":1%s}}' % (b"0" * 30), "invalid"),
        (b'{"reward":1}', "invalid"),
        (b'{"experiment":"%s","reward":1}' % (b"x" * 201), "invalid"),
        (b'{"experiment":"e","reward":1,"id":"%s"}' % (b"x" * 257), "invalid"),
        (b'{"experiment":"e","reward":1,"x":"%s"}' % (b"x" * 1_000_000), "too_large"),
        (nested(limits.NESTING), "too_deep"),
        (nested(100_000), "too_deep"),
        (b"[" * 70 + b'\\"' * 100_000, "too_deep"),
    ],
    ids=range(14),
)
def test_a_bad_record_is_rejected_and_its_neighbours_are_processed(value, cause):
    driver = Driver(arms())
    driver.send("reward", GOOD, value, GOOD)
    assert [(each.cause, each.record.offset) for each in driver.rejections] == [(cause, 1)]
    assert driver.summary()["rewards"] == 2


def test_nesting_up_to_the_limit_and_brackets_in_text_are_accepted():
    driver = Driver(arms())
    driver.send("reward", nested(limits.NESTING - 1), GOOD | {"note": '"[' * 500, "x": [{}] * 99})
    assert driver.summary()["rewards"] == 2


scalars = st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=5)
plausible = st.sampled_from(
    [0, 1, 2, 0.5, 2**70, "a", "b", "e", "p", "r1", "pin", "pause", "reset"]
)
values = (
    plausible | scalars | st.lists(plausible) | st.dictionaries(st.just("x"), scalars | plausible)
)
fields = "step arm id request_id eligible seconds by".split()  # noqa: SIM905
names = {"experiment": st.sampled_from(["e", "p", "r1"]) | values}
messages = st.one_of(
    st.tuples(
        st.just(kind),
        st.builds(
            lambda needed, more: json.dumps(needed | more).encode(),
            st.fixed_dictionaries(names | {field: good | values}),
            st.dictionaries(st.sampled_from(fields), values, max_size=2),
        )
        | st.binary(),
    )
    for kind, field, good in [
        ("reward", "reward", st.floats(0, 1)),
        ("request", "request_id", st.text(min_size=1)),
        ("command", "command", st.sampled_from(["pin", "unpin", "pause", "resume", "reset"])),
    ]
)


@settings(derandomize=True, deadline=None, max_examples=150, database=None)
@given(st.lists(messages, max_size=8), st.none() | st.binary(max_size=4))
@pytest.mark.slow
def test_any_bytes_give_one_event_or_one_rejection_and_can_be_recovered(records, key):
    driver = Driver(CONFIG)
    for kind, value in records:
        out = driver.send(kind, value, key=key)
        assert len(out.changed) + len(out.rejections) == 1
    before = {name: driver.summary(name) for name in driver.ledger.roster.active}
    driver.crash()
    assert {name: driver.summary(name) for name in before} == before


def test_a_rejected_record_keeps_its_content_and_says_where_it_came_from():
    record = PlainRecord("orders", 2, 17, 5, b"k", b"\xff", [("trace", b"1")])
    key, value, headers = rejected_record(Rejection(record, "reward", Cause.MALFORMED, "why"))
    assert (key, value) == (b"k", b"\xff")
    assert dict(headers) == {
        "trace": b"1",
        "stream-agent.topic": b"orders",
        "stream-agent.partition": b"2",
        "stream-agent.offset": b"17",
        "stream-agent.timestamp": b"5",
        "stream-agent.cause": b"malformed",
        "stream-agent.exception.message": b"why",
    }


def test_forwarded_records_arrive_whole_and_in_order_in_bundles_that_fit_kafka():
    sizes = [10, limits.RECORD_BYTES - 20, 3, limits.RECORD_BYTES] * 4
    records = [PlainRecord("t", 1, n, 9, None, b"x" * size, []) for n, size in enumerate(sizes)]
    bundles = list(pack("reward", records))
    assert max(map(len, bundles)) < 600_000
    arrived = [unpack(PlainRecord("forwarded", 0, 0, 0, None, bundle)) for bundle in bundles]
    assert [record for bundle in arrived for record in bundle.records] == records
