"""An upper bound on the work of a CEL expression, from its text and the size of what it reads.

It is counted and not timed, so that an event has the same fate on every machine. A unit is about
what the library takes to compare one value, a tenth of a microsecond.
"""

import math
import re
from collections import Counter

from stream_agent.ingest.sources.syntax import LOOPING, is_text

LOOPS = 3
CHARACTERS_PER_VALUE = 16
_WORK = 5_000_000
_BINDING = LOOPING | {"optMap", "optFlatMap"}
_GROWING = {"replace", "join", "format"}
_SEARCHING = {"contains", "indexOf", "lastIndexOf", "split"}
_CALL, _SPLIT, _INSTRUCTION, _UNICODE_CLASS = 2, 13, 10, 15_000
"""A call and a split for each 16 characters, and the compiling of a part of a pattern."""


class Cost:
    """Making one raises ValueError if no event would fit. `paths` are those that it reads."""

    def __init__(self, tokens: list[str], paths: list[list[str]]) -> None:
        ahead = [*tokens, "", "", ""]
        calls = [
            (name, ahead[n + 2], is_text(ahead[n + 2]) and ahead[n + 3] == ")")
            for n, name in enumerate(tokens)
            if ahead[n + 1] == "(" and name.isidentifier()
        ]
        names = Counter(name for name, _, _ in calls)
        if growing := _GROWING.intersection(names):
            raise ValueError(f"`{min(growing)}` is not offered, as its result has no useful bound")
        self.variables = [first for name, first, _ in calls if name in _BINDING]
        if len(self.variables) > LOOPS:
            raise ValueError(f"an expression may have {LOOPS} loops at most")
        self.patterns = [first for name, first, fixed in calls if name == "matches" and fixed]
        if len(self.patterns) < names["matches"]:
            raise ValueError("`matches` takes a pattern in quotes, as in value.a.matches('^x')")

        self._copies = 1
        # Only a sum, a list or a map can hold the same thing twice.
        if any(
            token in ("+", "{") or (token == "[" and _starts_a_list(tokens[n - 1] if n else ""))
            for n, token in enumerate(tokens)
        ):
            overlaps = (sum(path[: len(other)] == other for other in paths) for path in paths)
            uses = (max(1, tokens.count(name) - 1) for name in set(self.variables))
            self._copies = max(overlaps, default=1) * math.prod(uses)
        self._own = sum(map(len, tokens)) // CHARACTERS_PER_VALUE + tokens.count(",")
        self._joined = 1 + tokens.count("+")
        comparisons = sum(
            token in ("==", "!=", "in") and not _is_literal(ahead[n + 1])
            for n, token in enumerate(tokens)
        )
        self._scans = max(1, comparisons + tokens.count("+") + names["greatest"] + names["least"])
        self._searches = sum(name in _SEARCHING and not fixed for name, _, fixed in calls)
        self._per_text = _CALL * len(calls) + _SPLIT * names["split"]
        self._fixed = len(tokens)
        for pattern in self.patterns:
            instructions, compiling = _pattern_cost(pattern)
            self._per_text += instructions
            self._fixed += compiling
        if self.turns(1, 1) < 1:
            raise ValueError("the expression would take too much work, whatever the event")

    def turns(self, values: int, longest: int) -> int:
        """How often all of it may run, on so many values, of which a text has `longest` at most."""
        size = (values + self._own) * self._copies
        text = min(size, (longest + self._own) * self._copies * self._joined)
        work = size * self._scans + text * self._per_text + self._searches * text * text // 64
        return _WORK // (work + self._fixed)


def _starts_a_list(before: str) -> bool:
    return not (before.isidentifier() or before in (")", "]"))


def _is_literal(token: str) -> bool:
    return is_text(token) or token[:1].isdigit() or token in ("true", "false", "null")


def _pattern_cost(pattern: str) -> tuple[int, int]:
    """Its instructions, and the work of compiling it, which the library does at every call."""
    counts = [int(count) for count in re.findall(r"(\d{1,4}),?\}", pattern)]
    if "){" in pattern:
        repeats = min(1000, math.prod(max(1, count) for count in counts))
        instructions = len(pattern) * repeats
    else:
        repeats, instructions = max([1, *counts]), len(pattern) + sum(counts)
    classes = len(re.findall(r"\\[pP]", pattern)) * repeats
    return instructions, _INSTRUCTION * instructions + _UNICODE_CLASS * classes
