"""How fast one worker drains a backlog of the user's own events, beside native rewards.

    python -m benchmarks.sources

Every run carries the same payments. docs/performance.md has the figures.
"""

import argparse
import io
import json
import random
import tempfile
import time
from pathlib import Path

import fastavro
import psutil
from confluent_kafka.admin import NewTopic
from confluent_kafka.schema_registry import Schema

from stream_agent.local.broker import Broker
from tests.support.deployment import Deployment, wait_until
from tests.support.registry import Registry

ARMS = ["adyen", "stripe", "worldpay"]
EXPERIMENT = f'[experiments.gateway]\narms = {ARMS}\npolicy = "split"\n'
SOURCE = """
[schema_registry]
url = "{registry}"
[sources.payments]
topic = "{topic}"
format = "{form}"
start = "beginning"
experiment = "gateway"
where = "value.kind == 'payment.settled'"
arm = "value.data.psp"
reward = "{reward}"
id = "value.data.id"
"""
PLAIN = "value.data.status == 'authorised'"
RUNS = {
    "native rewards": (None, None),
    "JSON, plain expressions": ("json", PLAIN),
    "JSON, one other expression": ("json", f"{PLAIN} && value.data.id.startsWith('pay')"),
    "Avro, plain expressions": ("avro", PLAIN),
}


def record_of(name, **fields):
    return {
        "type": "record",
        "name": name,
        "fields": [{"name": field, "type": kind} for field, kind in fields.items()],
    }


TEXTS = dict.fromkeys(("id", "psp", "status", "currency"), "string")
MERCHANT = record_of("Merchant", id="long", country="string")
DATA = record_of("Data", **TEXTS, amount="double", merchant=MERCHANT)
SCHEMA = record_of("Event", kind="string", time="string", data=DATA)


def values(form, count, schema_id):
    rng, parsed = random.Random(0), fastavro.parse_schema(SCHEMA)
    for number in range(count):
        arm, approved, payment = rng.choice(ARMS), rng.random() < 0.9, f"pay-{number:09}"
        data = {"id": payment, "psp": arm, "status": "authorised" if approved else "refused"}
        data |= {"currency": "EUR", "amount": 19.99, "merchant": {"id": 4711, "country": "DE"}}
        event = {"kind": "payment.settled", "time": "2026-01-05T10:00:00.120Z", "data": data}
        if form == "avro":
            fastavro.schemaless_writer(body := io.BytesIO(), parsed, event)
            yield b"\0" + schema_id.to_bytes(4) + body.getvalue()
        else:
            reward = {"experiment": "gateway", "arm": arm, "reward": approved, "id": payment}
            yield json.dumps(event if form else reward, separators=(",", ":")).encode()


def drain(app, registry, form, reward, count):
    """Events a second and CPU microseconds an event, from the first that is learned to the last."""
    topic, admin = app.topic("events" if form else "rewards"), app.admin()
    admin.create_topics([NewTopic(topic, 1, 1)])[topic].result()
    table = SOURCE.format(registry=registry.url, topic=topic, form=form, reward=reward)
    app.configure(EXPERIMENT + (table if form else ""), partitions=1, session_timeout_seconds=30)
    schema_id = registry.client().register_schema("events", Schema(json.dumps(SCHEMA), "AVRO"))
    producer = app.producer(linger_ms=50, batch_size=65536)
    for number, value in enumerate(values(form, count, schema_id)):
        producer.produce(topic, value)
        if number % 50_000 == 0:
            producer.flush()
    producer.flush()
    worker = app.start()
    process, readings = psutil.Process(worker.process.pid), []

    def is_drained():
        time.sleep(0.1)
        if learned := worker.summaries()["gateway"]["rewards"]:
            readings.append((learned, time.monotonic(), sum(process.cpu_times()[:2])))
        return learned == count

    wait_until(is_drained, "every event to be learned", seconds=600)
    events, seconds, cpu = (b - a for a, b in zip(readings[0], readings[-1], strict=True))
    return events / seconds, cpu / events * 1e6


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--events", type=int, default=400_000)
    options = parser.parse_args()
    print("| Input | A second | Of the native rate | CPU for each |\n|---|---|---|---|")
    with (
        tempfile.TemporaryDirectory() as folder,
        Broker(Path(folder) / "kafka") as broker,
        Registry() as registry,
    ):
        native = None
        for name, (form, reward) in RUNS.items():
            with Deployment(broker.bootstrap_servers, Path(folder)) as app:
                rate, micros = drain(app, registry, form, reward, options.events)
            native = native or rate
            print(f"| {name} | {rate:,.0f} | {rate / native:.2f} | {micros:.1f} µs |", flush=True)


if __name__ == "__main__":
    main()
