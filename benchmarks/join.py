"""What open trials cost one worker on real Kafka: `python -m benchmarks.join [TRIALS ...]`.

docs/performance.md has the figures.
"""

import argparse
import random
import re
import signal
import tempfile
import time
import tracemalloc
from pathlib import Path

import psutil
from confluent_kafka import Consumer, TopicPartition

from stream_agent.config.kafka import KafkaConfig
from stream_agent.local.broker import Broker
from stream_agent.store.export_file import read_backup
from tests.support import topics
from tests.support.deployment import Deployment, wait_until

TABLE = """
[experiments.shop]
arms = ["a", "b", "c", "d"]
maximize = "revenue"
metrics.revenue = { window = "7d" }
[experiments.plain]
arms = ["a", "b", "c", "d"]
maximize = "revenue"
"""
DRAWN = '"arm":"%s","probability":0.25'
SHOWN = '{"experiment":"shop","expose":true,"key":%d,' + DRAWN + "}"
BOUGHT = '{"experiment":"shop","key":%d,"metrics":{"revenue":49.5}}'
PLAIN = '{"experiment":"plain","id":%d,"metrics":{"revenue":0},' + DRAWN + "}"
PEER_EVENTS, TRICKLE_EVENTS, TRICKLE_SECONDS = 200_000, 2000, 20


def events(users: range):
    """An exposure for each user, and for one in ten an order by any user so far."""
    luck = random.Random(users.start)
    for user in users:
        yield SHOWN % (user, "abcd"[user % 4])
        if user % 10 == 9:
            yield BOUGHT % luck.randrange(user)


def send(app, values) -> int:
    producer, topic = app.producer(linger_ms=50, compression_type="lz4"), app.topic("rewards")
    for count, value in enumerate(values, 1):
        producer.produce(topic, value)
        if count % 50_000 == 0:
            producer.flush()
    producer.flush()
    return count


def applied(worker, name: str) -> int:
    time.sleep(0.5)
    summary = worker.summaries().get(name, {})
    return summary.get("rewards", 0) + summary.get("join", {}).get("matched", 0)


def drain(app, name: str, values):
    """A worker that has read this backlog, its events a second, and those a second of its CPU."""
    count, worker = send(app, values), app.start()
    process = psutil.Process(worker.process.pid)
    began, cpu = time.monotonic(), sum(process.cpu_times()[:2])
    wait_until(lambda: applied(worker, name) == count, "the backlog", seconds=1200)
    return worker, count / (time.monotonic() - began), count / (sum(process.cpu_times()[:2]) - cpu)


def tail(app) -> Consumer:
    """It reads what the worker stores from now on."""
    consumer = Consumer(app.settings | {"group.id": "tail", "enable.auto.commit": False})
    app.callback(consumer.close)
    ends = {
        app.topic(role): topics.ends(app.admin(), app.topic(role)) for role in ("journal", "state")
    }
    consumer.assign([TopicPartition(topic, 0, at[0]) for topic, at in ends.items()])
    return consumer


def bytes_each(export: Path) -> float:
    """All that the open trials of an export allocate, with the index by which keys are found."""
    tracemalloc.start()
    (join,) = filter(None, [each.image.join for each in read_backup(export).experiments])
    join.tapes["trials"].find(0)
    size = tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    return size / len(join.tapes["trials"])


def measure(app, trials: int) -> list[str]:
    app.configure(
        TABLE, partitions=1, session_timeout_seconds=KafkaConfig().session_timeout_seconds
    )
    app.start().stop()
    peer = (PLAIN % (n, "abcd"[n % 4]) for n in range(PEER_EVENTS))
    worker, _, peers_rate = drain(app, "plain", peer)
    worker.stop()
    worker, rate, cpu_rate = drain(app, "shop", events(range(trials)))
    time.sleep(12)  # For the state topic to catch up.
    stored, written = tail(app), 0
    each = TRICKLE_EVENTS // TRICKLE_SECONDS
    for start in range(trials, trials + TRICKLE_EVENTS, each):
        send(app, events(range(start, start + each)))
        written += sum(len(record.value() or b"") for record in stored.consume(10_000, 1))
    before = applied(worker, "shop")
    status = Path(f"/proc/{worker.process.pid}/status").read_text()
    peak, resident = (int(re.search(rf"Vm{key}:\s*(\d+)", status)[1]) for key in ("HWM", "RSS"))
    worker.stop(signal.SIGKILL)
    worker = app.start()
    seconds = float(re.search(r"is ready: .*, ([\d.]+) s", worker.log)[1])
    assert applied(worker, "shop") == before
    export = app.directory / "export"
    app.command("state", "export", "CONFIG", str(export)).check_returncode()
    return [
        f"{trials:,}",
        f"{bytes_each(export):.0f}",
        f"{resident / 1024:,.0f} and {peak / 1024:,.0f} MiB",
        f"{rate:,.0f}",
        f"{cpu_rate:,.0f}",
        f"{peers_rate:,.0f}",
        f"{seconds:.1f} s",
        f"{written / TRICKLE_SECONDS / 1000:,.0f} KB",
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("trials", type=int, nargs="*", default=[500_000, 5_000_000])
    sizes = parser.parse_args().trials
    print(
        "| Open trials | Bytes each | Worker, then and at its peak | Events a second "
        "| In a second of CPU | Plain rewards in one | Recovery | Written a second |"
    )
    print("|---" * 8 + "|")
    with tempfile.TemporaryDirectory() as folder, Broker(Path(folder) / "kafka") as broker:
        for trials in sizes:
            with Deployment(broker.bootstrap_servers, Path(folder)) as app:
                print(f"| {' | '.join(measure(app, trials))} |", flush=True)


if __name__ == "__main__":
    main()
