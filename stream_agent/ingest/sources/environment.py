"""The variables and functions of CEL, with those that a rewritten expression calls."""

import math
import operator
from collections.abc import Callable
from datetime import datetime, timedelta
from itertools import product
from typing import Any

from cel_expr_python import cel
from cel_expr_python.ext import ext_math, ext_optional, ext_strings
from google.protobuf.duration_pb2 import Duration
from google.protobuf.timestamp_pb2 import Timestamp

from stream_agent.ingest.sources.event import VARIABLES

_TIME, _SPAN, _ANY = cel.Type.TIMESTAMP, cel.Type.DURATION, cel.Type.DYN
_NUMBERS = list(product((cel.Type.INT, cel.Type.UINT, cel.Type.DOUBLE), repeat=2))
_SEQUENCES = [(kind, kind) for kind in (cel.Type.STRING, cel.Type.BYTES, cel.Type.List(_ANY))]
_TIMES = [(_TIME, _SPAN), (_SPAN, _SPAN)]


def _divide(left: float, right: float) -> float:
    return left / right if right else left * math.copysign(math.inf, right)


def _remainder(left: float, right: float) -> float:
    return abs(left) % abs(right) * (-1 if left < 0 else 1)


_ARITHMETIC: dict[str, tuple[Callable[[Any, Any], Any], list[Any]]] = {
    "_add": (operator.add, [*_NUMBERS, *_SEQUENCES, *_TIMES, (_SPAN, _TIME)]),
    "_subtract": (operator.sub, [*_NUMBERS, *_TIMES, (_TIME, _TIME)]),
    "_multiply": (operator.mul, _NUMBERS),
    "_divide": (_divide, _NUMBERS),
    "_remainder": (_remainder, _NUMBERS),
}


def environment_with(is_spent: Callable[[bool], bool]) -> cel.Env:
    flag = cel.Type.BOOL
    spent = cel.FunctionDecl("spent", [cel.Overload("spent", flag, [flag], impl=is_spent)])
    return cel.NewEnv(
        variables=dict.fromkeys(VARIABLES, _ANY),
        extensions=[ext_strings.ExtStrings(), ext_math.ExtMath(), ext_optional.ExtOptional()],
        functions=[spent, *(_declared(name, *each) for name, each in _ARITHMETIC.items())],
    )


def for_cel(value: Any) -> Any:
    """A single value, in a type that the library takes."""
    kind = type(value)
    if kind is int and not -(2**63) <= value < 2**63:
        return float(value)
    if kind is datetime:
        (moment := Timestamp()).FromDatetime(value)
        return moment
    if kind is timedelta:
        (span := Duration()).FromTimedelta(value)
        return span
    return bytes(value) if kind is bytearray else value


def _declared(name: str, operate: Callable[[Any, Any], Any], pairs: list[Any]) -> cel.FunctionDecl:
    def call(left: Any, right: Any) -> Any:
        return for_cel(operate(left, right))

    overloads = [cel.Overload(f"{name}{n}", _ANY, each, impl=call) for n, each in enumerate(pairs)]
    return cel.FunctionDecl(name, overloads)
