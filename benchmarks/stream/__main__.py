"""The worker beside its peers on real Apache Kafka: `python -m benchmarks.stream`.

Each job runs alone, in turn, on the same stream of rewards. A slower job gets a shorter backlog,
from the start of that stream, so that each run lasts several seconds.
"""

import argparse
import contextlib
import tempfile
from collections.abc import Callable, Iterator
from dataclasses import astuple, replace
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

from benchmarks.stream import measure
from benchmarks.stream.rig import BARE, FAUST, OURS, QUIX, Rig, Workload
from stream_agent.local.broker import Broker

BACKLOG = {OURS: 400_000, BARE: 800_000, QUIX: 60_000, FAUST: 20_000}
WORKLOADS = [Workload(1), Workload(scattered=True), Workload(10_000), Workload(per_step=1000)]
SPLIT = Workload(per_step=1000, split="seconds = 1")
RESTING = "seconds = 10, rest_when_idle = true"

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


def split(new_rig: NewRig, options: argparse.Namespace) -> None:
    # The peers keep state by input partition, so where a key lands costs them nothing.
    one = replace(SPLIT, experiments=1)
    cases = [
        *(
            Case(job, load, 3 if job == OURS else 1)
            for load in (SPLIT, one)
            for job in options.jobs
        ),
        Case(OURS, replace(SPLIT, scattered=True), 3),
        Case(OURS, replace(one, tally=100)),
    ]
    drain_table("Split steps", new_rig, cases, options.runs)


def each(new_rig: NewRig, options: argparse.Namespace) -> None:
    cases = [*map(Case, options.jobs), *(Case(OURS, load) for load in WORKLOADS)]
    drain_table("One arm a step", new_rig, cases, options.runs)


def scaling(new_rig: NewRig, options: argparse.Namespace) -> None:
    many = replace(SPLIT, experiments=10_000, split=RESTING)
    cases = [Case(OURS, many), Case(OURS, many, times=10)]
    drain_table("Ten times the backlog", new_rig, cases, options.runs)


def crowd(new_rig: NewRig, _: argparse.Namespace) -> None:
    with new_rig(OURS, replace(SPLIT, experiments=100_000, split=RESTING)) as rig:
        found = measure.crowd(rig)
    print("\n100,000 split experiments, 1% of them busy\n")
    print(*(f"{name}: {value:,.2f}" for name, value in found.items()), sep="\n", flush=True)


def latency(new_rig: NewRig, options: argparse.Namespace) -> None:
    def delays(rig: Rig, _: Case) -> tuple[float, float]:
        return measure.latency(rig, rate=1000, seconds=15)

    table("Latency at 1,000 rewards a second", options.runs, "p50 ms | p99 ms")
    others = Workload(1), Workload(scattered=True)
    cases = [*map(Case, options.jobs), *(Case(OURS, load) for load in others)]
    for case, results in rounds(new_rig, cases, options.runs, delays):
        median, tail = np.median(results, axis=0)
        print(f"| {case} | {median:.0f} | {tail:.0f} |", flush=True)


def main() -> None:
    parts = {part.__name__: part for part in (split, each, scaling, latency, crowd)}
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
