"""Lets young trials count for what their age can show, where results come after their trials.

Each arm's results are summed by their age, and so are the trials that have reached each age. The
ratios add up to what a trial is worth in the end (Vernade, Cappé and Perchet, 2017). A reading is
then the results that have just come, over the share of the trials that was due to give them. Ages
are binned, eight bins to each doubling, so memory grows with the logarithm of the delays.
"""

from bisect import bisect_right
from collections.abc import Collection, Sequence
from math import exp
from operator import mul

from msgspec import Struct

from stream_agent.policies.split.model.scale import Reading, Span

AGES = [*range(8), *(each << doubling for doubling in range(40) for each in range(8, 16))]
"""In steps: where each bin starts."""

_UNRIPE, _TAILSPAN = 0.3, 2.4
"""How much an arm may yet earn is judged by its results past 1/_TAILSPAN of its greatest age.

If delays are exponential and that share is t, about 0.055 (t / (0.6 − t))² is still to come. The
first number stands in place of 0.055, to allow for longer tails.
"""

_RELEASES = 2.5
"""Readings come this often in the median delay."""

_MEMORY = 3000.0
"""In steps, besides eight times the longest delay."""

_MARKS = 8
"""The counts of trials are kept for this many times in each doubling of their age."""


class _Bin(Struct, array_like=True, gc=False):
    """One arm's trials and results of one range of ages."""

    reached: float = 0.0
    blur: float = 0.0
    """So many trials have reached it, give or take this, as ages in a bin are not told apart."""
    trials: float = 0.0
    results: float = 0.0
    """With `trials`: recent sums."""


class _Ledger(Struct, array_like=True, gc=False):
    """One arm's. Rewards are counted from 0. The first bin has what came with the trials."""

    played: list[float]
    """Its trials up to each mark."""
    since: float
    bins: list[_Bin]
    squares: float
    value: float
    read: float
    """The trials that the readings so far were worth."""
    new: float = 0.0
    """The results since the last reading."""
    carry: float = 0.0


class Ripened(Struct, gc=False):
    """One arm's newest reading."""

    reading: Reading
    share: float
    revision: float
    """How much higher its earlier readings turn out to have been."""
    unripe: float
    """How much more its trials may yet earn, as a share of what they have shown."""


class Delays(Struct, array_like=True):
    """Times are in steps. A mark is the start of a step."""

    marks: list[float]
    read_at: float
    arms: dict[str, _Ledger] = {}
    bins: int = 1
    median: float = 0.0

    def begin(self, name: str, before: Reading, since: float) -> None:
        """Start an arm's record, as if these trials had been played evenly since the last mark."""
        count, played = before.count, [0.0] * (len(self.marks) - 1)
        bins, mean = [_Bin(count, 0.0, count, before.total)], before.total / (count or 1)
        self.arms[name] = _Ledger([*played, count], since, bins, before.squares, mean, count)

    def add(self, name: str, age: float | None, reward: Reading, clock: float) -> None:
        """Take trials, or a result of this age."""
        if name not in self.arms:
            self.begin(name, Reading(), clock)
        record = self.arms[name]
        if age is not None and age > self.marks[-1] - record.since + 1:
            return  # Its trial came before the record began, so it would count with no trial.
        place = 0 if age is None else bisect_right(AGES, age + 0.5)
        self.bins = max(self.bins, place + 1)
        record.bins += (_Bin() for _ in range(len(record.bins), self.bins))
        record.bins[place].results += reward.total
        record.new += reward.total
        record.squares += reward.squares
        record.played[-1] += reward.count

    def take(self, clock: float, span: Span) -> dict[str, Ripened]:
        """End the step that began at the last mark. The next one begins at `clock`."""
        marks = self.marks
        ripened = (
            self._read(marks[-1], span)
            if marks[-1] - self.read_at >= self.median / _RELEASES
            else {}
        )
        marks.append(clock)
        for record in self.arms.values():
            record.played.append(record.played[-1])
        for at in range(len(marks) - 3, 0, -1):
            if (marks[at + 1] - marks[at - 1]) * _MARKS < clock - marks[at + 1]:
                del marks[at]
                for record in self.arms.values():
                    del record.played[at]
        return ripened

    def keep(self, names: Collection[str]) -> None:
        """Forget every other arm."""
        self.arms = {name: each for name, each in self.arms.items() if name in names}

    def _read(self, now: float, span: Span) -> dict[str, Ripened]:
        youngest = [self._place(now - age) for age in (0, *AGES[: self.bins - 1])]
        oldest = [self._place(now - age + 1) for age in (1, *AGES[1 : self.bins])]
        kept = exp((self.read_at - now) / (_MEMORY + 8 * AGES[self.bins]))
        self.read_at, news, blurs = now, [], []
        for record in self.arms.values():
            record.bins += (_Bin() for _ in range(len(record.bins), self.bins))
            played, new, blur = record.played, [], []
            for each, (a, x), (b, y) in zip(record.bins, youngest, oldest, strict=True):
                most = played[a] + x * (played[a - 1] - played[a])
                least = played[b] + y * (played[b - 1] - played[b])
                new.append(more := max(0.0, (most + least) / 2 - each.reached))
                blur.append(abs((most - least) / 2 - each.blur))
                each.reached, each.blur = each.reached + more, (most - least) / 2
                each.trials += more
            news.append(new)
            blurs.append(blur)
        pooled = [
            sum(abs(each.results) for each in alike) / (sum(each.trials for each in alike) + 1)
            for alike in zip(*(record.bins for record in self.arms.values()), strict=True)
        ]
        whole, missing = sum(pooled) + 1e-300, 0.5
        pooled = [each / whole for each in pooled]
        for at, share in enumerate(pooled):
            if missing > 0:
                self.median, missing = float(AGES[at - 1]) if at else 0.0, missing - share
        traffic = [sum(each) for each in zip(*news, strict=True)]
        return {
            name: _ripen(record, new, blur, pooled, traffic, now, kept, span)
            for (name, record), new, blur in zip(self.arms.items(), news, blurs, strict=True)
        }

    def _place(self, time: float) -> tuple[int, float]:
        """The first mark after the time, and how far the time lies towards the one before."""
        marks = self.marks
        if time <= marks[0]:
            return 0, 0.0
        at = min(bisect_right(marks, time), len(marks) - 1)
        return at, max(0.0, marks[at] - time) / (marks[at] - marks[at - 1] + 1e-300)


