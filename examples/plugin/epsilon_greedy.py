"""ε-greedy as a plug-in: the best arm so far, or now and then one at random."""

from collections.abc import Iterable, Set
from typing import Annotated

from msgspec import Meta, Struct, msgpack

from stream_agent.policies.base import ArmEstimate, ArmsReport, Choice, Policy
from stream_agent.policies.rng import Rng
from stream_agent.policies.spaces import Arms


class Options(Struct, frozen=True, forbid_unknown_fields=True):
    epsilon: Annotated[float, Meta(ge=0, le=1)] = 0.1


class Tally(Struct):
    pulls: int = 0
    mean: float = 0.0


class State(Struct):
    rng: Rng
    arms: dict[str, Tally] = {}


class EpsilonGreedy(Policy[Arms, Options]):
    space_type = Arms
    options_type = Options

    def __init__(self, space: Arms, options: Options, seed: int, state: bytes | None) -> None:
        self.options = options
        self.state = State(Rng(seed)) if state is None else msgpack.decode(state, type=State)
        # The configuration may have gained or lost arms since the snapshot.
        self.state.arms = {name: self.state.arms.get(name, Tally()) for name in space.names}

    def choose(self, eligible: Set[str] | None = None) -> Choice:
        arms, rng = self.state.arms, self.state.rng
        # A set's order differs from one process to the next, so never iterate over `eligible`.
        names = [name for name in arms if eligible is None or name in eligible]
        epsilon = self.options.epsilon if all(arms[name].pulls for name in names) else 1.0
        leader = self.best_of(names)
        explore = rng.uniform() < epsilon
        name = names[int(rng.uniform() * len(names))] if explore else leader
        probability = epsilon / len(names) + (1 - epsilon) * (name == leader)
        return Choice(name, "explore" if explore else "exploit", min(1.0, probability))

    def learn(self, choice: Choice, reward: float) -> None:
        tally = self.state.arms[str(choice.arm)]
        tally.pulls += 1
        tally.mean += (reward - tally.mean) / tally.pulls

    def abandon(self, choice: Choice) -> None:
        """Nothing is kept for an open choice."""

    def best(self) -> str:
        return self.best_of(self.state.arms)

    def best_of(self, names: Iterable[str]) -> str:
        return max(names, key=lambda name: self.state.arms[name].mean)

    def report(self) -> ArmsReport:
        return ArmsReport(
            arms={
                name: ArmEstimate(pulls=tally.pulls, mean=tally.mean if tally.pulls else None)
                for name, tally in self.state.arms.items()
            }
        )

    def snapshot(self) -> bytes:
        return msgpack.encode(self.state)
