"""Any CEL expression, run by Google's library within a bounded cost."""

import re
from decimal import Decimal
from itertools import pairwise
from typing import Any, TypeAlias

from cel_expr_python import cel

from stream_agent.ingest.sources.cost import CHARACTERS_PER_VALUE, Cost
from stream_agent.ingest.sources.environment import environment_with, for_cel
from stream_agent.ingest.sources.event import Event, Missing, Unfit
from stream_agent.ingest.sources.plain import PATH, names_of
from stream_agent.ingest.sources.syntax import STRING, is_text, rewritten, tokens_of
from stream_agent.ingest.sources.values import LongDecimal

VALUES = 100_000
VALUES_WITH_A_LOOP = 2000
"""The most that an expression may read of one event."""
ITEMS = 4000
"""For `map` and `filter`, since the library copies the whole list to add an item."""
_DEPTH = 32

_Wanted: TypeAlias = "dict[str, _Wanted] | None"
"""The fields to take of a map, or None for all of it."""

_PATHS = re.compile(rf"//[^\n]*|{STRING}|(?<![\w)\]]\.)(?P<path>{PATH})|\w+", re.ASCII | re.DOTALL)
_ABSENCE = re.compile(
    r"Key not found in map|Applying SELECT to non-message|Invalid container type"
    r"|expected integer type, got string|: _\[\??_\]"
)
_MISMATCH = "No matching overloads"

_TOO_MUCH_WORK = "the expression would take too much work on this event"


class Program:
    """An Expression. Making one raises ValueError if the text is no CEL, or could cost too much.

    With `as_id`, a number that the library would round is given to it as text.
    """

    def __init__(self, text: str, *, as_id: bool = False) -> None:
        environment, tokens = environment_with(self._is_spent), tokens_of(text)
        self._compiled = _compile_tokens(environment, text, tokens)
        found = _PATHS.finditer(text.replace(".?", "."))
        paths = [names_of(each["path"]) for each in found if each["path"]]
        self._cost = Cost(tokens, paths)
        for pattern in self._cost.patterns:
            trial = _compile(environment, f"''.matches({pattern})").eval()
            if trial.type() == cel.Type.ERROR:
                raise ValueError(_tidy(trial.value()))
        self._limit = VALUES_WITH_A_LOOP if self._cost.variables else VALUES
        self._wanted, self._optional, self._as_id = _merge(paths), _optional_names(tokens), as_id
        self._turns = self._items = 0

    def __call__(self, event: Event) -> Any:
        optional = self._optional
        result, error = self._run(event, int, optional)
        if error and optional and _ABSENCE.search(error):
            # It may also read the null field without asking, as in `value.a == null`.
            result, error = self._run(event, int, optional := frozenset())
        if _MISMATCH in error:
            # JSON writers drop the ".0" of a whole number, and math.round takes no int.
            second, still = self._run(event, float, optional)
            if not still:
                return second
        if _ABSENCE.search(error):
            raise Missing("the event lacks a field that the expression reads", error)
        if error:
            raise Unfit("the expression fails on this event", error)
        return bytes(result) if type(result) is bytearray else result

    def _is_spent(self, builds: bool) -> bool:
        self._items += builds
        self._turns = self._turns - 1 if self._items <= ITEMS else -1
        return self._turns < 0

    def _run(self, event: Event, whole: type, optional: frozenset[str]) -> tuple[Any, str]:
        intake = _Intake(self._limit, whole, optional, self._as_id)
        data = intake.take(event, self._wanted, 0)
        self._turns = self._cost.turns(self._limit - intake.room, intake.longest)
        self._items = 0
        if self._is_spent(False):
            raise Unfit(_TOO_MUCH_WORK)
        try:
            outcome = self._compiled.eval(data=data)
            if self._turns >= 0:
                if outcome.type() == cel.Type.ERROR:
                    return None, _tidy(outcome.value())
                return outcome.plain_value(), ""
        except Exception as error:
            if self._turns >= 0:
                return None, _tidy(str(error))
        raise Unfit(_TOO_MUCH_WORK)


