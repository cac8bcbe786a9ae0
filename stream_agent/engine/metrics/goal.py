"""What an experiment with metrics is after: its objective, its constraints and its budgets.

A *measure* is a number that trials are summed by: OBJECTIVE, a metric, or a quantile's indicator.
"""

import re
from collections.abc import Callable, Mapping, Sequence, Set
from typing import Annotated, Literal, TypeVar

from msgspec import Meta, Struct

from stream_agent.engine.join.windows import Window, window_millis
from stream_agent.engine.metrics import expressions
from stream_agent.engine.metrics.expressions import BASELINE, CONSTANT, Constraint
from stream_agent.protocol import limits
from stream_agent.protocol.names import quoted

T = TypeVar("T")
Expression = Annotated[str, Meta(max_length=limits.EXPRESSION_LENGTH)]
Value = Annotated[float, Meta(ge=-limits.METRIC_VALUE, le=limits.METRIC_VALUE)]

OBJECTIVE = ""
REWARD = "reward"
"""The one metric of a table that has no `maximize` or `minimize`."""
NEARLY_ALL = 0.99
"""What so many of the trials have, counts as coming with every one."""


class MetricSpec(Struct, frozen=True, forbid_unknown_fields=True):
    """A value outside the range is rejected. Nothing else depends on the range."""

    min: Value = -limits.METRIC_VALUE
    max: Value = limits.METRIC_VALUE
    window: str | float | None = None
    once: bool = False

    def __post_init__(self) -> None:
        if self.window is not None:
            window_millis(self.window)
        elif self.once:
            raise ValueError("`once` needs a `window`")
        if not self.min < self.max:
            raise ValueError("`min` must be below `max`")


class BudgetSpec(Struct, frozen=True, forbid_unknown_fields=True, dict=True):
    """The most of a metric, or else of requests, in each period: for one arm, or else for all."""

    most: Annotated[float, Meta(ge=0, le=limits.METRIC_VALUE)]
    per: Literal["second", "minute", "hour", "day", "month"]
    metric: str | None = None
    arm: str | None = None

    def __post_init__(self) -> None:
        if self.metric is None and self.arm is None:
            raise ValueError("give `metric` or `arm`, since the agent never refuses a request")

    @property
    def is_brief(self) -> bool:
        """Whether it is a limit on a rate."""
        return self.per in ("second", "minute")

    @property
    def subject(self) -> str:
        """What is counted. The count goes on when only `most` changes."""
        arm = "" if self.arm is None else f" of {self.arm}"
        return f"{self.metric or 'requests'}{arm} per {self.per}"

    @property
    def text(self) -> str:
        return f"{self.subject} <= {self.most:g}"


class Goal:
    """Making one raises ValueError, which names the key that is at fault."""

    def __init__(
        self,
        direction: str,
        objective: str,
        constraints: Sequence[str],
        budgets: Sequence[BudgetSpec],
        options: Mapping[str, MetricSpec],
    ) -> None:
        self.sign = 1 if direction == "maximize" else -1
        self.terms = _read(direction, objective, expressions.linear)
        self.constant = self.terms.pop(CONSTANT, 0.0)
        if not self.terms:
            raise ValueError(f"`{direction}` names no metric")
        read = (_read("constraints", text, expressions.constraint) for text in constraints)
        self.constraints: list[Constraint] = list(dict.fromkeys(read))
        self.budgets = budgets
        spent = [each.metric for each in budgets if each.metric is not None]
        named = (*self.terms, *(each.metric for each in self.constraints), *spent, *options)
        self.metrics = {name: options.get(name, MetricSpec()) for name in named}
        self.quantiles = [each for each in self.constraints if each.quantile is not None]
        self.measures = [*self.metrics, *dict.fromkeys(each.measure for each in self.quantiles)]
        """All but OBJECTIVE."""
        signs = [
            *((name, -1) for name in spent),
            *((c.measure, -1 if c.quantile else -c.sign) for c in self.constraints),
            *((name, self.sign * factor) for name, factor in self.terms.items() if self.is_sum),
        ]
        self.forecast = {name: 1 if sign > 0 else -1 for name, sign in signs}
        """The measures that have a policy of their own, and 1 if more is better or else -1."""
        lengths = {n: window_millis(m.window) for n, m in self.metrics.items() if m.window}
        last = max(lengths.get(name, 0) for name in self.terms)
        self.windows = {
            name: Window(length, self.metrics[name].once, last if name in self.terms else length)
            for name, length in lengths.items()
        }
        self.windowed = {*lengths, *[OBJECTIVE] * (self.terms.keys() <= lengths.keys())}
        """The measures whose evidence has a trial only once its window has closed."""

    @property
    def is_sum(self) -> bool:
        return len(self.terms) > 1

    @property
    def steers(self) -> bool:
        """Whether it takes more than the objective's own policy to decide."""
        return bool(self.forecast or self.budgets)

    @property
    def forecasters(self) -> list[str]:
        return [forecaster(*each) for each in self.forecast.items()]

    def value(self, means: Mapping[str, float | None]) -> float | None:
        """The objective, if all its terms are known."""
        known = [f * mean for name, f in self.terms.items() if (mean := means[name]) is not None]
        return self.constant + sum(known) if len(known) == len(self.terms) else None

    def validate(self, arms: Set[str]) -> None:
        if len(self.metrics) > limits.METRICS:
            raise ValueError(f"it names {len(self.metrics)} metrics; the limit is {limits.METRICS}")
        for name in self.metrics:
            is_plain = re.fullmatch(expressions.NAME, name) and len(name) <= limits.NAME_LENGTH
            if not is_plain or name in (BASELINE, "requests"):
                raise ValueError(
                    f"{quoted(name)} cannot name a metric: use letters, digits and _, "
                    "and neither `baseline` nor `requests`"
                )
        if summed := [each.metric for each in self.quantiles if each.metric in self.windows]:
            raise ValueError(f"`{summed[0]}` has a `window`, so constrain its mean, not a quantile")
        for place, each in enumerate(self.budgets):
            if each.arm is not None and each.arm not in arms:
                raise ValueError(f"`budgets` names {quoted(each.arm)}, which is not an arm")
            if any(each.subject == other.subject for other in self.budgets[:place]):
                raise ValueError(f"`budgets` has two for {each.subject}")


def forecaster(measure: str, sign: int) -> str:
    """The name of a measure's policy. One that has learned it the other way round is of no use."""
    return measure if sign > 0 else f"-{measure}"


def _read(key: str, text: str, parse: Callable[[str], T]) -> T:
    try:
        return parse(text)
    except ValueError as error:
        raise ValueError(f"`{key}`: cannot read {quoted(text)}: {error}") from None
