"""The worker beside its peers on real Apache Kafka: `python -m benchmarks.stream`.

Each job runs alone, in turn, on the same stream of rewards. A slower job gets a shorter backlog,
from the start of that stream, so that each run lasts several seconds.
"""

import argparse
import contextlib
import statistics
import tempfile
from collections.abc import Callable
from dataclasses import astuple
from functools import partial
from pathlib import Path

from benchmarks.stream import measure
from benchmarks.stream.rig import BARE, FAUST, OURS, QUIX, Rig, Workload
from stream_agent.local.broker import Broker

BACKLOG = {OURS: 400_000, BARE: 800_000, QUIX: 60_000, FAUST: 20_000}
WORKLOADS = [
    Workload(1),
    Workload(10_000),
    Workload(100, scattered=True),
    Workload(10_000, scattered=True),
    Workload(1, per_step=1000),
    Workload(100, per_step=1000),
    Workload(10_000, per_step=1000),
]
HEAD = "| Experiments × decisions per reward | Job | Rewards/s | CPU µs per reward | Peak MB |"

NewRig = Callable[[str, Workload], Rig]


def table(title: str, head: str) -> None:
    print(f"\n{title}\n\n{head}\n{'|---' * (head.count('|') - 1)}|", flush=True)


def drain_row(
    new_rig: NewRig, job: str, load: Workload, *, runs: int = 1, times: int = 1, workers: int = 1
) -> None:
    """Print the median of some runs."""
    results = []
    for _ in range(runs):
        with new_rig(job, load) as rig:
            results.append(astuple(measure.drain(rig, BACKLOG[job] * times, workers)))
    rate, cpu, peak = map(statistics.median, zip(*results, strict=True))
    label = f"{load}, backlog × {times}" if times > 1 else str(load)
    who = f"{workers} × {job}" if workers > 1 else job
    print(f"| {label} | {who} | {rate:,.0f} | {cpu:.1f} | {peak:.0f} |", flush=True)


def headline(new_rig: NewRig, options: argparse.Namespace) -> None:
    table(f"Draining a backlog, median of {options.runs}", HEAD)
    for job in options.jobs:
        drain_row(new_rig, job, Workload(), runs=options.runs)


def workloads(new_rig: NewRig, options: argparse.Namespace) -> None:
    table("Other workloads", HEAD)
    for load in WORKLOADS:
        # The peers keep state by input partition, so where a key lands costs them nothing.
        for job in [job for job in options.jobs if job == OURS or not load.scattered]:
            drain_row(new_rig, job, load)


def scaling(new_rig: NewRig, _: argparse.Namespace) -> None:
    table("A longer backlog, and a second worker", HEAD)
    drain_row(new_rig, OURS, Workload(), times=10)
    drain_row(new_rig, OURS, Workload(), times=3, workers=2)


def latency(new_rig: NewRig, options: argparse.Namespace) -> None:
    table("Latency at 1,000 rewards a second", "| Experiments | Job | p50 ms | p99 ms |")
    cases = [(job, Workload()) for job in options.jobs]
    for job, load in [*cases, (OURS, Workload(scattered=True)), (OURS, Workload(10_000))]:
        with new_rig(job, load) as rig:
            median, tail = measure.latency(rig, rate=1000, seconds=15)
        print(f"| {load} | {job} | {median:.0f} | {tail:.0f} |", flush=True)


def idle(new_rig: NewRig, _: argparse.Namespace) -> None:
    with new_rig(OURS, Workload(10_000)) as rig:
        measure.drain(rig, 50_000)
        print(f"\nIdle with 10,000 experiments: {measure.idle(rig, 15):.1%} of a core", flush=True)


def main() -> None:
    parts = {part.__name__: part for part in (headline, workloads, scaling, latency, idle)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--parts", nargs="+", choices=parts, default=list(parts))
    parser.add_argument("--jobs", nargs="+", choices=BACKLOG, default=list(BACKLOG))
    parser.add_argument("--runs", type=int, default=3, help="of the headline workload")
    options = parser.parse_args()
    with contextlib.ExitStack() as stack:
        directory = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        broker = stack.enter_context(Broker(directory / "kafka"))
        new_rig = partial(Rig, broker.bootstrap_servers, directory)
        with new_rig(BARE, Workload()) as rig:
            measure.drain(rig, BACKLOG[BARE])  # Warms up the broker.
        for name in options.parts:
            parts[name](new_rig, options)


if __name__ == "__main__":
    main()
