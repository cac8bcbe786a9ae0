"""Gathers one column of a log from batch after batch, in a few bytes a row."""

from array import array
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from xxhash import xxh3_64_intdigest

from stream_agent.offline.read import cells, sheet_dates
from stream_agent.offline.read.formats import Cells
from stream_agent.offline.read.ordering import as_seconds
from stream_agent.protocol.names import quoted
from stream_agent.stats.arrays import Floats

_NO_LABELS = {"NaN", "nan", "NAN", "\\N", "\\\\N"}
"""How exports spell a missing value. Others, such as `none` and `NA`, may be real names."""


class Gathered:
    """An array that grows in place, so that a large one is never held twice."""

    def __init__(self, typecode: str) -> None:
        self._values: array[Any] = array(typecode)

    def extend(self, values: NDArray[Any]) -> None:
        self._values.frombytes(values.astype(self._values.typecode, copy=False).tobytes())

    def release(self) -> NDArray[Any]:
        """The values, which it no longer holds."""
        values, self._values = self._values, array(self._values.typecode)
        return np.frombuffer(values, values.typecode)


class Labels:
    """Gives each text a number. A missing one is 0, and so is any that finds no room."""

    def __init__(self, room: int) -> None:
        self._room, self._codes = room, {"": 0}
        self.is_full = False

    @property
    def texts(self) -> list[str]:
        return list(self._codes)

    def read(self, column: Cells) -> NDArray[np.int32]:
        codes: dict[Any, int] = dict.fromkeys(column, 0)
        for text in [text for text in codes if text not in _NO_LABELS]:
            if text in self._codes or len(self._codes) <= self._room:
                codes[text] = self._codes.setdefault(text, len(self._codes))
            else:
                self.is_full = True
        return np.fromiter(map(codes.__getitem__, column), np.int32, len(column))


class Clock:
    """Reads times: `read` takes each batch of a column, and `settle` all that `read` gave.

    `unread` is the first time, if it is neither a number nor an ISO date.
    """

    def __init__(self) -> None:
        self.unread: str | None = None
        self.has_dates = self._has_read = False
        self.notes: list[str] = []

    def read(self, column: Cells) -> Floats:
        """An unknown time is nan. Raises BadCell for one that is unlike the first."""
        if isinstance(column, np.ndarray):
            return column
        if self.unread is None:
            known, moments = column, cells.to_moments(column)
            if not moments:
                known = [cell for cell in dict.fromkeys(column) if not cells.is_lost(cell)]
                moments = cells.to_moments(known)
            if len(moments) == len(known):
                self.has_dates |= any(cell[4:5] == "-" for cell in known[:1])
                self._has_read |= bool(known)
                if known is column:
                    return np.array(moments)
                found = dict(zip(known, moments, strict=True))
                return np.array([found.get(cell, np.nan) for cell in column])
            if self._has_read or cells.to_moments(known[:1]):
                odd = (cell for cell in known if not cells.to_moments([known[0], cell]))
                raise cells.BadCell(next(odd, known[-1]), "is not a time like those before it")
            self.unread = known[0]
        return sheet_dates.packed(column)

    def settle(
        self, values: Floats, near: Floats | None = None, *, may_toss: bool = True
    ) -> Floats | None:
        """The times, or None if they cannot be read. They are expected to lie `near` others."""
        if self.unread is None:
            return values
        first, reading = quoted(self.unread), sheet_dates.read(values, near)
        if reading is None:
            self.notes.append(f"The time {first} is neither a number nor a date that can be read.")
        elif reading.is_toss and not may_toss:
            self.notes.append(f"Dates such as {first} may have the day or the month first.")
        else:
            self.has_dates = True
            if reading.guess:
                self.notes.append(
                    f"Dates such as {first} are taken to have the {reading.guess} first."
                )
            return reading.seconds
        return None

    def date(self, times: Floats, *, may_guess: bool = True) -> bool:
        """Turn settled and sorted times into seconds since 1970. False if they are no dates."""
        if as_seconds(times) or self.has_dates:
            return True
        if not may_guess or (seconds := sheet_dates.from_serials(times)) is None:
            return False
        self.notes.append(f"Times such as {times[0]:.11g} are taken for a spreadsheet's dates.")
        times[:] = seconds
        return True


def numbers(reader: cells.NumberReader, column: Cells) -> Floats:
    """Raises BadCell."""
    if not isinstance(column, np.ndarray):
        return reader.read(column)
    if (large := np.abs(column) >= 1e100).any():
        raise cells.BadCell(str(column[large][0]), "is too large")
    return column


def fingerprints(ids: Sequence[str]) -> NDArray[np.uint64]:
    """0 stands for no id."""
    hashes = (xxh3_64_intdigest(each.encode()) if each else 0 for each in ids)
    return np.fromiter(hashes, np.uint64, len(ids))
