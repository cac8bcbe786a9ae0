"""Reads a log from a file: the user's columns in, a `Log` in the order of time out."""

import unicodedata
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from stream_agent.errors import UserError
from stream_agent.offline.read import cells
from stream_agent.offline.read.columns import Clock, Gathered, Labels, fingerprints, numbers
from stream_agent.offline.read.folder import open_source
from stream_agent.offline.read.formats import Cells, LogSource, RowBatch
from stream_agent.offline.read.guesses import find_time, find_unit
from stream_agent.offline.read.layout import TALLY, LogLayout, Roles
from stream_agent.offline.read.ordering import first_of_each, time_order
from stream_agent.offline.read.rows import Feature, Log
from stream_agent.protocol import limits
from stream_agent.protocol.names import name_fault, quoted
from stream_agent.stats.arrays import Floats

MAX_ROWS = 100_000_000
_MOST_CATEGORIES = 30_000


def read_log(
    path: Path,
    layout: LogLayout,
    progress: Callable[[float], None] = lambda share: None,
    *,
    traced: bool = False,
) -> Log:
    """`traced` keeps the rows' ids and places. Raises UserError, which names the file and line."""
    named = [name for name in (layout.arm, layout.reward, layout.time) if name]
    try:
        with open_source(path, layout.encoding, named) as source:
            roles = Roles(source, layout)
            # A pipe cannot be read twice.
            can_guess = path.is_file() or path.is_dir()
            if can_guess and not roles.time:
                with suppress(UserError), open_source(path, layout.encoding, named) as again:
                    roles.found_time = find_time(again, roles.columns)
                    # `learn` tells logs apart by their times, and so takes only the order.
                    roles.time = None if traced else roles.found_time
            if can_guess and not roles.unit:
                with suppress(UserError), open_source(path, layout.encoding, named) as again:
                    roles.unit = find_unit(again, roles.arm, roles.columns)
            reader = _Reader(source, layout, roles)
            for batch in source.batches(roles.columns, roles.numeric):
                reader.take(batch)
                progress(source.share_read())
        return reader.finish(traced)
    except UserError as error:
        raise UserError(f"{path}: {error}") from None


