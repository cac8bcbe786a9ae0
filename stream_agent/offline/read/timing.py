"""Puts the times of exposures and outcomes on one footing, and refuses those that cannot be."""

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from stream_agent.engine.join.trials import SKEW_MILLIS
from stream_agent.engine.join.windows import Window
from stream_agent.errors import UserError

_HOUR, _DAY = 3_600_000, 86_400_000
_UNITS = {_DAY: "day", _HOUR: "hour", 60_000: "minute", 1000: "second", 1: "millisecond"}
_ZONE_STEP = _HOUR // 4
_MOST_LOST = 0.1
"""For each outcome that counts, so many may just miss their trial."""
_REACHES = {"3 hours": 3 * _HOUR, "a day": _DAY, "a week": 7 * _DAY}


class Events(NamedTuple):
    """In the order of their times, which are milliseconds."""

    keys: NDArray[np.uint64]
    times: NDArray[np.int64]


def aligned(
    exposures: Events, outcomes: Events, windows: Mapping[str, Window]
) -> tuple[NDArray[np.int64], list[str]]:
    """The times of both, cut to the coarser file's unit, and a note on that. Raises UserError."""
    # Outcomes may be cut in any zone. Exposures that all come at 9:00 are more likely a mailing.
    zoned = int(outcomes.times[0]) // _ZONE_STEP * _ZONE_STEP
    unit, start = max((_unit_of(exposures.times), 0), (_unit_of(outcomes.times - zoned), zoned))
    lengths = sorted({each.length for each in windows.values()})
    cut = f"A file's times are cut to the {_UNITS[unit]}"
    if lengths[0] < unit:
        raise UserError(f"{cut}, which is longer than a window. Give finer times or a longer one.")
    exposures, outcomes = (
        Events(keys, times - (times - start) % unit) for keys, times in (exposures, outcomes)
    )
    delays = _Delays(exposures, outcomes)
    for length in lengths:
        if lost := delays.just_after(length, unit, _MOST_LOST):
            raise UserError(
                f"{cut}, so {lost:,} outcomes may lie within their window or after it. "
                "Give finer times or a longer --window."
            )
    if fault := delays.fault(lengths[-1]):
        raise UserError(
            f"{fault}, so no arm can be judged. Check that both files have the same time zone and "
            "clock. If the times are right, change --window or leave those outcomes out."
        )
    note = f"{cut}, so an outcome counts from the start of its exposure's {_UNITS[unit]}."
    return np.append(exposures.times, outcomes.times), [note] * (unit > SKEW_MILLIS)


def _unit_of(times: NDArray[np.int64]) -> int:
    return next(unit for unit in _UNITS if not (times % unit).any())


class _Delays:
    """How long after its user's first exposure each outcome came.

    Regular customers also buy before a trial and after it. So outcomes next to a window are held
    against the times only as far as they outnumber those of an equal stretch further off.
    """

    def __init__(self, exposures: Events, outcomes: Events) -> None:
        users, firsts = np.unique(exposures.keys, return_index=True)
        lasts = -1 - np.unique(exposures.keys[::-1], return_index=True)[1]
        places = np.searchsorted(users[:-1], outcomes.keys)
        is_exposed = users[places] == outcomes.keys
        times, places = outcomes.times[is_exposed], places[is_exposed]
        opened = exposures.times[firsts[places]]
        self._delays, self._stays = times - opened, exposures.times[lasts[places]] - opened
        self._since_start, self._until_end = times - outcomes.times[0], outcomes.times[-1] - times

    def fault(self, length: int) -> str | None:
        for words, reach in _REACHES.items():
            # No time zone is a week off, and it is usual for some outcomes to come too late.
            if lost := self._just_before(length, reach, _MOST_LOST if reach <= _DAY else 1):
                return f"{lost:,} outcomes are dated up to {words} before their user's exposure"
            if lost := self.just_after(length, reach, 1):
                return f"{lost:,} outcomes are dated up to {words} after their window"
        if len(self._delays) and (self._delays < -SKEW_MILLIS).all():
            return "Every outcome is dated before its user's exposure"
        if len(self._delays) and (self._delays >= self._stays + length).all():
            return "Every outcome is dated after its window"
        return None

    def just_after(self, length: int, reach: int, most: float) -> int:
        is_only = self._stays < length  # Or a later trial may take them.
        stretches = (self._delays[is_only] - length) // reach
        counted = self._counts(length)[is_only]
        return _surplus(stretches, self._until_end[is_only] >= reach, most * counted.sum())

    def _just_before(self, length: int, reach: int, most: float) -> int:
        stretches = (-self._delays - SKEW_MILLIS - 1) // reach
        return _surplus(stretches, self._since_start >= reach, most * self._counts(length).sum())

    def _counts(self, length: int) -> NDArray[np.bool_]:
        return np.asarray((self._delays >= -SKEW_MILLIS) & (self._delays < length))


def _surplus(stretches: NDArray[Any], has_next: NDArray[np.bool_], allowed: float) -> int:
    """How many lie in stretch 0, if they outnumber stretch 1 by more than luck and `allowed`.

    The file must reach far enough for an outcome to have had its like in the next stretch.
    """
    near, far = int(((stretches == 0) & has_next).sum()), int((stretches == 1).sum())
    is_many = near - far > max(allowed, 4 * math.sqrt(near + far))
    return int((stretches == 0).sum()) * is_many
