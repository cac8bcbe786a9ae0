"""What every scenario provides."""

from collections.abc import Callable
from typing import Protocol, runtime_checkable

from msgspec import Struct

from stream_agent.policies.spaces import Arm, Space


class Environment(Protocol):
    """One seeded world, good for one run.

    Its randomness is drawn ahead of the choices, so two policies on one seed meet the same luck.
    """

    @property
    def space(self) -> Space: ...

    @property
    def reward_range(self) -> tuple[float, float]:
        """The bounds of every reward. More is better."""

    @property
    def best_arm(self) -> Arm:
        """The arm with the highest long-run mean."""

    def mean(self, arm: Arm) -> float:
        """The arm's long-run mean reward, from which pseudo-regret is counted."""

    def pull(self, index: int, arm: Arm) -> float:
        """The reward for playing `arm`. Called once for each index 0, 1, ... in order."""


@runtime_checkable
class HasRates(Protocol):
    """An environment in which a step may have many trials, of any of its arms."""

    def rate(self, index: int, arm: Arm) -> float:
        """The mean reward of that arm's trials at that step."""


class Scenario(Struct, frozen=True):
    """A family of environments. `build` takes the seed and the number of steps."""

    description: str
    build: Callable[[int, int], Environment]
