"""The worker beside its peers on real Apache Kafka: `python -m benchmarks.stream`.

Each job runs alone, in turn, on the same stream of rewards. A slower job gets a shorter backlog,
from the start of that stream, so that each run lasts several seconds.
"""

import argparse
import contextlib
import tempfile
from collections.abc import Callable, Iterator
from dataclasses import astuple
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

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

NewRig = Callable[[str, Workload], Rig]


def table(title: str, runs: int, columns: str) -> None:
    head = f"| Experiments × decisions per reward | Job | {columns} |"
    print(f"\n{title}, median of {runs}\n\n{head}\n{'|---' * (head.count('|') - 1)}|", flush=True)


class Case(NamedTuple):
    """One row of a table. `times` multiplies the job's backlog."""

    job: str
    load: Workload = Workload()
    times: int = 1
    workers: int = 1

    def __str__(self) -> str:
        load = f"{self.load}, backlog × {self.times}" if self.times > 1 else self.load
        return f"{load} | {f'{self.workers} × ' if self.workers > 1 else ''}{self.job}"


def rounds(
    new_rig: NewRig, cases: list[Case], runs: int, run: Callable[[Rig, Case], tuple[float, ...]]
) -> Iterator[tuple[Case, np.ndarray]]:
    """Each case's results, a row a run. They take turns, so that a slow minute slows them all."""
    results = {case: [] for case in cases}
    for case in cases * runs:
        with new_rig(case.job, case.load) as rig:
            results[case].append(run(rig, case))
    return ((case, np.array(rows)) for case, rows in results.items())


def drain_table(title: str, new_rig: NewRig, cases: list[Case], runs: int) -> None:
    def drain(rig: Rig, case: Case) -> tuple[float, ...]:
        return astuple(measure.drain(rig, BACKLOG[case.job] * case.times, case.workers))

    table(title, runs, "Rewards/s | Range | CPU µs per reward | Peak MB")
    for case, results in rounds(new_rig, cases, runs, drain):
        rate, cpu, peak = np.median(results, axis=0)
        spread = f"{results[:, 0].min():,.0f} to {results[:, 0].max():,.0f}"
        print(f"| {case} | {rate:,.0f} | {spread} | {cpu:.1f} | {peak:.0f} |", flush=True)


def headline(new_rig: NewRig, options: argparse.Namespace) -> None:
    drain_table("Draining a backlog", new_rig, [*map(Case, options.jobs)], options.runs)


def workloads(new_rig: NewRig, options: argparse.Namespace) -> None:
    # The peers keep state by input partition, so where a key lands costs them nothing.
    cases = [
        Case(job, load)
        for load in WORKLOADS
        for job in options.jobs
        if job == OURS or not load.scattered
    ]
    drain_table("Other workloads", new_rig, cases, options.runs)


def scaling(new_rig: NewRig, options: argparse.Namespace) -> None:
    cases = [
        Case(OURS),
        Case(OURS, Workload(10_000)),
        Case(OURS, times=10),
        Case(OURS, Workload(10_000), times=10),
        Case(OURS, times=3, workers=2),
    ]
    drain_table("More experiments, backlog and workers", new_rig, cases, options.runs)


def latency(new_rig: NewRig, options: argparse.Namespace) -> None:
    def delays(rig: Rig, _: Case) -> tuple[float, float]:
        return measure.latency(rig, rate=1000, seconds=15)

    table("Latency at 1,000 rewards a second", options.runs, "p50 ms | p99 ms")
    others = Workload(1), Workload(scattered=True), Workload(10_000)
    cases = [*map(Case, options.jobs), *(Case(OURS, load) for load in others)]
    for case, results in rounds(new_rig, cases, options.runs, delays):
        median, tail = np.median(results, axis=0)
        print(f"| {case} | {median:.0f} | {tail:.0f} |", flush=True)


def idle(new_rig: NewRig, _: argparse.Namespace) -> None:
    with new_rig(OURS, Workload(10_000)) as rig:
        measure.drain(rig, 50_000)
        print(f"\nIdle with 10,000 experiments: {measure.idle(rig, 15):.1%} of a core", flush=True)


def main() -> None:
    parts = {part.__name__: part for part in (headline, workloads, scaling, latency, idle)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--parts", nargs="+", choices=parts, default=list(parts))
    parser.add_argument("--jobs", nargs="+", choices=BACKLOG, default=list(BACKLOG))
    parser.add_argument("--runs", type=int, default=3, help="of each case")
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
