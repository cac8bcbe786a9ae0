"""What hard input does to a worker and to its other experiments: `python -m benchmarks.neighbours`.

Each part runs on a local Apache Kafka, with default settings and one partition.
"""

import argparse
import json
import re
import signal
import subprocess
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from itertools import pairwise
from pathlib import Path

from stream_agent.config.kafka import KafkaConfig
from stream_agent.local.broker import Broker
from tests.support.deployment import PROGRAM, Deployment, Worker, wait_until

BYSTANDER = (
    '[experiments.bystander]\narms = ["a", "b"]\npolicy = "remix-auto"\nstep = { seconds = 1 }\n'
)
MANY_ARMS = json.dumps([f"arm-{number}" for number in range(1000)])
COSTLY = f'[experiments.costly]\narms = {MANY_ARMS}\npolicy = "tracker"\n'
BULKY = (
    '[experiments.bulky]\narms = ["a", "b"]\npolicy = "remix-auto"\n'
    "step = { rewards = 1_000_000 }\n"
)
IDLE = (
    '[experiments."idle.*"]\narms = ["a", "b", "c"]\npolicy = "remix-auto"\n'
    "step = { seconds = 1 }\n"
)
ASKED = (
    '[experiments."asked.*"]\narms = ["a", "b"]\npolicy = "remix-auto"\n'
    "step = { on_request = true, grace_seconds = 1 }\n"
)

Start = Callable[[str], tuple[Deployment, Worker]]


def seconds_to_get(worker: Worker, path: str) -> float:
    """A request is given up after 30 s of silence."""
    started = time.monotonic()
    worker.get(path)
    return time.monotonic() - started


@contextmanager
def slowest_liveness(worker: Worker) -> Iterator[list[float]]:
    times, over = [0.0], threading.Event()

    def ask() -> None:
        while not over.wait(0.1):
            times.append(seconds_to_get(worker, "/healthz"))

    asking = threading.Thread(target=ask)
    asking.start()
    try:
        yield times
    finally:
        over.set()
        worker.stop(signal.SIGKILL)
        asking.join()


def costly(start: Start, options: argparse.Namespace) -> dict[str, str]:
    """A bystander with 1 s steps, beside an experiment of 1,000 arms with a backlog of steps."""
    app, worker = start(BYSTANDER + COSTLY)
    decisions = app.read("decisions")
    seen = len(decisions.wait_for(2))
    steps = range(1, 50_001)
    app.send("rewards", *({"experiment": "costly", "step": n, "reward": n % 2} for n in steps))
    arrivals = [time.monotonic()]
    with slowest_liveness(worker) as liveness:
        while time.monotonic() < arrivals[0] + options.seconds:
            fresh, seen = decisions.poll()[seen:], len(decisions.records)
            arrivals += [time.monotonic() for each in fresh if each.key() == b"bystander"]
        arrivals.append(time.monotonic())
    return {
        "Bystander's longest pause, s": f"{max(b - a for a, b in pairwise(arrivals)):.2f}",
        "Slowest /healthz, s": f"{max(liveness):.2f}",
        "Costly steps made": f"{sum(each.key() == b'costly' for each in decisions.records):,}",
    }


def bulky(start: Start, options: argparse.Namespace) -> dict[str, str]:
    """A backlog of 200 kB rewards, in zstd batches that each unpack to half a gigabyte."""
    app, worker = start(BULKY)
    worker.stop()
    whole = {"message_max_bytes": 10**9, "batch_size": 10**9, "linger_ms": 20_000}
    producer = app.producer(compression_type="zstd", **whole)
    reward = json.dumps({"experiment": "bulky", "reward": 1, "pad": "x" * 200_000}).encode()
    for sent in range(0, options.bulky, 2500):
        app.send("rewards", *[reward] * min(2500, options.bulky - sent), producer=producer)
    worker, started = app.spawn().wait_ready(), time.monotonic()
    accepted = partial(worker.metric, "rewards_total", outcome="accepted")
    wait_until(lambda: time.sleep(0.5) or accepted() == options.bulky, "the backlog", seconds=600)
    return {
        "Peak resident MB": f"{megabytes(worker, 'VmHWM'):,.0f}",
        "Seconds to read it": f"{time.monotonic() - started:.1f}",
    }


