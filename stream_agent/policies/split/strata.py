"""How much easier or harder requests are, by the set of arms that may take them.

An arm that is eligible only for hard requests would look poor beside one that gets all kinds. The
arms that serve several kinds show the difference between the kinds, which is then taken off every
reward. Kinds that have no arm in common cannot be compared, and are taken to be alike.
"""

from typing import TypeAlias

from msgspec import Struct

Eligible: TypeAlias = tuple[str, ...]
"""Empty for a request that any arm may take."""

_MOST_KINDS = 32
"""Past this, the rarest kind gives way to a new one."""

_MEMORY = 3000
"""In steps."""

_PRIOR_TRIALS = 10.0


class _Kind(Struct, array_like=True, gc=False):
    cells: dict[str, list[float]] = {}
    """For each arm: its trials of this kind, and the sum of their errors from its forecast."""
    count: float = 0.0
    offset: float = 0.0


class Strata(Struct, array_like=True):
    """The kinds of request that have been seen."""

    kinds: dict[Eligible, _Kind] = {}

    def offset(self, eligible: Eligible) -> float:
        """How much more such a request pays than the average one."""
        kind = self.kinds.get(eligible)
        return kind.offset if kind else 0.0

    def add(self, eligible: Eligible, arm: str, count: float, error: float) -> None:
        """Take trials, and the sum of their errors from the arm's forecast."""
        kind = self.kinds.get(eligible)
        if kind is None:
            if len(self.kinds) >= _MOST_KINDS:
                del self.kinds[min(self.kinds, key=lambda each: self.kinds[each].count)]
            kind = self.kinds[eligible] = _Kind()
        cell = kind.cells.setdefault(arm, [0.0, 0.0])
        cell[0] += count
        cell[1] += error
        kind.count += count

    def refit(self, steps: int) -> None:
        """Improve the offsets by one sweep of a two-way fit, and forget `steps` steps' worth."""
        kinds, kept = self.kinds.values(), 1 - steps / _MEMORY
        arms: dict[str, list[float]] = {}
        for kind in kinds:
            kind.count *= kept
            for arm, cell in kind.cells.items():
                cell[0] *= kept
                cell[1] *= kept
                sums = arms.setdefault(arm, [0.0, 0.0])
                sums[0] += cell[0]
                sums[1] += cell[1] - cell[0] * kind.offset
        for kind in kinds:
            # Each arm's errors here, less its errors in all kinds, as in a within-groups estimate.
            overlap = excess = 0.0
            for arm, (count, error) in kind.cells.items():
                all_count, all_error = arms[arm]
                share = count / (all_count + 1e-30)
                overlap += count * (1 - share)
                excess += error - count * kind.offset - share * all_error
            change = (excess - _PRIOR_TRIALS * kind.offset) / (overlap + _PRIOR_TRIALS)
            kind.offset += change
            for arm, (count, _) in kind.cells.items():
                arms[arm][1] -= count * change
        whole = sum(kind.count for kind in kinds) + 1e-30
        average = sum(kind.count * kind.offset for kind in kinds) / whole
        for kind in kinds:
            kind.offset -= average

    def keep(self, names: set[str]) -> None:
        """Forget every other arm."""
        for kind in self.kinds.values():
            kind.cells = {arm: cell for arm, cell in kind.cells.items() if arm in names}
