"""The time and memory that `evaluate` takes on large logs, beside merely reading them in Python.

Run from the project's root: python -m benchmarks.logs.size --help
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

FORMATS = ("csv", "parquet", "jsonl")
FLAGS = ["--arm", "arm", "--reward", "reward", "--probability", "probability", "--time", "time"]
READ_ONLY = {
    "csv": "import csv, sys\nfor row in csv.reader(open(sys.argv[1])): pass",
    "jsonl": "import json, sys\nfor line in open(sys.argv[1]): json.loads(line)",
    "parquet": "import pyarrow.parquet, sys; pyarrow.parquet.read_table(sys.argv[1])",
}


def write(path: Path, rows: int) -> None:
    """Five arms. Every row has a time and a probability of its own, as in the costliest logs."""
    import msgspec
    import numpy as np
    import pyarrow as pa
    from pyarrow import csv, parquet

    rng, names, writer = np.random.default_rng(0), pa.array([f"psp-{n}" for n in range(5)]), None
    with path.open("wb") as file:
        for start in range(0, rows, 100_000):
            places = np.arange(start, min(rows, start + 100_000))
            picks = rng.integers(5, size=len(places))
            times = np.datetime64("2026-01-01", "ms") + (37 * places).astype("m8[ms]")
            table = pa.table(
                {
                    "time": times,
                    "arm": names.take(picks),
                    "reward": (rng.random(len(places)) < 0.9 + picks / 100).astype(int),
                    "probability": rng.uniform(0.1999, 0.2001, len(places)),
                }
            )
            if path.suffix == ".jsonl":
                table = table.set_column(0, "time", table["time"].cast("string"))
                file.write(msgspec.json.Encoder().encode_lines(table.to_pylist()))
                continue
            kind = csv.CSVWriter if path.suffix == ".csv" else parquet.ParquetWriter
            writer = writer or kind(file, table.schema)
            writer.write(table)
        if writer:
            writer.close()


def measure(*arguments: object) -> tuple[float, float, float]:
    """Seconds, seconds of CPU, and the peak of resident megabytes."""
    began = time.monotonic()
    child = subprocess.Popen([sys.executable, *map(str, arguments)], stdout=subprocess.DEVNULL)
    _, status, used = os.wait4(child.pid, 0)
    if status:
        sys.exit(f"{arguments} failed")
    return time.monotonic() - began, used.ru_utime + used.ru_stime, used.ru_maxrss * 1024 / 1e6


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--rows", type=int, nargs="+", default=[10**6, 10**7])
    parser.add_argument("--formats", nargs="+", choices=FORMATS, default=["csv", "parquet"])
    parser.add_argument("--write", type=Path, help="only write the first size to this file")
    given = parser.parse_args()
    if given.write:
        write(given.write, given.rows[0])
        return
    print(
        "| Format | Rows | File, MB | Seconds | CPU seconds | Peak MB | Only reading, CPU seconds |"
    )
    print("|---" * 7 + "|")
    for kind in given.formats:
        for rows in given.rows:
            with tempfile.TemporaryDirectory() as folder:
                path = Path(folder) / f"log.{kind}"
                # In a process of its own, since a child's peak memory starts from its parent's.
                measure("-m", "benchmarks.logs.size", "--write", path, "--rows", rows)
                seconds, cpu, peak = measure("-m", "stream_agent", "evaluate", path, *FLAGS)
                _, reading, _ = measure("-c", READ_ONLY[kind], path)
                size = path.stat().st_size / 1e6
                figures = f"{size:,.0f} | {seconds:.1f} | {cpu:.1f} | {peak:,.0f} | {reading:.1f}"
                print(f"| {kind} | {rows:,} | {figures} |", flush=True)


if __name__ == "__main__":
    main()
