"""Reads a table whose rows are requests: columns of context, and a column for each arm."""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import get_args

from msgspec import Struct

from stream_agent.errors import UserError
from stream_agent.offline.read import cells
from stream_agent.offline.read.sheet import Row, Sheet, read_sheet
from stream_agent.offline.read.table import LooksLikeALog, Table, table_of
from stream_agent.policies.spaces import Context, FeatureKind
from stream_agent.protocol import limits
from stream_agent.protocol.names import name_fault, quoted

_KINDS: dict[str, FeatureKind] = {kind: kind for kind in get_args(FeatureKind)}


class Requests(Struct, frozen=True):
    """A context for each row of the table. An empty cell is a missing feature."""

    table: Table
    features: dict[str, FeatureKind]
    contexts: list[Context]


def read_requests(
    path: Path,
    context: Sequence[str],
    *,
    arms: Sequence[str],
    decimal: cells.Mark | None,
    encoding: str,
) -> Requests:
    """A column of context is NAME or NAME:KIND. Without a kind, one of numbers is a number."""
    try:
        return _requests(read_sheet(path, encoding), context, arms, decimal)
    except UserError as error:
        raise UserError(f"{path}: {error}") from None


def _requests(
    sheet: Sheet, context: Sequence[str], arms: Sequence[str], decimal: cells.Mark | None
) -> Requests:
    kinds = dict(_column(sheet.header, given) for given in context)
    if len(kinds) > limits.FEATURES:
        raise UserError(f"{len(kinds):,} features are too many; the limit is {limits.FEATURES}")
    if both := {sheet.header[place].casefold() for place in kinds} & {*map(str.casefold, arms)}:
        raise UserError(f"the column {quoted(min(both))} cannot be both an arm and context")
    rest = [place for place in range(len(sheet.header)) if place not in kinds]
    if not rest:
        raise UserError("every column is context, which leaves none for the arms")
    rows = [Row(row.line, [row.cells[place] for place in rest]) for row in sheet.rows]
    others = Sheet(sheet.separator, [sheet.header[place] for place in rest], rows)
    try:
        table = table_of(others, arms, decimal)
    except LooksLikeALog:
        raise UserError(
            f"the columns {quoted(others.header)} do not all look like the rewards of arms. Name "
            "each feature with --context, or each arm with --arm. For a log with one trial a row, "
            "use `stream-agent evaluate`"
        ) from None

    rows = sheet.rows[: len(table.rewards)][:: -1 if table.newest_first else 1]
    features: dict[str, FeatureKind] = {}
    contexts: list[Context] = [{} for _ in rows]
    for place, kind in kinds.items():
        name, column = sheet.header[place], [row.cells[place] for row in rows]
        known = [cell for cell in set(column) if not cells.is_lost(cell)]
        kind = kind or ("number" if known and all(map(cells.is_number, known)) else "category")
        features[name] = kind
        # NA is also Namibia and North America, so a category is missing only if it is empty.
        values: Sequence[str | float] = column
        if kind == "number":
            values = _numbers(name, column, rows, cells.NumberReader(sheet.separator, decimal))
        for each, value in zip(contexts, values, strict=True):
            if value != "" and not (isinstance(value, float) and math.isnan(value)):
                each[name] = value
    return Requests(table, features, contexts)


def _column(header: list[str], given: str) -> tuple[int, FeatureKind | None]:
    name, _, kind = given.rpartition(":")
    name = name if kind in _KINDS else given
    found = [at for at, each in enumerate(header) if each == name] or [
        at for at, each in enumerate(header) if each.casefold() == name.casefold()
    ]
    if len(found) != 1:
        raise UserError(f"--context {quoted(name)} must name one of the columns: {quoted(header)}")
    if fault := name_fault(header[found[0]]):
        raise UserError(f"--context: {fault}")
    return found[0], _KINDS.get(kind)


def _numbers(
    name: str, column: list[str], rows: list[Row], reader: cells.NumberReader
) -> list[float]:
    try:
        return [float(value) for value in reader.read(column)]
    except cells.BadCell as bad:
        line = rows[column.index(bad.cell)].line
        raise UserError(
            f"line {line}, column {name!r}: {quoted(bad.cell)} {bad}; "
            f"for a category, give --context {name}:category"
        ) from None
