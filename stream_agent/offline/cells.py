"""Numbers as people and spreadsheets write them."""

import math
import re
from collections.abc import Iterable
from typing import Literal, TypeAlias

Mark: TypeAlias = Literal[".", ","]

_LOST = {"", "-", "–", "—", "na", "n/a", "#n/a", "<na>", "nan", "null", "none", "\\n"}
_TRUTHS = {"true": 1.0, "false": 0.0, "yes": 1.0, "no": 0.0}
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
