"""Gathers trials into one reading for each arm, and holds them until the model can take them."""

from collections.abc import Collection
from math import exp

from msgspec import Struct

from stream_agent.policies.split.delays import Delays
from stream_agent.policies.split.model.scale import Reading, Span

_STALE = 30.0
"""In steps. Trials that are later than usual by more than this say ever less about the present."""

_COUNTABLE = 50
"""In a step with fewer trials, an arm's probability tells its share better than its count does."""

Readings = dict[str, Reading]


def put(readings: Readings, arm: str, count: float, total: float, squares: float) -> None:
    """Add trials to the arm's reading."""
    if (reading := readings.get(arm)) is None:
        readings[arm] = Reading(float(count), float(total), float(squares))
    else:
        reading.add(count, total, squares)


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
    """The sum of the ready trials' ages."""
    past: Readings = {}
    """All live trials that the model has had, until `delays` takes over."""
    delays: Delays | None = None
    """None until a result has come after its trial."""
    revisions: dict[str, float] = {}
    unripe: dict[str, float] = {}

    @property
    def lateness(self) -> float:
        """How old the trials of a reading usually are."""
        return self.lag + (self.delays.median if self.delays else 0.0)

    def add(
        self, arm: str, reading: Reading, chance: float | None, age: float | None, zero: float
    ) -> None:
        """Take trials, or with a count of 0 a later result."""
        count, total, squares = reading.count, reading.total, reading.squares
        if age is None:
            put(self.history, arm, count, total, squares)
        elif self.delays or not count:
            delays = self.delays = self.delays or self._begin_delays(zero)
            if arm not in delays.arms:
                delays.begin(arm, Reading(), self.clock)
            delays.add(arm, None if count else age, reading.mapped(-zero, 1.0))
        else:
            overdue = age / (_STALE + 4 * self.lag) - 1
            weight = exp(-overdue) if overdue > 0 else 1.0
            put(self.ready, arm, weight * count, weight * total, weight * squares)
            self.ages += count * age
            if chance:
                put(self.chances, arm, count, count * chance, 0.0)

    def end_step(self, elapsed: float, span: Span) -> None:
        """Let time pass."""
        self.clock += elapsed
        if self.delays:
            for arm, each in self.delays.take(self.clock, span).items():
                reading = each.reading
                put(self.ready, arm, reading.count, reading.total, reading.squares)
                put(self.chances, arm, reading.count, reading.count * each.share, 0.0)
                self.revisions[arm] = self.revisions.get(arm, 0.0) + each.revision
                self.unripe[arm] = each.unripe

    def take(self) -> tuple[Readings, dict[str, float], float]:
        """The readings, each one's share of the traffic, and the steps that they took."""
        readings = {arm: each for arm, each in self.ready.items() if each.count > 1e-4}
        trials, shares = sum([each.count for each in readings.values()]), {}
        for arm, reading in readings.items():
            chances = self.chances.get(arm) if self.delays or trials < _COUNTABLE else None
            shares[arm] = (
                chances.total / chances.count
                if chances and chances.count
                else reading.count / trials
            )
            if not self.delays:
                put(self.past, arm, reading.count, reading.total, reading.squares)
        if trials:
            self.lag += 0.1 * (min(self.ages / trials, 10 * (_STALE + self.lag)) - self.lag)
        spent, self.taken_at = max(self.clock - self.taken_at, 0.01), self.clock
        self.ready, self.chances, self.ages = {}, {}, 0.0
        return readings, shares, spent

    def keep(self, names: Collection[str]) -> None:
        """Forget every other arm."""
        for by_arm in (
            self.ready,
            self.history,
            self.chances,
            self.past,
            self.revisions,
            self.unripe,
        ):
            for arm in by_arm.keys() - names:
                del by_arm[arm]
        if self.delays:
            self.delays.keep(names)

    def _begin_delays(self, zero: float) -> Delays:
        delays = Delays([-1.0, self.clock], self.clock)
        for arm in self.past | self.ready:
            delays.begin(arm, self.past.get(arm, Reading()).mapped(-zero, 1.0), 0.0)
        for arm, reading in self.ready.items():
            delays.add(arm, None, reading.mapped(-zero, 1.0))
        self.past, self.ready, self.chances = {}, {}, {}
        return delays
