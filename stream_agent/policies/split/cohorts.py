"""Makes early trials wait for the rest of their step, where a reward's size decides when it comes.

A shop may report a purchase at once, and a 0 after three days without one. What arrives in a step
is then new successes and old failures, and each change of the weights would pass for a change of
the arms. So trials are put together again by when they were played, and read once most have come.
"""

from bisect import bisect_left, bisect_right
from math import exp, sqrt

from msgspec import Struct

from stream_agent.policies.split.delays import AGES
from stream_agent.policies.split.model.scale import Reading, Readings, moments, put

_MOST = 0.75
"""The share of the trials that is waited for."""

_PROMPT = 3
"""In steps. If most trials are younger than this, none waits."""

_PLAIN_Z, _PLAIN_GAP = 6.0, 0.5
"""Early rewards must pass late ones by so many standard errors, and deviations of a reward."""

_DIRE = 2.0
"""A reward that is so many deviations below the mean may tell of an outage, and is read next."""

_COHORTS = 24
"""The wait is divided into so many, unless they would be shorter than a step."""

_MEMORY = 1000.0
"""In steps, besides eight times the greatest age."""


class Cohorts(Struct, array_like=True):
    """Times are in steps."""

    by_age: list[Reading] = []
    """Of the recent trials, in the bins of `AGES`."""
    wait: float = 0.0
    dire: float = 0.0
    read_until: float = 0.0
    """Trials that were played since then are held, if any wait."""
    ends: list[float] = []
    held: list[Readings] = []
    """With `ends`: the trials that were played until each of these times."""
    urgent: Readings = {}
    usual: float = 1.0
    """Most trials are younger than this when they come."""

    def holds(self, arm: str, reading: Reading, age: float, clock: float) -> bool:
        """Note the trials' age, and take them if they must wait."""
        place = bisect_right(AGES, age + 0.5) - 1
        while len(self.by_age) <= place:
            self.by_age.append(Reading())
        self.by_age[place].add(reading.count, reading.total, reading.squares)
        if not self.ends or (played := clock - age) < self.read_until:
            return False
        is_dire = reading.total < self.dire * reading.count
        cohort = self.urgent if is_dire else self.held[bisect_left(self.ends[:-1], played + 0.5)]
        put(cohort, arm, reading.count, reading.total, reading.squares)
        return True

    def pass_time(self, elapsed: float, clock: float) -> list[tuple[float, Readings]]:
        """Gives the cohorts that have waited long enough, each with its age."""
        kept, ripe = exp(-elapsed / (_MEMORY + 8 * AGES[len(self.by_age)])), []
        self.by_age = [each.times(kept) for each in self.by_age]
        if len(self.by_age) > _PROMPT:
            self._review()
        while self.ends and (not self.wait or self.ends[0] <= clock - self.wait):
            self.read_until = self.ends.pop(0)
            ripe.append((max(0.0, clock - self.read_until), self.held.pop(0)))
        if ripe and self.urgent:
            ripe.append((0.0, self.urgent))
            self.urgent = {}
        if self.wait and not self.ends:
            self.read_until = clock
        if self.wait and (not self.ends or self.ends[-1] <= clock):
            self.ends.append(clock + max(1.0, self.wait / _COHORTS))
            self.held.append({})
        return ripe

    def was_hasty(self, clock: float) -> bool:
        """Whether the wait has turned out so long that most of what was read was incomplete."""
        return self.wait > clock / 2 and self.read_until > max(0.0, clock - 0.8 * self.wait)

    def take_back(self, *read: Readings) -> None:
        """Hold all that was read so far, until the rest of those steps has come."""
        self.read_until = 0.0
        whole: Readings = {}
        for readings in *read, *self.held:
            for arm, each in readings.items():
                put(whole, arm, each.count, each.total, each.squares)
        self.ends, self.held = self.ends[-1:], [whole]

    def _review(self) -> None:
        """Wait for most of the trials, if the early ones are plainly better than the others."""
        whole, early, place = Reading(), Reading(), 0
        for each in self.by_age:
            whole.add(each.count, each.total, each.squares)
        while early.count + (each := self.by_age[place]).count < _MOST * whole.count:
            early.add(each.count, each.total, each.squares)
            place += 1
        self.wait, self.usual = 0.0, float(AGES[place + 1])
        if place >= _PROMPT and early.count > 1e-9:
            (mean, deviation), late = moments(whole), whole.count - early.count
            gap = early.total / early.count - (whole.total - early.total) / late
            if gap > deviation * max(_PLAIN_GAP, _PLAIN_Z * sqrt(1 / early.count + 1 / late)):
                self.wait, self.dire = self.usual, mean - _DIRE * deviation
