"""Each arm's long-run mean reward per request, its interval, and the verdict.

An arm's mean is what it would have earned had it been given every request. The plain average of
its rewards is not that, since a policy plays an arm most while it is good. So each request scores
the arm's forecast, and the requests that it did get add their error over their probability. This
is the doubly robust estimate (Dudík, Langford and Li, 2011): good forecasts make it precise, and
poor ones do not bias it.

>>> run = LongRun()
>>> for _ in range(200):
...     run.add([Trials("a", 90, 54, 54, 0.9), Trials("b", 10, 4, 4, 0.1)], {"a": 0.5, "b": 0.5})
...     run.end_step()
>>> round(run.estimates(["a", "b"])["b"].mean, 3), run.winner(["a", "b"])
(0.4, 'a')
"""

import math
from collections.abc import Collection, Mapping, Sequence

from msgspec import Struct, field

from stream_agent.policies.base import ArmEstimate
from stream_agent.policies.weights import Trials
from stream_agent.stats.arrays import Floats
from stream_agent.stats.blocks import BlockClock, Series, radius
from stream_agent.stats.probabilities import RecentShares

LEAST_STEPS = 190
"""No verdict comes sooner, because until then a lead cannot be told from one long streak."""

LEAST_STEPS_WITH_STREAKS = 800
"""For arms that have had streaks, since a few of those say little of how long the next will last.

It also holds for a leader whose reward has never changed, which is just how one streak would look.
"""

_STREAKY = 2.0
"""Blocks that vary this many times as much as independent trials would have had streaks."""

_OWN_RECORD = 10_000
"""In steps. In a far longer run, an arm's own record shows all of its streaks."""

_Z = 2.1
"""For 95% intervals. It is above 1.96 because a rarely played arm's scores are skewed."""


class _Arm(Struct, array_like=True, gc=False):
    """The sums behind one arm's estimate. A trial's weight is 1 over its probability."""

    pulls: int = 0
    total: float = 0.0
    squares: float = 0.0
    requests: float = 0.0
    """Those for which it was eligible."""
    forecasts: float = 0.0
    weights: float = 0.0
    squared_weights: float = 0.0
    errors: float = 0.0
    squared_errors: float = 0.0
    squared_history_errors: float = 0.0
    """History has no place in time, so it is in no block, and counts as independent trials."""
    scores: Series = field(default_factory=Series)
    doubts: float = 0.0
    """The sum over its requests of the standard error of their offset."""

    @property
    def mean(self) -> float:
        # Dividing by the weights, not the requests, forgives probabilities that are all too high.
        return min(1.0, max(0.0, self.forecasts / self.requests + self.errors / self.weights))

    @property
    def samples(self) -> float:
        return self.weights**2 / self.squared_weights

    def deviations(self) -> tuple[Floats, Floats]:
        deviations, counts = self.scores.deviations()
        return deviations / min(self.requests, self.weights), counts

    def is_stuck(self) -> bool:
        return self.squares * self.pulls - self.total**2 <= 1e-13 * self.total**2

    def least_variance(self) -> float:
        """That of the mean, if trials are independent."""
        average = self.total / self.pulls
        scatter = max(0.0, self.squares / self.pulls - average * average)
        seen = (
            self.squared_errors / self.weights**2 - (self.errors / self.weights) ** 2 / self.samples
        )
        # A few heavy trials may all have come out alike, so their own errors are not enough.
        return max(seen, scatter / self.samples)

    def unseen(self, z: float) -> tuple[float, float]:
        """How far rewards of a kind that has not come yet could move the mean, down and up.

        This is the rule of three, scaled down for rewards that keep to a small part of the range.
        """
        average = min(1.0, max(0.0, self.total / self.pulls))
        most = self.pulls * average * (1 - average)
        scatter = max(0.0, self.squares - self.total * average)
        reach = min(1.0, (scatter + 1 / self.pulls) / (most + 1 / self.pulls))
        share = reach * z * z / (self.samples + reach * z * z)
        return share * self.mean, share * (1 - self.mean)


