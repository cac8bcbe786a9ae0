"""Paces a budget: what is left of it, over the requests that are expected in its period."""

import math
from datetime import UTC, datetime, timedelta
from statistics import fmean

from msgspec import Struct

from stream_agent.engine.metrics.goal import BudgetSpec
from stream_agent.engine.metrics.hedging import Menu, hedged_pace

_HOUR = 3_600_000
_MILLIS = {"second": 1000, "minute": 60_000, "hour": _HOUR, "day": 24 * _HOUR}
_RATE_SECONDS, _RATE_REQUESTS = 3.0, 10.0
"""The present rate is that of the last few seconds, or else of the last few requests."""
_MOST_BURST = 1.2
_LEAST_MARGIN = 0.01
_AIM, _CUT, _BRINK = 0.3, 0.5, 2.0
"""How far below a budget each lies, in standard deviations of what a period's draws spend."""
BLIND, _BLIND_AIM = 0.5, 0.75
"""Where calls take so much of a period, it cannot be cut short in time, and so aims lower."""
_TREND_SECONDS, _TREND = 4.0, 1.25
_LAG_STEPS = 30
_SURGE_LAGS, _LONGEST_SURGE = 1.5, 5.0
"""A surge takes so many lags to show in full, and is given at most so many seconds."""
_HINT = 1.5
"""In standard deviations: more requests than that may be the start of a surge."""


