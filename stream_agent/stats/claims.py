"""What the evidence allows to be said, live and of a log.

The means, their differences and the gain are about the requests so far. They rest on the random
draw alone, so they hold however the rewards swing (Ham and others, 2022). That an arm will stay
ahead is another claim, which rests on a test across the days.
"""

import math
from collections.abc import Callable, Sequence
from functools import cached_property
from statistics import fmean
from typing import NamedTuple

import numpy as np
from msgspec import Struct

from stream_agent.stats.arrays import Floats
from stream_agent.stats.evidence import (
    LEAST_PERIODS,
    UNPAIRED,
    Contrast,
    Evidence,
    Sums,
    Unweighted,
)
from stream_agent.stats.intervals import (
    ONE_LOOK,
    Interval,
    across_groups,
    all_looks,
    crowding,
    moved_by,
    student,
)
from stream_agent.stats.losses import UNHEARD_SECONDS

_LEAST_SAMPLES = 10
_LEAST_REQUESTS = 30
_MOST_UNCOVERED = 0.05
"""There is no gain while more than this share of the traffic has no trials to stand for it."""
_USUAL_WEIGHT = 30
"""About that of a probe. It sets the size of run for which the gain's interval is narrowest."""
_STARVED = 0.1
"""An arm gets hardly any traffic if its trials tell this part of what an even split's would."""
_MOST_TO_COME = 0.3
_ACROSS_DAYS = 2.7
_ACROSS_DAYS_ONCE = 2.3


class Scale(NamedTuple):
    """The rewards' possible range, where 0 lies, and 1 if more is better or else -1."""

    low: float = 0.0
    high: float = 1.0
    zero: float = 0.0
    sign: int = 1


def own_scale(evidence: Evidence) -> Scale:
    """For values with no range but their sign. If all are alike, they may be flags, or double."""
    if evidence.low < evidence.high:
        return Scale(-math.inf if evidence.low < 0 else 0, math.inf if evidence.high > 0 else 0)
    seen = evidence.low if evidence.low == evidence.high else 0.0
    far = (seen or 1.0) if seen in (-1, 0, 1) else 2 * seen
    return Scale(min(0.0, far), max(0.0, far))


class Lift(Struct, frozen=True):
    """Above 0 is better. There is no `relative` while the control's mean may be 0."""

    absolute: Interval
    relative: Interval | None


class Edge(NamedTuple):
    """How much better the leader has been than the arm that is hardest to rule out."""

    arm: str
    rival: str
    gap: Interval | None
    unseen: float
    """The share of their requests for which one of them had no trials."""
    starved: str | None
    """The one of them whose lack of traffic keeps a verdict far off."""


class Margined(NamedTuple):
    """`luck` and `blind` are margins, down and up. Those of luck add in squares."""

    mean: float
    luck: tuple[float, float]
    blind: tuple[float, float]
    variance: float
    """If its trials were independent."""


