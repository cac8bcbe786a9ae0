"""Finds the header and the rows in a CSV file, among the titles and totals that surround them."""

import csv
import io
import re
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from itertools import accumulate, chain, islice
from operator import itemgetter
from pathlib import Path
from typing import IO

from msgspec import Struct

from stream_agent.errors import UserError
from stream_agent.offline.read.cells import is_lost, is_number

MAX_BYTES = 50_000_000
# The comma comes last, since it is also a decimal mark in files that use the others.
_SEPARATORS = "\t;|,"
_SAMPLE_ROWS = 200
_BLOCK_ROWS = 300
"""Few enough that the rows are gone again before the garbage collector looks at them."""
_LONGEST_LINE = 50_000_000
_LINE_END = re.compile(r"\r\n?|\n")
_TOTAL = re.compile(r"(grand )?(totals?|sum|average|avg|mean):?", re.IGNORECASE)


class NoRows(UserError):
    """The file is empty, or has only a header."""


class Row(Struct, gc=False):
    """A row's cells, trimmed, and without the empty ones at its end."""

    line: int
    cells: list[str]


class Sheet(Struct, frozen=True):
    """A header, and rows that are all as wide as it is."""

    separator: str
    header: list[str]
    rows: list[Row]


class Block(Struct, frozen=True):
    """Consecutive rows, each as wide as the header. Their cells may not be trimmed yet."""

    lines: Sequence[int]
    rows: list[list[str]]

    def column(self, place: int) -> list[str]:
        return list(map(str.strip, map(itemgetter(place), self.rows)))


def read_sheet(path: Path, encoding: str) -> Sheet:
    """The whole of a small file. Raises UserError, which leaves the file's name to the caller."""
    try:
        with path.open("rb") as file:
            data = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise UserError(error.strerror) from None
    if len(data) > MAX_BYTES:
        raise UserError(
            f"it is larger than {MAX_BYTES // 10**6} MB; replay a part of it, or if it is a log "
            "with one trial a row, use `stream-agent evaluate`"
        )
    reader = SheetReader(io.BytesIO(data), encoding)
    rows = [
        Row(line, [cell.strip() for cell in cells])
        for block in reader.blocks()
        for line, cells in zip(block.lines, block.rows, strict=True)
    ]
    return Sheet(reader.separator, reader.header, rows)


class SheetReader:
    """Reads a file of any size, a block of rows at a time. Raises UserError.

    `names` are columns that the header is known to have, which settles where it is.
    """

    def __init__(self, file: IO[bytes], encoding: str, names: Collection[str] = ()) -> None:
        self._encoding = encoding
        with _decoding(encoding):
            self._text = io.TextIOWrapper(file, encoding, newline="")
            lines = iter(partial(self._text.readline, _LONGEST_LINE), "")
            opening = list(islice(lines, _SAMPLE_ROWS))
        self.separator = _separator(opening)
        self._reader = csv.reader(
            chain(opening, lines), delimiter=self.separator, skipinitialspace=True
        )
        sample: list[Row] = []
        while len(sample) < _SAMPLE_ROWS and (block := self._read()).rows:
            sample += _trimmed(block)
        top = _header_place(sample, {name.casefold() for name in names})
        self._top = sample[top]
        self.header = [" ".join(name.split()) for name in self._top.cells]
        self._sample = [row for row in sample[top + 1 :] if row.cells != self._top.cells]
        if self._sample and _is_units(self._sample[0]):
            del self._sample[0]

    def blocks(self) -> Iterator[Block]:
        """The rows of data. Those that look like a footer are held back until others follow."""
        held, given = self._sample, False
        first = held[0] if held else self._top
        while True:
            end = len(held)
            while end and _is_footer(held[end - 1], first):
                end -= 1
            if end:
                yield self._padded(held[:end])
                held, given = held[end:], True
            while (block := self._read()).rows and not held and self._is_regular(block):
                yield block
            if not block.rows:
                break
            held += [row for row in _trimmed(block) if row.cells != self._top.cells]
        if not given:
            raise NoRows("it has a header but no rows")

    def _read(self) -> Block:
        reader, done = self._reader, self._reader.line_num
        try:
            with _decoding(self._encoding):
                rows = list(islice(reader, _BLOCK_ROWS))
        except csv.Error as error:
            raise UserError(f"line {reader.line_num}: {error}; is a quote left open?") from None
        if reader.line_num - done == len(rows):
            return Block(range(done + 1, reader.line_num + 1), rows)
        spans = (1 + len(_LINE_END.findall(" ".join(row))) for row in rows)
        return Block([done + lines for lines in accumulate(spans)], rows)

    def _is_regular(self, block: Block) -> bool:
        """Whether no row needs a closer look. That holds for nearly all of a large file."""
        if set(map(len, block.rows)) != {len(self.header)}:
            return False
        labels = block.column(0)
        if not all(labels) or self._top.cells[0] in labels:
            return False
        [last] = _trimmed(Block(block.lines[-1:], block.rows[-1:]))
        return not _is_footer(last, self._top)

    def _padded(self, rows: list[Row]) -> Block:
        width = len(self.header)
        for row in rows:
            if len(row.cells) > width:
                raise UserError(
                    f"line {row.line} has {len(row.cells)} cells, but the header on line "
                    f"{self._top.line} names {width}"
                )
        cells = [row.cells + [""] * (width - len(row.cells)) for row in rows]
        return Block([row.line for row in rows], cells)


@contextmanager
def _decoding(encoding: str) -> Iterator[None]:
    try:
        yield
    except LookupError:
        raise UserError(f"no encoding is named {encoding!r}") from None
    except UnicodeError:
        raise UserError(
            f"it is not {encoding.removesuffix('-sig')} text; save it as CSV UTF-8, or name its "
            "encoding, as in --encoding cp1252 or --encoding utf-16"
        ) from None


def _trimmed(block: Block) -> list[Row]:
    rows = []
    for line, raw in zip(block.lines, block.rows, strict=True):
        cells = list(map(str.strip, raw))
        while cells and not cells[-1]:
            cells.pop()
        if cells:
            rows.append(Row(line, cells))
    return rows


def _separator(opening: list[str]) -> str:
    """The first that is found, outside quotes, in most of the lines."""
    lines = [line[:10_000] for line in opening if line.strip()]
    unquoted = [re.sub(r'"[^"]*"', "", line.strip(" ")) for line in lines]
    counts = Counter(mark for line in unquoted for mark in _SEPARATORS if mark in line)
    return next((mark for mark in _SEPARATORS if 2 * counts[mark] > len(lines)), ",")


def _header_place(rows: list[Row], names: set[str]) -> int:
    """The first row that is about as full as the rows of data, unless another of names follows."""
    if not rows:
        raise NoRows("it is empty")
    for place, row in enumerate(rows[:_SAMPLE_ROWS]):
        if len(names.intersection(map(str.casefold, row.cells))) > 1:
            return place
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
