"""Follows each arm's recent mean, and gives a rival traffic by its chance of being better."""

import math
from collections.abc import Mapping, Sequence, Set

from msgspec import Struct, field, msgpack, structs

from stream_agent.policies.base import ArmsReport, NoOptions
from stream_agent.policies.evidence import LongRun
from stream_agent.policies.spaces import Arms
from stream_agent.policies.weights import Split, SplitPolicy, Trials

_HALF_LIFE = 30
_JUMP = 4.0


class _Recent(Struct, array_like=True):
    count: float = 0.0
    total: float = 0.0

    @property
    def mean(self) -> float:
        return min(0.9999, max(0.0001, (self.total + 0.5) / (self.count + 1)))

    def variance(self, count: float) -> float:
        return self.mean * (1 - self.mean) / (count + 1)


class _State(Struct, array_like=True):
    recent: dict[str, _Recent] = {}
    long_run: LongRun = field(default_factory=LongRun)
    trials: int = 0


class TrafficSplit(SplitPolicy[NoOptions]):
    """Earns the most now, and gives the long-run verdict. It uses no seed."""

    def __init__(self, space: Arms, options: NoOptions, seed: int, state: bytes | None) -> None:
        self._names = space.names
        self._state = _State() if state is None else msgpack.decode(state, type=_State)
        old = self._state.recent
        self._state.recent = {name: old.get(name, _Recent()) for name in sorted(space.names)}
        self._state.long_run.keep(space.names)

    def observe(self, trials: Sequence[Trials]) -> None:
        self.record(trials)
        self.follow(trials)

    def record(self, trials: Sequence[Trials], lifts: Mapping[str, float] | None = None) -> None:
        """Teach only the long-run means. `lifts` are added to the forecasts for these trials."""
        lifts = lifts or {}
        expected = {name: now + lifts.get(name, 0.0) for name, now in self._expected().items()}
        self._state.long_run.add(trials, expected)

    def outlook(self) -> dict[str, tuple[float, float, bool]]:
        """For each arm: its mean reward now, the variance of that, and whether it is down."""
        arms = self._state.recent.items()
        return {name: (each.mean, each.variance(each.count), False) for name, each in arms}

    def follow(self, trials: Sequence[Trials]) -> None:
        """Teach only the forecasts. A mean reward may lie a little outside [0, 1]."""
        for each in trials:
            recent = self._state.recent[each.arm]
            self._state.trials += each.count
            if each.age is None:
                continue
            if self.jumped(each.arm, each.count, each.total):
                recent.count = recent.total = 0.0
            recent.count += each.count
            recent.total += each.total

    def advance(self, elapsed: float) -> None:
        self._state.long_run.end_step()
        kept = 0.5 ** (elapsed / _HALF_LIFE)
        for recent in self._state.recent.values():
            recent.count *= kept
            recent.total *= kept

    def split(self, eligible: Set[str] | None = None) -> Split:
        arms = {n: r for n, r in self._state.recent.items() if eligible is None or n in eligible}
        leader = max(arms.values(), key=lambda recent: recent.mean)
        floor = max(0.005, 1 / math.sqrt(1 + self._state.trials)) / len(arms)
        odds = {}
        for name, recent in arms.items():
            doubt = recent.variance(recent.count) + leader.variance(leader.count)
            odds[name] = floor + math.exp(-((leader.mean - recent.mean) ** 2) / doubt)
        whole = sum(odds.values())
        return Split({name: each / whole for name, each in odds.items()}, self._expected())

    def jumped(self, arm: str, count: int, total: float) -> bool:
        recent = self._state.recent[arm]
        if count < 5:
            return False
        doubt = recent.variance(count) + recent.variance(recent.count)
        return abs(total / count - recent.mean) > _JUMP * math.sqrt(doubt) + 2 / count

    def best(self) -> str:
        expected = self._expected()
        return max(expected, key=expected.__getitem__)

    def report(self) -> ArmsReport:
        long_run, arms = self._state.long_run, {}
        for name in self._names:
            estimate, now = long_run.estimate(name), self._state.recent[name].mean
            current = now if estimate.pulls else None
            arms[name] = structs.replace(estimate, current=current, down=now < estimate.low / 2)
        return ArmsReport(arms=arms, winner=long_run.winner(self._names))

    def snapshot(self) -> bytes:
        return msgpack.encode(self._state)

    def _expected(self) -> dict[str, float]:
        return {name: recent.mean for name, recent in self._state.recent.items()}
