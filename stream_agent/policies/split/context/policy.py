"""`split` as the registry offers it: the policy without context, and what context adds to it."""

from collections.abc import Mapping, Sequence, Set
from functools import cached_property

import numpy as np
from msgspec import Struct, field, structs

from stream_agent.policies.base import ArmsReport, NoOptions
from stream_agent.policies.spaces import Arms
from stream_agent.policies.split import TrafficSplit
from stream_agent.policies.split.context import arrays, findings
from stream_agent.policies.split.context.batch import Batch
from stream_agent.policies.split.context.effects import FeatureEffects, Levels
from stream_agent.policies.split.context.frame import Frame
from stream_agent.policies.split.context.probes import Survey, survey
from stream_agent.policies.split.context.publish import Publisher
from stream_agent.policies.weights import Split, SplitPolicy, Trials
from stream_agent.stats.arrays import Floats

MOST_ARMS = 100

_MARK = b"context:"
"""Starts a snapshot with features. One without them is `TrafficSplit`'s own."""

_BATCH_TRIALS, _BATCH_STEPS = 48, 20
"""A value is judged against the rest of its batch, so a few trials wait for this many of either."""

_LIVE_STEPS = 60
_LEAST_MOVE = 0.01
_MOST_FLOOR = 0.002
_ROOM = 1.1


class _State(Struct):
    levels: bytes | None = None
    effects: FeatureEffects = field(default_factory=FeatureEffects)
    waiting: list[Trials] = []
    waited: float = 0.0
    traffic: float = 0.0
    """The trials of a step, as of the last batch."""
    trials: float = 0.0
    steps: float = 0.0
    played: dict[str, float] = {}
    """The mean effect of the contexts that each arm has lately been given."""
    origins: dict[str, float] = {}
    """The effect that counts as none for each arm's level. It trails `played`."""
    frame: Frame = field(default_factory=Frame)


