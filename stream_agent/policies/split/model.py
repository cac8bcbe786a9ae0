"""What each arm pays now: the filter, the breaks, the noise and the load, run a step at a time."""

from collections.abc import Sequence
from math import sqrt

from msgspec import Struct, field

from stream_agent.policies.split import load
from stream_agent.policies.split.allocation import Prospect
from stream_agent.policies.split.breaks import Breaks, Climate, Hypothesis, inside, log_chance
from stream_agent.policies.split.fit import Fit, FitState
from stream_agent.policies.split.inbox import Reading, Readings
from stream_agent.policies.split.kalman import UNSEEN, Clues, Filter, FilterState, least_noise
from stream_agent.policies.split.noise import Average, Noise

_PLAIN = 9.0
"""Trials plainly contradict a forecast when any other level explains them e^9 times as well."""

_PAST_DIFFERS = 3e-4
"""The variance between an arm's mean in history and from now on, over that of a single reward."""

_COUNTABLE = 50
"""In a step with fewer trials, an arm's probability tells its share better than its count does."""

_HARDLY = 0.15
"""An arm has hardly ever paid if its average is below this share of the best one."""

_SHIFT_WORTH = 0.15
"""The weight of an unnoticed shift in an arm's doubt."""

_FIRST_STEPS, _STUDIED = 1000, 5
"""The fits study each of the first steps, and from then on one in so many."""

_MOST_COUNT = 1e10
"""The most trials that a reading is worth. Beyond this, log likelihoods are lost to rounding."""


class _Arm(Struct, array_like=True):
    breaks: Breaks = field(default_factory=Breaks)
    load: "load.Load" = field(default_factory=load.Load)
    dispersion: Average = field(default_factory=Average)
    seen: bool = False
    count: float = 0.0
    total: float = 0.0
    hope: float | None = None
    """If it has hardly ever paid, what the best arm has: it may have been down from the start."""


class ModelState(Struct, array_like=True):
    """A `Model`, stored."""

    arms: dict[str, _Arm]
    noise: Noise
    climate: Climate
    lag: int
    steps: int
    fit: FitState
    filter: FilterState


