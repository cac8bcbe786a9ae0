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

_UNLIKE = 20.0
"""A trial counts half if its kind is 1/√_UNLIKE of a reward's deviation from the commonest.

Retries of cards that fail everywhere say little of how an arm does on other requests.
"""


class _Kind(Struct, array_like=True, gc=False):
    cells: dict[str, list[float]] = {}
    """For each arm: its trials of this kind, and the sum of their errors from its forecast."""
    count: float = 0.0
    offset: float = 0.0


class Strata(Struct, array_like=True):
    """The kinds of request that have been seen."""

    kinds: dict[Eligible, _Kind] = {}
    commonest: float = 0.0
    """The offset of the commonest kind."""

    def offset(self, eligible: Eligible) -> float:
        """How much more such a request pays than the average one."""
        kind = self.kinds.get(eligible)
        return kind.offset if kind else 0.0

    def add(self, eligible: Eligible, arm: str, count: float, error: float, noise: float) -> None:
        """Take trials, the sum of their errors from the arm's forecast, and the variance of one."""
        kind = self.kinds.get(eligible)
        if kind is None:
            if len(self.kinds) >= _MOST_KINDS:
                del self.kinds[min(self.kinds, key=lambda each: self.kinds[each].count)]
            kind = self.kinds[eligible] = _Kind(offset=self._first_offset(eligible, noise))
        cell = kind.cells.setdefault(arm, [0.0, 0.0])
        cell[0] += count
        cell[1] += error
        kind.count += count

    def worth(self, eligible: Eligible, noise: float) -> float:
        """What such a trial counts for. `noise` is the variance of a reward."""
        gap = self.offset(eligible) - self.commonest
        return noise / (noise + _UNLIKE * gap * gap) if gap else 1.0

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
        self.commonest = max(kinds, key=lambda kind: kind.count).offset

    def keep(self, names: set[str]) -> None:
        """Forget every other arm."""
        for kind in self.kinds.values():
            kind.cells = {arm: cell for arm, cell in kind.cells.items() if arm in names}

    def _first_offset(self, eligible: Eligible, noise: float) -> float:
        """That of the kind with the most arms in common, if it is plainly no common kind.

        So retries are known for what they are when an arm has joined, or another leads.
        """
        arms = set(eligible)
        alike = {len(arms & set(each)) / len(arms | set(each)): each for each in self.kinds if each}
        offset = self.offset(alike[most]) if (most := max(alike, default=0.0)) else 0.0
        return offset if (offset - self.commonest) ** 2 > noise else 0.0
