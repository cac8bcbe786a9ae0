"""Puts a log's rows in the order of time, each once."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from stream_agent.stats.arrays import Floats

_YEAR_1990, _YEAR_2100 = 631_152_000, 4_102_444_800


def first_of_each(ids: NDArray[np.uint64]) -> NDArray[np.bool_]:
    """Which rows have no id, which is 0, or one that no earlier row has."""
    ordered = np.sort(ids)
    repeated = np.unique(ordered[1:][(ordered[1:] == ordered[:-1]) & (ordered[1:] > 0)])
    del ordered
    kept = np.ones(len(ids), np.bool_)
    if len(repeated):
        nearest = np.searchsorted(repeated[:-1], ids)
        suspects = np.flatnonzero(repeated[nearest] == ids)
        kept[suspects] = False
        kept[suspects[np.unique(ids[suspects], return_index=True)[1]]] = True
    return kept


def time_order(times: Floats) -> NDArray[Any] | None:
    """The rows from oldest to newest, or None if they are so already.

    A row without a time is given that of the row before it.
    """
    known = np.isfinite(times)
    if not known.all():
        before = np.maximum.accumulate(np.where(known, np.arange(len(times)), known.argmax()))
        times[:] = np.nan_to_num(times[before], posinf=0, neginf=0)
    return None if (times[1:] >= times[:-1]).all() else np.argsort(times, kind="stable")


def as_seconds(times: Floats) -> bool:
    """Rescale sorted Unix times, in any of their usual units. False if they are no such thing."""
    for unit in 1, 1e3, 1e6, 1e9:
        if times[0] >= _YEAR_1990 * unit and times[-1] <= _YEAR_2100 * unit:
            times /= unit
            return True
    return False


def grain(times: Floats) -> int:
    """In seconds, what these dates may have been cut to. A spreadsheet saves whole minutes."""
    return next((each for each in (86_400, 60) if not (times % each).any()), 1)