def period_at(per: str, time: int) -> tuple[int, int]:
    """When the period of that time begins and ends, in UTC."""
    if length := _MILLIS.get(per):
        return time - time % length, time - time % length + length
    first = datetime.fromtimestamp(time // _MILLIS["day"] * 86_400, UTC).replace(day=1)
    following = (first + timedelta(days=31)).replace(day=1)
    return int(first.timestamp()) * 1000, int(following.timestamp()) * 1000


class Spent(Struct, array_like=True, gc=False):
    """Of one budget, in the newest period that has been seen."""

    start: int = 0
    end: int = 0
    requests: int = 0
    known: int = 0
    """The requests whose amounts make up `total`."""
    total: float = 0.0
    alert: float | None = None
    """Once so much is spent, the step in force is out of date."""
    brink: float = math.inf
    """From here on, the requests that are yet to be reported may have passed the budget."""
    last: float = 0.0
    """The amount of the period before."""
    unseen: float = 0.0
    """What may be spent in each millisecond by calls that outlast the period."""
    left: tuple[int, int, int, float] = (0, 0, 0, 0.0)
    """The start and the sums of the period that the clock last left, in case it returns there."""

    def add(self, time: int, requests: int, known: int, total: float) -> None:
        if time >= self.start:
            self.requests += requests
            self.known += known
            self.total += total

    def reach(self, per: str, time: int) -> None:
        if time >= self.end:
            self._enter(*period_at(per, time))

    def rewind(self, budget: BudgetSpec, now: int) -> None:
        """What was spent by a clock that ran ahead counts for the present period too.

        If that period's own sums are forgotten, all of its budget may have been spent.
        """
        if now < self.start:
            is_forgotten = now < self.left[0]
            self._enter(*period_at(budget.per, now))
            self.add(now, *self.left[1:])
            self.total = max(self.total, budget.most) if is_forgotten else self.total
            self.alert = self.amount or None

    def _enter(self, start: int, end: int) -> None:
        sums = self.left[1:] if self.left[0] == start else (0, 0, 0.0)
        self.left = self.start, self.requests, self.known, self.total
        self.start, self.end, self.last = start, end, self.amount * (start == self.end)
        (self.requests, self.known, self.total), self.alert = sums, None

    def is_all_but_spent(self, time: int) -> bool:
        return self.amount + self.unseen * (time - self.start) >= self.brink

    @property
    def amount(self) -> float:
        """A request whose amount is not known counts as a usual one."""
        return self.total * max(1.0, self.requests / self.known) if self.known else self.total


class Traffic(Struct, array_like=True, gc=False):
    """How many requests come: now, and at each hour of the day."""

    fresh: int = 0
    """Since the last decision."""
    count: float = 0.0
    seconds: float = 0.0
    dispersion: float = 1.0
    """The variance of a step's count, against that of independent requests."""
    hours: dict[int, tuple[float, float]] = {}
    """A count and its seconds, which fade over about a week."""
    earlier: float = 0.0
    """The rate of a few seconds ago."""
    surged_at: int = 0
    lag: float = 0.0
    """The seconds for which a request usually goes unreported, by so many `lags`."""
    lags: int = 0

    @property
    def rate(self) -> float:
        return (self.count + 0.5) / (self.seconds or 1)

    def blindness(self, spent: Spent) -> float:
        """The part of a period's requests that are reported only after it."""
        return min(1.0, 1000 * self.lag / (spent.end - spent.start or math.inf))

    def note_lag(self, seconds: float) -> None:
        self.lags = min(_LAG_STEPS, self.lags + 1)
        self.lag += (seconds - self.lag) / self.lags

    def may_surge(self, now: int, seconds: float) -> bool:
        """If so, the quickest results come first, and those are often a quota's refusals."""
        return self._is_rising(now) or self.surprise(seconds) > _HINT

    def _is_rising(self, now: int) -> bool:
        return now < self.surged_at + 1000 * min(_LONGEST_SURGE, _SURGE_LAGS * self.lag)

    def surprise(self, seconds: float) -> float:
        """By how many standard deviations the `fresh` requests are more than were expected.

        Rewards come in bursts, so a short time is allowed the requests of a whole second.
        """
        expected = self.rate * max(1.0, seconds)
        over = max(0.0, self.fresh - expected) + min(0.0, self.fresh - self.rate * (seconds - 0.5))
        variance = 1 + expected * (1 + seconds / (self.seconds or 1))
        return over / math.sqrt(self.dispersion * variance)

    def end_step(self, now: int, seconds: float) -> None:
        kept = max(math.exp(-seconds / _RATE_SECONDS), min(1, _RATE_REQUESTS / (self.count or 1)))
        if abs(surprise := self.surprise(seconds)) > 3:
            kept = 0.0
        before = self.rate
        self.dispersion = max(1.0, self.dispersion * (0.9 + 0.1 * min(9.0, surprise**2)))
        self.count, self.seconds = kept * self.count + self.fresh, kept * self.seconds + seconds
        if surprise > 3:
            self.surged_at = now
        elif self._is_rising(now):
            self.count = max(self.count, before * self.seconds - 0.5)
        follows = 1.0 if surprise < -3 else -math.expm1(-seconds / _TREND_SECONDS)
        self.earlier += follows * (self.rate - self.earlier)
        self._note_hours(now, seconds)
        self.fresh = 0

    def _note_hours(self, now: int, seconds: float) -> None:
        # A step may last all night, and so show that those hours are quiet.
        hours = range((now - 1) // _HOUR, -1, -1)[: min(24, 1 + int(seconds / 3600))]
        for hour in hours:
            count, length = self.hours.get(hour % 24, (0.0, 0.0))
            kept = math.exp(-(part := min(3600, seconds)) / (7 * 3600))
            fresh = self.fresh * part / seconds if seconds > 3600 else self.fresh
            self.hours[hour % 24] = kept * count + fresh, kept * length + part

    def expected(self, now: int, end: int) -> tuple[float, float, int]:
        """The requests until `end`: those it can tell, a guess at more, and the hours of those.

        The present rate holds for this hour, and each later one is as it has been.
        """
        hour, later = now // _HOUR, range(now // _HOUR + 1, end // _HOUR)
        expected = self.rate * (min(end, (hour + 1) * _HOUR) - now) / 1000
        if not later:
            return expected, 0.0, 0
        rates = {at: count / length for at, (count, length) in self.hours.items() if length}
        # An hour that has never been seen is taken to lie between the present and the past.
        usual = (self.rate + fmean(rates.values() or [self.rate])) / 2
        # A day from now all have been seen, in time to make up for a wrong guess.
        unseen = {each for each in later[:23] if each % 24 not in rates}
        expected += 3600 * sum(rates.get(each % 24, usual) for each in later if each not in unseen)
        return expected, 3600 * usual * len(unseen), len(unseen)


def allowance(
    budget: BudgetSpec, spent: Spent, traffic: Traffic, menu: Menu, now: int, step: int
) -> float:
    """What an average request may spend from `now` on, where steps last `step` milliseconds."""
    # The draws are random, so a plan for all of it would pass the budget half the time.
    luck = math.sqrt(budget.most * min(budget.most, max(0.0, menu.uses.max())))
    length, blind = spent.end - spent.start, traffic.blindness(spent)
    aim = _AIM + blind * (_BLIND_AIM - _AIM)
    target = budget.most - max(_LEAST_MARGIN * budget.most, aim * luck)
    cut = budget.most - max(_LEAST_MARGIN * budget.most, _CUT * luck)
    spent.brink = max(budget.most / 2, budget.most - _BRINK * luck)
    spent.alert, spent.unseen = None, blind * budget.most / length
    # Late reports show the traffic of the past, so its trend is carried on.
    growth = max(0.5, 1 + _TREND * blind * (1 - traffic.earlier / traffic.rate))
    even = target / (growth * traffic.rate * length / 1000)
    if step > length or now < spent.start:
        return even
    if blind < BLIND:
        if spent.amount >= cut:
            return 0.0
        spent.alert = cut
    elif spent.start < now == traffic.surged_at:
        return 0.0  # The surge began a while ago, and has had the last step's weights.
    # What has been reported is partly of the last period, and the calls under way went by plan.
    used = (1 - blind) * spent.amount + blind * target * (now - spent.start) / length
    pace = hedged_pace(max(0.0, target - used), *traffic.expected(now, spent.end), menu) / growth
    # A burst at the end of a rate limit's period would reach into the next one.
    return min(pace, _MOST_BURST * even) if budget.is_brief else pace