class Model:
    """Beliefs about the arms, which are numbered in the order of `names`."""

    def __init__(self, names: Sequence[str], state: ModelState | None) -> None:
        self._names = names
        known = state.arms if state else {}
        self._arms = [known.get(name) or _Arm() for name in names]
        self.noise = state.noise if state else Noise()
        self._climate = state.climate if state else Climate()
        self._lag, self.steps = (state.lag, state.steps) if state else (0, 0)
        """`steps` counts those that have had readings."""
        self._fit = Fit(state.fit if state else None)
        self._filter = Filter(len(names))
        if state is not None:
            self._filter.load(state.filter, list(known), names)
        self._look()
        self._publish()

    def step(self, readings: Readings, history: Readings, elapsed: float, lag: float) -> None:
        """End a step. `lag` is how many steps late its readings usually are."""
        # Three leading bits are precise enough, and keep the filter's cache small.
        self._lag = round(lag) & -1 << max(0, round(lag).bit_length() - 3)
        if elapsed > 1:
            self._pass_time(elapsed - 1)
        if history:
            self._recall(history)
        if readings:
            self._read(readings)
        self._pass_time(min(1.0, max(elapsed, 1e-6)))
        self._publish()

    def doubts(self, leader: int) -> list[float]:
        """The variance of each arm's difference from the leader, as far as it is worth knowing."""
        return self._filter.doubts(leader)

    def move(self, changes: Sequence[float]) -> None:
        """Add a constant to each arm's usual level."""
        for number, change in enumerate(changes):
            self._filter.move(number, change)
            self._arms[number].breaks.shift.mean += change
        self._look()
        self._publish()

    def calm(self) -> float:
        """From 1 where no arm has broken lately, to 0 where they often do."""
        return self._climate.calm

    def has_seen(self, number: int) -> bool:
        """Whether the arm has had a reading."""
        return self._arms[number].seen

    def variance(self, number: int) -> float:
        """That of the arm's mean reward in the next step."""
        prospect, outage = self.prospects[number], self._arms[number].breaks.outage
        up = self._filter.variances[number] + self._flicker
        between = outage.chance * (prospect.if_up - prospect.if_down) ** 2
        return (1 - outage.chance) * (up + between) + outage.chance * outage.variance

    def contradicts(self, number: int, count: float, total: float) -> bool:
        """Whether these trials are plainly not what the arm was expected to give."""
        arm = self._arms[number]
        if not arm.seen or count <= 0:
            return False
        outage = arm.breaks.outage
        if outage.chance > 0.5:
            mean, variance = outage.mean, outage.variance
        else:
            variance = self._filter.variances[number] + self._flicker
            mean = inside(
                self._filter.levels[number] - arm.load.slope * arm.load.share, sqrt(variance)
            )
        worth = min(_MOST_COUNT, count / self.noise.of(arm.dispersion))
        good = worth * min(1.0, max(0.0, total / count))
        return (
            log_chance(0.5, 1 / 8, worth, good) - log_chance(mean, variance, worth, good) > _PLAIN
        )

    def save(self) -> ModelState:
        """The whole state."""
        arms = dict(zip(self._names, self._arms, strict=True))
        fit, belief = self._fit.save(), self._filter.save()
        return ModelState(arms, self.noise, self._climate, self._lag, self.steps, fit, belief)

    def _read(self, readings: Readings) -> None:
        belief, size = self._filter, len(self._arms)
        means, noises, shares = [0.0] * size, [UNSEEN] * size, [0.0] * size
        trials = sum(reading.count for reading in readings.values())
        leader = max(self.means)
        settled: list[tuple[int, Hypothesis]] = []
        undone: list[tuple[int, Hypothesis]] = []
        for number, (name, arm) in enumerate(zip(self._names, self._arms, strict=True)):
            if (reading := readings.get(name)) is None:
                arm.load.share = 0.0
                continue
            counted = trials >= _COUNTABLE or not reading.chances
            share = reading.count / trials if counted else reading.chances / reading.count
            arm.load.share = shares[number] = share
            means[number] = reading.total / reading.count + arm.load.slope * share
            sampling, level = self._weigh(number, reading, self.means[number] == leader)
            if level is not None:
                settled.append((number, level))
            usual, variance = belief.levels[number], belief.variances[number]
            # The filter follows the arm as it is when up, so it hears as much as that is likely.
            spread, down = variance + self._flicker + sampling, arm.breaks.outage.chance
            noises[number] = sampling + spread * down / (1 - down)
            calm = arm.breaks.onset_undone(usual, variance, means[number], spread - variance)
            if calm is not None:
                undone.append((number, calm))

        # A sample of the steps is enough for the fits once they are under way, and saves time.
        self.steps += 1
        studies = self.steps <= _FIRST_STEPS or self.steps % _STUDIED == 0
        clues = belief.update(means, noises, shares, self._flicker, studies)
        # The update comes first, so that the fit sees each jump, and expects more of the kind.
        for number, level in settled:
            unloaded = level.mean + self._arms[number].load.slope * shares[number]
            lasts = self._arms[number].hope is not None and unloaded > belief.levels[number]
            squared = belief.jump(number, unloaded, level.variance, shares[number], lasts)
            self._climate.count_shift(squared)
        for number, calm in undone:
            belief.jump(number, calm.mean, calm.variance, 0.0)
        if clues is not None:
            self._refit(clues)

    def _refit(self, clues: Clues) -> None:
        best = min(0.999, max(1e-9, *(arm.total / (arm.count + 10) for arm in self._arms)))
        for arm in self._arms:
            arm.hope = best if arm.total + 1 < _HARDLY * best * arm.count else None
        loads = [arm.load for arm in self._arms]
        for each, slope, curvature in zip(loads, *clues[2:], strict=True):
            each.add(slope, curvature)
        if self._fit.add(*clues[:2]) and any(changes := load.refit(loads)):
            self._filter.tilt(changes)

    def _weigh(self, number: int, reading: Reading, leads: bool) -> tuple[float, Hypothesis | None]:
        """Test a reading for breaks. Gives its sampling variance, and any new usual level."""
        arm, noise, flicker = self._arms[number], self.noise, self._flicker
        count, mean = reading.count, reading.total / reading.count
        scatter = max(0.0, reading.squares - mean * reading.total)
        variance = self._filter.variances[number]
        expected = self._filter.levels[number] - arm.load.slope * arm.load.share
        usual = inside(expected, sqrt(variance))
        most = usual * (1 - usual)
        dispersion = noise.of(arm.dispersion)
        if noise.graded and count >= 2:
            # A reading that holds an outlier shows it in its own scatter, and counts for less.
            dispersion = max(dispersion, min(1.0, scatter / (count - 1) / most))
        worth = min(_MOST_COUNT, count / dispersion)
        breaks = arm.breaks
        breaks.weigh(usual, variance, flicker, worth, worth * min(1.0, max(0.0, mean)))
        level = breaks.settle(usual, count, leads, self._climate)

        sampling, down = least_noise(most / worth, variance), breaks.outage.chance
        spread = variance + flicker + sampling
        if noise.graded and down < 0.5 and (arm.seen or count >= 2):
            own_error = count * (mean - expected) ** 2 * sampling / spread if arm.seen else 0.0
            for average in (arm.dispersion, noise.dispersion):
                average.add((scatter + own_error) / count / most, count)
        noise.add(count, mean, scatter)
        arm.count += count
        arm.total += reading.total
        arm.seen = True
        return sampling, level

    def _recall(self, history: Readings) -> None:
        for number, name in enumerate(self._names):
            if (reading := history.get(name)) is not None and reading.count:
                mean = min(1.0, max(0.0, reading.total / reading.count))
                usual = inside(mean, 1 / (reading.count + 1))
                scatter = max(0.0, reading.squares - mean * reading.total)
                single = (scatter + usual * (1 - usual)) / reading.count
                self._filter.anchor(number, mean, single * (1 / reading.count + _PAST_DIFFERS))
                self._arms[number].seen = True
        self._look()

    def _pass_time(self, elapsed: float) -> None:
        belief, climate, arms = self._filter, self._climate, self._arms
        scale = self.noise.scale()
        climate.review([arm.breaks for arm in arms], elapsed)
        belief.pass_time(elapsed, scale * self._fit.variances, climate.unseen_shifts())
        self._look()
        for arm, level, variance in zip(arms, belief.levels, belief.variances, strict=True):
            usual = inside(level - arm.load.slope * arm.load.share, sqrt(variance))
            arm.breaks.pass_time(elapsed, usual, variance, scale, climate, len(arms), arm.hope)

    def _look(self) -> None:
        self._filter.look(self._lag, self.steps)
        self._flicker: float = self.noise.scale() * self._fit.variances.item(0)

    def _publish(self) -> None:
        belief = self._filter
        self.prospects: list[Prospect] = []
        self.means: list[float] = []
        """Each arm's expected reward in the next step, at its present share."""
        rows = zip(self._arms, belief.levels, belief.fadings, belief.variances, strict=True)
        for arm, level, fading, variance in rows:
            outage, shift, slope = arm.breaks.outage, arm.breaks.shift, arm.load.slope
            loss = slope * arm.load.share
            moved = shift.mean + loss - level
            # A shift that is not sure yet already counts for its chance.
            level += fading + shift.chance * moved
            usual, fall = inside(level - loss, sqrt(variance)), max(0.0, level - loss - outage.mean)
            self.prospects.append(
                Prospect(
                    mean=level - outage.chance * fall,
                    if_up=level - arm.breaks.onset * fall,
                    if_down=level - fall,
                    outage=outage.chance,
                    noise=usual * (1 - usual) * self.noise.of(arm.dispersion),
                    shift=_SHIFT_WORTH * shift.chance * (shift.variance + max(0.0, moved) ** 2),
                    slope=slope,
                )
            )
            self.means.append(min(1.0, max(0.0, level - loss - outage.chance * fall)))
