"""What an offline command found, in the forms that the terminal, JSON and a report need."""

import math
from collections.abc import Sequence
from typing import Any

from msgspec import Struct
from numpy.typing import NDArray

from stream_agent.engine.spec import RewardSpec
from stream_agent.stats.arrays import Floats
from stream_agent.stats.intervals import Interval


class Part(Struct, frozen=True):
    """A table, whose first row is the header, and the paragraphs under it. Either may be empty."""

    table: list[list[str]]
    notes: list[str]


class Findings(Struct, frozen=True, kw_only=True):
    """`table` and `notes` are the main part, between those of `preamble` and `sequel`."""

    title: str
    answer: str = ""
    """What to do, in one sentence."""
    setup: list[str]
    preamble: list[Part] = []
    table: list[list[str]]
    notes: list[str]
    sequel: list[Part] = []
    configuration: str = ""
    """TOML that puts the advice into effect."""
    figures: dict[str, Any]
    """What `--json` prints."""

    @property
    def parts(self) -> list[Part]:
        return [*self.preamble, Part(self.table, self.notes), *self.sequel]


class Review(Findings, frozen=True, kw_only=True):
    """Of a log or a live experiment. Tables have a row for each stretch, and a column an arm."""

    arms: Sequence[str]
    means: dict[str, Interval | None]
    policies: dict[str, Interval | None] = {}
    edges: NDArray[Any]
    """Of the stretches: dates, or what `axis` names."""
    axis: str = "time (UTC)"
    counts: Floats
    totals: Floats
    shadow: Floats | None = None
    """The requests that split would have given each arm."""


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
