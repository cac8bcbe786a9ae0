import json
import re
from itertools import count

import pytest

from stream_agent.config.file import parse_config
from stream_agent.engine.catalog import Catalog
from stream_agent.engine.roster import Roster
from stream_agent.errors import ConfigError
from stream_agent.ingest.wire.encode import rejected_record
from stream_agent.ingest.wire.output import Output
from stream_agent.ingest.wire.processor import Processor
from tests.sources.support import EXPERIMENT, NOW, Mapper, payment, record, source

BASE = {"source": "payments", "experiment": "gateway", "arm": "adyen", "id": "p1"}


def published(rejection):
    return repr(rejected_record(rejection))


def test_only_the_mapped_fields_leave_the_source():
    mapper = Mapper(source())
    assert mapper.one(payment(), key=b"SECRET", headers=[("a", b"SECRET")]) == BASE | {"reward": 1}
    assert mapper.one(payment(status="refused"))["reward"] == 0
    (mapped,) = mapper.records
    assert (mapped.topic, mapped.partition, mapped.offset, mapped.key) == ("events", 2, 7, None)


@pytest.mark.parametrize("lacking", ["value.data.merchant.country", "string(value.data.land)"])
def test_an_event_that_lacks_a_feature_still_counts(lacking):
    mapper = Mapper(source(context={"country": lacking, "psp": "value.data.psp"}))
    assert mapper.one(payment()) == BASE | {"reward": 1, "context": {"psp": "adyen"}}


def test_every_field_of_a_reward_can_be_mapped():
    table = source(
        experiment=None,
        experiment_from="'gate' + key",
        reward=None,
        count="value.data.n",
        sum="value.data.total",
        sum_of_squares="value.data.total * 2.0",
        step="headers['step']",
        request_id="value.data.n",
        probability=0.25,
        eligible="value.data.could",
        discard="value.data.n == 0",
        context={"country": "value.data.?country", "amount": "value.data.total", "vip": "true"},
        time="value.data.at",
    )
    mapper = Mapper(table)
    event = payment(n=3.0, total=2.5, could=["adyen", 7], at="2026-01-05T11:00:01+01:00", id=9)
    assert mapper.one(event, key=b"way", headers=[("step", b"18")]) == BASE | {
        "id": "9",
        "count": 3,
        "sum": 2.5,
        "sum_of_squares": 5,
        "step": 18,
        "request_id": "3",
        "probability": 0.25,
        "eligible": ["adyen", "7"],
        "discard": False,
        "context": {"amount": 2.5, "vip": True},
    }
    assert mapper.records[0].timestamp == NOW + 1000


@pytest.mark.parametrize(
    "at",
    [
        *((NOW + 500) * unit for unit in (1, 10**3, 10**6)),
        NOW / 1000 + 0.5,
        str(NOW + 500),
        "2026-01-05 10:00:00.5",
    ],
)
def test_a_time_is_read_in_any_unit_or_as_text(at):
    mapper = Mapper(source(time="value.data.at"))
    mapper.one(payment(at=at))
    assert mapper.records[0].timestamp == NOW + 500


def test_a_click_with_the_id_of_its_impression_is_no_duplicate():
    tables = [source(name, reward=None, count=n, sum=1 - n) for name, n in (("a", 1), ("b", 0))]
    assert [each["id"] for each in Mapper(*tables)(payment())] == ["p1", "b:p1"]


@pytest.mark.parametrize(
    ("keys", "cause"),
    [
        ({"arm": "value.data.card"}, "unknown_arm"),
        ({"arm": "{value.data.card: 1}"}, "unknown_arm"),
        ({"experiment": None, "experiment_from": "value.data.card"}, "unknown_experiment"),
        ({"reward": "value.data.number"}, "out_of_range"),
        ({"step": "-value.data.number"}, "invalid"),
    ],
)
def test_a_mapped_reward_that_is_rejected_is_shown_only_if_asked_for(keys, cause):
    def rejected(**more):
        roster, out = Roster(Catalog(parse_config(EXPERIMENT, {}).experiments), 1), Output(NOW)
        feed = Mapper(source(**keys | more)).feed
        feed.process(Processor(roster), [record(payment(number=41111111))], out)
        (rejection,) = out.rejections
        assert (rejection.cause, rejection.record.offset) == (cause, 7)
        assert more or rejection.message.startswith("sources.payments")
        return re.search("SECRET|41111111", published(rejection))

    assert rejected(rejected_payloads=True)
    assert not rejected()


def test_a_source_holds_up_only_the_experiments_that_it_may_name():
    def feeds(text):
        feed = Mapper(source(experiment=None, experiment_from=text)).feed
        return [name for name in ("gateway.de", "banner") if feed.may_feed(name)]

    assert feeds("'gateway.' + value.?country.orValue('de')") == ["gateway.de"]
    assert feeds("'x' + key == 'xy' ? 'banner' : key") == feeds("key") == ["gateway.de", "banner"]


def test_a_discarded_event_needs_no_result():
    mapper = Mapper(source(discard="has(value.data.ours)"))
    assert mapper.one(payment(ours=1, status=...)) == BASE | {"discard": True}


def test_a_setting_is_a_table_of_expressions():
    mapper = Mapper(source(arm={"limit": "value.data.limit"}))
    assert mapper.one(payment(limit="40"))["arm"] == {"limit": 40}


@pytest.mark.parametrize("where", ["value.kind == 'x'", "value.kind.startsWith('x')"])
@pytest.mark.parametrize("value", [payment(), {"card": "SECRET"}, [1], "text", None])
def test_a_record_that_no_where_takes_is_counted_and_not_copied(where, value):
    mapper = Mapper(source(where=where))
    assert (mapper(value), mapper.out.rejections) == ([], [])
    assert mapper.out.sourced == {("events", "", "ignored"): 1}


