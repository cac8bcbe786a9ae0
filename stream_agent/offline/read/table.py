"""Reads a table of rewards: a row for each step, and a column for each arm."""

import re
from collections import Counter
from collections.abc import Sequence
from itertools import chain, pairwise
from pathlib import Path

import numpy as np
from msgspec import Struct
from msgspec.structs import replace
from numpy.typing import NDArray

from stream_agent.errors import UserError
from stream_agent.offline.read import cells
from stream_agent.offline.read.contexts import context_columns, read_contexts, without_columns
from stream_agent.offline.read.ordering import as_seconds
from stream_agent.offline.read.shape import sign_of_a_log
from stream_agent.offline.read.sheet import Sheet, read_sheet
from stream_agent.policies.spaces import Context, FeatureKind
from stream_agent.protocol import limits
from stream_agent.protocol.names import name_fault, quoted

_TIME_NAME = re.compile(
    r"(|#|unnamed: 0|id|index|row|step|ts|hour|date|time|(date|event|unix)[ _]?time|time[ _]?stamp"
    r"|\w+_at)([ _]\(?(utc|m?s)\)?)?",
    re.IGNORECASE,
)
# These could also name arms, so their values must be in order as well.
_COUNTER_NAME = re.compile(r"t|n|minute|day|week|month|year|period|round|epoch", re.IGNORECASE)
_ROWS_TO_TRUST_AN_ORDER = 12


class Table(Struct, frozen=True):
    """`rewards` has a column for each of `arms`, and nan where a reward was lost."""

    arms: tuple[str, ...]
    rewards: NDArray[np.float64]
    left_out: list[str] = []
    """The columns that are not arms."""
    newest_first: bool = False
    """The file ran backwards in time, and `rewards` has been turned round."""
    has_labels: bool = False
    """A column of text was left out, which in a log would name the arm."""
    times: NDArray[np.float64] | None = None
    """Seconds since 1970, if the rows have dates and are in their order."""
    features: dict[str, FeatureKind] = {}
    contexts: list[Context] = []
    """With features, one for each row."""

    @property
    def holds_rates(self) -> bool:
        return bool(np.nanmin(self.rewards) >= 0 and np.nanmax(self.rewards) <= 1)


def read_table(
    path: Path,
    *,
    arms: Sequence[str] = (),
    context: Sequence[str] = (),
    decimal: cells.Mark | None = None,
    encoding: str = "utf-8-sig",
) -> Table:
    """Read the columns named in `arms`, or else every column of numbers that is not the time.

    Those named in `context` are the features of each row's request.
    """
    try:
        sheet = read_sheet(path, encoding)
        if not context:
            return _table_of(sheet, arms, decimal)
        kinds = context_columns(sheet, context, arms)
        table = _table_of(without_columns(sheet, kinds), arms, decimal, has_context=True)
        rows = sheet.rows[: len(table.rewards)][:: -1 if table.newest_first else 1]
        features, contexts = read_contexts(replace(sheet, rows=rows), kinds, decimal)
        return replace(table, features=features, contexts=contexts)
    except UserError as error:
        raise UserError(f"{path}: {error}") from None


def _table_of(
    sheet: Sheet, wanted: Sequence[str], decimal: cells.Mark | None, has_context: bool = False
) -> Table:
    header, columns = sheet.header, list(zip(*(row.cells for row in sheet.rows), strict=True))
    if _ends_in_total(header[0], columns[0]):
        columns = [column[:-1] for column in columns]
    used = [i for i, column in enumerate(columns) if not all(map(cells.is_lost, column))]
    if len(used) > limits.ARMS + 1 and not wanted:
        raise UserError(f"it has {len(used):,} columns, and the limit is {limits.ARMS:,} arms")
    times = [i for i in used if _is_time(header[i], columns[i], leading=i == used[0])]
    if wanted:
        places = [_place_of(name, header, used) for name in dict.fromkeys(wanted)]
    else:
        places = _arm_places(header, columns, [i for i in used if i not in times], has_context)
    # Policies break ties by position, and moving a column should not change a result.
    places.sort(key=lambda place: (header[place].casefold(), header[place]))
    names = tuple(header[place] for place in places)
    _check_names(names)

    rewards = _numbers(sheet, {header[place]: columns[place] for place in places}, decimal)
    clocks = [cells.to_moments(columns[place]) for place in times if place not in places]
    backwards = bool(clocks) and _rises(clocks[0][::-1])
    left_out = [name for place, name in enumerate(header) if name and place not in places]
    has_labels = not wanted and bool(set(used) - {*times, *places})
    order = -1 if backwards else 1
    dates = [np.array(clock[::order]) for clock in clocks if _rises(clock[::order])]
    dated = next(filter(as_seconds, dates), None)
    return Table(names, rewards[::order], left_out, backwards, has_labels, dated)


