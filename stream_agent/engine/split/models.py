"""The models of recent split steps, which give a reward its probability and the gain its shares.

They are too large to store with every step, so they are kept in memory only. After a restart, the
rewards of the steps before it are treated as if those steps had published weights alone.
"""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence

import numpy as np
from numpy.typing import ArrayLike

from stream_agent.engine.split.results import Cell, Traffic
from stream_agent.engine.split.steering import Published
from stream_agent.policies.split.chances import LEAST_PROBABILITY
from stream_agent.policies.split.context.arrays import Floats, Ints, numbered, pools
from stream_agent.policies.split.context.bulk import Scores, Tables

_MOST_STEPS = 16
_GRADES = 8
"""Cells are pooled if their probabilities agree to one part in this many."""


class _Models:
    """`proposed` is what a full rollout with no pin would have played."""

    def __init__(
        self, proposed: Published, played: Published | None, weights: Mapping[str, float]
    ) -> None:
        self.proposed, self.weights = Tables(proposed), weights
        self.played = self.proposed if played is proposed else Tables(played) if played else None


class RecentModels:
    def __init__(self) -> None:
        self._by_step: dict[int, _Models | None] = {}

    def add(
        self,
        step: int,
        proposed: Published | None,
        played: Published | None,
        weights: Mapping[str, float],
    ) -> None:
        if proposed or self._by_step:
            self._by_step[step] = _Models(proposed, played, weights) if proposed else None
        if len(self._by_step) > _MOST_STEPS:
            del self._by_step[next(iter(self._by_step))]

    def was_played(self, step: int) -> bool:
        """Whether requests with a context drew from a model in this step."""
        models = self._by_step.get(step)
        return models is not None and models.played is not None

    def sort(self, cells: list[Cell]) -> tuple[list[Cell], dict[int, list[Cell]]]:
        """The cells on which no model bears, and the others by their step."""
        if not any(self._by_step.values()):
            return cells, {}
        plain, by_step = [], defaultdict(list)
        steps = {step: self._of(step) for step in {cell.step for cell in cells}}
        for cell in cells:
            if cell.context and steps[cell.step]:
                by_step[cell.step].append(cell)
            else:
                plain.append(cell)
        return plain, by_step

    def fill_in(self, step: int, cells: Sequence[Cell], traffic: Traffic) -> None:
        """Give cells that have no probability the model's, if the traffic follows the model."""
        models = self._by_step.get(step)
        cells = [cell for cell in cells if cell.probability is None]
        if not (cells and models and models.played):
            return
        chances = _own(models.played, cells, _probabilities(models.played, cells))
        # A consumer that ignores the model plays the weights, or has a router of its own.
        even = 1 / len(models.weights)
        others = np.array([(models.weights.get(cell.arm, 0.0) + even) / 2 for cell in cells])
        counts = np.array([cell.count for cell in cells], np.float64)
        lead = counts.dot(np.log(np.maximum(chances, 1e-4) / others))
        if traffic.follows_models(float(lead), float(counts.sum())):
            for cell, chance in zip(cells, chances.tolist(), strict=True):
                cell.probability = chance or None

    def pooled(self, step: int, cells: Sequence[Cell]) -> Iterator[tuple[Cell, dict[str, float]]]:
        """Cells that the gain would weigh alike as one, each with the policy's shares for it."""
        models = self._of(step)
        assert models is not None
        proposed = _probabilities(models.proposed, cells)
        chances = np.maximum([cell.probability or 1.0 for cell in cells], LEAST_PROBABILITY)
        own = _own(models.proposed, cells, proposed)
        kinds = numbered([(cell.arm, cell.eligible, not cell.probability) for cell in cells])
        firsts, pool = pools(kinds, _GRADES * np.log(chances), _GRADES * own)
        counts = np.array([cell.count for cell in cells], np.float64)
        totals, squares = [cell.total for cell in cells], [cell.squares for cell in cells]
        weights = np.maximum(counts, 1e-9)
        sums: list[ArrayLike] = [
            counts,
            totals,
            squares,
            weights,
            weights / chances,
            *(weights * proposed),
        ]
        table = np.array([np.bincount(pool, each) for each in sums]).T.tolist()
        for first, (count, total, square, weight, inverse, *shares) in zip(
            firsts, table, strict=True
        ):
            cell = cells[first]
            chance = cell.probability and weight / inverse
            yield (
                Cell(step, cell.arm, chance, cell.eligible, None, round(count), total, square),
                {
                    arm: each / weight
                    for arm, each in zip(models.proposed.model["arms"], shares, strict=True)
                },
            )

    def _of(self, step: int) -> _Models | None:
        """What is forgotten of a step is taken from the oldest that is not."""
        oldest = next(iter(self._by_step))
        is_forgotten = step < oldest and len(self._by_step) == _MOST_STEPS
        return self._by_step.get(oldest if is_forgotten else step)


def _probabilities(tables: Tables, cells: Sequence[Cell]) -> Floats:
    """A row for each of the model's arms, and a column for each cell."""
    arms, strata = tables.model["arms"], [cell.eligible for cell in cells]
    masks = [[not some or arm in some for arm in arms] for some in dict.fromkeys(strata)]
    eligible = np.array(masks, np.float64)[numbered(strata)].T
    return Scores(tables, [cell.context or {} for cell in cells]).probabilities(eligible)


def _own(tables: Tables, cells: Sequence[Cell], probabilities: Floats) -> Floats:
    """Each cell's probability of the arm that it played, which is 0 if that was paused."""
    places = {arm: place for place, arm in enumerate(tables.model["arms"])}
    rows: Ints = np.array([places.get(cell.arm, -1) for cell in cells])
    return np.where(rows < 0, 0.0, probabilities[rows, np.arange(len(cells))])
