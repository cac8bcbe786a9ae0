"""Finds the rows of a log that was learned in another file, by the little that is kept of it.

Rows are compared by arm, reward and whole second, which is what survives an export.
"""

import hashlib
import math
from functools import cached_property
from itertools import pairwise
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray
from xxhash import xxh3_64_intdigest

from stream_agent.engine.split.state import LearnedLog
from stream_agent.offline.read.ordering import grain
from stream_agent.offline.read.rows import Log
from stream_agent.protocol.history import SKETCH_SHAPE, Outline

Rows: TypeAlias = NDArray[np.bool_]
_Hashes: TypeAlias = NDArray[np.uint64]

_WIDEST_ZONE_SECONDS = 14 * 3600


def fingerprint(log: Log) -> str:
    """The same whatever the file's format and order, and whichever other columns were read."""
    counts, totals = (log.tabulate(None, values)[0] for values in (log.counts, log.totals))
    sums = zip(log.arms, counts.tolist(), totals.tolist(), strict=True)
    text = "\n".join(f"{arm} {count:.0f} {total + 0.0:.9g}" for arm, count, total in sums if count)
    return hashlib.sha256(text.encode()).hexdigest()[:16]


class Finder:
    """Compares one log with learned ones, whose names start with their fingerprints."""

    def __init__(self, log: Log) -> None:
        self._log = log
        self._times = np.zeros(0) if log.times is None else log.times
        self._seconds = np.floor(self._times)

    def outline(self) -> Outline | None:
        if not (rows := len(self._times)):
            return None
        samples = [(time, self._hash_at(time)) for time in self._times[_sampled(rows)].tolist()]
        last = self._between(samples[-1][0], samples[-1][0])
        sketch = _sketch(self._hashes).astype("<u8").tobytes()
        return Outline(self._log.is_dated, samples, int(last.stop - last.start), sketch)

    def whole(self, name: str, learned: LearnedLog) -> Rows | None:
        """The rows of the learned log, if this one has them all."""
        log, outline = self._log, self._comparable(learned)
        if learned.rows > len(log):
            return None
        if outline and (rows := self._by_sketch(outline)) is not None:
            return rows
        in_time = np.arange(len(log))
        for order in (in_time,) if log.places is None else (log.places, in_time):
            rows = order < learned.rows
            if outline and not (rows <= self._mask(self._span(outline))).all():
                continue
            if name.startswith(fingerprint(log.part(rows))):
                return rows
        return None

    def shared(self, name: str, learned: LearnedLog) -> tuple[Rows, bool]:
        """The rows that may be the learned log's, and whether its samples show that they are."""
        log, outline = self._log, self._comparable(learned)
        if outline is None:
            return self._mask(slice(None)), False
        first, last = outline.samples[0][0], outline.samples[-1][0]
        is_near = abs(self._times[0] - first) <= _WIDEST_ZONE_SECONDS and log.is_dated
        if is_near and len(log) == learned.rows and name.startswith(fingerprint(log)):
            # It looks like the same log, written in another time zone.
            return self._mask(slice(None)), False
        span = self._span(outline)
        if self._grain(outline) > 1:
            # Their seconds cannot be compared.
            return self._mask(span), False
        if self._times[0] > last or self._times[-1] < first:
            return self._mask(slice(0)), True
        stop = min(span.stop, self._between(last, last).start + outline.at_end)
        # Either file may have been cut within its first or its last second.
        low, high = max(self._seconds[0], first // 1), min(self._seconds[-1], last // 1)
        same = {time // 1: self._hash_at(time) == hashed for time, hashed in outline.samples}
        inner = [is_same for second, is_same in same.items() if low < second < high]
        # Nor may there be more rows between two samples than there were.
        at = [self._between(time, time) for time, _ in outline.samples]
        gaps = zip(pairwise(at), np.diff(_sampled(learned.rows)), strict=False)
        fits = all(later.start - earlier.stop < gap for (earlier, later), gap in gaps)
        if any(same.values()) and all(inner) and fits:
            return self._mask(slice(span.start, stop)), True
        return self._mask(span), False

    def _by_sketch(self, outline: Outline) -> Rows | None:
        """Take away rows that came late until the sums agree, which works for about a hundred.

        A sum that is too large by just one row's hash shows that row, as in an invertible Bloom
        lookup table (Goodrich and Mitzenmacher, 2011).
        """
        span = self._span(outline)
        hashes, rows = self._hashes[span], self._mask(span)
        excess = _sketch(hashes) - np.frombuffer(outline.sketch, "<u8").reshape(SKETCH_SHAPE)
        while excess.any():
            late = np.zeros(len(hashes), np.bool_)
            for table, sums in enumerate(excess):
                late |= sums[_cells(hashes, table)] == hashes
            late &= rows[span]
            if not late.any():
                return None
            rows[span] &= ~late
            excess -= _sketch(hashes[late])
        return rows

    def _comparable(self, learned: LearnedLog) -> Outline | None:
        outline = learned.outline
        is_alike = outline and len(self._times) and outline.is_dated == self._log.is_dated
        return outline if is_alike else None

    def _span(self, outline: Outline) -> slice:
        first, last = outline.samples[0][0], outline.samples[-1][0]
        if (size := self._grain(outline)) > 1:
            first, last = first // size * size, last // size * size + size - 1
        return self._between(first, last)

    def _grain(self, outline: Outline) -> int:
        """1, unless one of the two logs has had its dates cut shorter than the other."""
        theirs = grain(np.array([time for time, _ in outline.samples]))
        own = grain(self._times)
        return max(own, theirs) if outline.is_dated and own != theirs else 1

    def _between(self, first: float, last: float) -> slice:
        start = np.searchsorted(self._seconds, float(math.floor(first)))
        return slice(start, np.searchsorted(self._seconds, last, "right"))

    def _mask(self, span: slice) -> Rows:
        rows = np.zeros(len(self._log), np.bool_)
        rows[span] = True
        return rows

    def _hash_at(self, time: float) -> int:
        return int(self._hashes[self._between(time, time)].sum()) >> 1

    @cached_property
    def _hashes(self) -> _Hashes:
        """One for each row. Rows that are alike are numbered, so that no two have the same."""
        log = self._log
        hashes = np.array([xxh3_64_intdigest(arm.encode()) for arm in log.arms], np.uint64)
        hashes = hashes[log.picks]
        for values in self._seconds, log.totals.clip(-1e38, 1e38).astype(np.float32), log.counts:
            hashes = _mixed(hashes + (values.astype(np.float64) + 0.0).view(np.uint64))
        order = np.argsort(hashes, kind="stable")
        ordered = hashes[order]
        hashes[order] += (np.arange(len(log)) - np.searchsorted(ordered, ordered)).view(np.uint64)
        return _mixed(hashes)


def _sampled(rows: int) -> list[int]:
    """The places of the samples. Most lie near the ends, so that a short overlap holds some."""
    near = [(rows - 1) >> shift for shift in range(3, 27, 2)]
    even = [(rows - 1) * step // 7 for step in range(8)]
    return sorted({*near, *(rows - 1 - place for place in near), *even})


def _mixed(values: _Hashes) -> _Hashes:
    """SplitMix64's last step. Learned logs are stored by these hashes, so they may never change."""
    for shift, factor in (30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB), (31, 1):
        values = (values ^ values >> np.uint64(shift)) * np.uint64(factor)
    return values


def _cells(hashes: _Hashes, table: int) -> NDArray[np.uint8]:
    return ((hashes >> np.uint64(16 * table)) % np.uint64(SKETCH_SHAPE[1])).astype(np.uint8)


def _sketch(hashes: _Hashes) -> _Hashes:
    sketch = np.zeros(SKETCH_SHAPE, np.uint64)
    for table, sums in enumerate(sketch):
        np.add.at(sums, _cells(hashes, table), hashes)
    return sketch
