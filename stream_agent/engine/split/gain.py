"""How much more a split experiment earns per request than its baseline would have.

What other weights would have earned is estimated as in `policies.split.long_run`: by the forecasts,
corrected by each trial's error over its probability. Rewards here lie in [0, 1].
"""

import math
from collections.abc import Mapping
from typing import TypeAlias

from msgspec import Struct, field

from stream_agent.engine.split.allocation import scaled
from stream_agent.policies.split.chances import Chances
from stream_agent.policies.weights import Trials
from stream_agent.stats.blocks import Calendar, Series, radius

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

    def need(self, shares: Mapping[str, float], count: int) -> None:
        for arm, share in shares.items():
            cover = self.covers.get(arm)
            if cover is None:
                cover = self.covers[arm] = _Cover()
            cover.needed += count * abs(share)

    def take(
        self, block: int, trials: Trials, forecast: float, weight: float, cover: float
    ) -> None:
        """Add the trials' errors times `weight`. Each stands for `cover` requests of its arm."""
        error = trials.total - trials.count * forecast
        self.scores.add(block, weight * error, 0)
        self.squared_errors += weight**2 * (trials.squares - forecast * (trials.total + error))
        self.squared_weights += weight**2 * trials.count
        if (own := self.covers.get(trials.arm)) is not None:
            own.covered += cover * trials.count
            own.squares += cover * cover * trials.count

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


class _Held(Struct, array_like=True, gc=False):
    """Trials, with their arm's forecast and its shares in the baseline and in the policy."""

    trials: Trials
    forecast: float
    baseline: float
    proposed: float


class Gain(Struct):
    """The gain of one experiment since it began. The engine stores it as it is."""

    real: _Contrast = field(default_factory=_Contrast)
    wished: _Contrast = field(default_factory=_Contrast)
    calendar: Calendar = field(default_factory=Calendar)
    chances: Chances = field(default_factory=Chances)
    held: list[_Held] = []
    """Trials without a probability wait for the end of the step, which shows their share."""
    busy: bool = False
    count: int = 0
    total: float = 0.0
    squared_errors: float = 0.0

    def add(
        self,
        trials: Trials,
        baseline: Mapping[str, float],
        proposed: Mapping[str, float],
        expected: Mapping[str, float],
    ) -> None:
        """Take trials, with the shares and forecasts of the step in which they were played.

        `proposed` holds the policy's own weights, and `expected` may be empty. History, which was
        played before the experiment, is left out.
        """
        if trials.age is None:
            return
        if eligible := trials.eligible:
            baseline, proposed = scaled(baseline, eligible), scaled(proposed, eligible)
        usual = self.total / self.count if self.count else 0.5
        forecast = expected.get(trials.arm, usual)
        changes = dict(proposed)
        old = new = 0.0
        for arm, share in baseline.items():
            changes[arm] = changes.get(arm, 0.0) - share
            old += share * expected.get(arm, usual)
        for arm, share in proposed.items():
            new += share * expected.get(arm, usual)
        block, count = self.calendar.block, trials.count
        self.real.scores.add(block, count * (forecast - old), count)
        self.real.need(baseline, count)
        self.wished.scores.add(block, count * (new - old), count)
        self.wished.need(changes, count)
        self.busy = True
        self.count += count
        self.total += trials.total
        self.squared_errors += trials.squares - forecast * (2 * trials.total - count * forecast)
        held = _Held(trials, forecast, baseline.get(trials.arm, 0.0), proposed.get(trials.arm, 0.0))
        if trials.probability is None:
            self.held.append(held)
        else:
            self._correct(held)

    def end_step(self) -> None:
        """End the step in force. One without trials counts for nothing."""
        if self.held:
            self.chances.count(held.trials for held in self.held)
            for held in self.held:
                self._correct(held)
            self.held = []
        if self.busy and self.calendar.tick():
            self.real.scores.merge()
            self.wished.scores.merge()
        self.busy = False

    def earned(self) -> Interval | None:
        """What was really earned per request, less what the baseline would have earned."""
        return self.real.interval(self._scatter())

    def projected(self) -> Interval | None:
        """What the policy's own weights would have earned per request, less the baseline's."""
        return self.wished.interval(self._scatter())

    def _correct(self, held: _Held) -> None:
        trials, block = held.trials, self.calendar.block
        chance = self.chances.of(trials)
        old, change = held.baseline / chance, (held.proposed - held.baseline) / chance
        self.real.take(block, trials, held.forecast, 1 - old, old)
        self.wished.take(block, trials, held.forecast, change, abs(change))

    def _scatter(self) -> float:
        return max(0.0, self.squared_errors) / max(1, self.count)
