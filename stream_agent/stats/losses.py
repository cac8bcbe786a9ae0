"""Finds an arm whose results are fewer than their stated probabilities explain.

Each result of another arm is a debit to an arm, and each of its own a credit, weighted so that the
two balance whatever the shares. Their ratio is how often its results come, against the others'
(Mantel and Haenszel, 1959). They are judged only once late results have had time to come.
"""

import math
from collections.abc import Mapping, Sequence, Set
from statistics import median

from msgspec import Struct

from stream_agent.protocol.limits import BUCKETS
from stream_agent.stats.evidence import Results

_PLAIN_DEVIATIONS = 6.0
"""It is high because the test is made twice a minute, for years."""
LEAST_LOSS = 0.02
_MENDED_ODDS = math.log(1000)
_SAME_PROBABILITY = 0.15
UNHEARD_SECONDS = 3600.0
"""Until an arm has had a result, nothing shows how late its results come."""


def is_short(shortfall: float, variance: float, crowds: Sequence[float], bar: float) -> bool:
    """Whether so many results too few are beyond luck. `crowds` counts all trials by bucket.

    One user's trials are drawn alike, and how unevenly the buckets fill shows how many those are.
    """
    if trials := sum(crowds):
        even = trials / len(crowds)
        variance *= max(1.0, sum((each - even) ** 2 for each in crowds) / trials)
        # The most frequent user alone may have been drawn for an arm that is seldom played.
        shortfall -= max(0.0, max(crowds) - median(crowds) - 3 * math.sqrt(even))
    return shortfall > bar * math.sqrt(variance)


class _Balance(Struct, array_like=True, gc=False):
    credit: float = 0.0
    debit: float = 0.0
    variance: float = 0.0
    requests: float = 0.0

    def add(self, other: "_Balance") -> None:
        self.credit += other.credit
        self.debit += other.debit
        self.variance += other.variance
        self.requests += other.requests


class _Loss(Struct, array_like=True, gc=False):
    mended: float = 0.0
    """The evidence that it has stopped, as a CUSUM (Page, 1954)."""
    owed: float = 0.0
    """The part of a missing result that is yet to be made up."""


