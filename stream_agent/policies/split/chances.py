"""Stands in for the probability of trials that came without one."""

from collections.abc import Iterable

from msgspec import Struct

from stream_agent.policies.weights import Trials

LEAST_PROBABILITY = 1e-9
"""Smaller ones are raised to this, so that the squares of their inverses stay finite."""

_MEMORY = 200
"""In trials. A step with far more than this speaks for itself."""

_MOST_SETS = 32


class Chances(Struct, array_like=True, gc=False):
    """Each arm's recent share of such trials, among the requests with the same eligible arms."""

    counts: dict[tuple[str, ...], dict[str, float]] = {}

    def count(self, trials: Iterable[Trials]) -> None:
        """Take a step's trials, before `of` is asked about any of them."""
        fresh: dict[tuple[str, ...], dict[str, float]] = {}
        for each in trials:
            if each.probability is None and each.count:
                counts = fresh.setdefault(each.eligible or (), {})
                counts[each.arm] = counts.get(each.arm, 0.0) + each.count
        for eligible, counts in fresh.items():
            past = self.counts.pop(eligible, {})
            kept = _MEMORY / (_MEMORY + sum(counts.values()))
            kept *= min(1.0, _MEMORY / max(1.0, sum(past.values())))
            for arm, count in past.items():
                if count * kept > 1e-3:
                    counts[arm] = counts.get(arm, 0.0) + count * kept
            self.counts[eligible] = counts
        while len(self.counts) > max(_MOST_SETS, len(fresh)):
            del self.counts[next(iter(self.counts))]

    def of(self, trials: Trials) -> float:
        """The probability of these trials: their own, or else their arm's recent share."""
        if trials.probability is not None:
            return max(trials.probability, LEAST_PROBABILITY)
        counts = self.counts.get(trials.eligible or (), {})
        return counts[trials.arm] / sum(counts.values()) if trials.arm in counts else 1.0
