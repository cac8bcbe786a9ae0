"""Reads an objective or a constraint. Nothing in one is ever run.

>>> linear("quality - 2 * (failed + cost / 4)")
{'quality': 1.0, 'failed': -2.0, 'cost': -0.5}
>>> constraint("p95(seconds) <= 1.2 * baseline")[1:]
('seconds', 0.95, 1, 0.0, 1.2)
"""

import ast
import math
import re
from typing import NamedTuple

CONSTANT = ""
BASELINE = "baseline"
NAME = r"[A-Za-z_][A-Za-z0-9_]*"

_WORD = re.compile(rf"(?<![\w.]){NAME}")
_CONSTRAINT = re.compile(
    rf"(?:({NAME})|(?:mean|p(\d\d?(?:\.\d+)?))\(\s*({NAME})\s*\))\s*([<>])=?(.*)", re.DOTALL
)


class Constraint(NamedTuple):
    """`sign` × the metric's mean or quantile is at most `sign` × its limit."""

    text: str
    metric: str
    quantile: float | None
    sign: int
    constant: float
    factor: float

    def limit(self, baseline: float) -> float:
        return self.constant + self.factor * baseline

    def as_mean(self, limit: float) -> tuple[int, float]:
        """A sign and a bound, such that sign × the mean of `measure` is at most that."""
        if self.quantile is None:
            return self.sign, self.sign * limit
        return 1, 1 - self.quantile if self.sign > 0 else self.quantile

    @property
    def measure(self) -> str:
        """A quantile is held as a mean too: that of whether a value lies beyond the limit."""
        if self.quantile is None:
            return self.metric
        limit = f"{self.constant} + {self.factor} p{self.quantile}"
        return f"{self.metric} {'>' if self.sign > 0 else '<'} {limit}"


def constraint(text: str) -> Constraint:
    """Raises ValueError."""
    if not (found := _CONSTRAINT.fullmatch(text.strip())):
        raise ValueError("write a constraint as `cost <= 0.004` or `p95(seconds) <= 3`")
    plain, percent, inner, comparison, right = found.groups()
    terms = linear(right)
    if unknown := terms.keys() - {CONSTANT, BASELINE}:
        raise ValueError(f"a limit is made of numbers and `baseline`, not `{min(unknown)}`")
    if percent and not float(percent):
        raise ValueError("a quantile lies between p0 and p100")
    quantile, sign = float(percent) / 100 if percent else None, 1 if comparison == "<" else -1
    constant, factor = terms.get(CONSTANT, 0.0), terms.get(BASELINE, 0.0)
    return Constraint(" ".join(text.split()), plain or inner, quantile, sign, constant, factor)


def linear(text: str) -> dict[str, float]:
    """The factor of each name, and of CONSTANT. Raises ValueError."""
    # The prefix lets a metric have the name of one of Python's keywords.
    source = _WORD.sub(r"_\g<0>", re.sub(r"(?<![\w.])([\d.]+)\s*%", r"(\1/100)", text))
    try:
        if not re.fullmatch(r"[\w\s.+*/()-]*", source, re.ASCII):
            raise SyntaxError
        terms = _terms(ast.parse(" ".join(source.split()), mode="eval").body)
    except (SyntaxError, RecursionError, OverflowError):
        raise ValueError("write a sum with factors, such as `quality - 2 * failed`") from None
    if not all(math.isfinite(factor) and abs(factor) <= 1e15 for factor in terms.values()):
        raise ValueError("its numbers must lie within ±1e15")
    return {name: factor for name, factor in terms.items() if factor}


def _terms(node: ast.expr) -> dict[str, float]:
    match node:
        case ast.Name(name):
            return {name[1:]: 1.0}
        case ast.Constant(int() | float() as number):
            return {CONSTANT: float(number)}
        case ast.UnaryOp(ast.USub() | ast.UAdd() as sign, operand):
            return _times(_terms(operand), -1 if isinstance(sign, ast.USub) else 1)
        case ast.BinOp(left, ast.Add() | ast.Sub() as sign, right):
            terms = _terms(left)
            for name, factor in _terms(right).items():
                factor *= -1 if isinstance(sign, ast.Sub) else 1
                terms[name] = terms.get(name, 0.0) + factor
            return terms
        case ast.BinOp(left, ast.Mult() | ast.Div() as operator, right):
            terms, by = _terms(left), _terms(right)
            if is_product := isinstance(operator, ast.Mult):
                terms, by = (by, terms) if terms.keys() == {CONSTANT} else (terms, by)
            if by.keys() != {CONSTANT} or not (is_product or by[CONSTANT]):
                raise ValueError("a metric is multiplied or divided only by a number other than 0")
            return _times(terms, by[CONSTANT] if is_product else 1 / by[CONSTANT])
    raise SyntaxError


def _times(terms: dict[str, float], by: float) -> dict[str, float]:
    return {name: by * factor for name, factor in terms.items()}
