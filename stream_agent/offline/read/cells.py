"""Numbers and times as people and spreadsheets write them."""

import math
import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from datetime import UTC, datetime
from typing import Literal, TypeAlias

import numpy as np
from numpy.typing import NDArray

Mark: TypeAlias = Literal[".", ","]

_LOST = {"", "-", "–", "—", "na", "n/a", "#n/a", "<na>", "nan", "null", "none", "\\n", "\\\\n"}
_TRUTHS = {"true": 1.0, "false": 0.0, "yes": 1.0, "no": 0.0}
# PostgreSQL's booleans. They are read where a number must be, but are no sign of one: `t` is as
# likely to name a column, and `f` to be a category.
_SHORT_TRUTHS = {"t": 1.0, "f": 0.0}
_NUMBER = re.compile(
    r"'?(?P<sign>[-+−(]?)\s?(?P<currency>[$€£¥₹]?)\s?(?P<minus>-?)"
    r"(?P<digits>[.,]?\d(?:[\d.,]|[\s'’](?=\d{3}))*)(?P<exponent>[eE][-+]?\d+)?"
    r"\s?(?P<unit>[%$€£¥₹]|[^\W\d]{1,7})?(?P<close>\)?)"
)
# Nearly every cell of a large file, and much quicker to read.
_PLAIN = re.compile(r"-?\d{1,20}(\.\d*)?")
_SPACERS = re.compile(r"[\s'’]")
_EITHER_WAY = re.compile(r"[1-9]\d{0,2}[.,]\d{3}")
_WELL_FORMED = {
    ".": re.compile(r"(\d*|[1-9]\d{0,2}(,\d{2,3})*,\d{3})(\.\d*)?"),
    ",": re.compile(r"(\d*|[1-9]\d{0,2}(\.\d{3})+)(,\d*)?"),
}
# BigQuery and Snowflake set the zone apart from the time.
_SPACED_ZONE = re.compile(r" (?:UTC|Z|([-+]\d\d(?::?\d\d)?))$")
_EPOCH, _NAIVE_EPOCH = datetime(1970, 1, 1, tzinfo=UTC), datetime(1970, 1, 1)


class BadCell(ValueError):
    """The message says what is wrong with the cell."""

    def __init__(self, cell: str, complaint: str, is_unreadable: bool = False) -> None:
        super().__init__(complaint)
        self.cell, self.is_unreadable = cell, is_unreadable


class NumberReader:
    """Reads cells that share one decimal mark and one unit, in as many goes as it takes."""

    def __init__(self, separator: str, mark: Mark | None) -> None:
        self._separator, self._mark = separator, mark
        self._unit = self._bare = ""

    def read(self, column: Sequence[str]) -> NDArray[np.float64]:
        """The values, with nan for those that are lost. Raises BadCell."""
        were_bare = bool(self._bare) and not self._unit
        if were_bare and self._mark == "." and (plain := _plain(column)) is not None:
            return plain
        distinct = dict.fromkeys(column)
        self._mark = self._mark or decimal_mark(distinct)
        if self._mark is None:
            for cell in filter(is_ambiguous, distinct):
                if "," in cell or self._separator == ";":
                    raise BadCell(cell, "can be read two ways; give --decimal . or --decimal ,")
                self._mark = "."
        values = {cell: self._value(cell) for cell in distinct}
        # A word may stand for a factor, as in 1.2 K beside 950. A currency sign cannot.
        if self._bare and any(map(str.isalpha, self._unit)):
            if not were_bare:
                raise BadCell(self._bare, f"has no unit, but other cells are in {self._unit}")
            raise BadCell(next(filter(unit_of, values)), "has a unit, but earlier cells have none")
        return np.fromiter(map(values.__getitem__, column), np.float64, len(column))

    def _value(self, cell: str) -> float:
        if cell in _SHORT_TRUTHS:
            return _SHORT_TRUTHS[cell]
        try:
            value = to_number(cell, self._mark or ".")
        except ValueError as error:
            raise BadCell(cell, str(error), is_unreadable=True) from None
        if unit := unit_of(cell):
            self._unit = self._unit or unit
            if unit != self._unit:
                raise BadCell(cell, f"is not in {self._unit}, as earlier cells are")
        elif not self._bare and abs(value) > 0:
            self._bare = cell
        return value


