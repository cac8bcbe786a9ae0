"""Plays the agent and its rivals in every world, and prints each figure beside its target.

Run from the project's root: python -m benchmarks.gauntlet --help
"""

import argparse
import os
import re
import sys
import time
import traceback
from collections.abc import Sequence
from concurrent.futures import ProcessPoolExecutor, as_completed
from dataclasses import replace
from pathlib import Path

from benchmarks.gauntlet import (
    claims,
    context,
    earning,
    metrics,
    numbers,
    random_worlds,
    series,
    single_requests,
    users,
)
from benchmarks.gauntlet.family import Family, Options

FAMILIES: list[Family] = [
    earning.FAMILY,
    single_requests.FAMILY,
    series.FAMILY,
    metrics.FAMILY,
    users.FAMILY,
    numbers.FAMILY,
    context.FAMILY,
    random_worlds.FAMILY,
    claims.FAMILY,
]
PAGE = Path(__file__).parents[2] / "docs" / "benchmarks" / "gauntlet.md"
_QUICK_STEPS = 200


def play(options: Options, processes: int) -> tuple[dict[str, str], int]:
    """The Markdown of each family that was asked for, and how many jobs failed."""
    jobs = [(each.name, *job) for each in FAMILIES for job in each.jobs(options).items()]
    jobs.sort(key=lambda entry: not entry[2].is_long)  # Or one core would end them alone.
    results: dict[str, dict] = {each.name: {} for each in FAMILIES}
    failures = 0
    with ProcessPoolExecutor(processes) as pool:
        futures = {pool.submit(job.call): (family, key) for family, key, job in jobs}
        try:
            for done, future in enumerate(as_completed(futures), 1):
                family, key = futures[future]
                if error := future.exception():
                    failures += 1
                    print(f"{family} {key} failed:", file=sys.stderr)
                    traceback.print_exception(error)
                else:
                    results[family][key] = future.result()
                if sys.stderr.isatty():
                    print(f"{done:,} of {len(jobs):,} runs", end="\r", file=sys.stderr)
        finally:
            pool.shutdown(cancel_futures=True)
    reports = {each.name: each.report(options, results[each.name]) for each in FAMILIES}
    return {name: text for name, text in reports.items() if text}, failures


def with_reports(page: str, reports: dict[str, str]) -> str:
    """The page, with each family's report between that family's markers."""
    for name, text in reports.items():
        start, end = f"<!-- {name} -->", f"<!-- end of {name} -->"
        if not (found := re.search(f"{start}.*{end}", page, re.DOTALL)):
            raise ValueError(f"the page lacks the markers {start} and {end}")
        page = f"{page[: found.start()]}{start}\n\n{text}\n\n{end}{page[found.end() :]}"
    return page


def main(arguments: Sequence[str] | None = None) -> int:
    families = [each.name for each in FAMILIES]
    worlds = [name for each in FAMILIES for name in each.names()]
    parser = argparse.ArgumentParser(
        prog="python -m benchmarks.gauntlet",
        description=__doc__.splitlines()[0],
        epilog=f"Families: {', '.join(families)}. Worlds: {', '.join(worlds)}.",
    )
    add = parser.add_argument
    add("names", nargs="*", help="worlds or families; default: all")
    add("--seeds", type=int, help="default: 20")
    add("--first-seed", type=int, default=2000, help="default: 2000; lower ones are for tuning")
    add("--every-seed", action="store_true", help="also in the costly worlds, which takes hours")
    add("--random", type=int, metavar="N", help="how many random worlds; default: 300")
    add("--jobs", type=int, default=os.cpu_count(), help="processes; default: one a core")
    add("--data", type=Path, metavar="FOLDER", help="of the real series and tables")
    add("--quick", action="store_true", help="one seed, short worlds and 10 random ones")
    add("--write", action="store_true", help=f"put the tables in docs/benchmarks/{PAGE.name}")
    given = parser.parse_args(arguments)
    if unknown := set(given.names) - {*families, *worlds}:
        parser.error(f"no world or family is named {', '.join(sorted(unknown))}")
    if given.write and (given.quick or set(given.names) - set(families)):
        parser.error("--write takes whole families, and no --quick")
    if given.data and not given.data.is_dir():
        parser.error(f"{given.data} is not a folder")
    options = Options(seeds=1, random=10, longest=_QUICK_STEPS) if given.quick else Options()
    chosen = {key: value for key, value in vars(given).items() if value is not None}
    options = replace(options, **{key: chosen[key] for key in chosen.keys() & vars(options)})
    if min(options.seeds, given.jobs) < 1 or min(options.random, options.first_seed) < 0:
        parser.error("--seeds and --jobs must be 1 or more, and no number may be negative")

    began = time.monotonic()
    reports, failures = play(options, given.jobs)
    if given.quick:
        print(f"No phase lasted over {_QUICK_STEPS} steps, so the targets do not apply.\n")
    print("\n\n".join(reports.values()))
    seconds, cpu = time.monotonic() - began, sum(os.times()[2:4])
    print(f"\nSeeds from {options.first_seed}; {seconds:,.0f} s, and {cpu:,.0f} s of CPU.")
    if given.write and not failures:
        PAGE.write_text(with_reports(PAGE.read_text("utf-8"), reports), "utf-8")
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main())
