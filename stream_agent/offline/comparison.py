"""The result of `simulate` or `replay`, in the forms that the terminal, JSON and a report need."""

import math
from collections.abc import Callable
from typing import Any

from msgspec import Struct

from stream_agent.engine.spec import RewardSpec
from stream_agent.offline.runner import Run, Series
from stream_agent.offline.scenarios.base import Environment


class Comparison(Struct, frozen=True, kw_only=True):
    """Several policies in one world. Where there are several seeds, `runs` are the first one's."""

    title: str
    setup: list[str]
    table: list[list[str]]
    """The first row is the header."""
    notes: list[str]
    configuration: str = ""
    """TOML that puts the advice into effect."""
    figures: dict[str, Any]
    """What `--json` prints."""

    reward: RewardSpec
    world: Callable[[], Environment]
    """Makes the world of `runs` afresh."""
    runs: list[Run]
    regret: dict[str, Series] = {}
    """By policy: pseudo-regret so far, with a row a seed and a column a checkpoint."""
    gain: dict[str, Series]
    """Likewise, how much better than the best fixed arm it has really done."""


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
