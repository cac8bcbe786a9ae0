"""Gathers trials into one reading for each arm, and holds them until the model can take them."""

from collections.abc import Collection
from copy import copy
from math import exp, inf
from typing import Any

from msgspec import Struct, field

from stream_agent.policies.split.cohorts import Cohorts
from stream_agent.policies.split.delays import Delays
from stream_agent.policies.split.model.scale import Reading, Readings, Span, put
from stream_agent.policies.split.stragglers import Stragglers

_STALE = 30.0
"""In steps. Trials that are later than usual by more than this say ever less about the present."""

_IN_FLIGHT = 1.5
"""In steps. Trials that were played so near to each other are taken to be of one time."""

_STRAGGLING = 3.0
"""A straggler is so many times as old as most trials are when they come."""

_COUNTABLE = 50
"""In a step with fewer trials, an arm's probability tells its share better than its count does."""


class Inbox(Struct, array_like=True):
    """Times are in steps, on a clock that starts at 0."""

    clock: float = 0.0
    taken_at: float = 0.0
    ready: Readings = {}
    history: Readings = {}
    chances: Readings = {}
    """Of the ready trials' probabilities, as far as they are known."""
    lag: float = 0.0
    """How old trials usually are when they come."""
    ages: float = 0.0
    """The sum of the ages of the trials since the last reading, whose number is `arrived`."""
    past: Readings = {}
    """All live trials that the model has had, until `delays` takes over."""
    delays: Delays | None = None
    """None until a result has come after its trial."""
    revisions: dict[str, float] = {}
    unripe: dict[str, float] = {}
    cohorts: Cohorts = field(default_factory=Cohorts)
    arrived: float = 0.0
    newest: dict[str, float] = {}
    """When each arm's newest trials that have been passed on were played."""
    turned_at: dict[str, float] = {}
    """The same, as of when it last failed or returned. Earlier trials are no longer news."""
    recalled: Readings = {}
    """All of the history so far."""
    stragglers: dict[str, Stragglers] = {}

    @property
    def lateness(self) -> float:
        """How old the trials of a reading usually are."""
        return self.lag + (self.delays.median if self.delays else 0.0)

    @property
    def is_prompt(self) -> bool:
        """Whether the first rewards of a step are a fair sample of it."""
        return not (self.cohorts.wait or (self.delays and self.delays.median))

    def add(
        self, arm: str, reading: Reading, chance: float | None, age: float | None, zero: float
    ) -> None:
        """Take trials, or with a count of 0 a later result."""
        count, total, squares = reading.count, reading.total, reading.squares
        if age is None:
            put(self.history, arm, count, total, squares)
            put(self.recalled, arm, count, total, squares)
        elif not count:
            self.delays = self.delays or self._begin_delays(zero)
            self.delays.add(arm, age, reading.mapped(-zero, 1.0), self.clock)
        elif not (
            self.cohorts.holds(arm, reading, age, self.clock)
            or self._waits_for_stragglers(arm, reading, chance, age)
        ):
            self._pass_on(arm, reading, age, zero)
            if chance and not self.delays:
                put(self.chances, arm, count, count * chance, 0.0)

    def end_step(self, elapsed: float, span: Span) -> bool:
        """Let time pass. True means that the model must begin anew, as no step was complete."""
        cohorts = self.cohorts
        self.clock += elapsed
        for age, readings in cohorts.pass_time(elapsed, self.clock):
            for arm, reading in readings.items():
                self._pass_on(arm, reading, age, span.zero)
        if cohorts.wait:
            self.stragglers = {}
        for arm, own in self.stragglers.items():
            for cohort in own.pass_time(elapsed, self.clock):
                if cohort.trials.count:
                    self._pass_on(arm, cohort.trials, 0.0, span.zero)
                    if not self.delays:
                        put(self.chances, arm, cohort.chances.count, cohort.chances.total, 0.0)
        if self.delays:
            for arm, each in self.delays.take(self.clock, span).items():
                reading = each.reading
                put(self.ready, arm, reading.count, reading.total, reading.squares)
                put(self.chances, arm, reading.count, reading.count * each.share, 0.0)
                self.revisions[arm] = self.revisions.get(arm, 0.0) + each.revision
                self.unripe[arm] = each.unripe
        elif cohorts.was_hasty(self.clock):
            cohorts.take_back(self.past, self.ready)
            self.past, self.ready, self.chances = {}, {}, {}
            self.history = {arm: copy(each) for arm, each in self.recalled.items()}
            return True
        return False

    def take(self) -> tuple[Readings, dict[str, float], float]:
        """The readings, each one's share of the traffic, and the steps that they took."""
        readings = {arm: each for arm, each in self.ready.items() if each.count > 1e-4}
        trials, shares = sum([each.count for each in readings.values()]), {}
        is_countable = trials >= _COUNTABLE and not self.delays
        is_countable &= not any(each.is_waiting for each in self.stragglers.values())
        for arm, reading in readings.items():
            chances = None if is_countable else self.chances.get(arm)
            shares[arm] = (
                chances.total / chances.count
                if chances and chances.count
                else reading.count / trials
            )
            if not self.delays:
                put(self.past, arm, reading.count, reading.total, reading.squares)
        if self.arrived:
            self.lag += 0.1 * (min(self.ages / self.arrived, 10 * (_STALE + self.lag)) - self.lag)
        spent, self.taken_at = max(self.clock - self.taken_at, 0.01), self.clock
        self.ready, self.chances, self.ages, self.arrived = {}, {}, 0.0, 0.0
        return readings, shares, spent

    def turn(self, arm: str) -> None:
        """The arm has just failed or returned, and calls from before that may still be ending."""
        self.turned_at[arm] = self.newest.get(arm, -inf)

    def keep(self, names: Collection[str]) -> None:
        """Forget every other arm."""
        readings = self.ready, self.history, self.recalled, self.chances, self.past
        kept: list[dict[str, Any]] = [*readings, *self.cohorts.held, self.cohorts.urgent]
        kept += self.revisions, self.unripe, self.newest, self.turned_at, self.stragglers
        for by_arm in kept:
            for arm in by_arm.keys() - names:
                del by_arm[arm]
        if self.delays:
            self.delays.keep(names)

    def _waits_for_stragglers(
        self, arm: str, trials: Reading, chance: float | None, age: float
    ) -> bool:
        is_late = age >= _STRAGGLING * self.cohorts.usual
        if is_late and arm not in self.stragglers:
            self.stragglers[arm] = Stragglers()
        own = self.stragglers.get(arm)
        return own is not None and own.add(trials, chance, age, self.clock, is_late=is_late)

    def _pass_on(self, arm: str, trials: Reading, age: float, zero: float) -> None:
        self.arrived += trials.count
        self.ages += trials.count * age
        if (played := self.clock - age) > self.newest.get(arm, -inf):
            self.newest[arm] = played
        elif played < self.turned_at.get(arm, -inf) - _IN_FLIGHT:
            return
        if (overdue := age / (_STALE + 4 * self.lag) - 1) > 0:
            trials = trials.times(exp(-overdue))
        if self.delays:
            self.delays.add(arm, None, trials.mapped(-zero, 1.0), self.clock)
        else:
            put(self.ready, arm, trials.count, trials.total, trials.squares)

    def _begin_delays(self, zero: float) -> Delays:
        delays = Delays([-1.0, self.clock], self.clock)
        for arm in self.past | self.ready:
            delays.begin(arm, self.past.get(arm, Reading()).mapped(-zero, 1.0), 0.0)
        for arm, reading in self.ready.items():
            delays.add(arm, None, reading.mapped(-zero, 1.0), self.clock)
        self.past, self.ready, self.chances = {}, {}, {}
        return delays
