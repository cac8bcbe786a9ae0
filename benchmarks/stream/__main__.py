"""The worker beside its peers on real Apache Kafka: `python -m benchmarks.stream`.

Each job runs alone, in turn, on the same stream of rewards. A slower job gets a shorter backlog,
from the start of that stream, so that each run lasts several seconds.
"""

import argparse
import contextlib
import re
import tempfile
import time
from collections.abc import Callable, Iterator
from dataclasses import astuple, replace
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

from benchmarks.stream import measure
from benchmarks.stream.rig import BARE, FAUST, FEATURES, KEYS, METRICS, OURS, QUIX, Rig, Workload
from stream_agent.local.broker import Broker

JOBS = OURS, BARE, QUIX, FAUST
SPLIT = Workload(per_step=1000, split="seconds = 1")
RESTING = "seconds = 10, rest_when_idle = true"
PAGE = Path(__file__).parents[2] / "docs" / "performance.md"

NewRig = Callable[[str, Workload], Rig]


def table(title: str, columns: str, rows: list[str], options: argparse.Namespace) -> None:
    """Print it, and with --write put it in place of the first table under that heading."""
    head = f"| Experiments | Job | {columns} |"
    text = "\n".join([head, f"{'|---' * (head.count('|') - 1)}|", *rows]) + "\n"
    print(f"\n{title}, median of {options.runs}\n\n{text}", flush=True)
    if options.write:
        first_table = rf"(?s)(\n## {title}\n.*?\n)(?:\|[^\n]*\n)+"
        PAGE.write_text(re.sub(first_table, lambda m: m[1] + text, PAGE.read_text(), count=1))


class Case(NamedTuple):
    """One row of a table. Its `backlog` is in thousands, and takes about four seconds."""

    job: str
    load: Workload = Workload()
    backlog: int = 0

    def __str__(self) -> str:
        return f"{self.load} | {self.job}"


def rounds(
    new_rig: NewRig, cases: list[Case], runs: int, run: Callable[[Rig, Case], tuple[float, ...]]
) -> Iterator[tuple[Case, np.ndarray]]:
    """Each case's results, a row a run. They take turns, so that a slow minute slows them all."""
    results = {case: [] for case in cases}
    for case in cases * runs:
        with new_rig(case.job, case.load) as rig:
            results[case].append(run(rig, case))
    return ((case, np.array(rows)) for case, rows in results.items())


def drain_table(
    title: str, new_rig: NewRig, cases: list[Case], options: argparse.Namespace
) -> None:
    def backlog(case: Case) -> int:
        return round(1000 * case.backlog * options.scale)

    def drain(rig: Rig, case: Case) -> tuple[float, ...]:
        return astuple(measure.drain(rig, backlog(case)))

    cases = [case for case in cases if case.job in options.jobs]
    found, rows = dict(rounds(new_rig, cases, options.runs, drain)), []
    bare = [np.median(results[:, 0]) for case, results in found.items() if case.job == BARE]
    for case, results in found.items():
        rate, cpu, peak = np.median(results, axis=0)
        spread = f"{results[:, 0].min():,.0f} to {results[:, 0].max():,.0f}"
        share = f"{rate / np.mean(bare):.2f}" if bare else ""
        figures = f"{backlog(case):,} | {rate:,.0f} | {spread} | {share} | {cpu:.1f} | {peak:.0f}"
        rows.append(f"| {case} | {figures} |")
    columns = "Backlog | Rewards a second | Range | Of the bare loop | CPU µs for each | Peak MB"
    table(title, columns, rows, options)


def split(new_rig: NewRig, options: argparse.Namespace) -> None:
    # The peers keep state by input partition, so where a key lands costs them nothing.
    packs = replace(SPLIT, packed=True)
    one = replace(packs, experiments=1)
    single = replace(one, packed=False)
    cases = [
        Case(OURS, packs, 600),
        Case(OURS, SPLIT, 300),
        Case(BARE, SPLIT, 600),
        Case(QUIX, SPLIT, 70),
        Case(OURS, replace(SPLIT, scattered=True), 150),
        Case(OURS, one, 1600),
        Case(OURS, replace(one, extra=KEYS), 1000),
        Case(OURS, replace(one, extra=METRICS), 600),
        Case(OURS, replace(one, extra=FEATURES), 200),
        Case(OURS, single, 400),
        Case(OURS, replace(single, source=True), 200),
        Case(OURS, replace(single, tally=100), 150),
    ]
    drain_table("Split steps", new_rig, cases, options)


def each(new_rig: NewRig, options: argparse.Namespace) -> None:
    backlogs = {OURS: 120, BARE: 500, QUIX: 40, FAUST: 15}
    cases = [Case(job, Workload(), backlog) for job, backlog in backlogs.items()]
    cases.append(Case(OURS, Workload(per_step=1000), 700))
    drain_table("One arm a step", new_rig, cases, options)


def scaling(new_rig: NewRig, options: argparse.Namespace) -> None:
    many = replace(SPLIT, experiments=10_000, split=RESTING)
    drain_table("Many experiments", new_rig, [Case(OURS, many, 100)], options)


def busy(new_rig: NewRig, options: argparse.Namespace) -> None:
    case = Case(OURS, replace(SPLIT, experiments=600))
    with new_rig(case.job, case.load) as rig:
        rates = measure.busy(rig, options.runs)
    row = f"| {case} | {np.median(rates):,.0f} | {min(rates):,.0f} to {max(rates):,.0f} |"
    table("Busy experiments", "Steps in a second of CPU | Range", [row], options)


def crowd(new_rig: NewRig, _: argparse.Namespace) -> None:
    with new_rig(OURS, replace(SPLIT, experiments=100_000, split=RESTING)) as rig:
        found = measure.crowd(rig)
    print("\n100,000 split experiments, 1% of them busy\n")
    print(*(f"{name}: {value:,.2f}" for name, value in found.items()), sep="\n", flush=True)


def latency(new_rig: NewRig, options: argparse.Namespace) -> None:
    def delays(rig: Rig, _: Case) -> tuple[float, float]:
        return measure.latency(rig, rate=1000, seconds=10, warm_up=2)

    cases = [*map(Case, options.jobs), Case(OURS, Workload(1))]
    rows = []
    for case, results in rounds(new_rig, cases, options.runs, delays):
        median, tail = np.median(results, axis=0)
        rows.append(f"| {case} | {median:,.0f} | {tail:,.0f} |")
    table("Latency", "Median, ms | p99, ms", rows, options)


def main() -> None:
    parts = {part.__name__: part for part in (split, each, latency, busy, scaling, crowd)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--parts", nargs="+", choices=parts, default=list(parts)[:-1])
    parser.add_argument("--jobs", nargs="+", choices=JOBS, default=JOBS)
    parser.add_argument("--runs", type=int, default=3, help="of each case")
    parser.add_argument("--scale", type=float, default=1, help="of every backlog")
    parser.add_argument("--write", action="store_true", help=f"put the tables into {PAGE.name}")
    options = parser.parse_args()
    with contextlib.ExitStack() as stack:
        directory = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        broker = stack.enter_context(Broker(directory / "kafka"))
        new_rig = partial(Rig, broker.bootstrap_servers, directory)
        with new_rig(BARE, Workload()) as rig:
            measure.drain(rig, round(600_000 * options.scale))  # Warms up the broker.
        for name in options.parts:
            started = time.monotonic()
            parts[name](new_rig, options)
            print(f"That took {time.monotonic() - started:.0f} s.", flush=True)


if __name__ == "__main__":
    main()