def _plain(column: Sequence[str]) -> NDArray[np.float64] | None:
    """The values if every cell is empty or as a program writes it, which is quick to read."""
    if not "".join(column).encode().translate(None, b"0123456789.-+eE"):
        with suppress(ValueError):
            filled = column if all(column) else [cell or "nan" for cell in column]
            values = np.fromiter(map(float, filled), np.float64, len(column))
            if not (np.abs(values) >= 1e100).any():
                return values
    return None


def to_moments(column: Sequence[str]) -> list[float]:
    """Times that are all numbers, or all ISO dates, which become seconds since 1970.

    Other spellings give an empty list. A date without a zone is in UTC.

    >>> to_moments(["1970-01-02", "1970-01-01T01:00+01:00"]), to_moments(["1/2/1970"])
    ([86400.0, 0.0], [])
    """
    with suppress(ValueError):
        return [float(cell.replace(",", ".")) for cell in column]
    for cells in column, (_SPACED_ZONE.sub(r"\1", cell) for cell in column):
        with suppress(ValueError):
            times = map(datetime.fromisoformat, cells)
            return [(t - (_EPOCH if t.tzinfo else _NAIVE_EPOCH)).total_seconds() for t in times]
    return []


def is_lost(cell: str) -> bool:
    """Whether the cell is empty, or says that it is."""
    return cell.lower() in _LOST


def is_number(cell: str) -> bool:
    """Whether the cell is a number under either decimal mark. A date such as 1.2.2024 is not."""
    return cell.lower() in _TRUTHS or bool(_marks(cell))


def unit_of(cell: str) -> str:
    """The currency and unit beside a number. A percentage is a plain number."""
    match = None if _PLAIN.fullmatch(cell) else _NUMBER.fullmatch(cell)
    return (match["currency"] + (match["unit"] or "")).strip("%").lower() if match else ""


def decimal_mark(cells: Iterable[str]) -> Mark | None:
    """The mark of the first cell that can be read only one way."""
    return next((marks[0] for cell in cells if len(marks := _marks(cell)) == 1), None)


def is_ambiguous(cell: str) -> bool:
    """Whether the mark changes the value, as in 1,234."""
    return bool(_EITHER_WAY.fullmatch(_digits(cell)))


def to_number(cell: str, mark: Mark) -> float:
    """The value, or nan for a lost reward. Raises ValueError for anything else.

    >>> [to_number(cell, ",") for cell in ("1.234,5 €", "12,5%", "(3)", "TRUE")]
    [1234.5, 0.125, -3.0, 1.0]
    """
    if mark == "." and _PLAIN.fullmatch(cell):
        return float(cell)
    if is_lost(cell):
        return math.nan
    if cell.lower() in _TRUTHS:
        return _TRUTHS[cell.lower()]
    match = _NUMBER.fullmatch(cell)
    if not match or (match["sign"] == "(") != bool(match["close"]) or not _marks(cell):
        raise ValueError("is not a number")
    if mark not in _marks(cell):
        raise ValueError(f"does not have {mark!r} as its decimal mark, as the other cells do")
    digits = _digits(cell).replace("," if mark == "." else ".", "").replace(",", ".")
    # Moving the point, unlike dividing, gives exactly the float that 0.8889 would.
    exponent = int((match["exponent"] or "e0")[1:8]) - 2 * (match["unit"] == "%")
    value = float(f"{digits}e{exponent}")
    if value >= 1e100:
        raise ValueError("is too large")
    return -value if match["minus"] or match["sign"] not in ("", "+") else value


def _digits(cell: str) -> str:
    match = _NUMBER.fullmatch(cell)
    return _SPACERS.sub("", match["digits"]) if match else ""


def _marks(cell: str) -> list[Mark]:
    digits = _digits(cell)
    marks: tuple[Mark, Mark] = (".", ",")
    return [mark for mark in marks if digits and _WELL_FORMED[mark].fullmatch(digits)]
