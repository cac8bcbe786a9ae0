"""Finds the time and the user among the columns of a log that no flag has named."""

import re
from collections import Counter

import numpy as np

from stream_agent.offline.read import cells
from stream_agent.offline.read.columns import Clock
from stream_agent.offline.read.formats import LogSource
from stream_agent.offline.read.ordering import as_seconds

_MOST_COLUMNS = 50
_MOST_VALUES = 50_000
_ENOUGH_ROWS = 50_000
_LEAST_USERS = 20
"""A column with fewer values may only describe the arms."""


class _Candidate:
    def __init__(self) -> None:
        self.arms: dict[str, str] = {}
        self.repeats = self.changes = 0

    def take(self, values: list[str], arms: list[str]) -> None:
        for value, arm in zip(values, arms, strict=True):
            if not (value and arm):
                continue
            if (first := self.arms.get(value)) is not None:
                self.repeats += 1
                self.changes += first != arm
            elif len(self.arms) < _MOST_VALUES:
                self.arms[value] = arm


def find_time(source: LogSource, used: set[str]) -> str | None:
    """The first column whose first rows hold dates in order, rising or falling."""
    unused = _unused(source, used)
    if not unused or (first := next(source.batches(unused, ()), None)) is None:
        return None
    for name in unused:
        clock = Clock()
        try:
            moments = clock.settle(clock.read(first.columns[name]))
        except cells.BadCell:
            continue
        if moments is not None and len(moments) and not np.isnan(moments).any():
            steps, is_date = np.diff(moments), clock.has_dates
            is_sorted = (steps >= 0).all() or (steps <= 0).all()
            if is_sorted and (is_date or (_is_time_name(name) and as_seconds(np.sort(moments)))):
                return name
    return None


def _is_time_name(name: str) -> bool:
    """Ids may be as large as Unix times."""
    return re.search(r"time|date|^ts$|_(at|ts)$", name, re.IGNORECASE) is not None


def _unused(source: LogSource, used: set[str]) -> list[str]:
    return [name for name in source.names if name and name not in used][:_MOST_COLUMNS]


def find_unit(source: LogSource, arm: str, used: set[str]) -> str | None:
    """The column that repeats most, of those whose repeated values keep their arm."""
    left = {name: _Candidate() for name in _unused(source, used)}
    played, mixing = Counter[str](), 0.0
    for batch in source.batches({arm, *left}, ()) if left else ():
        played.update(arms := list(batch.columns[arm]))
        rows = played.total()
        # The chance that two rows differ in their arm, if each was drawn by itself.
        mixing = 1 - sum((count / rows) ** 2 for count in played.values())
        for name, each in list(left.items()):
            each.take(list(batch.columns[name]), arms)
            is_unique = rows > 2 * _MOST_VALUES and not each.repeats
            if is_unique or each.changes > 20 + mixing * each.repeats / 5:
                del left[name]
        if not left or mixing * rows > _ENOUGH_ROWS:
            break
    found = [
        name
        for name, each in left.items()
        if mixing * each.repeats > 10 + 5 * each.changes
        and len(each.arms) >= max(_LEAST_USERS, 3 * len(played))
    ]
    return max(found, key=lambda name: left[name].repeats, default=None)
