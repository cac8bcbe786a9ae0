"""How much of a step's result has come by each age, and so what the whole is likely to be."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from stream_agent.engine.steps import Young
from stream_agent.stats.arrays import Floats

AGES = 24
"""A window is cut into so many ages."""
_LEAST_SHARE = 0.2


def projections(steps: Sequence[tuple[Young, int]]) -> list[tuple[float, float] | None]:
    """For each step and the ages that it has completed: its likely mean, and the share known.

    None where too little has come. This is the actuaries' chain ladder. It takes the growth from
    one age to the next only from steps that have had both, so their settings need not earn alike.
    """
    amounts = np.zeros((len(steps), AGES))
    for row, (young, ages) in zip(amounts, steps, strict=True):
        for age, amount in young.amounts.items():
            if age < ages:
                row[age] = amount
    shares = _shares(np.abs(amounts), np.array([ages for _, ages in steps]))
    return [
        (total / share / young.count, share) if young.count and share >= _LEAST_SHARE else None
        for (young, _), total, share in zip(
            steps, amounts.sum(axis=1).tolist(), shares.tolist(), strict=True
        )
    ]


def _shares(sizes: Floats, ages: NDArray[np.int_]) -> Floats:
    shares, so_far = np.zeros(AGES + 1), sizes.cumsum(axis=1)
    if sizes.any():
        # The greatest ages rest on a step or two, whose first order must not pass for all growth.
        shares[AGES], usual = 1, sizes[sizes > 0].mean()
        for age in range(AGES - 1, 0, -1):
            before, after = usual + so_far[ages > age, age - 1 : age + 1].sum(axis=0)
            shares[age] = shares[age + 1] * before / after
    return shares[np.minimum(ages, AGES)]
