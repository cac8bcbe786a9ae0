"""Passes trials to the model of the present, and publishes weights.

>>> policy = TrafficSplit(Arms(("main", "spare")), NoOptions(), seed=0, state=None)
>>> def play(steps, **chances):
...     for _ in range(steps):
...         for arm, weight in policy.split().weights.items():
...             count = math.ceil(200 * weight)
...             good = count * chances[arm]
...             policy.observe([Trials(arm, count, good, good, weight)])
...         policy.advance(1.0)
...     return policy.best()
>>> play(300, main=0.98, spare=0.9), play(1, main=0, spare=0.9), play(5, main=0.98, spare=0.9)
('main', 'spare', 'main')
"""

import math
from collections.abc import Mapping, Sequence, Set

from msgspec import Struct, field, msgpack, structs

from stream_agent.policies.base import ArmEstimate, ArmsReport, NoOptions
from stream_agent.policies.spaces import Arms
from stream_agent.policies.split.allocation import allocate
from stream_agent.policies.split.inbox import Inbox, Reading
from stream_agent.policies.split.kalman import MOST_JOINT_ARMS
from stream_agent.policies.split.long_run import LongRun
from stream_agent.policies.split.model import Model, ModelState
from stream_agent.policies.split.strata import Strata
from stream_agent.policies.weights import Split, SplitPolicy, Standing, Trials

_FAILING = 0.5
"""An arm is down when it gives less than this share of its usual reward."""

_REFIT_STRATA = 4
"""In steps."""


class _State(Struct, array_like=True):
    model: ModelState | None = None
    long_run: LongRun = field(default_factory=LongRun)
    inbox: Inbox = field(default_factory=Inbox)
    strata: Strata = field(default_factory=Strata)
    trials: float = 0.0
    steps: float = 0.0
    """With `trials`: recent sums, whose ratio is the traffic of a step."""


