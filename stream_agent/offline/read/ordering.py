"""Puts a log's rows in the order of time, each once."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from stream_agent.offline.read.rows import Codes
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


def time_order(times: Floats | None, picks: Codes) -> tuple[NDArray[Any] | None, list[str]]:
    """The rows from oldest to newest, or None if they are so already; and what to tell the user.

    A row without a time is given that of the row before it.
    """
    if times is not None:
        known = np.isfinite(times)
        if not known.all():
            before = np.maximum.accumulate(np.where(known, np.arange(len(times)), known.argmax()))
            times[:] = np.nan_to_num(times[before], posinf=0, neginf=0)
        if (times[1:] > times[:-1]).all():
            return None, []
        if (times[1:] <= times[:-1]).all() and times[0] > times[-1]:
            return _mixed(np.arange(len(times))[::-1], times, picks), []
        return _mixed(np.argsort(times, kind="stable"), times, picks), []
    runs = 1 + np.count_nonzero(picks[1:] != picks[:-1])
    if runs == 1 or runs > picks.max() + 1 or runs == len(picks):
        return None, []
    return _mixed(np.arange(len(picks)), np.zeros(len(picks)), picks), [
        "The rows are grouped by arm and have no time, so the arms are taken to have been played "
        "side by side. If they were played one after the other, give --time."
    ]


def _mixed(order: NDArray[Any], times: Floats, picks: Codes) -> NDArray[Any]:
    """Within one time, spread each arm's rows evenly, however the file has grouped them.

    A file sorted by day and then by arm would otherwise look like a router that took turns.
    """
    ordered = times[order]
    starts = np.flatnonzero(np.concatenate([[True], ordered[1:] != ordered[:-1], [True]]))
    del ordered
    if len(starts) > len(order):
        return order
    ordered_picks = picks[order]
    switches = np.concatenate([[False], ordered_picks[1:] != ordered_picks[:-1]])
    switches[starts[:-1]] = False
    counts = np.add.reduceat(switches, starts[:-1], dtype=np.int32)
    for tie in np.flatnonzero(
        (counts > 0) & (counts <= picks.max()) & (4 * counts < np.diff(starts))
    ):
        span = slice(starts[tie], starts[tie + 1])
        sizes = np.diff(np.flatnonzero(switches[span]), prepend=0, append=span.stop - span.start)
        shares = np.concatenate([(np.arange(size) + 0.5) / size for size in sizes])
        order[span] = order[span][np.argsort(shares, kind="stable")]
    return order


def as_seconds(times: Floats) -> bool:
    """Rescale sorted Unix times, in any of their usual units. False if they are no such thing."""
    for unit in 1, 1e3, 1e6, 1e9:
        if times[0] >= _YEAR_1990 * unit and times[-1] <= _YEAR_2100 * unit:
            times /= unit
            return True
    return False
