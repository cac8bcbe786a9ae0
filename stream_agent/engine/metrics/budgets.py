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

    def add(self, time: int, requests: int, known: int, total: float) -> None:
        if time >= self.start:
            self.requests += requests
            self.known += known
            self.total += total

    def reach(self, per: str, time: int) -> None:
        if time >= self.end:
            start, end = period_at(per, time)
            self.start, self.end, self.last = start, end, self.amount * (start == self.end)
            self.requests, self.known, self.total, self.alert = 0, 0, 0.0, None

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

    @property
    def rate(self) -> float:
        return (self.count + 0.5) / (self.seconds or 1)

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
        if (surprise := abs(self.surprise(seconds))) > 3:
            kept = 0.0
        self.dispersion = max(1.0, self.dispersion * (0.9 + 0.1 * min(9.0, surprise**2)))
        self.count, self.seconds = kept * self.count + self.fresh, kept * self.seconds + seconds
        # A step may last all night, and so show that those hours are quiet.
        hours = range((now - 1) // _HOUR, -1, -1)[: min(24, 1 + int(seconds / 3600))]
        for hour in hours:
            count, length = self.hours.get(hour % 24, (0.0, 0.0))
            kept = math.exp(-(part := min(3600, seconds)) / (7 * 3600))
            fresh = self.fresh * part / seconds if seconds > 3600 else self.fresh
            self.hours[hour % 24] = kept * count + fresh, kept * length + part
        self.fresh = 0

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
    target = budget.most - max(_LEAST_MARGIN * budget.most, _AIM * luck)
    cut = budget.most - max(_LEAST_MARGIN * budget.most, _CUT * luck)
    length, spent.alert = spent.end - spent.start, None
    spent.brink = max(budget.most / 2, budget.most - _BRINK * luck)
    even = target / (traffic.rate * length / 1000)
    if step > length or now < spent.start:
        return even
    if spent.amount >= cut:
        return 0.0
    spent.alert = cut
    pace = hedged_pace(target - spent.amount, *traffic.expected(now, spent.end), menu)
    # A burst at the end of a rate limit's period would reach into the next one.
    return min(pace, _MOST_BURST * even) if budget.is_brief else pace