class TrafficSplit(SplitPolicy[NoOptions]):
    """Earns the most now. It uses no seed."""

    def __init__(self, space: Arms, options: NoOptions, seed: int, state: bytes | None) -> None:
        self._listed = space.names
        # Sorted, so that not even rounding depends on the order of the configuration.
        self._names = sorted(space.names)
        self._numbers = {name: number for number, name in enumerate(self._names)}
        self._state = saved = _State() if state is None else msgpack.decode(state, type=_State)
        self._model, saved.model = Model(self._names, saved.model), None
        for part in (saved.long_run, saved.inbox, saved.strata):
            part.keep(set(space.names))

    def observe(self, trials: Sequence[Trials]) -> None:
        self.record(trials)
        self.follow(trials)

    def record(self, trials: Sequence[Trials]) -> None:
        """Teach only the averages of the whole run."""
        self._state.long_run.add(trials)

    def follow(self, trials: Sequence[Trials]) -> None:
        """Teach only the forecasts. A mean reward may lie a little outside [0, 1]."""
        inbox, strata, model = self._state.inbox, self._state.strata, self._model
        for each in trials:
            count, total, eligible = each.count, each.total, each.eligible or ()
            if count and abs(total - each.squares) > 1e-12 * count:
                model.noise.graded = True
            number = self._numbers[each.arm]
            if each.age is not None and model.has_seen(number):
                strata.add(eligible, each.arm, count, total - count * model.means[number])
            offset = strata.offset(eligible)
            squares = (
                each.squares - offset * (2 * total - count * offset) if count else each.squares
            )
            chances = count * (each.probability or 0.0)
            inbox.add(each.arm, Reading(count, total - count * offset, squares, chances), each.age)

    def advance(self, elapsed: float) -> None:
        state, inbox = self._state, self._state.inbox
        kept = 0.9**elapsed
        state.trials = kept * state.trials + inbox.count
        state.steps = kept * state.steps + elapsed
        readings, history, inbox.history = inbox.take(elapsed), inbox.history, {}
        self._model.step(readings, history, elapsed, inbox.lag + inbox.wait)
        if readings and self._model.steps % _REFIT_STRATA == 0:
            state.strata.refit(_REFIT_STRATA)

    def split(self, eligible: Set[str] | None = None) -> Split:
        model, state = self._model, self._state
        names, prospects = self._names, model.prospects
        numbers = [at for at, name in enumerate(names) if eligible is None or name in eligible]
        doubts = model.doubts(max(numbers, key=lambda at: prospects[at].mean))
        weights = allocate(
            [prospects[at] for at in numbers],
            [doubts[at] for at in numbers],
            traffic=max(1.0, state.trials / (state.steps + 1e-9)),
            trials=model.noise.count,
            calm=model.calm(),
        )
        return Split(
            {names[at]: weight for at, weight in zip(numbers, weights, strict=True)},
            dict(zip(names, model.means, strict=True)),
            standings=self._standings(),
        )

    def _standings(self) -> dict[str, Standing]:
        doubts = self.doubts()
        return {
            name: Standing(mean, math.sqrt(doubts[name]), down)
            for name, (mean, _, down) in self.outlook().items()
        }

    def jumped(self, arm: str, count: int, total: float) -> bool:
        # Rewards that are still to be corrected are bound to look too low.
        waits = self._state.inbox.wait
        return not waits and self._model.contradicts(self._numbers[arm], count, total)

    def best(self) -> str:
        """The arm with the highest forecast now, which need not have the highest long-run mean."""
        model = self._model
        ranks = [(model.has_seen(at), each.mean) for at, each in enumerate(model.prospects)]
        return self._names[ranks.index(max(ranks))]

    def outlook(self) -> dict[str, tuple[float, float, bool]]:
        """For each arm: its mean reward now, the variance of that, and whether it is down."""
        model = self._model
        return {
            name: (model.means[number], model.variance(number), self._is_down(number))
            for number, name in enumerate(self._names)
        }

    def move(self, changes: Mapping[str, float]) -> None:
        """From now on, `follow` is given these arms' rewards so much higher than before."""
        self._model.move([changes.get(name, 0.0) for name in self._names])

    def doubts(self) -> dict[str, float]:
        """The variance of each arm's gap to the best one, which gets the least of its rivals'."""
        prospects = self._model.prospects
        leader = max(range(len(prospects)), key=lambda at: prospects[at].mean)
        pairs = zip(self._model.doubts(leader), prospects, strict=True)
        doubts = [max(0.0, doubt) + prospect.shift for doubt, prospect in pairs]
        doubts[leader] = min(doubts[:leader] + doubts[leader + 1 :], default=0.0)
        return dict(zip(self._names, doubts, strict=True))

    def report(self) -> ArmsReport:
        model, arms = self._model, {}
        for name in self._listed:
            number, pulls = self._numbers[name], self._state.long_run.pulls(name)
            current = model.means[number] if model.has_seen(number) else None
            down = self._is_down(number)
            arms[name] = ArmEstimate(pulls=pulls, mean=None, current=current, down=down)
        return ArmsReport(arms=arms)

    def snapshot(self) -> bytes:
        return msgpack.encode(structs.replace(self._state, model=self._model.save()))

    def describe(self) -> list[str]:
        lines = [
            "Its own weights start even. Then it gives most of them to the arm with the best"
            " forecast for the next step, and probes the others by what a probe could teach.",
        ]
        if len(self._names) > MOST_JOINT_ARMS:
            lines.append(
                f"With more than {MOST_JOINT_ARMS} arms it follows each one alone, so a swing that"
                " moves all arms together costs more probes."
            )
        return lines

    def _is_down(self, number: int) -> bool:
        """Whether the arm is almost surely failing, against its usual level or its whole past."""
        model = self._model
        prospect, past = model.prospects[number], self._state.long_run.average(self._names[number])
        if prospect.outage > 0.9 and prospect.if_down < _FAILING * min(prospect.if_up, past):
            return True
        bar, now = _FAILING * past, model.means[number]
        return now < bar and now + 2 * math.sqrt(model.variance(number)) < bar