def idle(start: Start, options: argparse.Namespace) -> dict[str, str]:
    """The views of a worker whose experiments have 1 s steps and no traffic."""
    app, worker = start(IDLE)
    names = [f"idle.{number}" for number in range(options.idle)]
    app.send("rewards", *({"experiment": name, "step": 1, "reward": 1} for name in names))
    last = f"/experiments/{names[-1]}"
    wait_until(lambda: worker.get(last)[0] == 200, "the experiments", seconds=600)
    time.sleep(3)
    with slowest_liveness(worker) as liveness:
        times = {
            "/metrics, slowest of 3, s": max(seconds_to_get(worker, "/metrics") for _ in range(3)),
            "/experiments/NAME, s": seconds_to_get(worker, last),
            "/experiments?limit=100, s": seconds_to_get(worker, "/experiments?limit=100"),
            "/experiments, s": seconds_to_get(worker, "/experiments"),
            "The same again, s": seconds_to_get(worker, "/experiments"),
        }
        started = time.monotonic()
        subprocess.run([*PROGRAM, "status", app.config_path], check=True, capture_output=True)
        times["status, s"] = time.monotonic() - started
    times["Slowest /healthz, s"] = max(liveness)
    return {name: f"{seconds:.2f}" for name, seconds in times.items()}


def remembering(start: Start, options: argparse.Namespace) -> dict[str, str]:
    """Experiments that each remember 10,000 requests: a trickle to five, then a kill."""
    app, worker = start(ASKED)
    names = [f"asked.{number}" for number in range(options.asked)]
    for name in names:
        app.send("requests", *({"experiment": name, "request_id": n} for n in range(10_000)))
    settled = 10_000 * len(names)
    wait_until(lambda: worker.metric("steps_settled_total") == settled, "the requests", 600)
    time.sleep(12)  # For the snapshots of all that.

    written = app.read("state"), app.read("journal")
    seen: list[int] = []
    while seen != (seen := [len(reader.poll()) for reader in written]):
        time.sleep(2)  # Until the readers have caught up, and nothing more is written.
    for second in range(30):
        app.send("requests", *({"experiment": n, "request_id": f"new-{second}"} for n in names[:5]))
        time.sleep(1)
    fresh = [r for reader, count in zip(written, seen, strict=True) for r in reader.poll()[count:]]
    before = megabytes(worker, "VmRSS")
    worker.stop(signal.SIGKILL)
    return {
        "MB stored in 30 s": f"{sum(len(each.value() or b'') for each in fresh) / 1e6:.2f}",
        "Resident MB before the kill": f"{before:,.0f}",
        "After the restart": f"{megabytes(app.spawn().wait_ready(), 'VmRSS'):,.0f}",
    }


def megabytes(worker: Worker, measure: str) -> float:
    status = Path(f"/proc/{worker.process.pid}/status").read_text()
    return int(re.findall(rf"{measure}:.*?([0-9]+)", status)[0]) / 1024


PARTS = {part.__name__: part for part in (costly, bulky, idle, remembering)}


def run(part, servers: str, options: argparse.Namespace) -> dict[str, str]:
    with tempfile.TemporaryDirectory() as directory, Deployment(servers, Path(directory)) as app:

        def start(tables: str) -> tuple[Deployment, Worker]:
            session = KafkaConfig().session_timeout_seconds
            app.configure(tables, partitions=1, session_timeout_seconds=session)
            return app, app.spawn().wait_ready()

        return part(start, options)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=list(PARTS))
    parser.add_argument("--seconds", type=float, default=15, help="to watch the bystander")
    parser.add_argument("--bulky", type=int, default=10_000, help="rewards of 200 kB")
    parser.add_argument("--idle", type=int, default=20_000, help="idle experiments")
    parser.add_argument("--asked", type=int, default=100, help="experiments that remember")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as directory, Broker(Path(directory, "kafka")) as broker:
        for part in map(PARTS.get, options.parts):
            found = run(part, broker.bootstrap_servers, options)
            lines = (f"{name}: {value}" for name, value in found.items())
            print(f"\n{part.__doc__}\n", *lines, sep="\n", flush=True)


if __name__ == "__main__":
    main()