class _Reader:
    """Turns batches of cells into arrays, less the rows that hold no trial."""

    def __init__(self, source: LogSource, layout: LogLayout, roles: Roles) -> None:
        self._source, self._layout = source, layout
        self._roles = roles
        self._features = dict(roles.features)
        self._readers: defaultdict[str, cells.NumberReader] = defaultdict(
            lambda: cells.NumberReader(source.separator, layout.decimal)
        )
        self._labels: defaultdict[str, Labels] = defaultdict(lambda: Labels(_MOST_CATEGORIES))
        self._arms, self._clock = Labels(limits.ARMS), Clock()
        self._gathered: dict[str, Gathered] = {}
        self._rows, self._skipped = 0, Counter[str]()
        self._experiments: set[str] = set()

    def take(self, batch: RowBatch) -> None:
        reward = self._roles.reward
        totals = self._numbers(batch, reward) if reward else np.zeros(len(batch.lines))
        kept = np.ones(len(totals), np.bool_)
        # By name: the values, how they are stored, and what a row without one has.
        found: dict[str, tuple[NDArray[Any], str, float]] = {}
        if self._roles.metrics:
            totals = self._take_metrics(batch, found)
        if self._roles.is_ours:
            totals = self._take_message_fields(batch, totals, kept, found)
        self._skip(kept, np.isnan(totals), "no reward")
        picks = self._arms.read(_only(kept, batch.columns[self._roles.arm]))
        self._skip(kept, picks == 0, "no arm")
        found["picks"] = picks, "h", np.nan
        found["totals"] = totals, "d", np.nan
        if self._arms.is_full:
            raise UserError(
                f"the column {quoted(self._roles.arm)} names more than {limits.ARMS:,} arms, "
                "the limit"
            )
        if self._roles.unit and not reward:
            users = ["" if cells.is_lost(c) else c for c in batch.columns[self._roles.unit]]
            found["keys"] = fingerprints(users), "Q", 0
            self._skip(kept, found["keys"][0] == 0, "no user")
        if self._roles.chance:
            chances = self._numbers(batch, self._roles.chance)
            wrong = kept & ((chances < 0) | (chances > 1))
            self._refuse(
                batch, self._roles.chance, wrong, "is no probability, as it is not from 0 to 1"
            )
            found["chances"] = (
                np.where(chances > 0, np.maximum(chances, 1e-30), np.nan),
                "f",
                np.nan,
            )
        if self._roles.time:
            with self._placing(batch, self._roles.time):
                times = self._clock.read(_only(kept, batch.columns[self._roles.time]))
            found["times"] = times, "d", np.nan
        if self._roles.unit:
            found["buckets"] = self._buckets(list(batch.columns[self._roles.unit])), "B", np.nan
        for name in self._features:
            found[f"context.{name}"] = self._feature(batch, name)
        for name, (values, typecode, absent) in found.items():
            self._gather(name, values[kept], typecode, absent)
        self._rows += int(kept.sum())
        if self._rows > MAX_ROWS:
            raise UserError(f"it has more than {MAX_ROWS:,} rows, the limit")

    def _take_metrics(self, batch: RowBatch, found: dict[str, Any]) -> Floats:
        """Returns the sum of each row's, by which `learn` knows the row again."""
        values = []
        for name, column in self._roles.metrics.items():
            found[f"metrics.{name}"] = (own := self._numbers(batch, column).copy()), "d", np.nan
            values += [own] * name.isascii()
        # A request counts even if nothing is known of it yet.
        return np.asarray(np.nansum(values, axis=0))

    def _take_message_fields(
        self, batch: RowBatch, rewards: Floats, kept: NDArray[np.bool_], found: dict[str, Any]
    ) -> Floats:
        """Apply what only our own messages have. Returns each row's sum of rewards."""
        names = np.array(batch.columns["experiment"], object)
        if wanted := self._layout.experiment:
            self._skip(kept, (names != wanted) & (names != ""), "another experiment")
        else:
            self._experiments |= set(names) - {""}
            if len(self._experiments) > 1:
                listed = quoted(sorted(self._experiments))
                raise UserError(f"it has the experiments {listed}; pick one with --experiment")
        self._skip(kept, self._numbers(batch, "discard") > 0, "discarded")
        counts, sums, squares = (self._numbers(batch, name) for name in TALLY)
        tallied = kept & np.isnan(rewards) & ~(np.isnan(counts) & np.isnan(sums))
        ids = list(batch.columns["id"])
        if metrics := self._roles.metrics:
            if "reward" in metrics:
                np.copyto(found["metrics.reward"][0], sums, where=~np.isnan(sums))
            tallied, sums = kept & ~np.isnan(counts), rewards + np.nan_to_num(sums)
            squares = np.full(len(rewards), np.nan)
            for row in np.flatnonzero(counts == 0).tolist():
                # An amendment may have the id of its trial, and so may one of other metrics.
                known = [name for name in metrics if not np.isnan(found[f"metrics.{name}"][0][row])]
                ids[row] = ids[row] and " ".join([ids[row], "amends", *sorted(known)])
        whole = (counts >= 0) & (counts <= 1e12) & (counts % 1 == 0)
        self._refuse(batch, "count", tallied & ~whole, "is no number of trials")
        self._refuse(batch, "sum", tallied & np.isnan(sums), "is missing from a tally")
        found["counts"] = np.where(tallied, counts, 1), "f", 1
        found["squares"] = np.where(tallied, squares, np.nan), "d", np.nan
        found["ids"] = fingerprints(ids), "Q", 0
        found["eligible"] = self._labels["eligible"].read(batch.columns["eligible"]), "h", 0
        return np.where(tallied, sums, rewards)

    def _buckets(self, users: list[str]) -> NDArray[Any]:
        """A row that names no user is one by itself."""
        if self._roles.has_buckets:
            hashes = np.array([int(u[:2]) + limits.BUCKETS if u.isdecimal() else 0 for u in users])
        else:
            hashes = fingerprints(["" if cells.is_lost(each) else each for each in users])
        alone = np.random.default_rng(self._rows).integers(limits.BUCKETS, size=len(users))
        return np.where(hashes > 0, hashes % limits.BUCKETS, alone)

    def _feature(self, batch: RowBatch, name: str) -> tuple[NDArray[Any], str, float]:
        column, kind = self._features[name]
        if kind is None:
            known = [cell for cell in set(batch.columns[column]) if not cells.is_lost(cell)]
            kind = "number" if known and all(map(cells.is_number, known)) else "category"
            self._features[name] = column, kind
        if kind == "category":
            return self._labels[column].read(batch.columns[column]), "h", 0
        values = self._numbers(batch, column, f"; for a category, give --context {name}:category")
        return np.clip(values, -1e30, 1e30), "f", np.nan

    def _gather(self, name: str, values: NDArray[Any], typecode: str, absent: float) -> None:
        """A column takes no memory until some row has a value in it."""
        if name not in self._gathered:
            if (np.isnan(values) if np.isnan(absent) else values == absent).all():
                return
            self._gathered[name] = Gathered(typecode)
            if self._rows:
                self._gathered[name].extend(np.full(self._rows, absent))
        self._gathered[name].extend(values)

    def _numbers(self, batch: RowBatch, name: str, hint: str = "") -> Floats:
        with self._placing(batch, name, hint):
            return numbers(self._readers[name], batch.columns[name])

    @contextmanager
    def _placing(self, batch: RowBatch, name: str, hint: str = "") -> Iterator[None]:
        """Say where in the file a bad cell is."""
        try:
            yield
        except cells.BadCell as bad:
            is_bad = np.array([str(cell) == bad.cell for cell in batch.columns[name]])
            self._refuse(batch, name, is_bad, f"{bad}{hint}")
            raise

    def _refuse(self, batch: RowBatch, name: str, wrong: NDArray[np.bool_], complaint: str) -> None:
        if wrong.any():
            row = int(wrong.argmax())
            cell = batch.columns[name][row]
            value = quoted(cell) if isinstance(cell, str) else f"{cell:g}".replace("nan", "nothing")
            place = f"{self._source.line_word} {batch.lines[row]}, column {quoted(name)}"
            raise UserError(f"{place}: {value} {complaint}")

    def _skip(self, kept: NDArray[np.bool_], rows: NDArray[np.bool_], cause: str) -> None:
        self._skipped[cause] += int((kept & rows).sum())
        kept &= ~rows

    def finish(self, traced: bool) -> Log:
        columns: dict[str, Any] = {name: each.release() for name, each in self._gathered.items()}
        if "ids" in columns:
            firsts = first_of_each(columns["ids"] if traced else columns.pop("ids"))
            self._skipped["a repeated id"] = int((~firsts).sum())
            _select(columns, firsts)
        skipped = ", ".join(f"{count:,} ({cause})" for cause, count in (+self._skipped).items())
        if not self._rows or not columns.get("counts", np.ones(1)).any():
            raise UserError(f"no row holds a trial; left out: {skipped or 'none'}")
        notes = [f"Rows left out: {skipped}."] if skipped else []
        if "times" in columns:
            # `learn` tells logs apart by their times, so a wrong guess could count rows twice.
            columns["times"] = self._clock.settle(columns["times"], may_toss=not traced)
            if columns["times"] is None:
                del columns["times"]
                self._clock.notes[-1] += " So the rows are taken in the file's order."
        arms = self._arms.texts[1:]
        for fault in filter(None, map(name_fault, arms)):
            raise UserError(f"in the column {quoted(self._roles.arm)}, {fault}")
        notes += _near_twins(arms)
        ordered = sorted(arms, key=lambda arm: (len(arm) * arm.isdigit(), arm.casefold(), arm))
        places = np.array([0, *map(ordered.index, arms)], np.int16)
        columns["picks"] = places[columns["picks"]]
        if self._roles.found_time:
            notes.append(f"The column {quoted(self._roles.found_time)} is taken for the time.")
        if self._roles.unit and not (self._layout.unit or self._roles.has_buckets):
            notes.append(
                f"Rows with the same {quoted(self._roles.unit)} have the same arm, so they are "
                "taken for one user's."
            )
        if "times" in columns and (order := time_order(columns["times"])) is not None:
            _select(columns, order)
            if traced:
                columns["places"] = order
        is_dated = "times" in columns and self._clock.date(columns["times"], may_guess=not traced)
        return self._log(tuple(ordered), columns, is_dated, notes + self._clock.notes)

    def _log(
        self, arms: tuple[str, ...], columns: dict[str, Any], is_dated: bool, notes: list[str]
    ) -> Log:
        rows = len(columns["picks"])
        unknown = np.broadcast_to(np.float32(np.nan), rows)
        features = [
            Feature(name, kind or "category", values, self._labels[column].texts)
            for name, (column, kind) in self._features.items()
            if (values := columns.get(f"context.{name}")) is not None
        ]
        eligible = None
        if "eligible" in columns:
            eligible = Feature("", "category", columns["eligible"], self._labels["eligible"].texts)
        return Log(
            arms=arms,
            picks=columns["picks"],
            totals=columns["totals"],
            counts=columns.get("counts", np.broadcast_to(np.float32(1), rows)),
            squares=columns.get("squares", unknown) if "counts" in columns else None,
            chances=columns.get("chances"),
            times=columns.get("times"),
            is_dated=is_dated,
            features=features,
            eligible=eligible,
            is_in_order=bool(self._roles.found_time or self._clock.unread),
            buckets=columns.get("buckets"),
            places=columns.get("places"),
            ids=columns.get("ids"),
            keys=columns.get("keys"),
            metrics={
                m: columns[key] for m in self._roles.metrics if (key := f"metrics.{m}") in columns
            },
            notes=notes,
        )


def _only(kept: NDArray[np.bool_], column: Cells) -> Cells:
    """With the other rows' text emptied, since a row that holds no trial may hold anything."""
    if isinstance(column, np.ndarray) or kept.all():
        return column
    return [cell if is_kept else "" for cell, is_kept in zip(column, kept.tolist(), strict=True)]


def _near_twins(arms: list[str]) -> list[str]:
    """Two spellings are two arms, as they would be to the agent, but that may be a slip."""
    spellings = defaultdict(list)
    for arm in arms:
        spellings[unicodedata.normalize("NFKC", arm).casefold().rstrip(".")].append(arm)
    twins = [quoted(names) for names in spellings.values() if len(names) > 1]
    return [f"Spelt almost alike, but read as separate arms: {', '.join(twins[:5])}."] * bool(twins)


def _select(columns: dict[str, NDArray[Any]], rows: NDArray[Any]) -> None:
    # One at a time, so that only one column is ever held twice.
    for name in columns:
        columns[name] = columns[name][rows]