class _Intake:
    """Copies what an expression reads into the library's types, and counts it.

    The library converts all that it is given, and fails on one odd value in an unread field.
    Fields with a name in `optional` are left out when they are null.
    """

    def __init__(self, limit: int, whole: type, optional: frozenset[str], as_id: bool) -> None:
        self._whole, self._optional, self._as_id = whole, optional, as_id
        self._limit = self.room = limit
        self.longest = 1

    def take(self, value: Any, wanted: _Wanted, depth: int) -> Any:
        kind = type(value)
        self.room -= 1
        if kind is str or kind is bytes:
            self._count_text(len(value))
        if self.room < 0 or depth > _DEPTH:
            raise Unfit(
                f"the expression reads more than {self._limit} values, or {_DEPTH} levels deep"
            )
        if kind is str:
            # The library would cut the text short at a NUL.
            return value.replace("\0", "\ufffd")
        if value is None and wanted:
            # A null record has no fields, so has() and `.?` can ask it for one.
            return {}
        if kind is dict:
            if wanted is None:
                self._count_text(sum(len(str(name)) for name in value))
                wanted = dict.fromkeys(value)
            return {
                name: self.take(value[name], within, depth + 1)
                for name, within in wanted.items()
                if name in value and not (value[name] is None and depth and name in self._optional)
            }
        if kind is list:
            return [self.take(each, None, depth + 1) for each in value]
        if kind is int:
            if -(2**63) <= value < 2**63:
                return self._whole(value)
            return self.take(str(value), None, depth) if self._as_id else float(Decimal(value))
        if kind is LongDecimal:
            return value.text if self._as_id else float(value)
        return for_cel(value)

    def _count_text(self, length: int) -> None:
        values = length // CHARACTERS_PER_VALUE
        self.room -= values
        if values > self.longest:
            self.longest = values


def _compile_tokens(environment: cel.Env, text: str, tokens: list[str]) -> cel.Expression:
    """A fault is reported by its column in the text as it was written."""
    _compile(environment, text, checked=False)
    try:
        compiled = _compile(environment, new := rewritten(tokens))
    except ValueError:
        _compile(environment, text)
        raise
    if compiled.return_type().name().startswith("optional"):
        return _compile(environment, f"({new}).orValue(dyn(null))")
    return compiled


def _compile(environment: cel.Env, text: str, *, checked: bool = True) -> cel.Expression:
    try:
        return environment.compile(text, disable_check=not checked)
    except RuntimeError as error:
        problem = re.sub(r"ERROR: <input>:\d+:(\d+):", r"at column \1,", _tidy(str(error)))
        raise ValueError(problem.replace(" (in container '')", "")) from None


def _optional_names(tokens: list[str]) -> frozenset[str]:
    """The fields that `.?`, `[?` or `has` ask for.

    >>> sorted(_optional_names(tokens_of("has(value.a[f(0)].b) ? value.?c[?'d-e'] : value.f")))
    ['b', 'c', 'd-e']
    """
    names, calls = set(), []
    for before, token in pairwise(tokens):
        if before == ".?" or (before == "[?" and is_text(token)):
            names.add(token.strip("'\""))
        elif token == "(":
            calls.append(before)
        elif token == ")" and calls and calls.pop() == "has":
            names.add(before)
    return frozenset(names)


def _merge(paths: list[list[str]]) -> _Wanted:
    if [] in paths:
        return None
    firsts = {path[0] for path in paths}
    return {name: _merge([path[1:] for path in paths if path[0] == name]) for name in firsts}


def _tidy(message: str) -> str:
    """The first line, without the library's status codes."""
    return re.sub(r"^[A-Z_]+: | \[[A-Z_]+\]$", "", message.partition("\n")[0])[:300]
