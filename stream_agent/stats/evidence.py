"""The sums behind every claim. A step adds to a few of them for each arm; claims.py reads them.

An arm's mean is what it would have earned had it been given every request that it could have had.
The plain average of its rewards is not that, since a router plays an arm most while it is good. So
each request scores a forecast for the arm, and those that it did get add their error over their
probability. This is the doubly robust estimate (Dudík, Langford and Li, 2011): good forecasts make
it precise, and poor ones do not bias it.
"""

import math
from collections.abc import Collection, Iterable, Mapping, Sequence, Set
from functools import cached_property
from typing import Protocol, TypeAlias

from msgspec import Struct, field
from msgspec.structs import astuple, replace

from stream_agent.protocol.limits import BUCKETS
from stream_agent.stats.probabilities import most_weight

UNPAIRED = 0
"""The table of trials that count for their arm's mean, but compare it with no other."""
LEAST_PERIODS = 7
MOST_PERIODS = 32
DAY = 86_400.0

LEAST_LATE_CHANCE, _LEAST_PART = 1e-3, 0.1
_MOST_CELLS = 256
"""In all tables, unless there are more than half as many arms."""


class Results(Protocol):
    """Trials of one arm that were drawn alike. With a `count` of 0 they add to earlier ones."""

    @property
    def arm(self) -> str: ...
    @property
    def count(self) -> int: ...
    @property
    def total(self) -> float: ...
    @property
    def squares(self) -> float: ...
    @property
    def probability(self) -> float | None: ...
    @property
    def bucket(self) -> int | None: ...


class Unweighted(Struct, array_like=True, gc=False):
    """An arm's rewards, with no weights."""

    pulls: int = 0
    total: float = 0.0
    squared_errors: float = 0.0
    low: float = math.inf
    high: float = -math.inf
    lost: float = 0.0
    """Requests for which its reward may have been anything, as its results were going missing."""
    late: float = 0.0
    """The sum of its amendments, each times its weight and the seconds that it took to come.

    A whole trial that is later than usual counts as an amendment of the arm's average.
    """
    ages: float = 0.0
    """The sum of the seconds that its trials took to come."""


class Sums(Struct, array_like=True, gc=False):
    """Those of one arm over some requests. A trial's weight is 1 over its probability."""

    requests: float = 0.0
    forecasts: float = 0.0
    weights: float = 0.0
    errors: float = 0.0
    squared_weights: float = 0.0
    squared_errors: float = 0.0

    @classmethod
    def of_all(cls, parts: Iterable["Sums"]) -> "Sums":
        return cls(*map(sum, zip(*map(astuple, parts), strict=True)))

    @property
    def mean(self) -> float:
        # Dividing by the weights, not the requests, forgives probabilities that are all too high.
        return self.forecasts / self.requests + (self.errors / self.weights if self.weights else 0)

    @property
    def samples(self) -> float:
        """How many trials of equal weight would tell as much (Kish, 1965)."""
        return self.weights**2 / self.squared_weights if self.squared_weights else 0.0

    @property
    def unseen(self) -> float:
        """The share of the requests that no trial stands for, beyond what luck explains."""
        covered = self.weights + 3 * math.sqrt(self.squared_weights)
        return max(0.0, 1 - covered / self.requests) if self.requests else 1.0


class Contrast(Struct, array_like=True, gc=False):
    """How much more one way to split the requests earns than another."""

    requests: float = 0.0
    total: float = 0.0
    squared_weights: float = 0.0
    squared_errors: float = 0.0
    usual_errors: float = 0.0
    """What `squared_errors` would be, had each trial erred as much as its arm's usually do."""
    largest: float = 0.0
    """The most that one trial could have moved `total`."""
    uncovered: float = 0.0
    """The traffic that it rests on, less that which its trials stand for."""
    buckets: list[float] = []
    extrapolated: float = 0.0
    """How far `total` may be off because the arms would have paid otherwise at other shares."""

    def weigh(self, weight: float, count: int, squared: float, scatter: float, span: float) -> None:
        square = weight * weight
        self.squared_weights += square * count
        self.squared_errors += square * squared
        self.usual_errors += square * count * scatter
        if square * span * span > self.largest * self.largest:
            self.largest = abs(weight) * span


