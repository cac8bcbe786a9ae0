"""Dates as spreadsheets save them, such as `1/5/2026 3:04 PM` and `05.01.2026 15:04`.

Only a whole column shows whether the day or the month comes first. So each cell is first packed
into one number, which keeps its fields in the order in which they were written.
"""

import re
from collections.abc import Sequence
from datetime import date
from typing import NamedTuple

import numpy as np

from stream_agent.offline.read import cells
from stream_agent.stats.arrays import Floats

_DATE = re.compile(r"(\d{4}|\d\d?)([-./])(\d\d?)\2(\d{4}|\d\d?),?")
_TIME = re.compile(r"(\d\d?):([0-5]\d)(?::([0-5]\d(?:\.\d+)?))?\s?(?:([AP])M)?", re.IGNORECASE)
_DAY, _EPOCH = 86_400, date(1970, 1, 1)
_NO_DATE = -1.0
_PLAINLY_LONGER = 10
_SERIAL_1970, _SERIAL_1990, _SERIAL_2100 = 25_569, 32_874, 73_051
_MOST_DAYS = 3653
"""Numbers that span more than ten years of days more likely count something else."""
_EITHER, _DAY_FIRST, _MONTH_FIRST = range(3)


class ReadDates(NamedTuple):
    seconds: Floats
    guess: str | None
    """What was taken to come first, if the dates allow both."""
    is_toss: bool
    """The other order spans nearly as little time."""


def packed(column: Sequence[str]) -> Floats:
    """For `read`. A cell that is lost gives nan."""
    parts = [cell.partition(" ") for cell in column]
    days = {text: _packed_day(text) for text in {day for day, _, _ in parts}}
    times = {text: _seconds(text) for text in {time for _, _, time in parts}}
    values = (days[day] * _DAY + times[time] for day, _, time in parts)
    return np.maximum(_NO_DATE, np.fromiter(values, np.float64, len(parts)))


def read(values: Floats, near: Floats | None = None) -> ReadDates | None:
    """Seconds since 1970, unless some cell is no date.

    Where both orders fit, it takes the one that spans less time, together with any times that they
    are `near`, and so claims fewer days.
    """
    known = ~np.isnan(values)
    if not known.any() or (values == _NO_DATE).any():
        return None
    days, times = np.divmod(values[known], _DAY)
    distinct, places = np.unique(days, return_inverse=True)
    readings = {}
    for name, order in ("month", _MONTH_FIRST), ("day", _DAY_FIRST):
        try:
            readings[name] = [_days_since_1970(int(each), order) for each in distinct]
        except ValueError:
            continue
    if not readings:
        return None
    ends = [] if near is None else [np.nanmin(near) // _DAY, np.nanmax(near) // _DAY]
    spans = {name: np.ptp([*each, *ends]) for name, each in readings.items()}
    first = min(spans, key=spans.__getitem__)
    seconds = np.full(len(values), np.nan)
    seconds[known] = np.array(readings[first])[places] * _DAY + times
    if len({*map(tuple, readings.values())}) == 1:
        return ReadDates(seconds, None, False)
    return ReadDates(seconds, first, bool(max(spans.values()) <= _PLAINLY_LONGER * spans[first]))


def from_serials(days: Floats) -> Floats | None:
    """Seconds since 1970, if these sorted numbers may be a spreadsheet's count of days."""
    if not _SERIAL_1990 <= days[0] <= days[-1] <= min(_SERIAL_2100, days[0] + _MOST_DAYS):
        return None
    seconds = (days - _SERIAL_1970) * _DAY
    minutes = 60 * np.round(seconds / 60)
    # Four decimals of a day miss a whole minute by up to 4.32 seconds.
    return minutes if np.abs(seconds - minutes).max() < 4.4 else np.round(seconds)


def _packed_day(text: str) -> float:
    if not (match := _DATE.fullmatch(text)):
        return np.nan if cells.is_lost(text) else -np.inf
    first, mark, second, year = match.groups()
    order = _DAY_FIRST if mark == "." else _EITHER
    if len(first) == 4:
        year, first, second, order = first, second, year, _MONTH_FIRST
    elif len(year) == 2:
        year = f"20{year}"
    if len(year) != 4 or len(second) > 2:
        return -np.inf
    return int(f"{year}{first:0>2}{second:0>2}{order}")


def _seconds(text: str) -> float:
    if not (match := _TIME.fullmatch(text.strip() or "0:00")) or int(match[1]) > 23:
        return -np.inf
    hour = int(match[1]) % 12 + 12 * (match[4] in "Pp") if match[4] else int(match[1])
    return 3600 * hour + 60 * int(match[2]) + float(match[3] or 0)


def _days_since_1970(day: int, order: int) -> int:
    """Raises ValueError if there is no such day."""
    year, first, second, own = day // 100_000, day // 1000 % 100, day // 10 % 100, day % 10
    month_and_day = (second, first) if (own or order) == _DAY_FIRST else (first, second)
    return (date(year, *month_and_day) - _EPOCH).days
