"""A few dozen readings of the arms' counts, spread over the whole run, for a report's plots."""

from collections.abc import Mapping
from typing import TypeAlias

Reading: TypeAlias = tuple[int, dict[str, tuple[int, float]]]
"""A time, and each arm's rewards until then: their number, and their sum in the user's units."""

_MOST_READINGS, _MOST_CELLS = 64, 2048
_SHORTEST_MILLIS = 1000


def is_due(timeline: list[Reading], now: int) -> bool:
    gap = max(_SHORTEST_MILLIS, (now - timeline[0][0]) // _most(timeline)) if timeline else 0
    return not timeline or now - timeline[-1][0] >= gap


def add(timeline: list[Reading], now: int, counts: Mapping[str, tuple[int, float]]) -> None:
    """To make room, it drops the readings whose neighbours are closest."""
    timeline.append((now, dict(counts)))
    while len(timeline) > _most(timeline):
        inner = range(1, len(timeline) - 1)
        del timeline[min(inner, key=lambda at: timeline[at + 1][0] - timeline[at - 1][0])]


def _most(timeline: list[Reading]) -> int:
    return max(4, min(_MOST_READINGS, _MOST_CELLS // (len(timeline[-1][1]) or 1)))
