"""What every scenario provides."""

from collections.abc import Callable, Iterable, Sequence
from typing import Protocol, TypeAlias

import numpy as np
from msgspec import Struct
from numpy.typing import NDArray

from stream_agent.engine.spec import RewardSpec
from stream_agent.offline.findings import direction
from stream_agent.offline.read.table import Table
from stream_agent.policies.spaces import Arm, Arms, Context, Space

Series: TypeAlias = NDArray[np.float64]


class Environment(Protocol):
    """One seeded world, good for one run.

    Its randomness is drawn ahead of the choices, so two policies on one seed meet the same luck.
    """

    @property
    def space(self) -> Space: ...

    @property
    def reward_range(self) -> tuple[float, float]:
        """The bounds of every reward."""

    @property
    def best_arm(self) -> Arm:
        """The arm with the highest long-run mean."""

    def mean(self, arm: Arm) -> float:
        """The arm's long-run mean reward, from which pseudo-regret is counted."""

    def pull(self, index: int, arm: Arm) -> float:
        """The reward for playing `arm`. Called once for each index 0, 1, ... in order."""


class ArmsWorld:
    """Named arms whose rewards are all known in advance, with a series for each arm.

    A rate is the mean reward of an arm's trials in a row, where that has many.
    """

    reward_range = (0.0, 1.0)
    contexts: Sequence[Context] = ()

    def __init__(
        self,
        space: Arms,
        rewards: Iterable[Series],
        rates: Iterable[Series],
        means: Iterable[float],
    ) -> None:
        self.space = space
        self._rewards = dict(zip(space.names, rewards, strict=True))
        self._rates = dict(zip(space.names, rates, strict=True))
        self._means = dict(zip(space.names, map(float, means), strict=True))
        self.best_arm = max(space.names, key=self.mean)

    @staticmethod
    def of_table(table: Table, reward: RewardSpec) -> "ArmsWorld":
        """Unlike a scenario's rewards, a table's may be costs, or nan."""
        space, columns = Arms(table.arms, tuple(sorted(table.features.items()))), table.rewards.T
        world = ArmsWorld(space, columns, columns, map(np.nanmean, columns))
        world.reward_range, world.contexts = (reward.min, reward.max), table.contexts
        world.best_arm = max(table.arms, key=lambda arm: direction(reward) * world.mean(arm))
        return world

    def mean(self, arm: Arm) -> float:
        return self._means[str(arm)]

    def pull(self, index: int, arm: Arm) -> float:
        return self._rewards[str(arm)].item(index)

    def rate(self, index: int, arm: Arm) -> float:
        return self._rates[str(arm)].item(index)

    def series(self, arm: str, trials: int = 1) -> Series:
        """What a trial of the arm is worth in each row."""
        return (self._rates if trials > 1 else self._rewards)[arm]

    def flips_coins(self, trials: int) -> bool:
        """Whether each trial succeeds or fails by itself. If not, it earns its row's rate."""
        return trials > 1 and self.reward_range == (0, 1)


class Scenario(Struct, frozen=True):
    """A family of environments. `build` takes the seed and the number of steps."""

    description: str
    build: Callable[[int, int], Environment]