class LongRun(Struct, array_like=True):
    """The evidence of a whole run. It is a struct, so it can be stored as it is.

    A step is any stretch of consecutive requests. Rewards lie in [0, 1].
    """

    arms: dict[str, _Arm] = {}
    calendar: BlockClock = field(default_factory=BlockClock)
    chances: RecentShares = field(default_factory=RecentShares)
    busy: bool = False
    """Whether the open step has had trials."""
    requests: float = 0.0

    def add(
        self,
        trials: Sequence[Trials],
        expected: Mapping[str, float],
        offset: float = 0.0,
        doubt: float = 0.0,
    ) -> None:
        """Take trials, with a forecast for every arm that was made without seeing them.

        Any constant will do for a forecast. With contexts, call once for each forecast.
        `offset` is how much more these requests pay than the average one, whatever the arm. It is
        taken off, so that an arm which is eligible only for hard requests is not blamed for them.
        `doubt` is its standard error.
        """
        self.chances.count(trials)
        block = self.calendar.block
        offered: dict[tuple[tuple[str, ...] | None, bool], int] = {}
        for each in trials:
            arm, count, live = self._arm(each.arm), each.count, each.age is not None
            weight, forecast = 1 / self.chances.of(each), expected[each.arm] + offset
            error = each.total - count * forecast
            squared = weight * weight * (each.squares - forecast * (each.total + error))
            arm.pulls += count
            arm.total += each.total
            arm.squares += each.squares
            arm.weights += weight * count
            arm.squared_weights += weight * weight * count
            arm.errors += weight * error
            arm.squared_errors += squared
            if live:
                arm.scores.add(block, weight * error, 0)
                self.busy = True
            else:
                arm.squared_history_errors += squared
            offered[each.eligible, live] = offered.get((each.eligible, live), 0) + count
        for (eligible, live), count in offered.items():
            self.requests += count
            for name in eligible or expected:
                if name in expected:
                    arm = self._arm(name)
                    arm.requests += count
                    arm.doubts += count * doubt
                    arm.forecasts += count * expected[name]
                    if live:
                        arm.scores.add(block, count * expected[name], count)

    def end_step(self) -> None:
        """End the step. One without trials counts for nothing."""
        if self.busy and self.calendar.tick():
            for arm in self.arms.values():
                arm.scores.merge()
        self.busy = False

    def keep(self, names: Collection[str]) -> None:
        """Forget every other arm."""
        self.arms = {name: arm for name, arm in self.arms.items() if name in names}

    def average(self, name: str) -> float:
        """The plain average of the arm's rewards, or 0 if it has none."""
        arm = self.arms.get(name)
        return arm.total / arm.pulls if arm and arm.pulls else 0.0

    def estimates(self, names: Collection[str]) -> dict[str, ArmEstimate]:
        """Each arm's mean, with a 95% interval for one look."""
        known = self._known(names)
        spreads = {name: self._spread(*arm.deviations(), [arm], _Z) for name, arm in known.items()}
        narrowest = {name: _Z * math.sqrt(arm.least_variance()) for name, arm in known.items()}
        # An arm that has been spared the streaks that others have had may only have been lucky.
        swings = {name: _Z * math.hypot(*arm.deviations()[0]) for name, arm in known.items()}
        streaks = 2 * sum(each**2 for name, each in swings.items() if each > 1.5 * narrowest[name])
        borrowed = math.sqrt(streaks / max(1, len(known)) / (1 + self.calendar.steps / _OWN_RECORD))
        found = dict.fromkeys(names, ArmEstimate(pulls=0, mean=None, effective_samples=0.0))
        for name, arm in known.items():
            spread, (below, above) = max(spreads[name], borrowed), arm.unseen(_Z)
            samples = arm.samples * ((narrowest[name] / spread) ** 2 if spread else 1)
            found[name] = ArmEstimate(
                pulls=arm.pulls,
                mean=arm.mean,
                low=max(0.0, arm.mean - math.hypot(spread, below)),
                high=min(1.0, arm.mean + math.hypot(spread, above)),
                effective_samples=min(float(arm.pulls), samples),
            )
        return found

    def winner(self, names: Collection[str]) -> str | None:
        """The arm that is ahead of all others by more than luck, however often this is asked."""
        known, steps = self._known(names), self.calendar.steps
        if steps < LEAST_STEPS or len(known) < max(2, len(names)):
            return None
        leader, *rivals = sorted(known, key=lambda name: -known[name].mean)
        first = known[leader]
        # The bar rises as the law of the iterated logarithm asks, which pays for repeated looks.
        z = math.sqrt(10 + 2 * math.log(1 + math.log(steps / LEAST_STEPS)))
        for rival in map(known.__getitem__, rivals):
            lead = first.mean - rival.mean
            least = first.least_variance() + rival.least_variance()
            if lead <= z * math.sqrt(least):
                return None
            # What moves both arms together cancels within each block.
            (ours, _), (theirs, counts) = first.deviations(), rival.deviations()
            gaps = ours - theirs
            own, between = ours.dot(ours), gaps.dot(gaps)
            # A rival with few trials blurs the gaps, so the leader's own swings count too.
            swings = _STREAKY * first.least_variance() < own < 2 * between
            has_streaks = swings or between > _STREAKY * least or first.is_stuck()
            if has_streaks and steps < LEAST_STEPS_WITH_STREAKS:
                return None
            spread = self._spread(gaps, counts, [first, rival], z)
            if lead <= math.hypot(spread, first.unseen(z)[0], rival.unseen(z)[1]):
                return None
        return leader

    def _known(self, names: Collection[str]) -> dict[str, _Arm]:
        arms = ((name, self.arms.get(name)) for name in sorted(names))
        return {name: arm for name, arm in arms if arm and arm.pulls and arm.requests}

    def _arm(self, name: str) -> _Arm:
        arm = self.arms.get(name)
        if arm is None:
            arm = self.arms[name] = _Arm()
        return arm

    def _spread(self, deviations: Floats, counts: Floats, arms: Sequence[_Arm], z: float) -> float:
        """The radius for one arm's mean, or for the difference of two."""
        least = sum(arm.least_variance() for arm in arms)
        history = sum(max(0.0, arm.squared_history_errors) / arm.weights**2 for arm in arms)
        live = radius(deviations, counts, max(0.0, least - history), z)
        # The offsets' errors cancel for an arm that was eligible for every request.
        offsets = sum(arm.doubts * (1 / arm.requests - 1 / self.requests) for arm in arms)
        return math.hypot(live, z * math.sqrt(history), z * offsets)
