"""What the traffic has lately been like, in each measure. It is kept up as each reward comes."""

import math
from collections.abc import Iterable, Mapping, Sequence, Set

from msgspec import Struct, field

from stream_agent.engine.metrics.budgets import Spent, Traffic
from stream_agent.engine.metrics.expressions import Constraint
from stream_agent.engine.metrics.goal import NEARLY_ALL, OBJECTIVE, BudgetSpec, Goal
from stream_agent.policies.weights import Moments
from stream_agent.stats.arrays import Floats
from stream_agent.stats.quantiles import Histogram, quantile

_HALF_LIFE_SECONDS = 60.0
_LEAST_TRIALS = 2000
"""What is recent reaches back at least so far, however thin the traffic."""
_SILENT_TRIALS, _SILENT_GAPS, _SILENT_MILLIS = 200, 20, 600_000
_MUTE_GAPS = 3
_LATEST_VALUES = 20


class Meter(Struct, array_like=True, gc=False):
    """Of one measure."""

    heard_after: int
    """How many trials had come by its last value."""
    silent_since: int | None = None
    values: int = 0
    lifetime: float = 0.0
    """The number and the sum of all its values. The sums below fade."""
    count: float = 0.0
    total: float = 0.0
    squares: float = 0.0
    prompt: float = 0.0
    """The part of `count` that came with its trial."""
    ages: float = 0.0
    """In steps."""
    step_count: int = 0
    step_total: float = 0.0
    """What has come since the last decision."""
    missed: dict[str, int] = {}
    """For each arm, how many trials have come since its last value."""
    latest: dict[str, tuple[float, float]] = {}
    """For each arm, the count and the sum of its last step's values and of a few before those."""

    @property
    def mean(self) -> float | None:
        return self.total / self.count if self.count else None

    @property
    def deviation(self) -> float:
        return math.sqrt(max(0.0, self.squares / (self.count or 1) - (self.mean or 0) ** 2))


