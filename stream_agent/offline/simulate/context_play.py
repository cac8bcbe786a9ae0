"""Plays a table whose rows are requests, as servers would: a draw a row, from the last decision."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from stream_agent.policies.spaces import Context
from stream_agent.policies.weights import SplitPolicy, Trials
from stream_agent.protocol.draw import draw
from stream_agent.protocol.rule import Model


def play_requests(
    policy: SplitPolicy[Any],
    arms: Sequence[str],
    contexts: Sequence[Context],
    rewards: NDArray[np.float64],
    *,
    rows_per_step: int,
    delay: int = 0,
    seed: int = 0,
    progress: Callable[[float], None] = lambda share: None,
) -> NDArray[np.intp]:
    """The column played in each row. Rewards lie in [0, 1], and NaN is a lost one.

    A step's results are learned when it ends, or `delay` steps after that.
    """
    lucks = np.random.default_rng(seed).random(len(contexts)).tolist()
    columns = {arm: column for column, arm in enumerate(arms)}
    picks = np.empty(len(contexts), np.intp)
    unheard: list[list[Trials]] = []
    for start in range(0, len(contexts), rows_per_step):
        split, trials = policy.split(), []
        model = Model(split.model) if split.model else None
        for row, cells in enumerate(rewards[start : start + rows_per_step].tolist(), start):
            context = contexts[row]
            chances = model.probabilities(context) if model and context else split.weights
            arm, chance = draw(chances, lucks[row]) or (arms[0], 1.0)
            picks[row] = column = columns[arm]
            if (reward := cells[column]) == reward:
                squared, age = reward * reward, float(delay)
                trials.append(Trials(arm, 1, reward, squared, chance, age, None, context or None))
        unheard.append(trials)
        if len(unheard) > delay:
            policy.observe(unheard.pop(0))
        policy.advance(1.0)
        progress(start / len(contexts))
    return picks