@pytest.mark.parametrize(
    "value",
    [
        b"SECRET",
        b'{"card": "SECRET\xff"}',
        b"",
        b"[" * 100_000,
        b'"\\ud800SECRET"',
        {"kind": "SECRET"},
    ],
    ids=lambda value: repr(value)[:20],
)
def test_a_record_that_where_cannot_judge_is_rejected_without_its_payload(value):
    rejection = Mapper(source(where="value.kind > 3")).rejection(value, key=b"SECRET")
    assert "SECRET" not in published(rejection)
    assert rejection.record.offset == 7


@pytest.mark.parametrize(
    ("keys", "data", "complaint"),
    [
        ({}, {"psp": ...}, "arm: the event has no value.data.psp"),
        ({}, {"id": ["SECRET"]}, "id: it must be text or a whole number, but is a list"),
        ({"reward": "value.data.card"}, {}, "reward: it must be a number, but is text"),
        ({"reward": "value.data.x"}, {"x": None}, "reward: it is null"),
        ({"reward": "value.data.x"}, {"x": float("nan")}, "reward: it is not a finite number"),
        ({"reward": "{'a': 1}[value.data.card]"}, {}, "reward: the event lacks"),
        ({"context": {"country": "value.data"}}, {}, "context.country: it must be a number"),
        ({"time": "value.data.card"}, {}, "time: it must be a time"),
    ],
)
def test_an_event_that_cannot_be_mapped_is_rejected_by_field(keys, data, complaint):
    event, parts = payment(**data), {"key": b"SECRET", "headers": [("h", b"SECRET")]}
    whole = Mapper(source(rejected_payloads=True, **keys)).rejection(event, **parts)
    bare = Mapper(source(**keys)).rejection(event, **parts)
    for rejection in whole, bare:
        assert rejection.cause == "unmappable"
        assert rejection.message.startswith(f"sources.payments.{complaint}")
    assert whole.record == record(event, **parts)
    assert "SECRET" not in published(bare)


@pytest.mark.parametrize("before", [b"\xef\xbb\xbf", b"\0\0\0\0\x07"])
def test_json_is_read_as_producers_write_it(before):
    value = before + json.dumps(payment(fee=float("nan"))).encode()
    assert Mapper(source()).one(value) == BASE | {"reward": 1}


def test_a_line_of_text_is_a_value_too():
    keys = {"where": None, "id": None, "arm": "value.split(' ')[0]"}
    mapper = Mapper(source(format="text", reward="value.endsWith(' 200')", **keys))
    assert mapper.one(b"stripe /caf\xe9 200\r\n")["reward"] is True


def test_wherever_time_runs_out_each_event_gives_all_its_rewards_or_none():
    feed = Mapper(source(), source("second", id="'2' + value.data.id")).feed
    records = [record(payment(id=f"p{n}", card=n), offset=n) for n in range(12)]
    for patience in range(20):
        # No experiment is at home here, so every reward is forwarded.
        processor = Processor(Roster(Catalog({}), 1), 0, lambda _: 1)
        out, calls = Output(NOW), count(-patience)
        taken = feed.process(processor, records, out, lambda calls=calls: next(calls) < 0)
        forwarded = out.forwards[1, "reward"]
        assert [each.offset for each in forwarded] == sorted([*range(taken)] * 2)
        assert taken == min(12, patience + 1)
        assert b"card" not in b"".join(each.value for each in forwarded)


@pytest.mark.parametrize(
    ("tables", "complaint"),
    [
        (source(experiment="gatway"), "no experiment is called 'gatway'"),
        (source(experiment_from="key"), "either `experiment` or"),
        (source(reward=None), "either `reward`"),
        (source(count=1, sum=1), "either `reward`"),
        (source(reward=None, count=1), "both `count` and `sum`"),
        (source(format="avro"), r"needs a \[schema_registry\]"),
        (source(topic="stream-agent.rejected"), "agent's own"),
        (source(start="yesterday"), "`start` must be"),
        (source(rewrd="1"), "sources.payments: unknown key `rewrd`"),
        (source() + source("b", start="beginning"), "same `format` and `start`"),
        (source() + '[kafka]\nreward_topics = ["events"]', "reward_topics too"),
        ('[schema_registry]\nurl = "https://me:SECRET@registry"', "hold no password"),
    ],
)
def test_a_mistake_in_the_table_is_named(tables, complaint):
    with pytest.raises(ConfigError, match=complaint):
        parse_config(EXPERIMENT + tables, {})


def test_metrics_are_mapped_and_one_that_an_event_lacks_is_left_out():
    metrics = {"ok": "value.data.status == 'authorised'", "fee": "value.data.fee"}
    mapper = Mapper(source(reward=None, metrics=metrics))
    assert mapper.one(payment(fee="0.25"))["metrics"]["fee"] == 0.25
    assert mapper.one(payment(status="refused")) == BASE | {"metrics": {"ok": False}}

    amending = Mapper(source(reward=None, count=0, metrics={"fee": "value.data.fee"}))
    assert amending.one(payment(fee=2)).items() >= {"count": 0, "metrics": {"fee": 2}}.items()


def test_an_amendment_may_have_an_id_of_the_greatest_length():
    mapper = Mapper(source(reward=None, count=0, metrics={"fee": "value.data.fee"}))
    ids = {mapper.one(payment(fee=2, id="p" * 255 + last))["id"] for last in "aab"}
    assert len(ids) == 2 and max(map(len, ids)) <= 256
