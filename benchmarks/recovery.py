"""How long a failure lasts, and whether memory holds steady: `python -m benchmarks.recovery`.

Every part runs real workers with default settings on one local Apache Kafka.
"""

import argparse
import asyncio
import json
import re
import signal
import statistics
import sys
import tempfile
import time
import tomllib
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import datetime
from functools import partial
from pathlib import Path

import psutil
from aiokafka import AIOKafkaConsumer, AIOKafkaProducer, ConsumerRebalanceListener

from stream_agent.config.kafka import KafkaConfig
from stream_agent.local.broker import Broker
from tests.support import topics
from tests.support.deployment import PROGRAM, Deployment, Worker, wait_until

DEFAULTS = KafkaConfig()
EXPERIMENTS = """
[experiments."route.*"]
arms = ["a", "b", "c", "d", "e"]
policy = "remix-auto"
step = { rewards = PER_STEP }
[experiments."price.*"]
parameters = { price = { min = 1, max = 20 } }
step = { rewards = PER_STEP }
"""
PROGRAMS = {
    "stream-agent": PROGRAM,
    "bare aiokafka": [sys.executable, "-m", "benchmarks.recovery", "--bare-member"],
}
CHUNK = 50_000


class _SayAssigned(ConsumerRebalanceListener):
    def on_partitions_revoked(self, revoked) -> None:
        pass

    def on_partitions_assigned(self, assigned) -> None:
        print("Assigned the partitions", sorted(each.partition for each in assigned), flush=True)


async def bare_member(kafka: dict) -> None:
    """The floor: a group member with the same timeouts, and no state and no transactions."""
    servers, app_id = kafka["bootstrap_servers"], kafka["app_id"]
    asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, asyncio.current_task().cancel)
    consumer = AIOKafkaConsumer(
        bootstrap_servers=servers,
        group_id=app_id,
        auto_offset_reset="earliest",
        session_timeout_ms=int(kafka["session_timeout_seconds"] * 1000),
        heartbeat_interval_ms=1000,
    )
    consumer.subscribe([f"{app_id}.rewards"], listener=_SayAssigned())
    async with AIOKafkaProducer(bootstrap_servers=servers) as producer, consumer:
        async for record in consumer:
            reward = json.loads(record.value)
            decision = {"experiment": reward["experiment"], "step": reward["step"] + 1}
            await producer.send(f"{app_id}.decisions", json.dumps(decision).encode())


@contextmanager
def deployment(servers: str, per_step: int = 1) -> Iterator[Deployment]:
    with tempfile.TemporaryDirectory() as directory, Deployment(servers, Path(directory)) as app:
        app.configure(
            EXPERIMENTS.replace("PER_STEP", str(per_step)),
            session_timeout_seconds=DEFAULTS.session_timeout_seconds,
        )
        yield app


def names(count: int) -> list[str]:
    return [f"{'price' if number % 2 else 'route'}.{number}" for number in range(count)]


def share_of(worker: Worker) -> int:
    assignments = re.findall(r"Assigned the partitions (\[.*\])", worker.log)
    return len(json.loads(assignments[-1])) if assignments else 0


def pauses(app: Deployment, program: list[str], how: signal.Signals, runs: int) -> Iterator[float]:
    """From the signal to one of two members until every experiment has answered a later reward."""
    admin, experiments, step = app.admin(), names(100), 0
    for role in "rewards", "decisions":
        topics.create(admin, app.topic(role), DEFAULTS.partitions)
    decisions = app.read("decisions")

    def play_one_step() -> None:
        nonlocal step
        step += 1
        app.send("rewards", *({"experiment": n, "step": step, "reward": 1} for n in experiments))
        wait_until(
            lambda: sum(each["step"] > step for each in decisions.values()) >= len(experiments),
            "a decision for each reward",
        )

    app.spawn(program)
    for _ in range(runs):
        app.spawn(program)
        wait_until(lambda: [*map(share_of, app.workers[-2:])] == [2, 2], "an even split")
        play_one_step()
        started = time.monotonic()
        app.workers[-2].process.send_signal(how)
        if how == signal.SIGTERM:
            # Until it has gone, it could answer the rewards itself.
            wait_until(lambda: share_of(app.workers[-1]) == 4, "the handover")
        play_one_step()
        yield time.monotonic() - started


