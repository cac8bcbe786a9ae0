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

from msgspec import msgpack

from stream_agent.policies.base import ArmEstimate, ArmsReport, NoOptions
from stream_agent.policies.spaces import Arms
from stream_agent.policies.split.allocation import approach, ceiling, plan
from stream_agent.policies.split.health import down, is_current, load_bound
from stream_agent.policies.split.model.cycles import periods_of, phases_at
from stream_agent.policies.split.model.forecast import contradicts, prospects
from stream_agent.policies.split.model.model import LevelModel
from stream_agent.policies.split.model.pooling import pooled
from stream_agent.policies.split.model.scale import Reading, put
from stream_agent.policies.split.state import opened
from stream_agent.policies.weights import Split, SplitPolicy, Standing, Trials

_REFIT_STRATA = 4
"""In steps."""


class TrafficSplit(SplitPolicy[NoOptions]):
    """Earns the most now. It uses no seed."""

    state_version = 2

    def __init__(self, space: Arms, options: NoOptions, seed: int, state: bytes | None) -> None:
        self._space = space
        # Sorted, so that not even rounding depends on the order of the configuration.
        self._names = sorted(space.names)
        self._state = opened(state, space)
        self._model, self._inbox = self._state.model, self._state.inbox
        self._model.watch(periods_of(space.step_seconds))
        self._look()
        if list(self._state.weights) != self._names:
            self._weigh(is_gradual=False)

    def observe(self, trials: Sequence[Trials]) -> None:
        self.record(trials)
        self.follow(trials)

    def record(self, trials: Sequence[Trials]) -> None:
        """Teach only the range of the rewards, and the averages of the whole run."""
        state, zero = self._state, self._space.zero
        for each in trials:
            put(state.lifetime, each.arm, each.count, each.total, 0.0)
            if each.count:
                put(state.rewards, each.arm, each.count, each.total, each.squares)
            elif each.total > 0 or not self._model.arms or zero >= self._model.span.high:
                size = self._size(each)
                put(state.rewards, "", 1, zero + size, (zero + size) ** 2)

    def follow(self, trials: Sequence[Trials]) -> None:
        """Teach only the forecasts. A mean reward may lie a little outside the range."""
        strata, zero, squared = self._state.strata, self._space.zero, self._model.span.width**2
        for each in trials:
            count, total, eligible = float(each.count), each.total, each.eligible or ()
            if not count:
                reading = Reading(0.0, total, total * (2 * zero + self._size(each)))
            else:
                reading = Reading(count, total, each.squares)
                if (eligible or strata.kinds) and each.age is not None and each.arm in self._means:
                    noise = squared * self._prospects[each.arm].noise
                    # An arm with no forecast of its own says nothing of the kind.
                    known = count * (each.arm in self._model.arms)
                    error = known * (total / count - self._means[each.arm])
                    strata.add(eligible, each.arm, known, error, noise)
                    worth = strata.worth(eligible, noise)
                    reading = reading.mapped(-strata.offset(eligible), 1.0).times(worth)
            self._inbox.add(each.arm, reading, each.probability, each.age, zero)

    def advance(self, elapsed: float) -> None:
        state, model, inbox, span = self._state, self._model, self._inbox, self._model.span
        if state.rewards:
            model.widen(list(state.rewards.values()))
            state.rewards = {}
        if inbox.end_step(elapsed, model.span):
            model = self._model = state.model = LevelModel(model.span, periods=model.periods)
            self._look()
            self._weigh(is_gradual=False)
        # While every reward has been 0, there is nothing to compare.
        if not (model.span.width and (inbox.ready or inbox.history)):
            if model.span is not span or model.own_cycles or model.common_cycles or inbox.delays:
                self._look()
            return
        self._revise()
        readings, shares, spent = inbox.take()
        if readings:
            played_at = inbox.clock - elapsed - inbox.lateness
            failed = model.failed()
            model.step(readings, shares, spent, played_at)
            for name in failed ^ model.failed():
                inbox.turn(name)
            if state.strata.kinds and model.readings % _REFIT_STRATA == 0:
                state.strata.refit(_REFIT_STRATA)
        self._look()
        self._weigh(is_gradual=bool(readings))

    def split(self, eligible: Set[str] | None = None) -> Split:
        weights, model = self._state.weights, self._model
        if eligible is not None and len(eligible) < len(weights):
            names = [name for name in self._names if name in eligible]
            missing = max(0.0, 1 - sum(weights[name] for name in names))
            found = pooled([self._prospects[name] for name in names], model.typical)
            among = plan(found, model.batch, model.seen).weights
            weights = {n: weights[n] + missing * w for n, w in zip(names, among, strict=True)}
        doubts, failing, span = self.doubts(), self._down(), model.span
        standings = {
            name: Standing(span.at(each.mean), math.sqrt(doubts[name]), name in failing)
            for name, each in self._prospects.items()
        }
        return Split(
            dict(weights),
            self._means,
            standings=standings,
            newcomer=Standing(span.at(model.typical), span.width * model.newcomers_doubt),
            slopes={n: span.width * p.slope for n, p in self._prospects.items() if p.slope},
            load_bound=load_bound(model, is_prompt=self._inbox.is_prompt),
        )

    def jumped(self, arm: str, count: int, total: float) -> bool:
        model = self._model
        if count <= 0 or arm not in model.arms or not self._inbox.is_prompt:
            return False
        total = model.span.of(Reading(count, total)).total
        return contradicts(model, self._prospects[arm], count, total)

    def best(self) -> str:
        """The arm with the highest forecast now, which need not have the highest long-run mean."""
        seen, means = self._model.arms, self._means
        return max(self._names, key=lambda name: (name in seen, means[name]))

    def outlook(self) -> dict[str, tuple[float, float, bool]]:
        """For each arm: its mean reward now, the variance of that, and whether it is down."""
        span, failing = self._model.span, self._down()
        squared = span.width**2
        return {
            name: (self._means[name], squared * each.variance, name in failing)
            for name, each in self._prospects.items()
        }

    def loads(self, leads: Mapping[str, float]) -> dict[str, tuple[float, float]]:
        """For each arm: its greatest share, and what one more request costs its other ones."""
        width = self._model.span.width
        return {
            name: (
                ceiling(each, leads[name] / (width or 1.0)),
                width * each.slope * each.belief.share,
            )
            for name, each in self._prospects.items()
        }

    def move(self, changes: Mapping[str, float]) -> None:
        """From now on, `follow` is given these arms' rewards so much higher than before."""
        span = self._model.span
        for name, change in changes.items():
            if arm := self._model.arms.get(name):
                arm.course.lasting += change / span.width
        self._look()

    def doubts(self) -> dict[str, float]:
        """The variance of each arm's gap to the best one, which gets the least of its rivals'."""
        span, best = self._model.span, self.best()
        squared, leaders = span.width**2, self._prospects[best].doubt
        doubts = {name: squared * (each.doubt + leaders) for name, each in self._prospects.items()}
        doubts[best] = min((each for name, each in doubts.items() if name != best), default=0.0)
        return doubts

    def report(self) -> ArmsReport:
        arms, failing, lifetime = {}, self._down(), self._state.lifetime
        for name in self._space.names:
            pulls = int(lifetime[name].count) if name in lifetime else 0
            is_known = name in self._model.arms or (pulls and not self._inbox.cohorts.wait)
            current = self._means[name] if is_known else None
            arms[name] = ArmEstimate(pulls=pulls, mean=None, current=current, down=name in failing)
        return ArmsReport(arms=arms)

    def snapshot(self) -> bytes:
        return msgpack.encode(self._state)

    def describe(self) -> list[str]:
        return [
            "Its own weights start even. Then it gives most of them to the arm with the best"
            " forecast for the next step, and probes the others by what a probe could teach.",
        ]

    def _size(self, late: Trials) -> float:
        """Of one of the results that came after their trials, with its sign."""
        size = abs(late.squares / late.total - 2 * self._space.zero) if late.total else 0.0
        return math.copysign(min(size, abs(late.total)) or late.total, late.total)

    def _revise(self) -> None:
        """Take what has been learned of the past."""
        model, inbox = self._model, self._inbox
        for name, history in inbox.history.items():
            if history.count:
                model.recall(name, history)
        for name, revision in inbox.revisions.items():
            if arm := model.arms.get(name):
                change = min(1.0, max(-1.0, revision / model.span.width))
                arm.course.lasting += change
                arm.course.ll += (change / arm.unit(arm.level, arm.course.variance)) ** 2
        inbox.history, inbox.revisions = {}, {}

    def _look(self) -> None:
        model, inbox, span = self._model, self._inbox, self._model.span
        has_cycles = model.own_cycles or model.common_cycles
        phases = phases_at(model.periods, inbox.clock) if has_cycles else []
        arms = [model.arms.get(name) or model.newcomer() for name in self._names]
        found = prospects(model, arms, phases, inbox.lateness * model.traffic / model.batch)
        self._prospects = dict(zip(self._names, found, strict=True))
        self._means: dict[str, float] = {}
        """Each arm's expected reward in the next step, at its present share."""
        for name, each in self._prospects.items():
            arm = each.belief
            level = each.mean + each.caution - each.slope * arm.share
            level = arm.changes.spell.mean if arm.has_failed else level
            mean = span.at(0.0 if level < 0 else 1.0 if level > 1 else level)
            if self._space.bounded:
                mean = 0.0 if mean < 0 else 1.0 if mean > 1 else mean
            self._means[name] = mean
        if inbox.unripe and span.width:
            # An arm whose results are still coming may yet be as good as the best.
            top = max(each.mean for each in found)
            for name, each in self._prospects.items():
                shown = abs(span.at(each.mean) - span.zero) / span.width + math.sqrt(each.variance)
                each.lift(hope := min(top - each.mean, inbox.unripe.get(name, 0.0) * shown))
                each.doubt += hope * hope

    def _weigh(self, *, is_gradual: bool) -> None:
        model, state = self._model, self._state
        found = pooled(self._prospects.values(), model.typical)
        aim = plan(found, model.batch, model.seen)
        weights = aim.weights
        if is_gradual:
            held = list(state.weights.values())
            weights = approach(held, aim, found, sum(model.own_cycles), model.scale)
        state.weights = dict(zip(self._names, weights, strict=True))
        for each, weight in zip(found, weights, strict=True):
            # The context or a constraint may send it more than these weights do.
            lead = max(each.mean - aim.bar, each.risk * (each.belief.share > 2 * weight), 0.0)
            binds = max(weight, each.belief.share) > 0.7 * each.limit
            each.belief.limit.pressure = lead / (each.limit * abs(each.mean) + 1e-30) * binds

    def _down(self) -> set[str]:
        model = self._model
        if not is_current(self._inbox.lateness, self._space.step_seconds):
            return set()
        read = {name: each for name, each in self._state.lifetime.items() if name in model.arms}
        return down(model.span, self._prospects, read, self._inbox.unripe)
