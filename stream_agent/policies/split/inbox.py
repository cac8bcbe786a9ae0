"""Gathers a step's trials into one reading for each arm.

Most trials are complete when they come. But a click follows its impression, and until it has had
time to come, the arm with the newest traffic looks the worst. So where such corrections carry much
of the reward, trials wait with others of their age until most of their corrections are in. Where
they carry little, as refunds do, nothing waits, and each arm is charged its average correction.
"""

import math
from typing import TypeAlias

from msgspec import Struct

_COMPLETE = 0.9
"""Trials wait until this share of the reward has usually come."""

_COHORTS = 8
_STALE = 30.0
"""In steps. Trials that are later than usual by more than this say ever less about the present."""

_MEMORY = 3000
"""In steps."""

_BEYOND = 0.5
"""How far a reading's mean may lie outside [0, 1], as it can once the context is taken off."""


class Reading(Struct, array_like=True, gc=False):
    """Sums over trials of one arm."""

    count: float = 0.0
    total: float = 0.0
    squares: float = 0.0
    chances: float = 0.0
    """The sum of their probabilities, with 0 for those that are unknown."""

    def add(self, other: "Reading", weight: float = 1.0) -> None:
        """Add other trials, each counted as `weight` of one."""
        self.count += weight * other.count
        self.total += weight * other.total
        self.squares += weight * other.squares
        self.chances += weight * other.chances

    def bounded(self) -> "Reading":
        """Without what corrections have added past all that these trials could have earned."""
        total = min(max(self.total, -_BEYOND * self.count), (1 + _BEYOND) * self.count)
        if total == self.total:
            return self
        return Reading(self.count, total, total * total / self.count, self.chances)


Readings: TypeAlias = dict[str, Reading]


def _put(readings: Readings, arm: str, reading: Reading, weight: float = 1.0) -> None:
    if arm not in readings:
        readings[arm] = Reading()
    readings[arm].add(reading, weight)


class _Cohort(Struct, array_like=True, gc=False):
    """Trials that were played after the cohort before, and no later than `until`."""

    until: float
    readings: Readings = {}


class Inbox(Struct, array_like=True):
    """Times are in steps, on a clock that starts at 0."""

    clock: float = 0.0
    ready: Readings = {}
    history: Readings = {}
    lag: float = 0.0
    """How old trials usually are when they come."""
    ages: float = 0.0
    count: float = 0.0
    """With `ages`: the trials of the open step, and the sum of their ages."""
    direct: float = 0.0
    """The reward that came with its trials."""
    delays: dict[int, float] = {}
    """The size of the corrections by their age, in half octaves."""
    wait: float = 0.0
    cohorts: list[_Cohort] = []
    corrections: Readings = {}
    """For each arm: its trials, and the sum of their corrections."""

    def add(self, arm: str, reading: Reading, age: float | None) -> None:
        """Take trials, or with a count of 0 a correction."""
        if age is None:
            _put(self.history, arm, reading)
            return
        if reading.count:
            self.direct += abs(reading.total)
            self.ages += reading.count * age
            self.count += reading.count
        else:
            bucket = math.ceil(2 * math.log2(1 + age))
            self.delays[bucket] = self.delays.get(bucket, 0.0) + abs(reading.total)
        _put(self.corrections, arm, Reading(reading.count, 0 if reading.count else reading.total))
        if self.wait and (cohort := self._cohort(self.clock - age, opens=reading.count > 0)):
            _put(cohort.readings, arm, reading)
        elif reading.count:
            overdue = age / (_STALE + 4 * self.lag + self.wait) - 1
            _put(self.ready, arm, reading, math.exp(-overdue) if overdue > 0 else 1.0)

    def take(self, elapsed: float) -> Readings:
        """End the step, and give the readings that are complete."""
        readings, self.ready = self.ready, {}
        if self.count:
            self.lag += 0.1 * (self.ages / self.count - self.lag)
            self.ages = self.count = 0.0
        if self.delays:
            self._review()
        while self.cohorts and self.cohorts[0].until <= self.clock - self.wait + 1:
            for arm, reading in self.cohorts.pop(0).readings.items():
                _put(readings, arm, reading)
        if self.delays and not self.wait:
            for arm, reading in readings.items():
                past = self.corrections[arm]
                change = past.total / (past.count + 100)
                reading.squares += change * (2 * reading.total + reading.count * change)
                reading.total += reading.count * change
        self.clock += elapsed
        return {arm: each.bounded() for arm, each in readings.items() if each.count > 1e-3}

    def keep(self, names: set[str]) -> None:
        """Forget every other arm."""
        held = (cohort.readings for cohort in self.cohorts)
        for readings in (self.ready, self.history, self.corrections, *held):
            for arm in readings.keys() - names:
                del readings[arm]

    def _cohort(self, played: float, opens: bool) -> _Cohort | None:
        """The cohort of trials played at that time, or None if they have waited long enough."""
        if played <= self.clock - self.wait:
            return None
        for cohort in self.cohorts:
            if played <= cohort.until:
                return cohort
        if not opens:
            return None
        self.cohorts.append(_Cohort(played + self.wait / _COHORTS))
        return self.cohorts[-1]

    def _review(self) -> None:
        """Set the wait by the delays so far, and forget a step's worth of them."""
        kept = 1 - 1 / _MEMORY
        missing = _COMPLETE * (self.direct + sum(self.delays.values())) - self.direct
        self.wait = 0.0
        for bucket in sorted(self.delays):
            if missing > 0:
                self.wait = 2 ** (bucket / 2)
            missing -= self.delays[bucket]
            self.delays[bucket] *= kept
        self.direct *= kept
        for past in self.corrections.values():
            past.count *= kept
            past.total *= kept
