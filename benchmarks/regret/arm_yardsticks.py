"""Two yardsticks for named arms, which read the drawn rewards directly and so are fast."""

from collections import deque
from collections.abc import Iterable

import numpy as np

from stream_agent.offline.simulate.scenarios.arms import DrawnArms
from stream_agent.offline.simulate.scenarios.base import Series


def _gaps(world: DrawnArms) -> Series:
    return np.array([world.mean(world.best_arm) - world.mean(arm) for arm in world.space.names])


def _rewards(world: DrawnArms) -> Series:
    return np.array([world.series(arm) for arm in world.space.names])


def thompson_regrets(worlds: Iterable[DrawnArms], delay: int) -> list[float]:
    """Beta Thompson sampling, the same algorithm as river's, on all worlds at once.

    Regret varies so much between seeds that a ratio needs more of them than river can play.
    """
    rng = np.random.default_rng(0)
    gaps, tosses = [], []
    for world in worlds:
        rewards = _rewards(world)
        gaps.append(_gaps(world))
        tosses.append(rng.random(rewards.shape) < rewards)
    successes = np.stack(tosses).view(np.uint8)
    runs, arms, steps = successes.shape
    each = np.arange(runs)
    counts = np.ones((2, runs, arms))
    pending = deque()
    for step in range(steps):
        chosen = rng.beta(counts[1], counts[0]).argmax(1)
        pending.append((successes[each, chosen, step], each, chosen))
        if step >= delay:
            counts[pending.popleft()] += 1
    for open_choices in pending:
        counts[open_choices] += 1
    return ((counts.sum(0) - 2) * gaps).sum(1).tolist()


def all_seeing_regret(world: DrawnArms) -> float:
    """Follow the best average so far, shown every arm's reward at every step for free."""
    leaders = _rewards(world).cumsum(1).argmax(0)
    return float(_gaps(world)[leaders].sum())
