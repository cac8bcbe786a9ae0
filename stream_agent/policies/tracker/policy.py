"""Chooses from the filter's forecasts, and passes rewards on to the filter and the fit.

>>> tracker = Tracker(Arms(("main", "spare")), NoOptions(), seed=0, state=None)
>>> def play(steps, **rewards):
...     for _ in range(steps):
...         choice = tracker.choose()
...         tracker.learn(choice, rewards[choice.arm])
...     return tracker.best()
>>> play(500, main=0.9, spare=0.8), play(5, main=0.1, spare=0.8), play(500, main=0.9, spare=0.8)
('main', 'spare', 'main')
"""

from collections.abc import Set
from math import hypot, inf, log1p, sqrt

import numpy as np
from msgspec import Struct, field, msgpack

from stream_agent.policies.base import ArmsReport, Choice, NoOptions, Policy, WeighsRewards
from stream_agent.policies.rng import shuffled
from stream_agent.policies.spaces import Arms
from stream_agent.policies.tracker.fit import Fit, FitState
from stream_agent.policies.tracker.kalman import CANDIDATES, Filter, FilterState
from stream_agent.policies.tracker.record import ArmRecord
from stream_agent.policies.tracker.report import estimate_arms
from stream_agent.policies.tracker.season import Calendar

_LONGEST_REST = 5.0
"""Times √(arms · step). Whatever the model says, an arm that has rested so long is played."""

_RECHECK = 1.5
"""An arm with this much evidence of a jump up is played again at once, to settle it."""

_FALL_BONUS = 0.7
"""The share of a fall in the common level that a resting arm may have been spared."""

_SPIKE_PATIENCE = 200
"""An arm's spikes count in its forecast in full once it has many more pulls than this."""

_HOLD = 8
"""A clear leader is played for up to this many steps before all arms are ranked again."""

_COUNT_MEMORY = 3000

_FIRST = 1e9
"""An index beyond any forecast and bonus."""


class _Course(Struct, array_like=True, gc=False):
    """What is kept of the experiment as a whole."""

    step: int = 0
    highest: float = 0.0
    graded: bool = False
    """Whether a reward has been other than 0 or 1. Until then no reward is a spike."""
    level: float = 0.0
    """The active arm's mean reward just now."""
    best: str | None = None
    """None when a reward may have changed it."""
    hold_until: int = 0
    hold_above: float = 0.0
    """The active arm is played without a ranking until that step, while `level` is above this."""
    counted: int = 0
    usual_count: float = 0.0
    """The mean number of rewards in the latest `counted` steps."""


class _TrackerState(Struct, array_like=True):
    course: _Course
    records: list[ArmRecord]
    fit: FitState
    filter: FilterState
    calendar: Calendar = field(default_factory=Calendar)