def replacement(how: signal.Signals, servers: str, options: argparse.Namespace) -> None:
    for label, program in PROGRAMS.items():
        with deployment(servers) as app:
            seconds = list(pauses(app, program, how, options.runs))
        middle, worst = statistics.median(seconds), max(seconds)
        print(f"After {how.name}, {label}: median {middle:.1f} s, worst {worst:.1f} s", flush=True)


def feed(app: Deployment, worker: Worker, experiments: list[str], rewards: int) -> Iterator[int]:
    """Send rewards with ids, keeping a backlog of one to two chunks. Yields after each chunk."""
    producer, topic = app.producer(linger_ms=50), app.topic("rewards")
    for start in range(0, rewards, CHUNK):
        # Stamped ahead, a reward that names no step goes to the newest, and so is never late.
        stamp = int(time.time() + 1800) * 1000
        for number in range(start, start + CHUNK):
            value = b'{"reward": 0.%03d, "id": %d}' % (number * 7919 % 997, number)
            producer.produce(topic, value, experiments[number % len(experiments)], timestamp=stamp)
        producer.flush()
        wait_for_rewards(worker, start)
        yield start


def wait_for_rewards(worker: Worker, count: int) -> None:
    def accepted() -> bool:
        # A scrape is work for the worker, so not many.
        time.sleep(0.2)
        found = re.search(r'_rewards_total{outcome="accepted"} (\S+)', worker.get("/metrics")[1])
        return float(found[1]) >= count

    wait_until(accepted, f"{count} rewards", seconds=300)


def recovery(servers: str, options: argparse.Namespace) -> None:
    """One worker recovers every partition. The floor reads the same two topics and drops them."""
    with deployment(servers) as app:
        victim, experiments = app.start(), names(options.experiments)
        for _ in feed(app, victim, experiments, 30 * len(experiments) + CHUNK):
            pass
        victim.stop(signal.SIGKILL)
        started = time.monotonic()
        stored = sum(
            len(record.value() or b"")
            for role in ("state", "journal")
            for record in topics.read_to_end(app.settings, app.topic(role))
        )
        floor = time.monotonic() - started
        log = app.start().log
    moments = [
        datetime.fromisoformat(stamp.replace(",", ".")).timestamp()
        for stamp in re.findall(r"^(\S+ \S+) INFO (?:Assigned|Partition \d+ is ready)", log, re.M)
    ]
    recovered = sum(map(int, re.findall(r"is ready: (\d+) experiments", log)))
    print(
        f"Recovery of {recovered:,} experiments after a kill under load: "
        f"{moments[-1] - moments[0]:.1f} s from assignment to ready. "
        f"librdkafka reads the {stored / 1e6:.0f} MB that are stored in {floor:.1f} s",
        flush=True,
    )


def memory(servers: str, options: argparse.Namespace) -> None:
    """The first fifth is the warm-up, in which the experiments fill their memory of ids."""
    with deployment(servers, per_step=20) as app:
        worker = app.start()
        process = psutil.Process(worker.process.pid)
        chunks = feed(app, worker, names(100), options.rewards)
        resident = [process.memory_info().rss / 1e6 for _ in chunks]
        wait_for_rewards(worker, options.rewards)
    size = max(1, len(resident) // 10)
    tenths = [statistics.median(resident[at : at + size]) for at in range(0, len(resident), size)]
    print(
        f"Resident memory over {options.rewards:,} rewards: {tenths[-1] / tenths[2] - 1:+.1%} "
        f"after the warm-up. MB in each tenth: {', '.join(f'{each:.0f}' for each in tenths)}",
        flush=True,
    )


def main() -> None:
    parts = {
        "takeover": partial(replacement, signal.SIGKILL),
        "handover": partial(replacement, signal.SIGTERM),
        "recovery": recovery,
        "memory": memory,
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--parts", nargs="+", choices=parts, default=list(parts))
    parser.add_argument("--runs", type=int, default=3, help="of a takeover and a handover")
    parser.add_argument("--experiments", type=int, default=10_000, help="to recover")
    parser.add_argument("--rewards", type=int, default=10**7, help="over which memory is watched")
    parser.add_argument("--bare-member", nargs=2, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.bare_member:
        asyncio.run(bare_member(tomllib.loads(Path(options.bare_member[1]).read_text())["kafka"]))
        return
    if options.rewards < 10 * CHUNK:
        parser.error(f"--rewards must be at least {10 * CHUNK}")
    with tempfile.TemporaryDirectory() as directory, Broker(Path(directory)) as broker:
        for name in options.parts:
            parts[name](broker.bootstrap_servers, options)


if __name__ == "__main__":
    main()