class ContextSplit(SplitPolicy[NoOptions]):
    """Earns the most for each request. Without features, it is exactly `TrafficSplit`."""

    state_version = TrafficSplit.state_version

    def __init__(self, space: Arms, options: NoOptions, seed: int, state: bytes | None) -> None:
        if space.features and len(space.names) > MOST_ARMS:
            raise ValueError(f"`context` goes with at most {MOST_ARMS} arms")
        if state is not None and state.startswith(_MARK):
            self._state = arrays.decode(state.removeprefix(_MARK), _State)
        else:
            self._state = _State(state)
        self._features = space.features
        self._plain = TrafficSplit(
            structs.replace(space, features=()), options, seed, self._state.levels
        )
        if not space.features:
            self._state = _State()
        elif self._state.effects.fit_space(space):
            self._state.waiting = []
            for by_arm in self._state.played, self._state.origins:
                for arm in by_arm.keys() - set(space.names):
                    del by_arm[arm]
        self._effects, self._space = self._state.effects, space

    def observe(self, trials: Sequence[Trials]) -> None:
        if not (self._features and trials):
            self._plain.observe(trials)
            return
        if not self._space.bounded and (frame := self._state.frame.refitted(trials)):
            self._start_over(frame)
        # The effects learn first, so that the levels are spared an outage that these trials reveal.
        state, batch = self._state, self._batch(trials)
        self._plain.record(trials)
        state.trials += float(batch.counts.dot([each.age is not None for each in trials]))
        state.waiting += trials
        if len(state.waiting) >= _BATCH_TRIALS or (
            sum(each.count for each in state.waiting) >= _BATCH_TRIALS
        ):
            self._learn(batch if len(state.waiting) == len(trials) else None)
            batch.columns = batch.columns.under(self._effects.bins)
        self._follow(batch)

    def advance(self, elapsed: float) -> None:
        state = self._state
        state.effects.unfaded_steps += elapsed
        state.trials *= 0.9**elapsed
        state.steps = (state.steps + elapsed) * 0.9**elapsed
        if state.waiting:
            state.waited += elapsed
            if state.waited >= _BATCH_STEPS:
                self._learn()
        self._plain.advance(elapsed)
        self.__dict__.pop("_survey", None)
        # The policy without context knows rewards best as they come: within [0, 1], and near 0 in
        # an outage. So its levels are kept at what the arms earn on the requests that they get.
        changes = {arm: each - state.origins.get(arm, 0.0) for arm, each in state.played.items()}
        if any(abs(change) > _LEAST_MOVE for change in changes.values()):
            self._move(changes)
            state.origins = dict(state.played)

    def split(self, eligible: Set[str] | None = None) -> Split:
        plain, effects = self._plain.split(eligible), self._effects
        if not self._features:
            return plain
        places = [at for at, name in enumerate(effects.arms) if name in plain.weights]
        names = [effects.arms[place] for place in places]
        levels, frame, (probes, leads) = self._levels(), self._state.frame, self._survey
        loads = self._plain.loads(dict(zip(effects.arms, frame.width * leads, strict=True)))
        weights = np.array([plain.weights.get(name, 0.0) for name in effects.arms])
        wanted = np.minimum(probes * ~levels.down, [loads[name][0] for name in effects.arms])
        if not effects.matters:
            odds = np.maximum(weights, wanted * weights.max())[places]
            return structs.replace(plain, weights=_shares(names, odds))
        # Its probes of an arm that is or may be down are kept. Other rivals are probed by context.
        floors = np.where(levels.down, weights, np.minimum(weights, _MOST_FLOOR + levels.variances))
        floors = np.maximum(floors, wanted)
        means = levels.means + self._lifts
        gaps = means[places].max() - means[places]
        odds = floors[places] + np.exp(-(gaps**2) / levels.doubts[places])
        tolls = np.array([loads[name][1] for name in effects.arms]) / frame.width
        tables = self._publisher.model(levels._replace(means=levels.means - tolls), floors, places)
        # Traffic has to go somewhere, however little the arms can bear together.
        room = min(1.0, sum(loads[name][0] for name in names) / _ROOM)
        tables.unit = tables.unit and tables.unit * frame.width
        return Split(
            _shares(names, odds),
            dict(zip(effects.arms, map(self._reward_at, means.tolist()), strict=True)),
            tables.model,
            effects.sample.contexts,
            tables,
            {
                name: structs.replace(plain.standings[name], score=frame.at(float(means[place])))
                for name, place in zip(names, places, strict=True)
            },
            plain.newcomer,
            plain.load_bound,
            {name: most for name in names if (most := loads[name][0] / room) < 1},
            plain.slopes,
        )

    def jumped(self, arm: str, count: int, total: float) -> bool:
        return self._plain.jumped(arm, count, total)

    def best(self) -> str:
        if not self._effects.matters:
            return self._plain.best()
        return self._effects.arms[int((self._levels().means + self._lifts).argmax())]

    def report(self) -> ArmsReport:
        report, effects = self._plain.report(), self._effects
        if not self._features:
            return report
        arms, frame = dict(report.arms), self._state.frame
        for name, lift in zip(effects.arms, (self._lifts - self._origins()).tolist(), strict=True):
            if (current := arms[name].current) is not None:
                current = self._reward_at((current - frame.low) / frame.width + lift)
                arms[name] = structs.replace(arms[name], current=current)
        found = findings.find(effects, self._levels().means, effects.arms.index(self.best()))
        best = [structs.replace(each, lead=frame.width * each.lead) for each in found.best]
        down = [
            structs.replace(each, current=frame.at(each.current), usual=frame.at(each.usual))
            for each in found.down
        ]
        return structs.replace(
            report, arms=arms, context=structs.replace(found, best=best, down=down)
        )

    def snapshot(self) -> bytes:
        levels = self._plain.snapshot()
        if not self._features:
            return levels
        return _MARK + arrays.encode(structs.replace(self._state, levels=levels))

    def describe(self) -> list[str]:
        lines = self._plain.describe()
        if self._features:
            lines.append(
                "Once a feature makes a difference, each decision also carries a model, from which "
                "clients find the weights for a request's context."
            )
        return lines

    @cached_property
    def _publisher(self) -> Publisher:
        return Publisher(self._effects, self._lifts, self._state.traffic)

    @cached_property
    def _lifts(self) -> Floats:
        return self._effects.lifts()

    @cached_property
    def _survey(self) -> Survey:
        return survey(self._effects, self._levels())

    def _levels(self) -> Levels:
        outlook, of_gaps = self._plain.outlook(), self._plain.doubts()
        means, variances, down = zip(*(outlook[name] for name in self._effects.arms), strict=True)
        doubts = np.array([of_gaps[name] for name in self._effects.arms])
        low, width = self._state.frame.low, self._state.frame.width
        return Levels(
            (np.array(means) - low) / width - self._origins(),
            np.maximum(np.array(variances) / width**2, 1e-12),
            np.array(down),
            doubts / width**2 + 1e-12,
        )

    def _reward_at(self, level: float) -> float:
        return min(1.0, max(0.0, level)) if self._space.bounded else self._state.frame.at(level)

    def _move(self, changes: Mapping[str, float]) -> None:
        self._plain.move({arm: self._state.frame.width * each for arm, each in changes.items()})

    def _start_over(self, frame: Frame) -> None:
        """The levels stay, and the effects are learned again in this frame."""
        state = self._state
        state.frame, state.played, state.origins = frame, {}, {}
        state.effects = self._effects = FeatureEffects()
        self._effects.fit_space(self._space)
        self._forget_cached()

    def _forget_cached(self) -> None:
        for name in "_publisher", "_lifts", "_survey":
            self.__dict__.pop(name, None)

    def _origins(self) -> Floats:
        return np.array([self._state.origins.get(name, 0.0) for name in self._effects.arms])

    def _batch(self, trials: Sequence[Trials]) -> Batch:
        return Batch(self._state.frame.inward(trials), self._effects.arms, self._effects.bins)

    def _learn(self, whole: Batch | None = None) -> None:
        """Teach the effects the waiting trials. `whole` is a batch of them, if one is at hand."""
        state, levels = self._state, self._levels()
        live = [each for each in state.waiting if each.age is not None and each.age < _LIVE_STEPS]
        if len(live) < len(state.waiting):
            old = [each for each in state.waiting if each.age is None or each.age >= _LIVE_STEPS]
            unknown, whole = levels._replace(variances=np.ones(len(levels.means))), None
            state.effects.learn(self._batch(old), unknown, live=False)
        if live:
            state.effects.learn(whole or self._batch(live), levels, live=True)
        state.waiting, state.waited, state.traffic = [], 0.0, state.trials / (state.steps + 1)
        self._forget_cached()

    def _follow(self, batch: Batch) -> None:
        """Teach the levels what the context does not explain."""
        effects = self._effects
        if not effects.matters:
            self._state.played, self._state.origins = {}, {}
            self._plain.follow(self._state.frame.outward(_without_context(batch)))
            return
        usual = batch.of_own_arm(effects.usual(batch.columns))
        is_up = batch.of_own_arm(effects.drops(batch.columns)) == 0
        counts = batch.by_arm(batch.counts * is_up)
        sums = batch.by_arm(batch.counts * is_up * usual)
        for name, count, total in zip(effects.arms, counts.tolist(), sums.tolist(), strict=True):
            before = self._state.played.get(name, 0.0)
            self._state.played[name] = (total + _BATCH_TRIALS * before) / (count + _BATCH_TRIALS)
        pooled = batch.pooled(usual - self._origins()[batch.arms], is_up)
        self._plain.follow(self._state.frame.outward(pooled))


def _shares(names: Sequence[str], odds: Floats) -> dict[str, float]:
    return dict(zip(names, (odds / odds.sum()).tolist(), strict=True))


def _without_context(batch: Batch) -> Sequence[Trials]:
    if len(batch.trials) < _BATCH_TRIALS:
        return batch.trials
    return batch.pooled(np.zeros(len(batch.trials)), batch.counts >= 0)