class Losses(Struct, array_like=True):
    """In seconds. Trials are `young` if played since `opened`, and `older` if since `ripe`."""

    young: dict[str, _Balance] = {}
    older: dict[str, _Balance] = {}
    judged: dict[str, _Balance] = {}
    losing: dict[str, _Loss] = {}
    opened: float | None = None
    ripe: float = 0.0
    began: float = 0.0
    patience: float = 0.0
    ages: dict[str, tuple[float, float]] = {}
    """Each arm's results since `opened`, and the sum of their squared ages."""
    crowds: list[float] = []

    def add(
        self,
        trials: Sequence[Results],
        shares: Mapping[str, float] | None,
        played: float,
        now: float,
    ) -> None:
        """Take trials that were drawn by these shares. Without the shares, they only credit."""
        if self.opened is None:
            self.opened = self.ripe = self.began = now
        accounts = self.young if played >= self.opened else self.older
        if played < self.ripe:
            accounts = self.judged
        explained, age = 0, now - played
        for each in trials:
            arm, count, stated = each.arm, each.count, each.probability
            own = accounts.get(arm) or accounts.setdefault(arm, _Balance())
            share = (stated or 0.0) if shares is None else shares.get(arm, 0.0)
            rest = 1 - share
            if shares and stated and abs(stated - share) <= _SAME_PROBABILITY * min(share, rest):
                explained += count
                own.credit += count * rest
                own.debit -= count * share
                own.variance += count * (rest * rest - share * share) / 2
            else:
                own.credit += count * max(rest, share * (1 - stated) / stated if stated else 0.0)
            heard, squares = self.ages.get(arm, (0.0, 0.0))
            self.ages[arm] = heard + count, squares + count * age * age
            if each.bucket is not None:
                self.crowds = self.crowds or [0.0] * BUCKETS
                self.crowds[each.bucket] += count
        for arm, share in shares.items() if shares and explained else ():
            own = accounts.get(arm) or accounts.setdefault(arm, _Balance())
            own.debit += explained * share
            # Half of it is what was seen and half what was due, so that neither can be too small.
            own.variance += explained * share / 2
            own.requests += explained

    def judge(self, now: float, least_patience: float, heard: Set[str]) -> dict[str, float] | None:
        """For each arm that is losing results, for how many more requests that has been so.

        None if it is not yet time. `heard` are the arms that have ever had a result.
        """
        if self.opened is None or 0 <= now - self.opened < max(least_patience, self.patience):
            return None
        lateness = max((sq / count for count, sq in self.ages.values() if count), default=0.0)
        self.patience = max(3 * math.sqrt(lateness), self.patience / 2)
        if 0 <= now - self.opened < self.patience:
            return None
        lost = {}
        for arm, cohort in self.older.items():
            if arm in heard or now - self.began > UNHEARD_SECONDS:
                lost[arm] = self._judge(arm, cohort)
        self.older, self.young, self.ages = self.young, {}, {}
        self.ripe, self.opened = min(now, self.opened), now
        return {arm: requests for arm, requests in lost.items() if requests}

    def rewind(self, now: float) -> None:
        """The clock has gone back. Ages may span its jump, so lateness is measured anew."""
        if self.opened is not None:
            for arm, cohort in self.young.items():
                self.older.setdefault(arm, _Balance()).add(cohort)
            self.young, self.ages, self.patience = {}, {}, 0.0
            self.opened, self.ripe, self.began = now, min(now, self.ripe), min(now, self.began)

    def rate(self, arm: str) -> float:
        """The share of a losing arm's results that come."""
        account = self.judged[arm]
        return min(1.0, account.credit / account.debit)

    def missing(self, requests: int, shares: Mapping[str, float]) -> dict[str, int]:
        """How many results of each losing arm went missing beside so many that came."""
        found = {}
        for arm, loss in self.losing.items():
            # One standard error more, so that no arm profits from the doubt.
            doubt = math.sqrt(self.judged[arm].variance) / self.judged[arm].debit
            gone = shares.get(arm, 0.0) * (1 - self.rate(arm) * math.exp(-doubt))
            found[arm], loss.owed = divmod(loss.owed + requests * gone / max(1e-3, 1 - gone), 1)
        return {arm: int(count) for arm, count in found.items() if count}

    def forget(self, arms: Set[str]) -> None:
        for by_arm in self.young, self.older, self.judged, self.losing, self.ages:
            for arm in arms:
                by_arm.pop(arm, None)

    def _judge(self, arm: str, cohort: _Balance) -> float:
        account, loss = self.judged.setdefault(arm, _Balance()), self.losing.get(arm)
        if loss is not None:
            rate = max(0.01, self.rate(arm))
            # The cohort's shortfall would be 0 if it is mended, and else about `due`.
            due = (1 - rate) * math.sqrt(max(0.0, cohort.debit * cohort.credit) / rate)
            due = max(due, (1 - rate) * cohort.debit)
            odds = due * (due / 2 - cohort.debit + cohort.credit) / (cohort.variance or 1)
            loss.mended = max(0.0, loss.mended + odds)
            if not loss.mended:
                account.add(cohort)
            if loss.mended < _MENDED_ODDS and rate < 1 - LEAST_LOSS / 2:
                return cohort.requests * (1 - rate)
            del self.losing[arm], self.judged[arm]
            return 0.0
        account.add(cohort)
        shortfall = account.debit - account.credit
        if shortfall <= LEAST_LOSS * account.debit:
            # Starting afresh keeps a long clean past from hiding a new loss.
            del self.judged[arm]
        elif is_short(shortfall, account.variance, self.crowds, _PLAIN_DEVIATIONS):
            self.losing[arm] = _Loss()
            return account.requests * (1 - self.rate(arm))
        return 0.0
