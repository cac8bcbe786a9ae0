"""Joins a log of exposures with a file of outcomes, by the engine's own join."""

import math
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from msgspec import Struct, msgpack
from msgspec.structs import replace
from numpy.typing import NDArray

from stream_agent.engine.join.trials import Join
from stream_agent.engine.join.windows import Window
from stream_agent.errors import UserError
from stream_agent.offline.read import cells
from stream_agent.offline.read.columns import Clock, fingerprints, numbers
from stream_agent.offline.read.folder import open_source
from stream_agent.offline.read.layout import LogLayout
from stream_agent.offline.read.ordering import first_of_each
from stream_agent.offline.read.rows import Log
from stream_agent.offline.read.timing import Events, aligned
from stream_agent.protocol.names import quoted

_ROWS_AT_ONCE = 100_000
_GAPS = 10
_DATES = (
    "written out, as Unix times, or as a spreadsheet's serial days such as 46023.25 "
    "that lie after 1990 and within ten years of each other"
)
_MIXER = np.uint64(0x9E3779B97F4A7C15)


class OutcomeFile(Struct, frozen=True):
    """`amounts` has each metric's column. One that counts `once` needs none."""

    path: Path
    unit: str
    time: str
    id: str | None
    amounts: Mapping[str, str]
    windows: Mapping[str, Window]


def joined(log: Log, file: OutcomeFile, layout: LogLayout) -> Log:
    """A row for each trial. A metric is unknown if the files end within its window."""
    if log.times is None or log.keys is None or not log.is_dated:
        raise UserError(
            f"to join two files, --unit must give the users, and --time dates: {_DATES}"
        )
    try:
        keys, seconds, amounts = _read(file, layout, clock := Clock(), log.times)
    except UserError as error:
        raise UserError(f"{file.path}: {error}") from None
    shown, paid = (np.round(1000 * each).astype(np.int64) for each in (log.times, seconds))
    times, of_times = aligned(Events(log.keys, shown), Events(keys, paid), file.windows)
    keys, order = np.append(log.keys, keys), times.argsort(kind="stable")
    # Outcomes that were exported earlier end in a silence that luck cannot explain.
    end = times[-1] + _GAPS * np.ptp(times) / len(seconds)
    join, notes = Join(), [msgpack.encode([arm]) for arm in log.arms]
    join.fit(file.windows, 0)
    sums = {name: np.full(len(log), np.nan) for name in file.windows}
    for rows in np.split(order, range(_ROWS_AT_ONCE, len(order), _ROWS_AT_ONCE)):
        for row, key, time in zip(
            *(e.tolist() for e in (rows, keys[rows], times[rows])), strict=True
        ):
            if (place := row - len(log)) < 0:  # Its row takes the place of a step.
                join.put((key, time, row, 0.0, False), notes[log.picks[row]], time)
            else:
                given = {n: float(a[place]) for n, a in amounts.items() if not math.isnan(a[place])}
                join.put((key, time, 0, 0.0, True), msgpack.encode(given), time)
        until = int(times[rows[-1]])
        while min(join.deadlines().values(), default=math.inf) <= until:
            updates = join.work(until, None, math.inf)
            for _, trial, _, totals in updates.closed:
                for name, total in zip(updates.metrics, totals, strict=True):
                    if trial.time + file.windows[name].read <= end:
                        sums[name][trial.step] = total
    is_closed = np.asarray(~np.isnan([*sums.values()]).all(0))
    if not is_closed.any():
        raise UserError(
            "the files end before any trial's window has closed; try a shorter --window"
        )
    done, unmatched = join.progress, len(seconds) - join.progress.matched - join.progress.late
    still_open = done.trials - np.count_nonzero(~np.isnan([*sums.values()]).any(0))
    note = (
        f"{len(log):,} exposures opened {done.trials:,} trials, of which {still_open:,} "
        f"are still open when the files end. {done.switched:,} users saw more than one arm. "
        f"Outcomes: {done.matched:,} matched, {done.late:,} late, {unmatched:,} unmatched."
    )
    said = [*log.notes, *clock.notes, *of_times, note]
    totals = np.nansum([*sums.values()], axis=0)
    return replace(log, totals=totals, metrics=sums, notes=said).part(is_closed)


def _read(
    file: OutcomeFile, layout: LogLayout, clock: Clock, near: NDArray[Any]
) -> tuple[Any, Any, dict[str, NDArray[Any]]]:
    """The keys, the times and each metric's amounts, in the order of time."""
    with open_source(file.path, layout.encoding, [file.unit, file.time]) as source:
        spelt = {name.casefold(): name for name in source.names}
        counted = {
            n for n, c in file.amounts.items() if file.windows[n].once and c.casefold() not in spelt
        }
        columns = {n: c for n, c in file.amounts.items() if n not in counted}
        columns |= {" key": file.unit, " time": file.time} | ({" id": file.id} if file.id else {})
        if absent := [each for each in columns.values() if each.casefold() not in spelt]:
            raise UserError(f"there is no column {quoted(absent[0])} among {quoted(source.names)}")
        columns = {role: spelt[name.casefold()] for role, name in columns.items()}
        readers = {role: cells.NumberReader(source.separator, layout.decimal) for role in columns}
        parts = []
        numeric = [name for role, name in columns.items() if role not in (" key", " id")]
        for batch in source.batches({*columns.values()}, numeric):
            part: dict[str, Any] = dict.fromkeys(counted, np.ones(len(batch.lines)))
            for role, name in columns.items():
                column = batch.columns[name]
                try:
                    if role in (" key", " id"):
                        part[role] = fingerprints(["" if cells.is_lost(c) else c for c in column])
                    else:
                        part[role] = (
                            clock.read(column)
                            if role == " time"
                            else numbers(readers[role], column)
                        )
                except cells.BadCell as bad:
                    line = batch.lines[[*map(str, column)].index(bad.cell)]
                    place = f"{source.line_word} {line}, column {quoted(name)}"
                    raise UserError(f"{place}: {quoted(bad.cell)} {bad}") from None
            parts.append(part)
    if not parts:
        raise UserError("it has no rows")
    whole = {role: np.concatenate([part[role] for part in parts]) for role in parts[0]}
    if (times := clock.settle(whole[" time"], near)) is None:
        raise UserError(f"column {quoted(file.time)}: {clock.notes[0]}")
    rows = times.argsort(kind="stable")
    if file.id:
        # As live, refunds may have the id of their order, and differ only in their amounts.
        ids = whole[" id"] ^ whole[" key"] * np.uint64(3)
        for name in file.amounts:
            refunds = np.where(whole[name] < 0, whole[name], 0).astype(np.float64)
            ids = ids * _MIXER + refunds.view(np.uint64)
        rows = rows[first_of_each(np.where(whole[" id"] > 0, ids, 0)[rows])]
    times = times[rows]
    if np.isnan(times).any() or not clock.date(times):
        raise UserError(f"every row needs a date in {quoted(file.time)}: {_DATES}")
    return whole[" key"][rows], times, {name: whole[name][rows] for name in file.amounts}