class Tracker(Policy[Arms, NoOptions], WeighsRewards):
    """Plays the highest forecast plus a bonus for what a reward would teach."""

    space_type = Arms
    state_version = 2

    def __init__(self, space: Arms, options: NoOptions, seed: int, state: bytes | None) -> None:
        saved = None if state is None else msgpack.decode(state, type=_TrackerState)
        self._listed = space.names
        # Ties go to the first arm, so the order must not be the user's.
        names = shuffled(space.names, seed, [each.name for each in saved.records] if saved else ())
        self._numbers = {name: number for number, name in enumerate(names)}
        self._records = [ArmRecord(name) for name in names]
        self._calendar = saved.calendar if saved else Calendar()
        self._calendar.keep(self._numbers.keys())
        self._course = saved.course if saved else _Course()
        self._fit = Fit(saved.fit if saved else None)
        self._filter = Filter(len(space.names), self._fit.variances())
        if saved:
            moved = {}
            for old, record in enumerate(saved.records):
                if record.name in self._numbers:
                    moved[old] = self._numbers[record.name]
                    self._records[moved[old]] = record
            self._filter.load(saved.filter, moved)
            if not len(moved) == len(saved.records) == len(self._records):
                self._course.best, self._course.hold_until = None, 0

    def choose(self, eligible: Set[str] | None = None) -> Choice:
        course = self._course
        course.step += 1
        leader: ArmRecord | None
        chosen = leader = active = self._records[self._filter.active]
        if eligible is not None or course.step >= course.hold_until:
            chosen, leader, best, margin = self._rank(eligible)
            course.best = best.name
            clear = eligible is None and chosen is best is active and margin > 0
            clear = clear and self._calendar.season is None
            course.hold_until = course.step + _HOLD if clear else 0
            course.hold_above = course.level - margin / 2
        chosen.pending += 1
        chosen.chosen_at = course.step
        return Choice(chosen.name, "exploit" if chosen is leader else "explore", 1.0, course.step)

    def learn(self, choice: Choice, reward: float) -> None:
        self.learn_many(choice, reward, 1)

    def learn_many(self, choice: Choice, mean: float, count: int) -> None:
        course, belief, fit = self._course, self._filter, self._fit
        number, step = self._numbers[str(choice.arm)], choice.ticket
        record = self._records[number]
        if course.counted < _COUNT_MEMORY:
            course.counted += 1
        course.usual_count += (count - course.usual_count) / course.counted
        reward, weight = mean, count / course.usual_count
        record.count(reward, step, weight)
        if reward > course.highest:
            course.highest = reward
        if 0 < reward < 1:
            course.graded = True

        if (remaining := self._calendar.observe(step, reward, weight)) is not None:
            # What the filter took for noise and for gaps between arms was largely the season.
            fit.restart(remaining)
            belief.tune(fit.variances())
            belief.loosen_means(np.full(CANDIDATES, 1 / (4 * remaining)))
        if season := self._calendar.season:
            reward -= season.effect(record.name, step)

        same_arm = number == belief.active
        expected, variance = belief.expect(number, step, weight)
        if record.pulls == 1:
            # A first reward only places the arm: it is no error, and tells the fit nothing.
            record.average = reward
            belief.shift_mean(reward - expected)
            expected, variance = belief.expect(number, step, weight)
            belief.update(reward)
        else:
            error, spread = reward - expected, sqrt(variance * fit.scale)
            record.squared_errors += error * error / variance
            if course.graded:
                reward -= record.trim(error, spread, weight)
            if season:
                season.add(record.name, step, reward - expected, variance * fit.scale)
            if record.jumps(error / spread):
                belief.allow_jump((reward - expected) ** 2 / fit.scale)
                expected, variance = belief.expect(number, step, weight)
            if batch := fit.add(belief.update(reward), variance):
                self._refit(batch)

        # The level is the reward less its estimated noise.
        course.level = reward - (reward - expected) * belief.noise / weight / variance
        if not (same_arm and course.hold_until and course.level >= course.hold_above):
            course.best, course.hold_until = None, 0

    def abandon(self, choice: Choice) -> None:
        record = self._records[self._numbers[str(choice.arm)]]
        record.pending -= 1
        record.abandoned += 1

    def best(self) -> str:
        """The arm with the highest forecast now, which need not have the highest long-run mean."""
        best = self._course.best
        return self._rank(None)[2].name if best is None else best

    def report(self) -> ArmsReport:
        """It names no winner: rewards taken to earn the most are no fair test of the arms."""
        arms = estimate_arms(self._records, self._filter, self._fit.scale, self._course.graded)
        return ArmsReport(arms={name: arms[name] for name in self._listed})

    def snapshot(self) -> bytes:
        state = _TrackerState(
            self._course, self._records, self._fit.save(), self._filter.save(), self._calendar
        )
        return msgpack.encode(state)

    def describe(self) -> list[str]:
        arms = len(self._records)
        rest = _LONGEST_REST * sqrt(arms * 100_000)
        return [
            "It tries each arm once, then plays the arm with the best forecast for the next step.",
            "It probes the others at the pace at which it has seen arms change, and at step"
            f" 100,000 at least once in about {rest:,.0f} steps.",
            "It names no winner. Use remix-auto to find the best arm in the long run.",
        ]

    def _rank(
        self, eligible: Set[str] | None
    ) -> tuple[ArmRecord, ArmRecord | None, ArmRecord, float]:
        """The arm to play, the best forecasts among the eligible and among all, and the margin.

        The margin is the first one's lead in index, or 0 if the choice was forced. It is all one
        loop, because calls would be slow.
        """
        belief, step, scale = self._filter, self._course.step, self._fit.scale
        rows, common_forecast, common_level = belief.outlook(step)
        overdue = step - _LONGEST_REST * sqrt(len(rows) * step)
        ceiling = self._course.highest - common_forecast
        season = self._calendar.season
        effects = season.outlook(step) if season else None
        chosen = best = self._records[0]
        leader = None
        best_forecast = leader_forecast = top = runner_up = -inf
        for number, record in enumerate(self._records):
            forecast, mean, both, own = rows[number]
            pulls, pending = record.pulls, record.pending
            if effects:
                effect, unsure = effects[record.name]
                forecast, own = forecast + effect, own + unsure / scale
            spikes = record.trimmed and record.trimmed - sum(record.omitted)
            forecast = forecast + spikes / (pulls + _SPIKE_PATIENCE) if pulls else -inf
            if forecast > best_forecast:
                best, best_forecast = record, forecast
            if eligible is not None and record.name not in eligible:
                continue
            if forecast > leader_forecast:
                leader, leader_forecast = record, forecast

            if record.chosen_at < overdue or (record.rising > _RECHECK and not pending):
                index = _FIRST + step - record.chosen_at
            elif not pulls:
                # An arm whose rewards never come is tried ever more rarely, not all the time.
                rest, tries = step - record.chosen_at, pending + record.abandoned
                index = rest + (_FIRST if rest >= len(rows) * tries**2 else -_FIRST)
            else:
                # The long-run mean gets UCB's bonus. Each open choice will take some of the doubt.
                worth = log1p(step / (pulls + pending))
                doubt = abs(worth * mean + 2 * sqrt(worth) * both + own)
                if pending:
                    doubt /= 1 + pending * doubt / (belief.noise + doubt)
                bonus = sqrt(scale * doubt)
                fall = belief.left_at[number] - common_level
                if fall > 0 and not pending and number != belief.active:
                    bonus = hypot(bonus, _FALL_BONUS * fall)
                # No arm is likely to beat the highest reward ever seen, so the bonus levels off.
                room = 2 * sqrt(scale / pulls) + (ceiling - forecast if forecast < ceiling else 0)
                index = forecast + bonus * room / hypot(bonus, room)
            if index > top:
                chosen, top, runner_up = record, index, top
            elif index > runner_up:
                runner_up = index
        forced = top > _FIRST / 2 or runner_up < -_FIRST / 2
        return chosen, leader, best, 0.0 if forced else top - runner_up

    def _refit(self, batch: int) -> None:
        belief, age = self._filter, self._fit.count + 10
        belief.tune(self._fit.variances())
        # Or a mean would stay as sure as it was made under variances that have since been refuted.
        belief.loosen_means(belief.own_wander(age) * (batch / age))
        rows, common_forecast, _ = belief.outlook(belief.clock)
        season = self._calendar.season
        for record, row in zip(self._records, rows, strict=True):
            if record.pulls:
                seasonal = season.average(record.name) if season else 0.0
                record.watch(row[0] + common_forecast + seasonal, batch)
