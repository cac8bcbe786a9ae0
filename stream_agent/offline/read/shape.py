"""Tells a log, with one trial a row, from a table with a column for each arm.

A table's arms all measure the same thing, so their columns are alike. A log's are not: it has
labels or ids beside results, and perhaps probabilities.
"""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from itertools import permutations

from stream_agent.offline.read import cells
from stream_agent.protocol.names import quoted

_LOG_NAME = re.compile(r"arm|reward|action|variant|propensity.*|probability", re.IGNORECASE)
_LEAST_ROWS, _SAMPLE_ROWS = 20, 5000


class _Column:
    """What kind of values a column has, by a sample from all along it."""

    def __init__(self, name: str, column: Sequence[str]) -> None:
        self.name = quoted(name)
        sample = Counter(column[:: 1 + len(column) // _SAMPLE_ROWS])
        known = {cell: count for cell, count in sample.items() if not cells.is_lost(cell)}
        self.values: Counter[float] = Counter()
        mark = cells.decimal_mark(known) or "."
        for cell, count in known.items():
            try:
                self.values[cells.to_number(cell, mark)] += count
            except ValueError:
                continue
        self.repeats = len(known) > 1 and 3 * len(known) <= sum(known.values())
        self.is_whole = all(value.is_integer() for value in self.values)
        self.is_share = all(0 <= value <= 1 for value in self.values)
        self.is_binary = self.values.keys() == {0, 1}

    @property
    def is_ids(self) -> bool:
        """Whole numbers that recur. Counts differ by their many zeros, or a tail of rare values."""
        if not (self.repeats and self.is_whole) or self.is_share:
            return False
        low, high, kinds = min(self.values), max(self.values), len(self.values)
        rare = sum(count == 1 for count in self.values.values())
        numbered = low > 0 or (low == 0 and kinds > 0.7 * (high + 1))
        return numbered and 10 * rare < kinds and 3 * self.values[0] < 2 * self.values.total()

    def labels(self, other: "_Column") -> bool:
        """Whether this could be the number of an arm, and the other its result."""
        finer = len(other.values) > 5 * len(self.values)
        if self.is_ids:
            return other.is_share or not other.is_whole or finer
        return self.is_binary and finer and not other.is_share


def sign_of_a_log(columns: Mapping[str, Sequence[str]]) -> str | None:
    """What shows that these columns, which leave out the time, are a log's, if anything does."""
    numeric = [name for name, column in columns.items() if any(map(cells.is_number, set(column)))]
    if len(numeric) == 1:
        return f"only the column {quoted(numeric[0])} holds numbers, as in a log with one arm a row"
    for name in filter(_LOG_NAME.fullmatch, columns):
        return f"the column {name!r} suggests a log with one arm a row"
    if len(next(iter(columns.values()))) < _LEAST_ROWS or len(columns) > 100:
        return None
    found = {name: _Column(name, column) for name, column in columns.items()}
    labels = [each for name, each in found.items() if name not in numeric and each.repeats]
    for one, other in permutations((found[n] for n in numeric if len(found[n].values) > 1), 2):
        if one.labels(other):
            return f"{one.name} looks like the number of an arm and {other.name} like its result"
        unlike = (one.is_binary and not other.is_binary) or (one.is_share and not other.is_share)
        if labels and (unlike or min(other.values) > 3 * max(one.values) > 0):
            return (
                f"{labels[0].name} looks like the name of an arm, and {one.name} and {other.name} "
                "measure different things"
            )
    return None
