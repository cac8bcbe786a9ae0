"""`tracker`: plays the arm that is best now, through outages, drift and cycles common to all arms.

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

from msgspec import Struct, msgpack

from stream_agent.policies.base import ArmEstimate, ArmsReport, Choice, NoOptions, Policy
from stream_agent.policies.spaces import Arms
from stream_agent.policies.tracker_filter import Filter, FilterState
from stream_agent.policies.tracker_fit import Fit, FitState

_MEAN_WORTH = 0.6
_FALL_DOUBT = 0.6
_LONGEST_REST = 6.0
_SPIKE = 5.0
_SPIKE_PATIENCE = 200
_JUMP = 6.0
_RECHECK = 1.5


class _Record(Struct, array_like=True, gc=False):
    name: str
    pulls: int = 0
    pending: int = 0
    abandoned: int = 0
    chosen_at: int = 0
    rising: float = 0.0
    falling: float = 0.0
    spike: int = 0
    set_aside: float = 0.0


class _State(Struct, array_like=True):
    step: int
    highest: float
    graded: bool
    records: list[_Record]
    fit: FitState
    filter: FilterState


class Tracker(Policy[Arms, NoOptions]):
    """Plays the highest forecast plus a bonus for what a reward would teach. It needs no seed."""

    space_type = Arms

    def __init__(self, space: Arms, options: NoOptions, seed: int, state: bytes | None) -> None:
        self._numbers = {name: number for number, name in enumerate(space.names)}
        self._records = [_Record(name) for name in space.names]
        self._step = 0
        self._highest = 0.0
        self._graded = False
        self._best: str | None = None
        self._fit = Fit()
        saved = None if state is None else msgpack.decode(state, type=_State)
        if saved:
            self._fit.load(saved.fit)
        self._filter = Filter(len(space.names), self._fit.variances())
        if saved:
            self._step, self._highest, self._graded = saved.step, saved.highest, saved.graded
            moved = {}
            for old, record in enumerate(saved.records):
                if record.name in self._numbers:
                    moved[old] = self._numbers[record.name]
                    self._records[moved[old]] = record
            self._filter.load(saved.filter, moved)

    def choose(self, eligible: Set[str] | None = None) -> Choice:
        self._step += 1
        record, leader, self._best = self._rank(eligible)
        record.pending += 1
        record.chosen_at = self._step
        return Choice(record.name, "exploit" if record is leader else "explore", 1.0, self._step)

    def learn(self, choice: Choice, reward: float) -> None:
        number = self._numbers[str(choice.arm)]
        record, belief = self._records[number], self._filter
        record.pending -= 1
        record.pulls += 1
        self._best = None
        if reward > self._highest:
            self._highest = reward
        if 0 < reward < 1:
            self._graded = True
        expected, variance = belief.expect(number, choice.ticket)
        if record.pulls == 1:
            belief.start_at(reward - expected, choice.ticket)
            belief.update(reward)
            return
        spread = sqrt(variance * self._fit.scale)
        surprise = (reward - expected) / spread
        spike = (surprise > _SPIKE) - (surprise < -_SPIKE)
        if spike and spike != record.spike and self._graded:
            kept = expected + spike * _SPIKE * spread
            record.set_aside += reward - kept
            reward = kept
        record.spike = spike
        z = max(-3.0, min(3.0, surprise))
        record.rising = max(0.0, record.rising + z - 1)
        record.falling = max(0.0, record.falling - z - 1)
        if record.rising > _JUMP or record.falling > _JUMP:
            record.rising = record.falling = 0.0
            jump = (reward - expected) ** 2 / self._fit.scale
            belief.doubt(jump, choice.ticket)
            variance += jump
        if self._fit.add(belief.update(reward), variance):
            belief.tune(self._fit.variances())

    def abandon(self, choice: Choice) -> None:
        record = self._records[self._numbers[str(choice.arm)]]
        record.pending -= 1
        record.abandoned += 1

    def best(self) -> str:
        return self._rank(None)[2] if self._best is None else self._best

    def report(self) -> ArmsReport:
        return ArmsReport(arms={name: self._estimate(n) for name, n in self._numbers.items()})

    def snapshot(self) -> bytes:
        fit, belief = self._fit.save(), self._filter.save()
        state = _State(self._step, self._highest, self._graded, self._records, fit, belief)
        return msgpack.encode(state)

    def _rank(self, eligible: Set[str] | None) -> tuple[_Record, _Record | None, str]:
        step, scale, belief = self._step, self._fit.scale, self._filter
        rows, common, level = belief.outlook(step)
        arms = len(rows)
        overdue = step - _LONGEST_REST * sqrt(arms * step)
        ceiling = self._highest - common
        best = chosen = self._records[0]
        leader = None
        best_forecast = leader_forecast = top = -inf
        for number, record in enumerate(self._records):
            forecast, mean, both, own = rows[number]
            pulls, pending = record.pulls, record.pending
            if pulls:
                forecast += record.set_aside / (pulls + _SPIKE_PATIENCE)
                if forecast > best_forecast:
                    best, best_forecast = record, forecast
            if eligible is not None and record.name not in eligible:
                continue
            if pulls and forecast > leader_forecast:
                leader, leader_forecast = record, forecast
            rest = step - record.chosen_at
            if record.chosen_at < overdue or (record.rising > _RECHECK and not pending):
                index = 1e9 + rest
            elif not pulls:
                tries = pending + record.abandoned
                index = 1e9 + rest if rest >= arms * tries**2 else -1e9 + rest
            else:
                worth = _MEAN_WORTH * log1p(step / (pulls + pending))
                doubt = abs(worth * mean + 2 * sqrt(worth) * both + own)
                fall = 0.0
                if pending:
                    doubt /= 1 + pending * doubt / (belief.noise + doubt)
                elif number != belief.active:
                    fall = _FALL_DOUBT * max(0.0, belief.left_at[number] - level)
                bonus = sqrt(scale * doubt + fall * fall)
                room = max(0.0, ceiling - forecast) + 2 * sqrt(scale / pulls)
                index = forecast + bonus * room / hypot(bonus, room)
            if index > top:
                chosen, top = record, index
        return chosen, leader, best.name

    def _estimate(self, number: int) -> ArmEstimate:
        record = self._records[number]
        if not record.pulls:
            return ArmEstimate(pulls=0, mean=None)
        mean, variance = self._filter.long_run(number)
        mean = min(1.0, max(0.0, mean + record.set_aside / record.pulls))
        radius = 1.96 * sqrt(variance * self._fit.scale) if record.pulls >= 10 else 1.0
        low, high = max(0.0, mean - radius), min(1.0, mean + radius)
        return ArmEstimate(pulls=record.pulls, mean=mean, low=low, high=high)