class Meters(Struct, array_like=True):
    spent: dict[str, Spent] = {}
    """For each budget's subject. This alone outlasts a reset."""
    traffic: Traffic = field(default_factory=Traffic)
    trials: int = 0
    recent_trials: float = 0.0
    by_measure: dict[str, Meter] = {}
    histograms: dict[str, dict[str, Histogram]] = {}
    """By metric and arm, for the metrics whose quantiles are constrained."""
    limits: dict[str, float] = {}
    """Each constraint's, as of the last decision, by its text."""
    debts: dict[str, float] = {}
    """By how much the trials so far have passed each constraint's limit, in all."""
    binding: list[str] = []
    """The texts of the constraints and budgets that shaped the last decision."""
    unmet: dict[str, int] = {}
    """Since when each has been beyond help."""

    def fit(self, goal: Goal, arms: Set[str]) -> None:
        """Keep what this goal needs, and nothing else."""
        old, texts = self.by_measure, {each.text for each in goal.constraints}
        names = (OBJECTIVE, *goal.measures)
        self.by_measure = {name: old.get(name) or Meter(self.trials) for name in names}
        for meter in self.by_measure.values():
            meter.missed = {arm: count for arm, count in meter.missed.items() if arm in arms}
            meter.latest = {arm: sums for arm, sums in meter.latest.items() if arm in arms}
        self.spent = {b.subject: self.spent.get(b.subject) or Spent() for b in goal.budgets}
        self.histograms = {
            metric: {a: h for a, h in self.histograms.get(metric, {}).items() if a in arms}
            for metric in (each.metric for each in goal.quantiles)
        }
        self.debts = {text: debt for text, debt in self.debts.items() if text in texts}
        self.limits = {text: limit for text, limit in self.limits.items() if text in texts}

    def rewind(self, budgets: Iterable[BudgetSpec], now: int) -> None:
        for budget in budgets:
            self.spent[budget.subject].rewind(budget, now)
        self.traffic.surged_at = min(now, self.traffic.surged_at)
        self.unmet = {text: min(now, since) for text, since in self.unmet.items()}
        for meter in self.by_measure.values():
            meter.silent_since = meter.silent_since and min(now, meter.silent_since)

    def prompt(self) -> set[str]:
        """The measures that come with every trial."""
        least = NEARLY_ALL * self.recent_trials
        return {name for name, each in self.by_measure.items() if each.prompt > least}

    def is_whole(self, goal: Goal) -> bool:
        """Whether the objective's terms come together, so that it can be learned as one number."""
        most = max(self.by_measure[name].count for name in goal.terms)
        return not goal.is_sum or self.by_measure[OBJECTIVE].count >= NEARLY_ALL * most

    def is_silent(self, name: str, now: int) -> bool:
        meter = self.by_measure[name]
        usual = _SILENT_GAPS * meter.heard_after / meter.values if meter.values else 0
        is_long = now - (meter.silent_since or now) >= _SILENT_MILLIS
        return is_long and self.trials - meter.heard_after >= max(_SILENT_TRIALS, usual)

    def mute_arms(self, name: str) -> dict[str, int]:
        """Those whose latest trials should have brought values of it, and how many did not."""
        meter = self.by_measure[name]
        least = _MUTE_GAPS * self.trials / (meter.values or 1)
        return {arm: count for arm, count in meter.missed.items() if count >= least}

    def take(
        self, goal: Goal, arm: str, trials: int, moments: dict[str, Moments], age: int
    ) -> None:
        """Add a reward, and give its `moments` the indicators of the quantiles."""
        for metric, by_arm in self.histograms.items():
            if alike := _alike(moments.get(metric)):
                by_arm.setdefault(arm, Histogram()).add(*alike)
        for each in goal.quantiles:
            limit = self._limit(each)
            if limit is not None and (alike := _alike(moments.get(each.metric))):
                beyond = float(alike[1] * (each.sign * alike[0] > each.sign * limit))
                moments[each.measure] = alike[1], beyond, beyond
        self.add(arm, trials, moments, age)

    def take_values(self, goal: Goal, arms: Sequence[str], columns: dict[str, Floats]) -> None:
        """What `take` does for the quantiles, for single trials of these arms."""
        for metric in self.histograms.keys() & columns.keys():
            by_arm = self.histograms[metric]
            for arm, value in zip(arms, columns[metric].tolist(), strict=True):
                (by_arm.get(arm) or by_arm.setdefault(arm, Histogram())).add(value, 1)
        for each in goal.quantiles:
            if (limit := self._limit(each)) is not None and each.metric in columns:
                beyond = each.sign * columns[each.metric] > each.sign * limit
                columns[each.measure] = beyond.astype(float)

    def _limit(self, of: Constraint) -> float | None:
        return self.limits.get(of.text) if of.factor else of.constant

    def add(self, arm: str, trials: int, moments: Mapping[str, Moments], age: int) -> None:
        self.trials += trials
        self.recent_trials += trials
        for name in self.by_measure.keys() - moments.keys() if trials else ():
            missed = self.by_measure[name].missed
            missed[arm] = missed.get(arm, 0) + trials
        for name, (count, total, squares) in moments.items():
            meter = self.by_measure[name]
            meter.missed.pop(arm, None)
            meter.heard_after, meter.silent_since = self.trials, None
            meter.values += count
            meter.lifetime += total
            meter.count += count
            meter.total += total
            meter.squares += squares
            meter.prompt += trials
            meter.ages += count * age
            meter.step_count += count
            meter.step_total += total
            own_count, own_total = meter.latest.get(arm, (0.0, 0.0))
            meter.latest[arm] = own_count + count, own_total + total

    def end_step(self, now: int, seconds: float) -> None:
        self.traffic.end_step(now, seconds)
        by_time = 0.5 ** (seconds / _HALF_LIFE_SECONDS)
        kept = max(by_time, min(1.0, _LEAST_TRIALS / (self.recent_trials or 1)))
        self.recent_trials *= kept
        for meter in self.by_measure.values():
            meter.count, meter.total = kept * meter.count, kept * meter.total
            meter.squares, meter.prompt = kept * meter.squares, kept * meter.prompt
            meter.ages, meter.step_count, meter.step_total = kept * meter.ages, 0, 0.0
            for arm, (count, total) in meter.latest.items():
                if count > _LATEST_VALUES:
                    meter.latest[arm] = float(_LATEST_VALUES), total * _LATEST_VALUES / count
            if meter.silent_since is None and meter.heard_after < self.trials:
                meter.silent_since = now
        for by_arm in self.histograms.values():
            for histogram in by_arm.values():
                histogram.fade(kept)

    def quantile(self, of: Constraint, shares: Mapping[str, float] | None = None) -> float | None:
        """Under these shares of the arms, or else over the recent traffic."""
        by_arm = self.histograms[of.metric]
        shares = shares or {arm: each.traffic for arm, each in by_arm.items()}
        if any(share and arm not in by_arm for arm, share in shares.items()):
            return None
        return quantile([(by_arm[a], s) for a, s in shares.items() if s], of.quantile or 0.5)

    def value(self, of: Constraint) -> float | None:
        """What the constraint is on, over the recent traffic."""
        return self.by_measure[of.metric].mean if of.quantile is None else self.quantile(of)


def _alike(moments: Moments | None) -> tuple[float, int] | None:
    """The value and the count of equal trials. The sums of any others show no quantile."""
    count, total, squares = moments or (0, 0.0, 0.0)
    return (total / count, count) if count and squares * count <= total * total * 1.000001 else None
