"""What a world asks of a player, and the embedded agent as one. It uses only the public API."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from stream_agent.embedded import Agent

Floats = NDArray[np.float64]
Ints = NDArray[np.int64]

_EXPERIMENT = "world"
_START = 1_767_571_200
"""The midnight before a Monday, in UTC."""


@dataclass(frozen=True)
class Setup:
    """What a user knows beforehand. `table` has any further keys of the experiment's table."""

    arms: int
    seed: int
    step_seconds: float = 1
    is_binary: bool = True
    table: Mapping[str, Any] = field(default_factory=dict)


class Tallies(NamedTuple):
    """For each arm. A sum without a count adds to trials that were reported earlier."""

    counts: Ints
    sums: Floats
    squares: Floats


class Requests(NamedTuple):
    """So many requests, each of which wants `slots` different arms."""

    size: int
    slots: int = 1
    eligible: Sequence[int] | None = None
    keys: Sequence[int] | None = None
    contexts: Sequence[Mapping[str, Any]] | None = None


class Player(ABC):
    """It plays by tallies, with `weigh` and `tally`, or by requests, with `draw` and `reward`."""

    def __init__(self, setup: Setup) -> None:
        self.setup = setup
        self.now = 0.0
        """In steps. The world moves it."""

    @abstractmethod
    def weigh(self) -> Floats:
        """Each arm's share of the traffic now."""

    def receipt(self, counts: Ints) -> Any:
        """What `tally` needs, however much later, for trials drawn by the last weights."""
        return None

    @abstractmethod
    def tally(self, receipt: Any, tallies: Tallies) -> None: ...

    @abstractmethod
    def draw(self, requests: Requests) -> Ints:
        """A row of arms for each request."""

    @abstractmethod
    def reward(self, rewards: Floats) -> None:
        """A reward for each arm of the last draw, or NaN for one that was not played."""

    def summary(self) -> dict[str, Any] | None:
        """What it claims, if it makes claims."""
        return None

    def finish(self) -> None:  # noqa: B027
        """Raise an error if the run cannot be trusted."""


Maker = Callable[[Setup], Player]


class Embedded(Player):
    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        self.names = [arm_name(arm) for arm in range(setup.arms)]
        self.places = {name: arm for arm, name in enumerate(self.names)}
        table = {"arms": self.names, "seed": setup.seed, **setup.table}
        if setup.step_seconds != 1:
            table.setdefault("step", {"seconds": setup.step_seconds})
        self.agent = Agent(
            {"experiments": {_EXPERIMENT: table}},
            clock=lambda: _START + self.now * setup.step_seconds,
            seed=setup.seed,
        )

    def weigh(self) -> Floats:
        self.decision = self.agent.decision(_EXPERIMENT, self.names[0])
        weights = self.decision.weights or {self.decision.arm: 1.0}
        shares = np.array([weights.get(name, 0.0) for name in self.names])
        self.shares = shares / shares.sum()
        return self.shares

    def receipt(self, counts: Ints) -> Any:
        shares = self.shares.tolist()
        return {
            arm: self.agent.played(_EXPERIMENT, self.names[arm], probability=shares[arm])
            for arm in counts.nonzero()[0].tolist()
        }

    def tally(self, receipt: Any, tallies: Tallies) -> None:
        counts, sums, squares = (each.tolist() for each in tallies)
        for arm, decision in receipt.items():
            if counts[arm] or sums[arm]:
                of_squares = None if self.setup.is_binary else squares[arm]
                self.agent.tally(decision, counts[arm], sums[arm], of_squares)

    def draw(self, requests: Requests) -> Ints:
        size, slots, eligible, keys, contexts = requests
        names = None if eligible is None else [self.names[arm] for arm in eligible]
        default = (names or self.names)[0]
        self.drawn = []
        for key, context in zip(keys or [None] * size, contexts or [None] * size, strict=True):
            about = {"key": key, "eligible": names, "context": context}
            if slots == 1:
                self.drawn.append(self.agent.decision(_EXPERIMENT, default, **about))
            else:
                self.drawn += self.agent.ranked(_EXPERIMENT, slots, default, **about)
        return np.reshape([self.places[each.arm] for each in self.drawn], (size, slots))

    def reward(self, rewards: Floats) -> None:
        for decision, reward in zip(self.drawn, rewards.ravel().tolist(), strict=True):
            if reward == reward:
                self.agent.reward(decision, reward)

    def summary(self) -> dict[str, Any]:
        return self.agent.summary(_EXPERIMENT)

    def finish(self) -> None:
        self.agent.flush()
        health = self.agent.health()
        self.agent.close()
        if health.rewards_rejected or health.rewards_dropped or health.rewards_left_out:
            raise RuntimeError(f"the agent did not take every reward: {health}")


class Tracker(Embedded):
    """The policy `tracker`. One arm takes a whole step, whose mean is its one reward."""

    def __init__(self, setup: Setup) -> None:
        super().__init__(Setup(setup.arms, setup.seed, table={"policy": "tracker"}))

    def receipt(self, counts: Ints) -> Any:
        return self.decision

    def tally(self, receipt: Any, tallies: Tallies) -> None:
        self.agent.reward(receipt, tallies.sums.sum() / tallies.counts.sum())


class Keyless(Embedded):
    """The agent, when it is not told whose request it is."""

    def draw(self, requests: Requests) -> Ints:
        return super().draw(requests._replace(keys=None))


def arm_name(arm: int) -> str:
    return f"arm-{arm}"
