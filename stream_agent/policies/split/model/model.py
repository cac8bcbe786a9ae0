"""All the arms together: what they have in common, and what is learned from them all.

A reading is shared between its arm's course and a course common to all arms, so a bad hour for
everyone is blamed on no arm. The courses are filtered apart, and each arm is judged by what the
others have shown of the common one. So the cost is linear in the arms. Each move of the common
course is passed on to the arms' courses, which therefore hold their whole levels.
"""

from collections.abc import Mapping, Sequence
from math import exp, sqrt

from msgspec import Struct, field

from stream_agent.policies.split.model.arm import Belief, StepTerms
from stream_agent.policies.split.model.changes import Hazards, possible
from stream_agent.policies.split.model.course import QUICK_STEPS, SLOW_STEPS, Course
from stream_agent.policies.split.model.cycles import PhaseTable, phases_at, sizes_in
from stream_agent.policies.split.model.fit import SwingFit
from stream_agent.policies.split.model.scale import Reading, Scatter, Span
from stream_agent.policies.split.model.slope import refit

_NEW_EVENTS, _NEW_TOP = 1.4, 0.84
"""A new arm is believed as if by so many successes, and this far from the average to the best."""

_KNOWN = 6.2
"""It takes so many trials of the other arms to be worth one of its own."""

_WILD = 14.0
"""An error counts for less in the common course once its square is so many times its variance."""

_RARITY = 0.7
"""Levels swing by a share of themselves. So by this power, rare events swing little for noise."""

_FAILURES_WORTH = 0.1
"""What a trial counts for beside a success, towards refuting a slope."""

_PAST_DIFFERS = 3e-4
"""The variance between an arm's mean in history and from now on, over that of a single reward."""

_OVERTAKES_EVERY, _WIDEST_GAP, _LUCK = 3000.0, 0.1, 3.0
"""However calm it has been, an arm may move by its gap to the best other one in so many steps.

The squared gap is at most the second, and so many of the arm's own variances are taken off it.
"""

_FIRST_STEPS, _STUDIED, _REVIEWED = 1000, 5, 16
"""The fits study each of the first steps, then one in so many, and move after so many of those."""

MOST_WORTH = 1e10
"""In trials. Beyond this, log likelihoods are lost to rounding."""


class _Error(Struct, gc=False):
    """A reading against its forecast. `error` and the variances are in units of one reward."""

    arm: Belief
    reading: Reading
    level: float
    unit: float
    error: float
    variance: float
    noise: float
    precision: float
    """With which it tells of the common course."""


