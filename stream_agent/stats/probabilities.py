"""The probability of trials that came without one.

It is the one that was published for them while the traffic follows that, and otherwise their arm's
recent share of the requests with the same eligible arms.
"""

import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Protocol

from msgspec import Struct, field

LEAST_PROBABILITY = 1e-9
"""Smaller ones are raised to this, so that the squares of their inverses stay finite."""

_MEMORY = 500
"""In trials. More than this at once speak for themselves."""
_MOST_SETS = 32
_TRUSTED_WEIGHT = 1000.0
_PLAIN_DEVIATIONS = 4.5


def most_weight(requests: float, pulls: float, at_once: float = 0.0) -> float:
    """A trial that claims to stand for more requests than this counts as a usual one of its arm.

    It would outweigh the luck of all the others, and its probability is likely to be wrong. This is
    the switch estimator (Wang, Agarwal and Dudík, 2017), at the threshold of Ionides (2008).
    """
    return max(_TRUSTED_WEIGHT, at_once, requests / math.sqrt(pulls or 1))


class Drawn(Protocol):
    """Trials of one arm that were drawn alike."""

    @property
    def arm(self) -> str: ...
    @property
    def count(self) -> int: ...
    @property
    def probability(self) -> float | None: ...
    @property
    def eligible(self) -> tuple[str, ...] | None: ...


class RecentShares(Struct, array_like=True, gc=False):
    """For each set of eligible arms, how the last few hundred such trials fell."""

    counts: dict[tuple[str, ...], dict[str, float]] = {}

    def count(self, trials: Iterable[Drawn]) -> None:
        """Take trials, before `of` is asked about any of them."""
        fresh: dict[tuple[str, ...], dict[str, float]] = {}
        for each in trials:
            if each.probability is None and each.count:
                _add(fresh.setdefault(each.eligible or (), {}), each.arm, each.count)
        for eligible, counts in fresh.items():
            past = self.counts.pop(eligible, {})
            kept = _kept(past, sum(counts.values()))
            for arm, count in past.items():
                if count * kept > 1e-3:
                    _add(counts, arm, count * kept)
            self.counts[eligible] = counts
        while len(self.counts) > max(_MOST_SETS, len(fresh)):
            del self.counts[next(iter(self.counts))]

    def shares(self, eligible: tuple[str, ...] | None) -> dict[str, float]:
        counts = self.counts.get(eligible or (), {})
        total = sum(counts.values())
        return {arm: count / total for arm, count in counts.items()}

    def of(self, trials: Drawn) -> float:
        """The probability of these trials: their own, or else their arm's recent share."""
        if trials.probability is not None:
            return max(trials.probability, LEAST_PROBABILITY)
        counts = self.counts.get(trials.eligible or (), {})
        return counts[trials.arm] / sum(counts.values()) if trials.arm in counts else 1.0


class Adherence(Struct, array_like=True):
    """Whether the trials that give no probability are drawn as the decisions ask."""

    seen: dict[str, float] = {}
    due: dict[str, float] = {}
    lead: float = 0.0
    """The evidence that those with a context were drawn from their steps' models."""
    recent: RecentShares = field(default_factory=RecentShares)

    def forget(self, arms: Iterable[str]) -> None:
        for arm in arms:
            self.seen.pop(arm, None)
            self.due.pop(arm, None)

    def follows_models(self, lead: float, count: float) -> bool:
        """Add the logarithm of the likelihood ratio of so many trials, and judge."""
        self.lead = self.lead * _MEMORY / (_MEMORY + count) + lead
        return self.lead > 0

    def follows_weights(self, steps: Sequence[tuple[Mapping[str, float], Sequence[Drawn]]]) -> bool:
        """Add each step's trials, with the weights that were published for them, and judge."""
        counts = [sum(each.count for each in trials) for _, trials in steps]
        kept = _kept(self.seen, sum(counts))
        self.seen = {arm: count * kept for arm, count in self.seen.items()}
        self.due = {arm: count * kept for arm, count in self.due.items()}
        for count, (weights, trials) in zip(counts, steps, strict=True):
            for each in trials:
                _add(self.seen, each.arm, each.count)
            for arm, weight in weights.items():
                _add(self.due, arm, count * weight)
        self.recent.count(each for _, trials in steps for each in trials)
        return all(
            abs(self.seen.get(arm, 0.0) - due) <= _PLAIN_DEVIATIONS * math.sqrt(due + 1)
            for arm, due in self.due.items()
        )


def _kept(past: Mapping[str, float], fresh: float) -> float:
    """The part of these counts that stays in memory beside so many new trials."""
    return min(1.0, max(0, _MEMORY - fresh) / (sum(past.values()) or 1))


def _add(counts: dict[str, float], arm: str, count: float) -> None:
    counts[arm] = counts.get(arm, 0.0) + count
