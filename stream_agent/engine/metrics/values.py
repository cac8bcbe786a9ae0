"""A reward's metrics, checked by name and turned into sums for each measure."""

import math
from collections.abc import Container, Mapping
from typing import Any

import numpy as np
from msgspec.structs import replace

from stream_agent.engine.events import Cause, Rejected
from stream_agent.engine.metrics.goal import OBJECTIVE, REWARD, Goal
from stream_agent.engine.runs import Run, column
from stream_agent.engine.spec import Spec
from stream_agent.policies.weights import Moments, Trials
from stream_agent.protocol.names import quoted
from stream_agent.stats.arrays import Floats
from stream_agent.stats.evidence import size_of_each

_SLACK = 1e-6


def checked_values(spec: Spec, plain: float | None, given: Any, count: int) -> dict[str, float]:
    """The metrics that are known, as sums over `count` trials. Raises Rejected.

    A `plain` reward is the metric of that name, or else the only one that is optimised.
    """
    goal, values = spec.goal, {}
    known = goal.metrics if goal else {}
    if type(given := {} if given is None else given) is not dict:
        raise Rejected(Cause.INVALID, f"`metrics` is an object, not {quoted(given)}")
    if plain is not None and goal:
        if REWARD not in known and goal.is_sum:
            raise Rejected(Cause.INVALID, f"send the metrics {', '.join(known)}, not a `reward`")
        given = {_plain_name(goal): plain} | given
    for name, value in given.items():
        if (options := known.get(name)) is None:
            has = f"it has {', '.join(known)}" if known else "its table names none"
            message = f"the experiment has no metric {quoted(name)}; {has}"
            raise Rejected(Cause.UNKNOWN_METRIC, message)
        if value is None:
            continue
        if not isinstance(value, float | int):
            raise Rejected(Cause.INVALID, f"`metrics.{name}` is a number, not {quoted(value)}")
        # An amendment may be a refund, so it may reach as far either way.
        low = count * options.min if count else min(options.min, options.min - options.max)
        if not low <= value <= (count * options.max if count else max(options.max, -low)):
            bounds = f"[{options.min:g}, {options.max:g}]"
            message = f"`metrics.{name}` of {quoted(value)} is outside the range {bounds}"
            raise Rejected(Cause.OUT_OF_RANGE, message)
        values[name] = float(value)
    if goal is None:
        raise Rejected(Cause.INVALID, "there is no `reward`, and the experiment names no metrics")
    return values


def checked_columns(spec: Spec, run: Run) -> dict[str, Floats]:
    """`checked_values` for a run. Raises Rejected, also unless all have the same metrics."""
    given: list[Any] = [{} if each.metrics is None else each.metrics for each in run]
    if set(map(type, given)) != {dict} or len(set(map(len, given))) > 1:
        raise Rejected(Cause.INVALID, "they do not all have the same metrics")
    columns = {name: column([each.get(name) for each in given]) for name in given[0]}
    plain = [each.reward for each in run]
    rewards = None if plain.count(None) == len(plain) else column(plain)
    for extreme in np.min, np.max:
        extremes = {name: float(extreme(each)) for name, each in columns.items()}
        checked_values(spec, None if rewards is None else float(extreme(rewards)), extremes, 1)
    assert spec.goal is not None
    return columns if rewards is None else {_plain_name(spec.goal): rewards} | columns


def _plain_name(goal: Goal) -> str:
    return REWARD if REWARD in goal.metrics else next(iter(goal.terms))


def moments_of(
    goal: Goal, values: Mapping[str, float], count: int, squares: Any, prompt: Container[str]
) -> dict[str, Moments]:
    """Those of each metric, and of the objective if all its terms are known. Raises Rejected.

    An amendment gives a trial the value that it lacked. No trial lacks a `prompt` metric, so to
    such a one it adds.
    """
    moments: dict[str, Moments] = {}
    for name, total in values.items():
        if count > 1:
            moments[name] = count, total, checked_squares(name, count, total, squares)
        elif count or name not in prompt:
            moments[name] = 1, total, total * total
        else:
            given = squares.get(name) if type(squares) is dict else None
            size = size_of_each(total, given if isinstance(given, float | int) else None)
            moments[name] = 0, total, size * abs(total)
    terms = [(factor, *moments[name]) for name, factor in goal.terms.items() if name in moments]
    if added := [(factor, total, square) for factor, trials, total, square in terms if not trials]:
        root = sum(factor * math.copysign(square**0.5, total) for factor, total, square in added)
        moments[OBJECTIVE] = 0, goal.sign * sum(f * total for f, total, _ in added), root * root
    elif len(terms) == len(goal.terms):
        count, total, deviation = count or 1, (count or 1) * goal.constant, 0.0
        for factor, _, part, square in terms:
            total += factor * part
            # Sums do not show how the terms go together, so take the most that they could.
            deviation += abs(factor) * math.sqrt(max(0.0, square - part * part / count))
        moments[OBJECTIVE] = count, goal.sign * total, total * total / count + deviation**2
    return moments


def checked_squares(name: str, count: int, total: float, given: Any) -> float:
    """A tally's, or a guess at them. `given` may have them by name. Raises Rejected."""
    least = total * total / count
    if (squares := given.get(name) if type(given) is dict else given) is None:
        # Successes, if they could be. Otherwise they vary as much as waiting times do.
        return total if 0 <= total <= count and total.is_integer() else 2 * least
    if not (isinstance(squares, float | int) and least * (1 - _SLACK) <= squares < 1e100):
        message = f"{count} values of `{name}` that add up to {total:g} have no such squares"
        raise Rejected(Cause.IMPOSSIBLE, f"{message}: {quoted(squares)}")
    return max(least, float(squares))


def by_measure(trials: list[Trials]) -> dict[str, list[Trials]]:
    """Each measure's own trials, which are those for which it is known."""
    found: dict[str, list[Trials]] = {}
    for each in trials:
        if each.measures is None:
            found.setdefault(OBJECTIVE, []).append(each)
            continue
        for name, (count, total, squares) in each.measures.items():
            own = replace(each, count=count, total=total, squares=squares, measures=None)
            found.setdefault(name, []).append(own)
    return found