class Claims:
    """With `once`, the intervals are for one look. Otherwise they hold for all looks at once."""

    def __init__(
        self, evidence: Evidence, arms: Sequence[str], scale: Scale, *, once: bool = False
    ) -> None:
        self.evidence, self._arms, self.scale, self._once = evidence, arms, scale, once
        self._places: dict[str, set[int]] = {arm: set() for arm in arms}
        for place, table in evidence.tables.items():
            for arm in table:
                self._places.setdefault(arm, set()).add(place)
        self._estimates: dict[tuple[str, frozenset[int]], Margined | None] = {}
        is_varied = evidence.low < evidence.high
        # Only while all rewards have been the same does the declared range say what else may come.
        self._low, self._high = (evidence.low, evidence.high) if is_varied else scale[:2]

    @property
    def pulls(self) -> int:
        return sum(each.pulls for each in self.evidence.rewards.values())

    def sums(self, arm: str) -> Sums:
        return self._sums(arm, self._places[arm])

    def mean(self, arm: str) -> Interval | None:
        """What the arm would have earned on the requests that it could have been given."""
        return self._interval(self._estimate(arm, self._places[arm]))

    def of_any(self, sums: Sums, buckets: list[float]) -> Interval | None:
        """The same for any other way of choosing among the arms."""
        rewards = self.evidence.rewards.values()
        pulls, squared = sum(r.pulls for r in rewards), sum(r.squared_errors for r in rewards)
        pooled = Unweighted(pulls, sum(r.total for r in rewards), squared, self._low, self._high)
        return self._interval(self._estimate_of(sums, pooled, buckets, 1.0))

    def difference(self, arm: str, other: str) -> Interval | None:
        """The arm's mean less the other's, on the requests that either could have been given."""
        if (pair := self.pair(arm, other)) is None:
            return None
        ours, theirs = pair
        # Each end joins the two means' own margins on that side (Zou and Donner, 2008).
        down, up = (
            math.hypot(ours.luck[way], theirs.luck[1 - way])
            + ours.blind[way]
            + theirs.blind[1 - way]
            for way in (0, 1)
        )
        gap, most = ours.mean - theirs.mean, self.scale.high - self.scale.low
        return Interval(gap, max(-most, gap - down), min(most, gap + up))

    def lift(self, arm: str, control: str) -> Lift | None:
        if (gap := self.difference(arm, control)) is None or not (pair := self.pair(arm, control)):
            return None
        absolute, base = gap.scaled(self.scale.sign), pair[1]
        level = base.mean - self.scale.zero
        doubt = max(base.luck) + max(base.blind)
        if abs(level) <= doubt:
            return Lift(absolute, None)
        # Fieller's interval (1954): the ratios r for which gap - r * level could be 0.
        ends = []
        for way, margin in (-1, gap.mean - gap.low), (1, gap.high - gap.mean):
            shared = min(doubt, margin) ** 2
            square, middle = level * level - doubt * doubt, gap.mean * level + shared
            root = math.sqrt(max(0.0, middle * middle - square * (gap.mean**2 - margin**2)))
            ends.append((middle + math.copysign(1, level) * way * root) / square)
        ratio = Interval(gap.mean / level, min(ends), max(ends))
        return Lift(absolute, ratio.scaled(self.scale.sign * math.copysign(1, level)))

    @cached_property
    def best_by_mean(self) -> str | None:
        """Whether or not its lead is luck. No other arm can be ahead."""
        return self._best_by(lambda each: self.scale.sign * each.mean)

    @cached_property
    def leader(self) -> str | None:
        """The arm that is ahead, or else the one whose interval has the best worse end.

        An arm that the policy avoids has a wild mean, which is often the highest.
        """
        sign, way = self.scale.sign, int(self.scale.sign < 0)
        return self.ahead or self._best_by(lambda e: sign * e.mean - e.luck[way] - e.blind[way])

    def _best_by(self, worth: Callable[[Margined], float]) -> str | None:
        samples = {arm: self.sums(arm).samples for arm in self._arms}
        tried = [arm for arm in self._arms if samples[arm] >= _LEAST_SAMPLES]
        if not (tried := tried or [arm for arm in self._arms if samples[arm]]):
            return None
        leader, *rivals = tried
        for rival in rivals:
            pair = self.pair(rival, leader)
            if pair and worth(pair[0]) > worth(pair[1]):
                leader = rival
        return leader

    @cached_property
    def lead(self) -> Edge | None:
        return self._edge(self.leader)

    def _edge(self, leader: str | None) -> Edge | None:
        sign = self.scale.sign
        if leader is None or len(self._arms) < 2:
            return None
        found = ((arm, self.difference(leader, arm)) for arm in self._arms if arm != leader)
        gaps = [(arm, gap and gap.scaled(sign)) for arm, gap in found]
        rival, gap = min(gaps, key=lambda each: each[1].low if each[1] else -math.inf)
        sums = {arm: self._sums(arm, self._shared(leader, rival)) for arm in (leader, rival)}
        rarer = min(sums, key=lambda arm: sums[arm].samples)
        is_rare = sums[rarer].samples < _STARVED * sums[rarer].requests / len(self._arms)
        is_far = gap and gap.mean < -gap.low  # The lead is under half of its margin.
        unseen = max(each.unseen for each in sums.values())
        return Edge(leader, rival, gap, unseen, rarer if is_rare and is_far else None)

    @cached_property
    def ahead(self) -> str | None:
        """The arm that has been better than all others so far.

        To beat each rival at the two-sided level is enough, however many there are (Hung and
        Fithian, 2019).
        """
        lead = self._edge(self.best_by_mean)
        return lead.arm if lead and lead.gap and lead.gap.low > 0 else None

    @property
    def deviation(self) -> float:
        """That of single rewards."""
        return math.sqrt(self._pool[1])

    def winner(self, days: float) -> str | None:
        """The arm that is ahead, if its lead has held from day to day for so many days."""
        periods, leader = self.evidence.periods, self.ahead
        if leader is None or not days:
            return leader
        if self.days_to_go(days) or len(periods.marks) <= LEAST_PERIODS:
            return None
        leads = (self.across_days(leader, rival) for rival in self._arms if rival != leader)
        return leader if all(self.scale.sign * lead > margin for lead, margin in leads) else None

    def days_to_go(self, days: float) -> float:
        return max(0.0, days * (1 - 1e-9) - self.evidence.periods.days)

    def gain(self, contrast: Contrast) -> Interval | None:
        """None while too much of it rests on arms that had no trials."""
        requests, span = contrast.requests, self._high - self._low
        uncovered = max(0.0, contrast.uncovered - 4 * math.sqrt(contrast.squared_weights))
        if requests < _LEAST_REQUESTS or uncovered > _MOST_UNCOVERED * requests:
            return None
        if contrast.squared_weights < 1e-9 * requests and abs(contrast.uncovered) < 1e-5 * requests:
            return Interval(0.0, 0.0, 0.0)  # The two ways are the same.
        # A few heavy trials may all have come out alike, so their own errors are not enough.
        variance = max(contrast.squared_errors, contrast.usual_errors, 0.0)
        variance += contrast.largest**2 / 4
        z = self._z(max(requests, contrast.squared_weights / _USUAL_WEIGHT) / len(self._arms))
        margin = z * math.sqrt(variance)
        if self.evidence.low >= self.evidence.high:
            # So many other rewards may have been missed by luck.
            margin += z * z * span * math.sqrt(contrast.squared_weights / requests)
        if contrast.buckets:
            sizes, errors = np.reshape(contrast.buckets, (-1, 2)).T
            whole = float(sizes.sum())
            moves = whole * moved_by(errors, sizes, whole)
            pairs = crowding(sizes, contrast.squared_weights)
            margin = self._across_users(moves, sizes, pairs, variance, z)
        lost = sum(each.lost for each in self.evidence.rewards.values())
        margin += max(abs(self._to_come(each)) for each in self.evidence.rewards.values())
        margin += uncovered * self.deviation + lost * span + contrast.extrapolated
        mean, most = contrast.total / requests, self.scale.high - self.scale.low
        mean, margin = min(most, max(-most, mean)), margin / requests
        return Interval(mean, max(-most, mean - margin), min(most, mean + margin))

    def _z(self, trials: float) -> float:
        return ONE_LOOK if self._once else all_looks(trials)

    def _to_come(self, own: Unweighted) -> float:
        """Amendments that are still on their way, by Little's law.

        It is doubled, as those that have come are the quicker ones.
        """
        return 2 * own.late / self.evidence.seconds if self.evidence.seconds > 0 else 0.0

    @cached_property
    def _is_early(self) -> bool:
        """The run is so young that slow amendments, or the first ones, cannot have been seen."""
        evidence, zero = self.evidence, min(self._high, max(self._low, self.scale.zero))
        if evidence.low == evidence.high == zero:
            return evidence.seconds < UNHEARD_SECONDS
        late = ((own, self.sums(a)) for a in self._arms if (own := evidence.rewards.get(a)))
        return any(
            abs(self._to_come(own)) > _MOST_TO_COME * sums.requests * abs(sums.mean - zero)
            for own, sums in late
            if own.late * (own.total - own.pulls * zero) >= 0 and sums.requests
        )

    def _sums(self, arm: str, places: set[int]) -> Sums:
        return Sums.of_all(self.evidence.tables[place][arm] for place in sorted(places))

    def _shared(self, arm: str, other: str) -> set[int]:
        return self._places[arm] & self._places[other] - {UNPAIRED}

    def pair(self, arm: str, other: str) -> tuple[Margined, Margined] | None:
        places = self._shared(arm, other)
        ours, theirs = self._estimate(arm, places), self._estimate(other, places)
        return (ours, theirs) if ours and theirs else None

    def _interval(self, found: Margined | None) -> Interval | None:
        if found is None:
            return None
        down, up = (luck + blind for luck, blind in zip(found.luck, found.blind, strict=True))
        least, most = self.scale[:2]
        return Interval(found.mean, max(least, found.mean - down), min(most, found.mean + up))

    def _estimate(self, arm: str, places: set[int]) -> Margined | None:
        if (key := (arm, frozenset(places))) not in self._estimates:
            sums, evidence = self._sums(arm, places), self.evidence
            own, buckets = evidence.rewards.get(arm) or Unweighted(), evidence.buckets.get(arm, [])
            part = sums.weights / (self.sums(arm).weights or 1) if buckets or own.late else 1.0
            self._estimates[key] = self._estimate_of(sums, own, buckets, part)
        return self._estimates[key]

    def _estimate_of(
        self, sums: Sums, own: Unweighted, buckets: list[float], part: float
    ) -> Margined | None:
        """The sums hold that `part` of the arm's weights."""
        if not (own.pulls and sums.weights and sums.requests):
            return None
        samples, bias = sums.samples, sums.errors / sums.weights
        mean = min(self.scale.high, max(self.scale.low, sums.mean))
        scatter = max(0.0, own.squared_errors / own.pulls)
        # A few heavy trials may all have come out alike, so their own errors are not enough.
        variance = max(sums.squared_errors / sums.weights**2 - bias**2 / samples, scatter / samples)
        variance += (max(0.0, own.high - own.low) / 2 / samples) ** 2
        z = self._z(sums.squared_weights / len(self._arms) ** 2)
        z *= student(ONE_LOOK, samples - 1) / ONE_LOOK
        plain = z * math.sqrt(variance)
        if buckets:
            sizes, errors = np.reshape(buckets, (-1, 2)).T
            moves = moved_by(errors, sizes, sums.weights / part) / math.sqrt(part)
            pairs = part * crowding(sizes, sums.squared_weights / part) / sums.weights**2
            plain = self._across_users(moves, sizes, pairs, variance, z)
        rooms = max(0.0, mean - self._low), max(0.0, self._high - mean)
        down, up = (
            # As in Wilson's interval, a mean that lay further that way would have more variance.
            (half := slope * z * z / (samples + z * z) / 2) + math.hypot(half, plain)
            for slope in self._slopes(own, scatter)
        )
        if samples < 3:
            span, declared = sum(rooms), self.scale.high - self.scale.low
            # A handful of rewards in all do not show their range.
            span = declared if self.pulls < _LEAST_SAMPLES and declared < math.inf else span
            down, up = max(down, span), max(up, span)
        elif own.low == own.high and samples < _LEAST_SAMPLES:
            down, up = (room * z * z / (samples + z * z) for room in rooms)
        if own.low == own.high:
            # The mean differs from its only reward by nothing but the first forecasts.
            down, up = max(down, mean - own.low), max(up, own.high - mean)
        unseen, lost = sums.unseen, 1.0 if self._is_early else min(1.0, own.lost / sums.requests)
        # Where it had no trials, it may have paid as unusually as single rewards do.
        far = 2 * self.deviation
        below, above = (unseen * min(room, far) + lost * room for room in rooms)
        due = part * self._to_come(own) / sums.requests
        return Margined(mean, (down, up), (below + max(0, -due), above + max(0, due)), variance)

    def _slopes(self, own: Unweighted, scatter: float) -> tuple[float, float]:
        """How fast the rewards' variance would grow with a lower mean, and with a higher one.

        The arm's own skew shows that, and so does the variance of all arms together, which knows
        of rewards that this arm may not have had yet. For successes and failures both are exact.
        """
        average, (pooled, variance) = own.total / own.pulls, self._pool
        if self.evidence.low >= self.evidence.high:
            return average - self._low, self._high - average
        skew = own.high + own.low - 2 * average if own.low <= own.high else 0.0
        # One extreme alone overstates the skew of a smooth tail, such as an exponential's.
        if room := average - own.low if skew > 0 else own.high - average if skew else 0.0:
            skew = math.copysign(min(abs(skew), 4 * scatter / abs(room)), skew)
        borrowed = (variance - scatter) / (pooled - average) if pooled != average else 0.0
        widest = self._high + self._low - 2 * average
        borrowed = min(max(0.0, widest), max(min(0.0, widest), borrowed))
        if variance <= scatter:
            borrowed = 0.0
        down, up = max(0.0, -skew, -borrowed), max(0.0, skew, borrowed)
        # The other way it shrinks, but no faster than to reach 0 at the arm's extreme.
        if skew > 0 and not down and average > own.low:
            down = -min(skew, scatter / (average - own.low))
        elif skew < 0 and not up and average < own.high:
            up = -min(-skew, scatter / (own.high - average))
        return down, up

    @cached_property
    def _pool(self) -> tuple[float, float]:
        """The mean and the variance of a reward of an arm drawn evenly."""
        played = [each for each in self.evidence.rewards.values() if each.pulls]
        if not played:
            return 0.0, 0.0
        mean = fmean(each.total / each.pulls for each in played)
        return mean, fmean(
            max(0.0, each.squared_errors) / each.pulls + (each.total / each.pulls - mean) ** 2
            for each in played
        )

    def _across_users(
        self, moves: Floats, sizes: Floats, pairs: float, least: float, z: float
    ) -> float:
        """An arm with a small share keeps the same few users, who may all be alike by luck.

        So the margin is no less than if they differed as much as users usually do.
        """
        usual = z * math.sqrt(least + self._between_users * pairs)
        return max(usual, across_groups(moves, sizes, least, z))

    @cached_property
    def _between_users(self) -> float:
        """The variance of users' own means, by the arm that shows it most."""
        most = 0.0
        for arm, buckets in self.evidence.buckets.items():
            sums, (sizes, errors) = self.sums(arm), np.reshape(buckets, (-1, 2)).T
            if pairs := crowding(sizes, sums.squared_weights):
                moves = sums.weights * moved_by(errors, sizes, sums.weights)
                most = max(most, (float(moves @ moves) - sums.squared_errors) / pairs)
        return min(most, self._pool[1])

    def across_days(self, leader: str, rival: str) -> tuple[float, float]:
        """The lead over the periods that have ended, and its margin by Student's test."""
        if len(self.evidence.periods.marks) <= LEAST_PERIODS or not self._shared(leader, rival):
            return 0.0, math.inf
        places, pair = self._shared(leader, rival), self.pair(leader, rival)
        ours, theirs = self._by_period(leader, places), self._by_period(rival, places)
        kept = ours[0] > 0
        if pair is None or kept.sum() < LEAST_PERIODS or not (ours[2].any() and theirs[2].any()):
            return 0.0, math.inf
        lead, moves = 0.0, np.zeros(kept.sum())
        for sign, (requests, forecasts, weights, errors) in (
            (1, ours[:, kept]),
            (-1, theirs[:, kept]),
        ):
            for totals, sizes in (forecasts, requests), (errors, weights):
                lead += sign * totals.sum() / (sizes.sum() or 1)
                moves += sign * moved_by(totals, sizes, sizes.sum())
        least, z = (
            pair[0].variance + pair[1].variance,
            _ACROSS_DAYS_ONCE if self._once else _ACROSS_DAYS,
        )
        return lead, across_groups(moves, ours[0, kept], least, z, in_order=True)

    def _by_period(self, arm: str, places: set[int]) -> Floats:
        """A row for each of a mark's four sums, and a column for each period."""
        nothing = (0.0, 0.0, 0.0, 0.0)
        marks = [
            [mark.get(place, {}).get(arm, nothing)[:4] for place in sorted(places)]
            for mark in self.evidence.periods.marks
        ]
        return np.asarray(np.diff(np.sum(marks, axis=1), axis=0).T)
