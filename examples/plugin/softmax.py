"""Softmax as a plug-in that publishes weights: an arm's share grows with its recent mean."""

import math
from collections.abc import Sequence, Set
from typing import Annotated

from msgspec import Meta, Struct, msgpack

from stream_agent.policies import ArmEstimate, Arms, ArmsReport, Split, SplitPolicy, Trials


class Options(Struct, frozen=True, forbid_unknown_fields=True):
    temperature: Annotated[float, Meta(gt=0)] = 0.1
    half_life: Annotated[float, Meta(gt=0)] = 50.0


class Tally(Struct):
    pulls: int = 0
    total: float = 0.0
    recent_pulls: float = 0.0
    recent_total: float = 0.0

    @property
    def current(self) -> float:
        """An arm that has not been seen lately is expected to be perfect, so that it is tried."""
        return (self.recent_total + 1e-6) / (self.recent_pulls + 1e-6)


class Softmax(SplitPolicy[Options]):
    options_type = Options

    def __init__(self, space: Arms, options: Options, seed: int, state: bytes | None) -> None:
        self.options = options
        known = {} if state is None else msgpack.decode(state, type=dict[str, Tally])
        # The configuration may have gained or lost arms since the snapshot.
        self.arms = {name: known.get(name, Tally()) for name in space.names}

    def observe(self, trials: Sequence[Trials]) -> None:
        for each in trials:
            tally = self.arms[each.arm]
            tally.pulls += each.count
            tally.total += each.total
            tally.recent_pulls += each.count
            tally.recent_total += each.total

    def advance(self, elapsed: float) -> None:
        kept = 0.5 ** (elapsed / self.options.half_life)
        for tally in self.arms.values():
            tally.recent_pulls *= kept
            tally.recent_total *= kept

    def split(self, eligible: Set[str] | None = None) -> Split:
        expected = {name: min(1.0, max(0.0, tally.current)) for name, tally in self.arms.items()}
        # A set's order differs from one process to the next, so never iterate over `eligible`.
        means = {name: mean for name, mean in expected.items() if not eligible or name in eligible}
        top, temperature = max(means.values()), self.options.temperature
        odds = {name: math.exp((mean - top) / temperature) for name, mean in means.items()}
        whole = sum(odds.values())
        return Split({name: each / whole for name, each in odds.items()}, expected)

    def best(self) -> str:
        return max(self.arms, key=lambda name: self.arms[name].current)

    def report(self) -> ArmsReport:
        arms = {
            name: ArmEstimate(
                pulls=each.pulls, mean=each.total / each.pulls if each.pulls else None
            )
            for name, each in self.arms.items()
        }
        return ArmsReport(arms=arms)

    def snapshot(self) -> bytes:
        return msgpack.encode(self.arms)
