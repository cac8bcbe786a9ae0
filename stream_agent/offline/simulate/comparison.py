"""The result of `simulate` or `replay`."""

import math
from collections.abc import Callable, Sequence

from msgspec import field

from stream_agent.engine.spec import RewardSpec
from stream_agent.offline.findings import Findings
from stream_agent.offline.simulate.runner import Run, Series
from stream_agent.offline.simulate.scenarios.base import Environment


class Comparison(Findings, frozen=True, kw_only=True):
    """Several policies in one world. Where there are several seeds, `runs` are the first one's."""

    reward: RewardSpec
    world: Callable[[], Environment]
    """Makes the world of `runs` afresh."""
    runs: list[Run]
    regret: dict[str, Series] = field(default_factory=dict)
    """By policy: pseudo-regret so far, with a row a seed and a column a checkpoint."""
    gain: dict[str, Series]
    """Likewise, how much better than the best fixed arm it has really done."""
    true_gains: dict[str, Series] = field(default_factory=dict)
    """For each of `runs` that publishes weights: its mean lead over an even split so far."""


def direction(reward: RewardSpec) -> int:
    """1 if more is better, else -1."""
    return 1 if reward.goal == "maximize" else -1


def number_format(scale: float) -> str:
    """A format that shows four digits of a number the size of `scale`.

    >>> [format(value, number_format(value)) for value in (0.79552, 212.34, 45678.9)]
    ['0.7955', '212.3', '45,679']
    """
    decimals = 3 - math.floor(math.log10(abs(scale) or 0.1))
    return f",.{max(0, decimals)}f" if -12 < decimals < 12 else ".4g"


def listed(names: Sequence[str], most: int = 12) -> str:
    """The first few, and how many more there are.

    >>> listed(["a", "b", "c"], most=2)
    'a, b and 1 more'
    """
    more = len(names) - most
    return ", ".join(names[:most]) + (f" and {more:,} more" if more > 0 else "")