class LevelModel(Struct, array_like=True):
    """It holds only the arms that have had a reading. Its time passes only with readings."""

    span: Span
    arms: dict[str, Belief] = {}
    common: Course = field(default_factory=Course)
    own_fit: SwingFit = field(default_factory=SwingFit)
    common_fit: SwingFit = field(default_factory=SwingFit)
    hazards: Hazards = field(default_factory=Hazards)
    scatter: Scatter = field(default_factory=Scatter)
    phases: PhaseTable = field(default_factory=PhaseTable)
    periods: list[float] = []
    own_cycles: list[float] = []
    common_cycles: list[float] = []
    """With `own_cycles`: the variance of each cycle's effects, or none if no cycle shows."""
    variances: list[float] = []
    """The four of the own fit and the four of the common one, times `scale`."""
    scale: float = 1.0
    typical: float = 0.5
    """The level of a new arm."""
    trials: float = 0.0
    steps: float = 0.0
    spent: float = 0.0
    """With `trials` and `steps`: recent sums. These are the normal steps that readings took."""
    seen: float = 0.0
    """All trials so far."""
    readings: int = 0
    studied: int = 0
    unreviewed: float = 0.0
    reviewed_at: float = 0.0

    @property
    def traffic(self) -> float:
        """The trials of a normal step."""
        return self.trials / self.spent if self.trials else 1.0

    @property
    def batch(self) -> float:
        """The trials of one of the model's own steps."""
        return max(1.0, self.trials / self.steps) if self.steps else 1.0

    @property
    def newcomers_doubt(self) -> float:
        """The standard deviation of a new arm's level."""
        return self.typical * sqrt((1 - self.typical) / (_NEW_EVENTS + self.typical))

    def failed(self) -> set[str]:
        """The arms that are taken to be failing."""
        return {name for name, arm in self.arms.items() if arm.limit.is_failing}

    def watch(self, periods: list[float]) -> None:
        """Look for cycles of these lengths. If they are new, forget what others have shown."""
        if periods != self.periods:
            self.periods, self.own_cycles, self.common_cycles = periods, [], []
            self.phases = PhaseTable()
            for arm in self.arms.values():
                arm.phases = PhaseTable()

    def widen(self, rewards: Sequence[Reading]) -> None:
        """Make the range hold these."""
        old, self.span = self.span, self.span.around(rewards)
        if (new := self.span) is not old and self.arms:
            start, factor = (old.low - new.low) / new.width, old.width / new.width
            self.scatter.rescale(start, factor)
            for arm in self.arms.values():
                arm.rescale(start, factor)
            self._measure()

    def newcomer(self, level: float | None = None) -> Belief:
        """An arm of which nothing is known."""
        level, dispersion = level or self.typical, self.scatter.pooled()
        doubt = max(level / (_NEW_EVENTS + level), _KNOWN / (self.seen + 1))
        arm = Belief(Course(level, ll=doubt / dispersion), dispersion)
        if self.readings > 1:
            arm.limit.start(self.traffic)
        return arm

    def recall(self, name: str, history: Reading) -> None:
        """Take trials of the past, which tell only of the lasting part."""
        reading = self.span.of(history)
        count, mean = reading.count, possible(reading.total / reading.count)
        self.seen += count
        arm = self.arms[name] = self.arms.get(name) or self.newcomer(mean)
        arm.course.anchor(mean, 1 / count + _PAST_DIFFERS * self.scale)
        errors = max(0.0, reading.squares - mean * reading.total)
        for scatter in arm.scatter, self.scatter:
            scatter.add(count, reading.total, reading.squares, errors)
        self._measure()

    def step(
        self,
        readings: Mapping[str, Reading],
        shares: Mapping[str, float],
        spent: float,
        clock: float,
    ) -> None:
        """Take the readings of `spent` normal steps, whose trials were played at `clock`."""
        readings = {name: self.span.of(each) for name, each in readings.items()}
        elapsed, trials = min(1.0, spent), sum([each.count for each in readings.values()])
        self.trials = 0.9 * self.trials + trials
        self.steps = 0.9 * self.steps + elapsed
        self.spent = 0.9 * self.spent + spent
        self.seen += trials
        if not readings.keys() <= self.arms.keys():
            self._admit(readings, trials)
        self.readings += 1
        studies = self.readings <= _FIRST_STEPS or self.readings % _STUDIED == 0
        has_cycles = self.own_cycles or self.common_cycles
        phases = phases_at(self.periods, clock) if studies or has_cycles else []
        shifts = elapsed * self.hazards.of_shift()
        terms = StepTerms(self.hazards, elapsed, shifts, self.typical, self.variances[3])
        cycle, flicker = (
            self.phases.effect(phases, self.common_cycles) if has_cycles else (0.0, 0.0)
        )
        unsure, errors = self.common.variance + self.variances[7] + flicker, []
        relapses = sum([arm.limit.relapses for arm in self.arms.values()])
        for name, arm in self.arms.items():
            arm.limit.pass_time(spent, relapses)
            if reading := readings.get(name):
                arm.share = shares[name]
                errors.append(
                    self._error(arm, reading, phases if has_cycles else (), cycle, unsure)
                )
            else:
                arm.share, level = 0.0, arm.course.level
                arm.change(level, arm.course.variance, 0.0, 0.0, terms)
                arm.settle(level, terms)
        self._read(errors, terms, phases if studies else None, cycle, unsure)
        self.unreviewed += elapsed
        self.studied += studies
        if self.studied >= min(_REVIEWED, 1 + self.readings // 8):
            self._review(clock)

    def _admit(self, readings: Mapping[str, Reading], trials: float) -> None:
        if is_first := not self.arms:
            total = sum(each.total for each in readings.values())
            self.typical = min(0.999, possible((total + 0.5) / (trials + 1)))
        self.arms |= {name: self.newcomer() for name in sorted(readings.keys() - self.arms.keys())}
        if is_first:
            self._measure()

    def _error(
        self, arm: Belief, reading: Reading, phases: Sequence[int], cycle: float, unsure: float
    ) -> _Error:
        """`cycle` is the common one's effect, and `unsure` the variance of all that is common."""
        level, variance, noise = arm.level, arm.course.variance, self.variances[3]
        unit = arm.unit(level, variance)
        if phases:
            effect, doubt = arm.phases.effect(phases, self.own_cycles)
            level, noise = level + unit * (cycle + effect), noise + doubt
        # Once the context is taken off, a mean may lie somewhat outside the range.
        mean = reading.total / reading.count
        error = ((-0.5 if mean < -0.5 else 1.5 if mean > 1.5 else mean) - level) / unit
        noise += 1 / min(reading.count, MOST_WORTH * arm.dispersion)
        precision = (1 - arm.changes.spell.chance) / (variance + noise)
        if (surprise := error * error / (variance + noise + unsure)) > _WILD:
            precision *= _WILD / surprise
        return _Error(arm, reading, level, unit, error, variance, noise, precision)

    def _read(
        self,
        errors: Sequence[_Error],
        terms: StepTerms,
        phases: Sequence[int] | None,
        cycle: float,
        unsure: float,
    ) -> None:
        """Teach the arms and the common course. With `phases`, the fits study the step too."""
        common, precision, pull = self.common, 1 / unsure, 0.0
        for each in errors:
            precision += each.precision
            pull += each.precision * each.error
        kept_precision, kept_pull = 1e-30, 0.0
        for each in errors:
            # What the other arms show of the common course.
            doubt = 1 / max(1 / unsure, precision - each.precision)
            shared = doubt * (pull - each.precision * each.error)
            weight = each.precision * self._teach(each, cycle, shared, doubt, terms, phases)
            kept_precision += weight
            kept_pull += weight * each.error
        error, spread = kept_pull / kept_precision, unsure + 1 / kept_precision
        noise = spread - common.variance
        if phases is not None:
            self.common_fit.study(common, error, noise, self.variances[7], 1.0)
            self.phases.add(phases, self.common_cycles, error, 1 / spread)
        self._pass_time(common.take(error, noise, 1.0, 1.0, 0.0), error, terms.elapsed)

    def _teach(
        self,
        each: _Error,
        cycle: float,
        shared: float,
        doubt: float,
        terms: StepTerms,
        phases: Sequence[int] | None,
    ) -> float:
        """`shared` is the common course's move, and `doubt` its variance.

        Gives the chance that the arm is up.
        """
        arm, reading, unit = each.arm, each.reading, each.unit
        course, spell, count = arm.course, arm.changes.spell, reading.count
        mean = reading.total / count
        within = reading.squares - mean * reading.total
        mean = 0.0 if mean < 0 else 1.0 if mean > 1 else mean
        widest, dispersion = count * mean * (1 - mean), arm.dispersion
        within = 0.0 if within < 0 else widest if within > widest else within
        if within > dispersion * widest:
            # A reading that holds an outlier shows it in its own scatter, and proves less.
            dispersion = within / widest
        level, error, noise = each.level + unit * shared, each.error - shared, each.noise + doubt
        worth, was_up = min(MOST_WORTH, count / dispersion), 1 - spell.chance
        steady = arm.change(level, each.variance + doubt, worth, mean, terms)
        left = spell.mean / level if level > spell.mean > 0 else 1.0
        arm.limit.read(count, arm.share, spell.chance, left, self.trials / self.spent)
        arm.slope.add(count * was_up, mean - unit * cycle, arm.share, unit * unit)
        spread, up = each.variance + noise, 1 - spell.chance
        if phases is not None:
            self.own_fit.study(course, error, noise, terms.flicker, up)
            arm.phases.add(phases, self.own_cycles, error, up / spread)
        count, squared = up * count, up * (within + (mean - level) ** 2 / spread)
        squares = up * within + count * mean * mean
        arm.scatter.add(count, count * mean, squares, squared)
        self.scatter.add(count, count * mean, squares, squared)
        a, b, c = course.take(error, noise, steady, unit, arm.share)
        arm.settle(level + unit * error * (a + b + c), terms)
        return up

    def _pass_time(self, gains: tuple[float, float, float], error: float, elapsed: float) -> None:
        """The common course has just taken this error, by these gains."""
        drift, slow, quick, _, common_drift, common_slow, common_quick, _ = self.variances
        b, c = exp(-elapsed / SLOW_STEPS), exp(-elapsed / QUICK_STEPS)
        self.common.pass_time(b, c, elapsed * common_drift, common_slow, common_quick)
        levels = sorted([arm.course.lasting for arm in self.arms.values()])
        top, second = levels[-1], levels[-2:][0]
        overtakes = 1 / (_OVERTAKES_EVERY * sqrt(len(levels) - 1 or 1))
        for arm in self.arms.values():
            course = arm.course
            unit = arm.unit(arm.level, course.variance)
            # A shift so small is lost among the chain's wide ones, so the course must allow for it.
            gap = ((second if course.lasting == top else top) - course.lasting) / unit
            least = overtakes * min(_WIDEST_GAP, gap * gap - _LUCK * course.ll)
            course.add(error * unit, gains)
            course.pass_time(b, c, elapsed * (drift if drift > least else least), slow, quick)
            arm.changes.pass_time(elapsed, self.hazards)

    def _review(self, clock: float) -> None:
        arms, steps = list(self.arms.values()), self.unreviewed
        self.own_fit.refit(self.studied)
        self.common_fit.refit(self.studied)
        self.hazards.review([arm.changes for arm in arms], steps)
        self._measure()
        before = [arm.slope.value for arm in arms]
        events = self.seen * (self.typical / self.scatter.pooled() + _FAILURES_WORTH)
        refit([arm.slope for arm in arms], self.typical, steps, events)
        for arm, old in zip(arms, before, strict=True):
            arm.course.add(arm.slope.value - old, arm.course.by_load)
        if (elapsed := clock - self.reviewed_at) >= 4 * _REVIEWED:
            self.own_cycles = sizes_in([arm.phases for arm in arms], self.periods, clock, elapsed)
            self.common_cycles = sizes_in([self.phases], self.periods, clock, elapsed)
            self.reviewed_at = clock
        self.studied, self.unreviewed = 0, 0.0

    def _measure(self) -> None:
        """Work out again what follows from the arms' levels and from the fits."""
        pooled, levels = self.scatter.pooled(), []
        for arm in self.arms.values():
            arm.dispersion = arm.scatter.dispersion(pooled)
            levels.append(arm.inside(arm.level, arm.course.variance))
        average = sum(levels) / len(levels)
        self.typical = average + _NEW_TOP * (max(levels) - average)
        self.scale = min(1.0, 4 * self.typical / pooled) ** _RARITY
        fitted = *self.own_fit.variances(), *self.common_fit.variances()
        self.variances = [self.scale * each for each in fitted]
