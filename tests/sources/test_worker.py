"""Sources under real workers, on real Kafka."""

import json
import signal
import time
from datetime import UTC, datetime

from confluent_kafka.admin import NewPartitions
from confluent_kafka.schema_registry.avro import AvroSerializer
from confluent_kafka.serialization import SerializationContext

from tests.sources.support import create_topic, payment, source
from tests.support.deployment import wait_until
from tests.support.registry import Registry

SPLIT = '[experiments."*"]\narms = ["adyen", "stripe"]\npolicy = "split"\n'
TIMED = """[experiments.{}]
arms = ["adyen", "stripe"]
policy = "remix-auto"
step = {{ seconds = 0.25, grace_seconds = 0.5 }}
"""


def rewards(worker):
    return {name: summary["rewards"] for name, summary in worker.summaries().items()}


def wait_for_rewards(worker, **counts):
    wait_until(lambda: all(rewards(worker).get(k, 0) >= n for k, n in counts.items()), counts)
    assert {name: rewards(worker)[name] for name in counts} == counts


def test_each_source_starts_where_it_is_told_and_counts_once_through_a_crash(app):
    def send(role, count, **options):
        for number in range(count):
            app.send(role, payment(), **{"partition": number % 3} | options)

    since = time.time() - 60
    starts = {"end": None, "beginning": "beginning", "time": datetime.fromtimestamp(since, UTC)}
    tables = [SPLIT]
    for name, start in starts.items():
        topic, start = create_topic(app, name, 3), start and str(start)
        # With no id, only the commit can keep an event from counting twice.
        keys = {"experiment": name, "start": start, "id": None}
        tables.append(source(name, topic=topic, **keys))
        send(name, 4, timestamp=round(since - 60) * 1000)
        send(name, 2)
    app.configure("".join(tables), partitions=2)

    worker = app.start()
    app.send("end", {"kind": "refund", "card": "SECRET"}, payment(psp=...))
    for partition in 0, 1:  # One of them is forwarded.
        app.send("end", payment(psp="SECRET"), partition=partition)
    send("end", 3)
    wait_for_rewards(worker, end=3, beginning=6, time=2)
    rejected = app.read("rejected").wait_for(3)
    assert {dict(each.headers())["stream-agent.cause"] for each in rejected} == {
        b"unmappable",
        b"unknown_arm",
    }
    # A summary is ahead of the commit, which alone moves the metrics.
    wait_until(lambda: worker.metric("rewards_total", outcome="accepted") == 11, "the commits")
    assert worker.metric("source_events_total", outcome="ignored") == 1
    assert worker.metric("source_events_total", source="end", outcome="mapped") == 5

    app.send("end", *[payment()] * 3000)
    worker.stop(signal.SIGKILL)
    admin = app.admin()
    admin.create_partitions([NewPartitions(app.topic("end"), 4)])[app.topic("end")].result()
    app.send("end", payment(), partition=3, producer=app.producer())
    worker = app.start()
    wait_until(lambda: rewards(worker)["end"] >= 3004 and not worker.metric("lag_records"), "all")
    wait_for_rewards(worker, end=3004, beginning=6, time=2)
    for role in "rejected", "journal", "state", "decisions":
        written = app.read(role).wait_for(1)
        assert "SECRET" not in repr([(r.key(), r.value(), r.headers()) for r in written])


def test_a_registry_that_is_unwell_delays_only_what_its_source_feeds_and_loses_nothing(app):
    def written(*extra, count):
        names = "psp", *extra
        fields = [{"name": name, "type": "string"} for name in names]
        schema = json.dumps({"type": "record", "name": "Payment", "fields": fields})
        settings = {"subject.name.strategy.type": "TOPIC"}
        serializer = AvroSerializer(registry.client(), schema, conf=settings)
        value = serializer(dict.fromkeys(names, "adyen"), SerializationContext(topic, "value"))
        return [value] * count

    with Registry() as registry:
        topic = create_topic(app, "events", 1)
        keys = {"format": "avro", "where": None, "id": None, "arm": "value.psp", "reward": 1}
        tables = f'{SPLIT}[schema_registry]\nurl = "{registry.url}"\n{source(topic=topic, **keys)}'
        fed = source("second", topic=topic, **keys | {"experiment": "fed", "arm": None})
        app.configure(tables + fed + TIMED.format("fed") + TIMED.format("unfed"), partitions=1)
        old, new = written(count=5), written("country", count=7)
        worker = app.start()
        app.send("events", *old)
        wait_for_rewards(worker, gateway=5)

        registry.fault = 200, {"status": "starting"}
        app.send("events", *old, *new, *old)
        wait_until(lambda: registry.refusals >= 2, "the worker to ask again")
        app.send("rewards", {"experiment": "other", "arm": "stripe", "reward": 1})
        wait_for_rewards(worker, gateway=10, other=1)
        assert worker.metric("schemas_awaited") == 1

        def open_steps(name):
            return worker.metric("experiment_open_steps", experiment=name)

        wait_until(lambda: open_steps("fed") >= open_steps("unfed") + 8, "one to settle alone")

        registry.fault = None
        wait_for_rewards(worker, gateway=22, fed=22)
        assert worker.metric("schemas_awaited") == worker.metric("rejections_total") == 0
        assert worker.metric("rewards_total", outcome="late") == 0
        wait_until(lambda: open_steps("fed") < 8, "the other to catch up")

        app.send("events", b"\0\xf0\x9f\x98\x80", b"\0\0\0\0\x63", *old)
        wait_for_rewards(worker, gateway=27)
        wait_until(lambda: worker.metric("rejections_total", cause="malformed") == 2, "the commit")
