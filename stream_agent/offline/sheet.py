"""Finds the header and the rows in a CSV file, among the titles and totals that surround them."""

import csv
import io
import re
from collections import Counter
from pathlib import Path

from msgspec import Struct

from stream_agent.errors import UserError
from stream_agent.offline.cells import is_lost, is_number

MAX_BYTES = 50_000_000
# The comma comes last, since it is also a decimal mark in files that use the others.
_SEPARATORS = "\t;|,"
_SAMPLE_ROWS = 200
_TOTAL = re.compile(r"(grand )?(totals?|sum|average|avg|mean):?", re.IGNORECASE)


class Row(Struct, gc=False):
    """A row's cells, trimmed, and without the empty ones at its end."""

    line: int
    cells: list[str]


class Sheet(Struct, frozen=True):
    """A header, and rows that are all as wide as it is."""

    separator: str
    header: list[str]
    rows: list[Row]


def read_sheet(path: Path, encoding: str) -> Sheet:
    """Raises UserError, whose message leaves the file's name to the caller."""
    text = _read_text(path, encoding)
    separator = _separator(text)
    rows = _rows(text, separator)
    top = _header_place(rows)
    header = rows[top].cells
    body = [row for row in rows[top + 1 :] if row.cells != header]
    if body and _is_units(body[0]):
        del body[0]
    while body and _is_footer(body[-1], body[0]):
        body.pop()
    if not body:
        raise UserError("it has a header but no rows")
    for row in body:
        if len(row.cells) > len(header):
            raise UserError(
                f"line {row.line} has {len(row.cells)} cells, but the header on line "
                f"{rows[top].line} names {len(header)}"
            )
        row.cells += [""] * (len(header) - len(row.cells))
    return Sheet(separator, [" ".join(name.split()) for name in header], body)


def _read_text(path: Path, encoding: str) -> str:
    try:
        with path.open("rb") as file:
            data = file.read(MAX_BYTES + 1)
        if len(data) > MAX_BYTES:
            raise UserError(f"it is larger than {MAX_BYTES // 10**6} MB; replay a part of it")
        return data.decode(encoding)
    except OSError as error:
        raise UserError(error.strerror) from None
    except LookupError:
        raise UserError(f"no encoding is named {encoding!r}") from None
    except UnicodeError:
        raise UserError(
            f"it is not {encoding.removesuffix('-sig')} text; save it as CSV UTF-8, or name its "
            "encoding, as in --encoding cp1252 or --encoding utf-16"
        ) from None


def _rows(text: str, separator: str) -> list[Row]:
    reader = csv.reader(io.StringIO(text, newline=""), delimiter=separator, skipinitialspace=True)
    rows = []
    try:
        for raw in reader:
            cells = [cell.strip() for cell in raw]
            while cells and not cells[-1]:
                cells.pop()
            if cells:
                rows.append(Row(reader.line_num, cells))
    except csv.Error as error:
        raise UserError(f"line {reader.line_num}: {error}; is a quote left open?") from None
    return rows


def _separator(text: str) -> str:
    """The first that is found, outside quotes, in most of the lines."""
    lines = [line for line in text[:200_000].splitlines()[:_SAMPLE_ROWS] if line.strip()]
    unquoted = [re.sub(r'"[^"]*"', "", line.strip(" ")) for line in lines]
    counts = Counter(mark for line in unquoted for mark in _SEPARATORS if mark in line)
    return next((mark for mark in _SEPARATORS if 2 * counts[mark] > len(lines)), ",")


def _header_place(rows: list[Row]) -> int:
    """The first row that is about as full as the rows of data, unless another of names follows."""
    if not rows:
        raise UserError("it is empty")
    filled = [sum(map(bool, row.cells)) for row in rows[:_SAMPLE_ROWS]]
    usual = sorted(filled)[len(filled) // 2]
    place = next(i for i, count in enumerate(filled) if count >= max(usual - 1, min(2, usual)))
    while (
        place + 1 < len(filled)
        and filled[place + 1] >= filled[place]
        and _is_names(rows[place + 1])
    ):
        place += 1
    first, *others = rows[place].cells
    if first and not _is_words(first) and others and all(map(is_number, filter(None, others))):
        raise UserError(
            f"line {rows[place].line} holds numbers, but no header above it names its "
            f"{len(rows[place].cells):,} columns"
        )
    return place


def _is_gap(cell: str) -> bool:
    return bool(cell) and is_lost(cell)


def _is_words(cell: str) -> bool:
    """A name, such as arm1; not a value or a date."""
    return not (is_number(cell) or _is_gap(cell) or re.search(r"^\d|\d[-/.:,\s]+\d", cell))


def _is_names(row: Row) -> bool:
    first, *others = row.cells
    values = any(is_number(cell) or _is_gap(cell) for cell in others)
    return _is_words(first) and not values and not _is_units(row)


def _is_units(row: Row) -> bool:
    """Every arm has the same unit, so a row of units repeats itself."""
    if any(is_number(cell) or re.search(r"\d", cell) for cell in row.cells):
        return False
    words = list(filter(None, row.cells))
    return len(set(words)) < len(words)


def _is_footer(row: Row, first: Row) -> bool:
    label, *others = row.cells
    if _TOTAL.fullmatch(label):
        return True
    is_sentence = " " in label and len(re.findall(r"[^\W\d]{3,}", label)) > 1
    return row is not first and not others and (is_sentence or label.startswith(("# ", "```")))
