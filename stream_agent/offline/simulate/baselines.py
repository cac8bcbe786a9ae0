"""The plain policies that ours are compared with. They take rewards to be independent.

On parameters they treat the points of a grid as unrelated arms.
"""

import math
from abc import abstractmethod
from collections.abc import Set
from itertools import product
from typing import Any

import numpy as np
from msgspec import Struct, json
from numpy.typing import NDArray

from stream_agent.policies.base import ArmEstimate, ArmsReport, Choice, NoOptions, Policy
from stream_agent.policies.spaces import Arm, Arms, Space

GRID_POINTS = 20


def grid(space: Space) -> list[Arm]:
    """The named arms, or the centres of about `GRID_POINTS` equal cells."""
    if isinstance(space, Arms):
        return list(space.names)
    dimensions = len(space.parameters)
    side = round(GRID_POINTS ** (1 / dimensions))
    centres = [(cell + 0.5) / side for cell in range(side)]
    settings = [space.at(point) for point in product(centres, repeat=dimensions)]
    # Neighbouring centres can round to one step.
    return list({str(setting): setting for setting in settings}.values())


class _BaselineState(Struct):
    rng: dict[str, Any]
    columns: dict[str, list[float]]


class Baseline(Policy[Any, Any]):
    """Plays the arm with the highest score. A choice's `probability` is not worked out."""

    space_type = Arms

    def __init__(self, space: Space, options: NoOptions, seed: int, state: bytes | None) -> None:
        self.arms = grid(space)
        self.rng = np.random.default_rng(seed)
        self._table = np.zeros((4, len(self.arms)))
        self.issued, self.pulls, self.means, self.squares = self._table
        if state is not None:
            saved = json.decode(state, type=_BaselineState)
            self.rng.bit_generator.state = saved.rng
            for index, arm in enumerate(self.arms):
                self._table[:, index] = saved.columns.get(str(arm), 0.0)
        self._index = {str(arm): index for index, arm in enumerate(self.arms)}

    @abstractmethod
    def scores(self) -> NDArray[np.float64]:
        """A number for each arm."""

    def choose(self, eligible: Set[str] | None = None) -> Choice:
        scores = self.scores()
        if eligible is not None:
            scores = np.where([arm in eligible for arm in self.arms], scores, -np.inf)
        index = scores.argmax()
        self.issued[index] += 1
        return Choice(self.arms[index], "explore")

    def learn(self, choice: Choice, reward: float) -> None:
        index = self._index[str(choice.arm)]
        self.pulls[index] += 1
        surprise = reward - self.means[index]
        self.means[index] += surprise / self.pulls[index]
        self.squares[index] += surprise * (reward - self.means[index])

    def abandon(self, choice: Choice) -> None:
        """The pull stays in `issued`, or an arm that loses its rewards would be tried for ever."""

    def best(self) -> Arm:
        return self.arms[self.means.argmax()]

    def report(self) -> ArmsReport:
        columns = zip(self._index, self.pulls.tolist(), self.means.tolist(), strict=True)
        return ArmsReport(
            arms={
                name: ArmEstimate(pulls=int(pulls), mean=mean if pulls else None)
                for name, pulls, mean in columns
            }
        )

    def snapshot(self) -> bytes:
        columns = dict(zip(self._index, self._table.T.tolist(), strict=True))
        return json.encode(_BaselineState(dict(self.rng.bit_generator.state), columns))


class Uniform(Baseline):
    """An even split at random, as in an A/B test."""

    def scores(self) -> NDArray[np.float64]:
        return self.rng.random(len(self.arms))


class Ucb1(Baseline):
    """Auer, Cesa-Bianchi and Fischer (2002): the highest mean + √(2·ln t / n).

    n includes the pulls still open, so that delay does not pile them on one arm.
    """

    def scores(self) -> NDArray[np.float64]:
        if not self.issued.all():
            return -self.issued
        bounds: NDArray[np.float64] = np.sqrt(2 * math.log(self.issued.sum()) / self.issued)
        return self.means + bounds


class Thompson(Baseline):
    """Thompson sampling with a normal posterior and each arm's own measured variance.

    On rewards of 0 and 1 that is close to the usual Beta posterior. On rewards that fill little of
    their range, a Beta posterior would explore far too long and be too easy to beat.
    """

    def scores(self) -> NDArray[np.float64]:
        # The prior is worth one reward, of mean ½ and variance ¼.
        weight = self.pulls + 1
        noise = np.sqrt(self.squares + 0.25) * self.rng.standard_normal(len(self.arms))
        draws: NDArray[np.float64] = (self.means * self.pulls + 0.5 + noise) / weight
        return draws


class BestFixedOptions(Struct, frozen=True, forbid_unknown_fields=True):
    """The arm to play."""

    arm: Arm


class BestFixed(Baseline):
    """One arm throughout. Given the best, it is what perfect foresight of the means would earn."""

    options_type = BestFixedOptions

    def __init__(
        self, space: Space, options: BestFixedOptions, seed: int, state: bytes | None
    ) -> None:
        super().__init__(Arms((str(options.arm),)), NoOptions(), seed, state)
        self.arms = [options.arm]

    def scores(self) -> NDArray[np.float64]:
        return self.means


BASELINES: dict[str, type[Baseline]] = {
    "thompson": Thompson,
    "ucb1": Ucb1,
    "uniform": Uniform,
    "best-fixed": BestFixed,
}