Table: TypeAlias = dict[str, Sums]
"""For requests that could each have been given any of these arms, and no other."""
Mark: TypeAlias = dict[int, dict[str, tuple[float, ...]]]
"""The first four sums of each table and arm, as they stood when a period began."""


class Periods(Struct, array_like=True):
    """Times are in seconds. Neighbours merge as the run grows, so the marks stay few."""

    start: float = 0.0
    shortest: float = 0.0
    length: float = 0.0
    number: int = 0
    marks: list[Mark] = []

    @property
    def days(self) -> float:
        """How long the periods that have ended lasted."""
        return self.number * self.length / DAY


class Evidence(Struct, array_like=True, dict=True):
    """All that is known of one measure of one experiment. Its size is bounded by the arms."""

    rewards: dict[str, Unweighted] = {}
    tables: dict[int, Table] = {}
    buckets: dict[str, list[float]] = {}
    """For each arm, the weights and the errors of each bucket, in turns."""
    periods: Periods = field(default_factory=Periods)
    earned: Contrast = field(default_factory=Contrast)
    """What was played, against the baseline."""
    projected: Contrast = field(default_factory=Contrast)
    """The policy's own weights, against the baseline."""
    low: float = math.inf
    high: float = -math.inf
    ventured: float = 0.0
    confirmed: float = 0.0
    """Their ratio is how far rewards have followed the forecasts away from the arms' averages."""
    seconds: float = math.inf
    """From the first trial until the last that came. It is infinite if no amendment can come."""
    fresh: float = 0.0
    """The requests since `extrapolate` was last called."""

    def see(self, arm: str, low: float, high: float) -> bool:
        """Note the least and the greatest of some rewards. True if that is news."""
        own = self.rewards.get(arm) or self.rewards.setdefault(arm, Unweighted())
        if own.low <= low and high <= own.high:
            return False
        own.low, own.high = min(own.low, low), max(own.high, high)
        self.low, self.high = min(self.low, low), max(self.high, high)
        return True

    def add(
        self,
        trials: Sequence[Results],
        offered: tuple[str, ...],
        expected: Mapping[str, float],
        baseline: Mapping[str, float],
        proposed: Mapping[str, float],
    ) -> None:
        """Take live trials that could each have been given any `offered` arm.

        `expected` has forecasts made without seeing them, for any of the arms or for none.
        """
        requests = sum([each.count for each in trials])
        table, earned, projected = self._table(offered), self.earned, self.projected
        forecasts = self._forecasts(trials, expected, {*offered, *baseline, *proposed})
        old = new = moved = 0.0
        for arm, share in baseline.items():
            old += share * forecasts[arm]
        for arm, share in proposed.items():
            new += share * forecasts[arm]
            moved += max(0.0, share - baseline.get(arm, 0.0))
        for arm in offered:
            sums = table[arm]
            sums.requests += requests
            sums.forecasts += requests * forecasts[arm]
        self.fresh += requests
        earned.requests += requests
        earned.total -= requests * old
        earned.uncovered += requests
        projected.requests += requests
        projected.total += requests * (new - old)
        projected.uncovered += 2 * requests * moved
        from_old = from_new = 0.0
        for each in trials:
            from_old += each.count * (forecasts[each.arm] - old) ** 2
            from_new += each.count * (forecasts[each.arm] - new) ** 2
        # Which arms happened to be drawn is luck too. Around any centre, this bounds it.
        drawn, centre = (from_old, old) if from_old < from_new else (from_new, new)
        earned.squared_errors += drawn
        earned.usual_errors += drawn
        for each in trials:
            arm, count = each.arm, each.count
            own, sums = self.rewards[arm], table[arm] if arm in offered else self._unpaired(arm)
            weight = 1 / (each.probability or 1)
            if weight > most_weight(sums.requests, own.pulls, requests):
                weight = max(1.0, sums.weights / max(1, own.pulls))
            if arm not in offered:
                sums.requests += weight * count
                sums.forecasts += weight * count * forecasts[arm]
            error, squared = _take(each, forecasts[arm], weight, own, sums)
            before = weight * baseline.get(arm, 0.0)
            change = weight * proposed.get(arm, 0.0) - before
            earned.total += each.total - before * error
            earned.uncovered -= before * count
            projected.total += change * error
            projected.uncovered -= abs(change) * count
            scatter = own.squared_errors / (own.pulls or 1)
            span = max(0.0, own.high - own.low) or max(0.0, self.high - self.low)
            earned.weigh(1 - before, count, squared, scatter, span)
            projected.weigh(change, count, squared, scatter, span)
            if (bucket := each.bucket) is not None:
                self._touched.add(arm)
                _add_to(self.buckets.setdefault(arm, []), bucket, weight * count, weight * error)
                luck = (1 - before) * error + count * (forecasts[arm] - centre)
                _add_to(earned.buckets, bucket, abs(1 - before) * count, luck)
                _add_to(projected.buckets, bucket, abs(change) * count, change * error)

    def note_age(self, trials: Sequence[Results], age: float) -> None:
        """Call it after `add`, with the seconds that these took to come.

        Where failures are timeouts, the newest trials lack theirs, and the mean is too high.
        """
        for each in trials:
            own = self.rewards[each.arm]
            own.ages += each.count * age
            # An amendment has been noted as it came.
            if each.count and (later := age - own.ages / own.pulls) > 0:
                # Trials so late have been coming for only part of the run.
                part = max(_LEAST_PART, 1 - later / (self.seconds or later))
                excess = each.total - each.count * own.total / own.pulls
                own.late += excess * later / part / max(LEAST_LATE_CHANCE, each.probability or 1)

    def add_history(self, trials: Sequence[Results]) -> None:
        """Take trials that count as drawn evenly, at no time and beside no other arm's."""
        forecasts = self._forecasts(trials, {}, set())
        for each in trials:
            sums, forecast = self._unpaired(each.arm), forecasts[each.arm]
            sums.requests += each.count
            sums.forecasts += each.count * forecast
            _take(each, forecast, 1.0, self.rewards[each.arm], sums)

    def extrapolate(
        self,
        played: Mapping[str, float],
        baseline: Mapping[str, float],
        slopes: Mapping[str, float],
    ) -> bool:
        """Allow for the baseline's shares not having been played. True if there were requests.

        Between no traffic and all of it, an arm's reward may change by as much as its slope.
        """
        requests, self.fresh, doubt = self.fresh, 0.0, 0.0
        for arm, slope in slopes.items() if requests else ():
            share = baseline.get(arm, 0.0)
            doubt += requests * share * slope * abs(played.get(arm, 0.0) - share)
        self.earned.extrapolated += doubt
        self.projected.extrapolated += doubt
        return requests > 0

    def pass_time(self, now: float, days: float) -> None:
        """Call it before adding the trials of that time. A verdict is to take so many days."""
        periods, shortest = self.periods, DAY * min(1.0, days / LEAST_PERIODS)
        if periods.shortest != shortest:
            periods = self.periods = Periods(now, shortest, shortest, -1)
        if (
            not shortest
            or (number := int((now - periods.start) // periods.length)) <= periods.number
        ):
            return
        periods.number, self.is_reshaped = number, True
        periods.marks.append(
            {
                place: {arm: astuple(sums)[:4] for arm, sums in table.items()}
                for place, table in self.tables.items()
                if place != UNPAIRED
            }
        )
        if len(periods.marks) > MOST_PERIODS:
            periods.marks = periods.marks[::2]
            periods.start += number % 2 * periods.length
            periods.length, periods.number = 2 * periods.length, number // 2

    def rewind(self, now: float, began: float) -> None:
        """The clock has gone back. Periods that it had not truly reached join the present one."""
        periods = self.periods
        if self.seconds < math.inf:
            self.seconds = min(self.seconds, now - began)
        if now < periods.start:
            self.periods = Periods()
        elif now < periods.start + periods.number * periods.length:
            periods.number = int((now - periods.start) // periods.length)
            periods.marks = periods.marks[:-1][: periods.number + 1]

    def forget(self, arms: Set[str]) -> None:
        marked = (table for mark in self.periods.marks for table in mark.values())
        for by_arm in (self.rewards, self.buckets, *self.tables.values(), *marked):
            for arm in arms:
                by_arm.pop(arm, None)  # type: ignore[attr-defined]
        self._touched.difference_update(arms)
        self._drop([place for place, table in self.tables.items() if not table])

    # Storing. A step changes little of it, so only that part is stored with the step.

    @cached_property
    def is_reshaped(self) -> bool:
        """It has changed in a way that `take_change` cannot give. Its owner clears this."""
        return False

    def take_change(self) -> "Evidence":
        touched = self.__dict__.pop("_touched", ())
        return replace(
            self,
            tables={place: table for place, table in self.tables.items() if place in touched},
            buckets={arm: sums for arm, sums in self.buckets.items() if arm in touched},
            periods=Periods(),
        )

    def merged(self, change: "Evidence") -> "Evidence":
        tables, buckets = self.tables | change.tables, self.buckets | change.buckets
        return replace(change, tables=tables, buckets=buckets, periods=self.periods)

    @cached_property
    def _touched(self) -> set[int | str]:
        """Tables, and arms' buckets."""
        return set()

    @cached_property
    def _places(self) -> dict[tuple[str, ...], int]:
        return {tuple(table): place for place, table in self.tables.items() if place != UNPAIRED}

    def _table(self, offered: tuple[str, ...]) -> Table:
        place = self._places.get(offered) or self._new_table(offered)
        self._touched.add(place)
        if place == UNPAIRED:
            for arm in offered:
                self._unpaired(arm)
        return self.tables.setdefault(place, {})

    def _new_table(self, offered: tuple[str, ...]) -> int:
        """When there is no room, only a set of all the arms pushes the smallest tables out."""
        paired = {place: table for place, table in self.tables.items() if place != UNPAIRED}
        spare = max(_MOST_CELLS, 2 * len(offered)) - sum(map(len, paired.values())) - len(offered)
        if len(offered) < 2 or (spare < 0 and len(offered) < len(self.rewards)):
            return UNPAIRED
        leaving = []
        for place in sorted(paired, key=lambda at: next(iter(paired[at].values())).requests):
            if spare < 0:
                spare += len(paired[place])
                leaving.append(place)
        place = 1 + max(self.tables, default=UNPAIRED)
        self.tables[place] = {arm: Sums() for arm in offered}
        self._places[offered] = place
        if leaving:
            self._drop(leaving)
        return place

    def _drop(self, places: Collection[int]) -> None:
        """Their trials still count for the means."""
        for place in places:
            for arm, sums in self.tables.pop(place).items():
                both = Sums.of_all([self._unpaired(arm), sums])
                self.tables[UNPAIRED][arm] = both
            for mark in self.periods.marks:
                mark.pop(place, None)
        self.__dict__.pop("_places", None)
        self.is_reshaped = True

    def _unpaired(self, arm: str) -> Sums:
        self._touched.add(UNPAIRED)
        table = self.tables.setdefault(UNPAIRED, {})
        return table.get(arm) or table.setdefault(arm, Sums())

    def _forecasts(
        self, trials: Sequence[Results], expected: Mapping[str, float], arms: set[str]
    ) -> dict[str, float]:
        """Each arm's average, moved towards what is expected as far as that has paid so far.

        So a forecast that is worthless, or that starts from the declared range, does no harm.
        """
        rewards, low, high = self.rewards, self.low, self.high
        trust = min(1.0, max(0.0, self.confirmed / self.ventured)) if self.ventured else 0.0
        forecasts, ventures = {}, {}
        for each in trials:
            arms.add(each.arm)
        for arm in arms:
            if (own := rewards.get(arm)) and own.pulls:
                average = own.total / own.pulls
                guess = expected.get(arm, average)
                ventures[arm] = venture = guess - average if low <= guess <= high else 0.0
                forecasts[arm] = average + trust * venture
        if len(forecasts) < len(arms):
            forecasts |= self._first_forecasts(trials, arms - forecasts.keys())
        for each in trials:
            if venture := ventures.get(each.arm, 0.0):
                weight, average = 1 / max(0.01, each.probability or 1), forecasts[each.arm]
                self.ventured += weight * each.count * venture * venture
                self.confirmed += (
                    weight * venture * (each.total - each.count * (average - trust * venture))
                )
        return forecasts

    def _first_forecasts(self, trials: Sequence[Results], arms: Set[str]) -> dict[str, float]:
        """For arms with no rewards yet: the average of these, or else that of all arms."""
        sums = {arm: [0.0, 0.0] for arm in arms}
        pulls = sum(own.pulls for own in self.rewards.values())
        total = sum(own.total for own in self.rewards.values())
        for each in trials:
            pulls, total = pulls + each.count, total + each.total
            if each.arm in sums:
                self.rewards.setdefault(each.arm, Unweighted())
                sums[each.arm][0] += each.count
                sums[each.arm][1] += each.total
        usual = total / pulls if pulls else 0.0
        return {arm: own / count if count else usual for arm, (count, own) in sums.items()}


def size_of_each(total: float, squares: float | None) -> float:
    """Of the additions to earlier trials that have these sums. With no squares, they are one.

    >>> size_of_each(-6.0, 12.0), size_of_each(-6.0, None)
    (2.0, 6.0)
    """
    whole = abs(total)
    return min(whole, squares / whole) if whole and squares and squares > 0 else whole


def extremes(count: int, total: float, squares: float, zero: float) -> tuple[float, float]:
    """Sums show no extremes, so take two values that would give them.

    One is `zero` if a whole number of such rewards would fit, or if the rewards vary widely.

    >>> extremes(10, 4.0, 8.0, 0.0), extremes(10, 1000.0, 100_250.0, 0.0)
    ((0.0, 2.0), (95.0, 105.0))
    """
    one = other = total / count if count else zero
    if not count:
        other += math.copysign(size_of_each(total, abs(squares - 2 * zero * total)), total)
    elif (variance := squares / count - one * one) > 1e-12 * one * one:
        deviation, zeros = variance**0.5, count * variance / (variance + (one - zero) ** 2)
        is_whole = abs(zeros - round(zeros)) < 1e-6 * zeros
        if one == zero or not (is_whole or deviation > abs(one - zero) / 2):
            one, other = one - deviation, one + deviation
        else:
            one, other = zero, one + variance / (one - zero)
    return (one, other) if one < other else (other, one)


def _take(
    trials: Results, forecast: float, weight: float, own: Unweighted, sums: Sums
) -> tuple[float, float]:
    """Add the trials to their arm's sums. Gives the sum of their errors, and of those squared."""
    count, total = trials.count, trials.total
    error = total - count * forecast
    squared = trials.squares - forecast * (total + error)
    own.pulls += count
    own.total += total
    own.squared_errors += squared
    sums.weights += weight * count
    sums.errors += weight * error
    sums.squared_weights += weight * weight * count
    sums.squared_errors += weight * weight * squared
    return error, squared


def _add_to(buckets: list[float], bucket: int, weights: float, errors: float) -> None:
    if not buckets:
        buckets += [0.0] * (2 * BUCKETS)
    buckets[2 * bucket] += weights
    buckets[2 * bucket + 1] += errors