def _ends_in_total(name: str, column: Sequence[str]) -> bool:
    """Whether the last row alone has no time, as a spreadsheet's sums have none."""
    *others, last = column
    return not last and bool(others) and all(others) and _is_time(name, others, leading=True)


def _place_of(name: str, header: list[str], used: list[int]) -> int:
    found = [i for i in used if header[i] == name] or [
        i for i in used if header[i].casefold() == name.casefold()
    ]
    if len(found) != 1:
        offered = quoted([header[i] for i in used])
        raise UserError(f"--arm {name!r} must name one of the columns with values: {offered}")
    return found[0]


def _arm_places(
    header: list[str], columns: list[tuple[str, ...]], places: list[int], has_context: bool
) -> list[int]:
    numeric = [place for place in places if _holds_numbers(columns[place])]
    if not numeric:
        raise UserError(
            "it has no column of rewards; each arm needs a column of numbers, with commas, "
            "semicolons or tabs between the columns"
        )
    if len(places) == 1:
        return numeric
    _check_names(tuple(header[place] for place in numeric))
    if sign := sign_of_a_log({header[place]: columns[place] for place in places}):
        if has_context:
            raise UserError(
                f"the columns {quoted(header)} do not all look like the rewards of arms. Name each "
                "feature with --context, or each arm with --arm. For a log with one trial a row, "
                "use `stream-agent evaluate`"
            )
        raise UserError(
            f"{sign}. For such a log, use `stream-agent evaluate FILE --arm COLUMN --reward "
            "COLUMN`. replay needs a column for each arm, with what that arm would have earned at "
            "each step; if the file has those, pick them with --arm"
        )
    return numeric


def _check_names(names: tuple[str, ...]) -> None:
    if len(names) > limits.ARMS:
        raise UserError(f"it has {len(names):,} arms, and the limit is {limits.ARMS:,}")
    for name, count in Counter(names).items():
        if not name:
            raise UserError("a column of numbers has no name in the header")
        if fault := name_fault(name):
            raise UserError(f"in the header, {fault}")
        if count > 1:
            raise UserError(f"{count} columns are named {name!r}")


def _holds_numbers(column: Sequence[str]) -> bool:
    """One number is enough: an arm with bad cells must be refused, not quietly left out."""
    return any(map(cells.is_number, dict.fromkeys(column)))


def _is_time(name: str, column: Sequence[str], leading: bool) -> bool:
    if _TIME_NAME.fullmatch(name) and (name or leading):
        return True
    if _COUNTER_NAME.fullmatch(name):
        return _in_order(cells.to_moments(column))
    if not leading:
        return False
    if not _holds_numbers(column):
        return any(character.isdigit() for character in column[0])
    # A counter, a Unix time or a spreadsheet's day number, under a name that we do not know.
    moments = cells.to_moments(column)
    return (
        len(set(moments)) == len(column) >= _ROWS_TO_TRUST_AN_ORDER
        and _in_order(moments)
        and all(moment.is_integer() or moment > 10_000 for moment in moments)
    )


def _rises(moments: list[float]) -> bool:
    return bool(moments) and moments[0] < moments[-1] and all(a <= b for a, b in pairwise(moments))


def _in_order(moments: list[float]) -> bool:
    return _rises(moments) or _rises(moments[::-1])


def _numbers(
    sheet: Sheet, columns: dict[str, tuple[str, ...]], decimal: cells.Mark | None
) -> NDArray[np.float64]:
    try:
        values = cells.NumberReader(sheet.separator, decimal).read([*chain(*columns.values())])
    except cells.BadCell as bad:
        name, column = next(item for item in columns.items() if bad.cell in item[1])
        line = sheet.rows[column.index(bad.cell)].line
        hint = "; mend or empty it, or pick columns with --arm" if bad.is_unreadable else ""
        raise UserError(f"line {line}, column {name!r}: {quoted(bad.cell)} {bad}{hint}") from None
    return values.reshape(len(columns), -1).T
