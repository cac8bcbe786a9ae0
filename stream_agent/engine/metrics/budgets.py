"""Paces a budget: what is left of it, over the requests that are expected in its period."""

import math
from datetime import UTC, datetime, timedelta

from msgspec import Struct

from stream_agent.engine.metrics.goal import BudgetSpec

_HOUR = 3_600_000
_MILLIS = {"second": 1000, "minute": 60_000, "hour": _HOUR, "day": 24 * _HOUR}
_RATE_SECONDS, _RATE_REQUESTS = 3.0, 10.0
"""The present rate is that of the last few seconds, or else of the last few requests."""
_LEAST_MARGIN, _MARGIN_DEVIATIONS = 0.01, 0.5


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
    last: float = 0.0
    """The amount of the period before."""

    def add(self, per: str, time: int, requests: int, known: int, total: float) -> None:
        self.reach(per, time)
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
    hours: dict[int, tuple[float, float]] = {}
    """A count and its seconds, which fade over about a week."""

    @property
    def rate(self) -> float:
        return (self.count + 0.5) / (self.seconds or 1)

    def surprise(self, seconds: float) -> float:
        """By how many standard deviations the `fresh` requests are more than were expected."""
        expected = self.rate * seconds
        return (self.fresh - expected) / math.sqrt(
            1 + expected * (1 + seconds / (self.seconds or 1))
        )

    def end_step(self, now: int, seconds: float) -> None:
        kept = max(math.exp(-seconds / _RATE_SECONDS), min(1, _RATE_REQUESTS / (self.count or 1)))
        if abs(self.surprise(seconds)) > 3:
            kept = 0.0
        self.count, self.seconds = kept * self.count + self.fresh, kept * self.seconds + seconds
        if seconds < 3600:
            count, length = self.hours.get(hour := (now - 1) // _HOUR % 24, (0.0, 0.0))
            kept = math.exp(-seconds / (7 * 3600))
            self.hours[hour] = kept * count + self.fresh, kept * length + seconds
        self.fresh = 0

    def expected(self, now: int, end: int) -> float:
        """The present rate holds for this hour, and each later one is as it has been."""
        hour, later = now // _HOUR, range(now // _HOUR + 1, end // _HOUR)
        expected = self.rate * (min(end, (hour + 1) * _HOUR) - now) / 1000
        if later:
            rates = {at: count / length for at, (count, length) in self.hours.items() if length}
            usual = (self.rate + sum(rates.values())) / (1 + len(rates))
            expected += 3600 * sum(rates.get(each % 24, usual) for each in later)
        return expected


def allowance(
    budget: BudgetSpec, spent: Spent, traffic: Traffic, dearest: float, now: int, step: int
) -> float:
    """What an average request may spend from `now` on, where steps last `step` milliseconds."""
    # The draws are random, so a plan for all of it would pass the budget half the time.
    luck = _MARGIN_DEVIATIONS * math.sqrt(budget.most * min(budget.most, max(0.0, dearest)))
    target = budget.most - max(_LEAST_MARGIN * budget.most, luck)
    if step > spent.end - spent.start or now < spent.start:
        spent.alert = None
        return target / traffic.expected(spent.start, spent.end)
    left = target - spent.amount
    spent.alert = target if left > 0 else None
    return max(0.0, left) / traffic.expected(now, spent.end)
