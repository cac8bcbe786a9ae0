"""Reads the columns of context in a table whose rows are requests."""

import math
from collections.abc import Container, Sequence
from typing import get_args

from stream_agent.errors import UserError
from stream_agent.offline.read import cells
from stream_agent.offline.read.sheet import Row, Sheet
from stream_agent.policies.spaces import Context, FeatureKind
from stream_agent.protocol import limits
from stream_agent.protocol.names import name_fault, quoted

_KINDS: dict[str, FeatureKind] = {kind: kind for kind in get_args(FeatureKind)}


def context_columns(
    sheet: Sheet, context: Sequence[str], arms: Sequence[str]
) -> dict[int, FeatureKind | None]:
    """The place of each, which is given as NAME or NAME:KIND, and its kind if that is given."""
    kinds = dict(_column(sheet.header, given) for given in context)
    if len(kinds) > limits.FEATURES:
        raise UserError(f"{len(kinds):,} features are too many; the limit is {limits.FEATURES}")
    if both := {sheet.header[place].casefold() for place in kinds} & {*map(str.casefold, arms)}:
        raise UserError(f"the column {quoted(min(both))} cannot be both an arm and context")
    if len(kinds) == len(sheet.header):
        raise UserError("every column is context, which leaves none for the arms")
    return kinds


def without_columns(sheet: Sheet, places: Container[int]) -> Sheet:
    rest = [place for place in range(len(sheet.header)) if place not in places]
    rows = [Row(row.line, [row.cells[place] for place in rest]) for row in sheet.rows]
    return Sheet(sheet.separator, [sheet.header[place] for place in rest], rows)


def read_contexts(
    sheet: Sheet, kinds: dict[int, FeatureKind | None], decimal: cells.Mark | None
) -> tuple[dict[str, FeatureKind], list[Context]]:
    """The features and each row's context. Without a kind, a column of numbers is a number."""
    rows = sheet.rows
    features: dict[str, FeatureKind] = {}
    contexts: list[Context] = [{} for _ in rows]
    for place, kind in kinds.items():
        name, column = sheet.header[place], [row.cells[place] for row in rows]
        known = [cell for cell in set(column) if not cells.is_lost(cell)]
        kind = kind or ("number" if known and all(map(cells.is_number, known)) else "category")
        features[name] = kind
        # NA is also Namibia and North America, so a category is missing only if it is empty.
        values: Sequence[str | float] = [cell[: limits.NAME_LENGTH] for cell in column]
        if kind == "number":
            values = _numbers(name, column, rows, cells.NumberReader(sheet.separator, decimal))
        for each, value in zip(contexts, values, strict=True):
            if value != "" and not (isinstance(value, float) and math.isnan(value)):
                each[name] = value
    return features, contexts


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
