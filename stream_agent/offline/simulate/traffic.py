"""The trials of one step: how they fall among the arms, and how they come out."""

import math
from collections.abc import Callable, Sequence

import numpy as np

from stream_agent.errors import UserError
from stream_agent.offline.simulate.scenarios.base import Environment, HasRates
from stream_agent.policies.spaces import Arm, Arms


def draws_trials(world: Environment, trials: int) -> bool:
    """Whether each trial succeeds or fails by itself. If not, it earns the step's reward."""
    return trials > 1 and isinstance(world, HasRates) and world.reward_range == (0, 1)


class Traffic:
    """`lost` counts the trials that had no reward."""

    def __init__(self, world: Environment, trials: int, seed: int) -> None:
        if trials > 1 and not isinstance(world.space, Arms):
            raise UserError("--trials needs named arms, and this scenario has numeric parameters")
        self.trials, self.lost = trials, 0
        self._worth = step_worth(world, trials)
        self._draws = draws_trials(world, trials)
        self._rng = np.random.default_rng([seed, trials])

    def divide(self, shares: Sequence[float]) -> list[int]:
        counts: list[int] = self._rng.multinomial(self.trials, shares).tolist()
        return counts

    def results(self, index: int, arm: Arm, count: int) -> tuple[float, float, float]:
        """What a trial of that arm is worth, and these trials' mean reward and mean square."""
        worth = self._worth(index, arm)
        if math.isnan(worth):
            self.lost += count
        elif self._draws:
            mean = self._rng.binomial(count, min(1.0, max(0.0, worth))) / count
            return worth, mean, mean
        return worth, worth, worth * worth


def step_worth(world: Environment, trials: int) -> Callable[[int, Arm], float]:
    """What an arm pays at a step: its one reward, or its rate where there are many trials."""
    return world.rate if trials > 1 and isinstance(world, HasRates) else world.pull