def _ripen(
    record: _Ledger,
    new: Sequence[float],
    blur: Sequence[float],
    pooled: Sequence[float],
    traffic: Sequence[float],
    now: float,
    kept: float,
    span: Span,
) -> Ripened:
    """By bin: the arm's trials that have just reached it, their blur, and those of all arms."""
    rates = [each.results / (each.trials + 1) for each in record.bins]
    value, whole = sum(rates), sum(map(abs, rates)) + 1e-300
    moved = sum(abs(each.results) for each in record.bins) + 1e-300
    # Until an arm has had a few results, its delays are taken to be those of all arms.
    own = moved * moved / (moved * moved + abs(record.squares) + 1e-300)
    shape = [own * abs(r) / whole + (1 - own) * p for r, p in zip(rates, pooled, strict=True)]
    count = _dot(shape, new)
    total = record.new - _dot(rates, new) + value * count
    record.read += count
    revision = value - record.value - (total - record.value * count) / (record.read + 1e-300)
    # Besides its trials' own noise, a reading has that of when their results fall.
    variance, late = max(0.0, record.squares / moved * whole - value * value), whole - abs(rates[0])
    timing = late * late + (whole * _dot(shape, blur)) ** 2 / (count + 1e-300)
    worth = count * (variance + 1e-3 * timing + 1e-300) / (variance + timing + 1e-300)
    # More may have come than these trials could earn. The next reading then takes the rest.
    mean = min(
        span.high - span.zero, max(span.low - span.zero, (total + record.carry) / (count + 1e-300))
    )
    record.carry = 0.99 * (total + record.carry - mean * count)
    reading = Reading(worth, worth * mean, worth * mean * mean + max(0.0, worth - 1) * variance)
    record.value, record.new = value, 0.0
    record.read *= kept
    record.squares *= kept
    for each in record.bins:
        each.trials *= kept
        each.results *= kept
    tail = sum(shape[max(1, bisect_right(AGES, (now - record.since) / _TAILSPAN)) :], 0.0)
    return Ripened(
        reading.mapped(span.zero, 1.0),
        count / (_dot(shape, traffic) + 1e-300),
        revision,
        _UNRIPE * (tail / max(0.01, 0.6 - tail)) ** 2,
    )


def _dot(one: Sequence[float], other: Sequence[float]) -> float:
    return float(sum(map(mul, one, other)))
