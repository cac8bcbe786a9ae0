"""Any CEL expression, run by Google's library within a bounded cost.

CEL has no recursion, and the library stops an expression after 10,000 turns of its loops. What is
left to bound is the work of one turn, which grows with the fields that are read, and the few ways
in which a result can outgrow its input.
"""

import re
from datetime import datetime, timedelta
from decimal import Decimal
from typing import Any, TypeAlias

from cel_expr_python import cel
from cel_expr_python.ext import ext_math, ext_optional, ext_strings
from google.protobuf.duration_pb2 import Duration
from google.protobuf.timestamp_pb2 import Timestamp

from stream_agent.sources.event import VARIABLES, Event, Missing, Unfit
from stream_agent.sources.plain import PATH, names_of

LOOPS = 3
VALUES = 100_000
VALUES_WITH_A_LOOP = 2000
"""The most that an expression may read of one event."""
CHARACTERS_PER_VALUE = 16
_DEPTH = 32

_Wanted: TypeAlias = "dict[str, _Wanted] | None"
"""The fields to take of a map, or None for all of it."""

_STRING = (
    r"""[rR][bB]?(?:'''.*?'''|\"\"\".*?\"\"\"|'[^']*'|"[^"]*")"""
    r"""|'''(?:\\.|[^\\])*?'''|\"\"\"(?:\\.|[^\\])*?\"\"\"|'(?:\\.|[^'\\])*'|"(?:\\.|[^"\\])*\""""
)
_TOKEN = re.compile(
    rf"//[^\n]*|{_STRING}|(?<![\w)\]]\.)(?P<path>{PATH})"
    rf"|matches\s*\(\s*(?P<pattern>{_STRING})\s*\)|(?P<word>\w+)(?=\s*(?:\(|//))|\w+",
    re.ASCII | re.DOTALL,
)
_LOOPING = {"all", "exists", "exists_one", "map", "filter", "optMap", "optFlatMap"}
_GROWING = {"replace", "join", "format"}
_ABSENCE = re.compile(
    r"Key not found in map|Applying SELECT to non-message|Invalid container type"
    r"|expected integer type, got string|: _\[\??_\]"
)
_MISMATCH = "No matching overloads"

_ENVIRONMENT = cel.NewEnv(
    variables=dict.fromkeys(VARIABLES, cel.Type.DYN),
    extensions=[ext_strings.ExtStrings(), ext_math.ExtMath(), ext_optional.ExtOptional()],
)


class Program:
    """An Expression. Making one raises ValueError if the text is no CEL, or could cost too much."""

    def __init__(self, text: str) -> None:
        self._compiled = _compile(text)
        if self._compiled.return_type().name().startswith("optional"):
            self._compiled = _compile(f"({text}\n).orValue(dyn(null))")
        tokens = list(_TOKEN.finditer(text.replace(".?", ".")))
        self._limit = _limit_of([token["word"] for token in tokens])
        for pattern in filter(None, (token["pattern"] for token in tokens)):
            trial = _compile(f"''.matches({pattern})").eval()
            if trial.type() == cel.Type.ERROR:
                raise ValueError(_tidy(trial.value()))
        self._wanted = _merge([names_of(token["path"]) for token in tokens if token["path"]])

    def __call__(self, event: Event) -> Any:
        result, error = self._run(event, _Intake(self._limit, int))
        if _MISMATCH in error:
            # JSON writers drop the ".0" of a whole number, and CEL cannot divide 250 by 1000.0.
            second, still = self._run(event, _Intake(self._limit, float))
            if not still:
                return second
        if _ABSENCE.search(error):
            raise Missing("the event lacks a field that the expression reads", error)
        if error:
            raise Unfit("the expression fails on this event", error)
        return bytes(result) if type(result) is bytearray else result

    def _run(self, event: Event, intake: "_Intake") -> tuple[Any, str]:
        data = intake.take(event, self._wanted, 0)
        try:
            outcome = self._compiled.eval(data=data)
            if outcome.type() == cel.Type.ERROR:
                return None, _tidy(outcome.value())
            return outcome.plain_value(), ""
        except Exception as error:
            return None, _tidy(str(error))


class _Intake:
    """Copies what an expression reads into the library's types, and counts it.

    The library converts all that it is given, and fails on one odd value in an unread field.
    """

    def __init__(self, limit: int, whole: type[int] | type[float]) -> None:
        self._whole = whole
        self._limit = self._room = limit

    def take(self, value: Any, wanted: _Wanted, depth: int) -> Any:
        kind = type(value)
        self._room -= 1 + (len(value) // CHARACTERS_PER_VALUE if kind in (str, bytes) else 0)
        if self._room < 0 or depth > _DEPTH:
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
                self._room -= sum(len(str(name)) for name in value) // CHARACTERS_PER_VALUE
                return {name: self.take(each, None, depth + 1) for name, each in value.items()}
            return {
                name: self.take(value[name], within, depth + 1)
                for name, within in wanted.items()
                if name in value
            }
        if kind is list:
            return [self.take(each, None, depth + 1) for each in value]
        if kind is int:
            return self._whole(value) if -(2**63) <= value < 2**63 else float(Decimal(value))
        if kind is datetime:
            (moment := Timestamp()).FromDatetime(value)
            return moment
        if kind is timedelta:
            (span := Duration()).FromTimedelta(value)
            return span
        return value


def _compile(text: str) -> cel.Expression:
    try:
        return _ENVIRONMENT.compile(text)
    except RuntimeError as error:
        problem = re.sub(r"ERROR: <input>:\d+:(\d+):", r"at column \1,", _tidy(str(error)))
        raise ValueError(problem.replace(" (in container '')", "")) from None


def _limit_of(functions: list[str]) -> int:
    if growing := _GROWING.intersection(functions):
        raise ValueError(f"`{min(growing)}` is not offered, as its result has no useful bound")
    if (loops := sum(name in _LOOPING for name in functions)) > LOOPS:
        raise ValueError(f"an expression may have {LOOPS} loops at most")
    return VALUES_WITH_A_LOOP if loops else VALUES


def _merge(paths: list[list[str]]) -> _Wanted:
    if [] in paths:
        return None
    firsts = {path[0] for path in paths}
    return {name: _merge([path[1:] for path in paths if path[0] == name]) for name in firsts}


def _tidy(message: str) -> str:
    """The first line, without the library's status codes."""
    return re.sub(r"^[A-Z_]+: | \[[A-Z_]+\]$", "", message.partition("\n")[0])[:300]
