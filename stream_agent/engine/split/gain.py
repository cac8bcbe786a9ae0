"""How much more a split experiment earns per request than its baseline would have.

What other weights would have earned is estimated as in `policies.split.long_run`: by the forecasts,
corrected by each trial's error over its probability. Rewards here lie in [0, 1].
"""

import math
from collections.abc import Mapping, Sequence, Set
from typing import TypeAlias

from msgspec import Struct, field

from stream_agent.engine.split.allocation import scaled
from stream_agent.policies.weights import Trials
from stream_agent.stats.blocks import BlockClock, Series, radius
from stream_agent.stats.probabilities import RecentShares

Interval: TypeAlias = tuple[float, float, float]
"""A mean, and the low and high ends of its 95% interval."""

_Z = 2.1
_LEAST_TRIALS = 30
_MOST_UNSEEN = 0.05
"""There is no figure while more than this share of the traffic has no trials to stand for it."""


class _Cover(Struct, array_like=True, gc=False):
    """How much of a contrast rests on one arm, and how much of that its trials stand for."""

    needed: float = 0.0
    covered: float = 0.0
    squares: float = 0.0


class _Contrast(Struct, array_like=True, gc=False):
    """The difference between two ways to split the same requests."""

    scores: Series = field(default_factory=Series)
    squared_errors: float = 0.0
    squared_weights: float = 0.0
    covers: dict[str, _Cover] = {}

    def interval(self, scatter: float) -> Interval | None:
        """`scatter` is the variance of one reward about its forecast."""
        count = sum(self.scores.counts)
        if count < _LEAST_TRIALS:
            return None
        unseen = sum(
            max(0.0, cover.needed - cover.covered - 4 * math.sqrt(cover.squares))
            for cover in self.covers.values()
        )
        if unseen > _MOST_UNSEEN * count:
            return None
        # A few heavy trials may all have come out alike, so their own errors are not enough.
        least = max(self.squared_errors, scatter * self.squared_weights)
        spread = (
            radius(*self.scores.deviations(), least, _Z) + unseen * math.sqrt(scatter)
        ) / count
        mean = min(1.0, max(-1.0, sum(self.scores.sums) / count))
        return mean, max(-1.0, mean - spread), min(1.0, mean + spread)


_Row: TypeAlias = tuple[Trials, float, float, float]
"""Trials, with their arm's forecast and its shares in the baseline and in the policy."""


class Gain(Struct):
    """The gain of one experiment since it began. The engine stores it as it is."""

    real: _Contrast = field(default_factory=_Contrast)
    proposed: _Contrast = field(default_factory=_Contrast, name="wished")
    calendar: BlockClock = field(default_factory=BlockClock)
    chances: RecentShares = field(default_factory=RecentShares)
    held: list[_Row] = []
    """Trials without a probability wait for the end of the step, which shows their share."""
    busy: bool = False
    count: int = 0
    total: float = 0.0
    squared_errors: float = 0.0

    def add(
        self,
        trials: Sequence[Trials],
        baseline: Mapping[str, float],
        proposed: Mapping[str, float],
        expected: Mapping[str, float],
    ) -> None:
        """Take live trials that had the same eligible arms, with their step's shares and forecasts.

        `proposed` holds the policy's own weights, and `expected` may be empty.
        """
        if eligible := trials[0].eligible:
            baseline, proposed = scaled(baseline, eligible), scaled(proposed, eligible)
        usual = self.total / self.count if self.count else 0.5
        count = 0
        forecasts = total = squared_errors = 0.0
        known: list[_Row] = []
        for each in trials:
            arm, own = each.arm, each.count
            forecast = expected.get(arm, usual)
            count += own
            total += each.total
            forecasts += own * forecast
            squared_errors += each.squares - forecast * (2 * each.total - own * forecast)
            row = each, forecast, baseline.get(arm, 0.0), proposed.get(arm, 0.0)
            (self.held if each.probability is None else known).append(row)
        old = new = 0.0
        of_real, of_proposed = self.real.covers, self.proposed.covers
        for arm in {**baseline, **proposed}:
            before, after = baseline.get(arm, 0.0), proposed.get(arm, 0.0)
            forecast = expected.get(arm, usual)
            old += before * forecast
            new += after * forecast
            (of_real.get(arm) or of_real.setdefault(arm, _Cover())).needed += count * before
            cover = of_proposed.get(arm) or of_proposed.setdefault(arm, _Cover())
            cover.needed += count * abs(after - before)
        self._correct(known, count, forecasts - count * old, count * (new - old))
        self.busy = True
        self.count += count
        self.total += total
        self.squared_errors += squared_errors

    def end_step(self) -> None:
        """End the step in force. One without trials counts for nothing."""
        if self.held:
            self.chances.count(trials for trials, *_ in self.held)
            self._correct(self.held, 0, 0.0, 0.0)
            self.held = []
        if self.busy and self.calendar.tick():
            self.real.scores.merge()
            self.proposed.scores.merge()
        self.busy = False

    def forget(self, arms: Set[str]) -> None:
        """Arms that have left count as one, under a name that no arm can have."""
        for covers in self.real.covers, self.proposed.covers:
            for arm in sorted(arms & covers.keys()):
                own, gone = covers.pop(arm), covers.setdefault("", _Cover())
                gone.needed += own.needed
                gone.covered += own.covered
                gone.squares += own.squares

    def earned(self) -> Interval | None:
        """What was really earned per request, less what the baseline would have earned."""
        return self.real.interval(self._scatter())

    def projected(self) -> Interval | None:
        """What the policy's own weights would have earned per request, less the baseline's."""
        return self.proposed.interval(self._scatter())

    def _correct(self, rows: list[_Row], requests: int, earned: float, gained: float) -> None:
        """Add each contrast's forecast for so many requests, and the rows' weighted errors."""
        real, proposed = self.real, self.proposed
        for trials, forecast, old, new in rows:
            count, chance = trials.count, self.chances.of(trials)
            error = trials.total - count * forecast
            squared = trials.squares - forecast * (trials.total + error)
            old, change = old / chance, (new - old) / chance
            earned += (1 - old) * error
            gained += change * error
            for contrast, weight, stands_for in (real, 1 - old, old), (proposed, change, change):
                contrast.squared_errors += weight * weight * squared
                contrast.squared_weights += weight * weight * count
                if (cover := contrast.covers.get(trials.arm)) is not None:
                    cover.covered += abs(stands_for) * count
                    cover.squares += stands_for * stands_for * count
        block = self.calendar.block
        real.scores.add(block, earned, requests)
        proposed.scores.add(block, gained, requests)

    def _scatter(self) -> float:
        return max(0.0, self.squared_errors) / max(1, self.count)
