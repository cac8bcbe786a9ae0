"""A run: single rewards of one experiment that end no step, and so can be applied together.

Applying a run leaves the state that its rewards would have left one by one, but for the rounding
of sums. An experiment that finds anything unusual in one declines it whole, with nothing changed.
"""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Any, Protocol, TypeAlias

LONGEST = 5000
"""So that a run is a few milliseconds' work, and some tens even if it is declined."""


class Single(Protocol):
    """A reward with a number for its value, as it was decoded."""

    @property
    def reward(self) -> Any: ...
    @property
    def step(self) -> int | None: ...
    @property
    def arm(self) -> Any: ...
    @property
    def id(self) -> str | int | None: ...
    @property
    def probability(self) -> float | None: ...
    @property
    def eligible(self) -> list[str] | None: ...
    @property
    def bucket(self) -> int | None: ...


Likeness: TypeAlias = tuple[int, str, float | None, Sequence[str] | None, int | None]
"""How a trial was drawn: its step, arm, probability, eligible arms and bucket."""


def grouped(
    run: Iterable[Single], steps: Iterable[int]
) -> tuple[dict[Likeness, list[float]], dict[str, list[float]]]:
    """The values in their order, by how they were drawn and by arm."""
    alike: defaultdict[Likeness, list[float]] = defaultdict(list)
    by_arm: defaultdict[str, list[float]] = defaultdict(list)
    for each, step in zip(run, steps, strict=True):
        eligible = None if each.eligible is None else tuple(each.eligible)
        alike[step, each.arm, each.probability, eligible, each.bucket].append(each.reward)
        by_arm[each.arm].append(each.reward)
    return alike, by_arm
