"""How one experiment is configured, as the file gives it."""

import math
from collections import Counter
from collections.abc import Callable
from functools import cache, cached_property
from typing import Annotated, Any, Literal

from msgspec import Meta, Struct
from msgspec.structs import replace

from stream_agent.engine.join.windows import Window
from stream_agent.engine.metrics.goal import REWARD, BudgetSpec, Expression, Goal, MetricSpec
from stream_agent.policies.base import BasePolicy, SearchesSafely
from stream_agent.policies.registry import build_policy, parse_options, policy_class
from stream_agent.policies.spaces import Arms, Box, FeatureKind, Parameter, Space
from stream_agent.policies.weights import SplitPolicy
from stream_agent.protocol import limits
from stream_agent.protocol.names import name_fault
from stream_agent.protocol.ranking import Share
from stream_agent.stats.arrays import Floats

Seconds = Annotated[float, Meta(ge=0, le=limits.SECONDS)]
Duration = Annotated[float, Meta(ge=0.001, le=limits.SECONDS)]

_REQUEST_GRACE_SECONDS = 300
_SPLIT_STEP_SECONDS = 1.0
_SPLIT_GRACE_SECONDS = 30.0
_STEPS_IN_A_WINDOW = 24
_ARM_IDLE_SECONDS = 86_400.0


def millis(seconds: float) -> int:
    """The engine counts time in whole milliseconds, as Kafka does."""
    return round(seconds * 1000)


class RewardSpec(Struct, frozen=True, forbid_unknown_fields=True, dict=True):
    """The rewards' range and direction, in the user's units."""

    min: float = 0.0
    max: float = 1.0
    goal: Literal["maximize", "minimize"] = "maximize"
    out_of_range: Literal["reject", "clip"] = "reject"
    missing: float | None = None

    def __post_init__(self) -> None:
        if not (self.min < self.max and max(abs(self.min), abs(self.max)) <= 1e100):
            raise ValueError("`min` must be below `max`, and both within ±1e100")
        if self.missing is not None and not self.min <= self.missing <= self.max:
            raise ValueError("`missing` must lie between `min` and `max`")

    @property
    def zero(self) -> float:
        """Where a reward of 0 lies on the scale of `to_unit`, even if it is out of range."""
        return (0.0 - self.min if self.goal == "maximize" else self.max) / (self.max - self.min)

    def to_unit(self, reward: float) -> float:
        """A reward as a policy takes it: in [0, 1], and more is better."""
        position = (reward - self.min) / (self.max - self.min)
        # The mean of rewards at the range's edge can round past it.
        position = 0.0 if position < 0.0 else 1.0 if position > 1.0 else position
        return position if self.goal == "maximize" else 1.0 - position

    @cached_property
    def is_unit(self) -> bool:
        """Whether the user's units are the policy's, so that nothing need be converted."""
        return self.min == 0 and self.max == 1 and self.goal == "maximize"

    def to_unit_column(self, rewards: Floats) -> Floats:
        """For rewards within the range."""
        positions = (rewards - self.min) / (self.max - self.min)
        return positions if self.goal == "maximize" else 1.0 - positions

    def to_units(self, rewards: dict[str, float]) -> dict[str, float]:
        if self.is_unit and rewards and 0 <= min(rewards.values()) <= max(rewards.values()) <= 1:
            return rewards
        return {arm: self.to_unit(reward) for arm, reward in rewards.items()}

    def from_unit(self, value: float) -> float:
        """The inverse of `to_unit`."""
        position = value if self.goal == "maximize" else 1.0 - value
        return self.min + position * (self.max - self.min)


class OwnUnits(RewardSpec, frozen=True):
    """An objective has no range, so a policy takes it as it is, but for its sign."""

    @property
    def zero(self) -> float:
        return 0.0

    @cached_property
    def is_unit(self) -> bool:
        return self.goal == "maximize"

    def to_unit(self, reward: float) -> float:
        return reward if self.is_unit else 0.0 - reward

    def from_unit(self, value: float) -> float:
        return self.to_unit(value)


class StepSpec(Struct, frozen=True, forbid_unknown_fields=True, dict=True):
    """When a step ends, and how long it then waits for rewards."""

    rewards: Annotated[int, Meta(ge=1, le=10**12)] | None = None
    seconds: Duration | None = None
    grace_seconds: Seconds | None = None
    on_request: bool = False
    max_open: Annotated[int, Meta(ge=1, le=limits.OPEN_STEPS)] = 10_000
    rest_when_idle: bool = False

    def __post_init__(self) -> None:
        if self.on_request and self.seconds is not None:
            raise ValueError("`seconds` does not go with `on_request`; set `grace_seconds`")
        if self.on_request and self.grace_seconds == 0:
            raise ValueError("`grace_seconds` must be above 0 with `on_request`")

    @cached_property
    def quota(self) -> float:
        """The rewards that complete a step."""
        return self.rewards or (1 if self.seconds is None else math.inf)

    @cached_property
    def length(self) -> int:
        """`seconds` in milliseconds, or 0 if the clock ends no step."""
        return millis(self.seconds or 0)

    @cached_property
    def planned_seconds(self) -> float | None:
        """How long a step lasts at most, if the clock alone is sure to end it."""
        return None if self.rest_when_idle else self.seconds

    @cached_property
    def follows_lag(self) -> bool:
        """Whether its steps are counted, and stay open for as long as their rewards take."""
        return self.seconds is None and self.grace_seconds is None and not self.on_request

    @cached_property
    def grace(self) -> int:
        """Milliseconds from a step's end until it settles."""
        if self.grace_seconds is not None:
            return millis(self.grace_seconds)
        return millis(_REQUEST_GRACE_SECONDS if self.on_request else self.seconds or 0)


class GuardSpec(Struct, frozen=True, forbid_unknown_fields=True, dict=True):
    """Bounds on what the policy may do. A share is one number for all arms, or a table by arm."""

    min_share: Share | dict[str, Share] = 0.0
    max_share: Share | dict[str, Share] = 1.0
    min_seconds: Seconds = 0.0
    probe_share: Annotated[float, Meta(gt=0, lt=1)] | None = None

    @cached_property
    def bounds_shares(self) -> bool:
        return self.min_share != 0 or self.max_share != 1

    def shares(self, arm: str) -> tuple[float, float]:
        """The least and the greatest share of steps that an arm gets."""
        least, most = self.min_share, self.max_share
        return (
            least.get(arm, 0.0) if isinstance(least, dict) else least,
            most.get(arm, 1.0) if isinstance(most, dict) else most,
        )


class VerdictSpec(Struct, frozen=True, forbid_unknown_fields=True):
    """For how long a lead must hold before its arm is the winner. With 0, being ahead is enough."""

    days: Annotated[float, Meta(ge=0, le=3650)] = 7.0

    def __post_init__(self) -> None:
        if 0 < self.days < 0.001:
            raise ValueError("`days` must be 0, or at least 0.001")


class Spec(Struct, frozen=True, forbid_unknown_fields=True, dict=True):
    """One table under `[experiments]`."""

    arms: Annotated[tuple[str, ...], Meta(min_length=1, max_length=limits.ARMS)] | None = None
    parameters: (
        Annotated[dict[str, Parameter], Meta(min_length=1, max_length=limits.PARAMETERS)] | None
    ) = None
    policy: str | None = None
    options: dict[str, Any] = {}
    reward: RewardSpec = RewardSpec()
    step: StepSpec = StepSpec()
    guard: GuardSpec = GuardSpec()
    seed: Annotated[int, Meta(ge=0, le=2**63 - 1)] = 0
    revision: Annotated[int, Meta(ge=1, le=2**31)] = 1
    remember_ids: Annotated[int, Meta(ge=100, le=limits.REMEMBERED_IDS)] = 10_000
    idle_seconds: Duration | None = None
    baseline: str | dict[str, Share] | None = None
    rollout: Share = 1.0
    context: Annotated[dict[str, FeatureKind], Meta(max_length=limits.FEATURES)] = {}
    new_arms: bool = False
    arm_idle_seconds: Duration = _ARM_IDLE_SECONDS
    control: str | None = None
    verdict: VerdictSpec = VerdictSpec()
    maximize: Expression | None = None
    minimize: Expression | None = None
    constraints: Annotated[tuple[Expression, ...], Meta(max_length=limits.CONSTRAINTS)] = ()
    budgets: Annotated[tuple[BudgetSpec, ...], Meta(max_length=limits.BUDGETS)] = ()
    metrics: dict[str, MetricSpec] = {}

    @property
    def objective(self) -> str | None:
        return self.minimize if self.maximize is None else self.maximize

    @cached_property
    def goal(self) -> Goal | None:
        """None for a plain reward with no limits on it. Raises ValueError."""
        if self.objective is None and not (self.constraints or self.budgets or self.metrics):
            return None
        objective = REWARD if self.objective is None else self.objective
        return Goal(self.units.goal, objective, self.constraints, self.budgets, self.metrics)

    @cached_property
    def windows(self) -> dict[str, Window]:
        return self.goal.windows if self.goal else {}

    @property
    def window_grace(self) -> int:
        """For how many milliseconds a trial waits for events that lie within its window."""
        return millis(self.step.grace_seconds or _SPLIT_GRACE_SECONDS)

    @property
    def forecasters(self) -> list[str]:
        return self.goal.forecasters if self.goal else []

    @cached_property
    def units(self) -> RewardSpec:
        """Those of what is optimised."""
        if self.objective is None:
            return self.reward
        return OwnUnits(goal="minimize" if self.maximize is None else "maximize")

    @cached_property
    def space(self) -> Space:
        # Sorted, so that reordering the file cannot swap the axes under a tree.
        if self.arms:
            features = tuple(sorted(self.context.items()))
            return Arms(
                self.arms, features, self.units.zero, self.step.seconds, self.objective is None
            )
        return Box(dict(sorted((self.parameters or {}).items())), self.objective is None)

    def offers_the_same(self, other: "Spec") -> bool:
        """Whether it has the same arms, features and ranges."""
        mine, theirs = ((each.arms, each.context, each.parameters) for each in (self, other))
        return mine == theirs

    @cached_property
    def baseline_weights(self) -> dict[str, float]:
        """Each arm's share of the traffic before the agent steered any."""
        given = {self.baseline: 1.0} if isinstance(self.baseline, str) else self.baseline
        shares = {arm: given.get(arm, 0.0) if given else 1.0 for arm in self.arms or ()}
        total = sum(shares.values())
        return {arm: share / total for arm, share in shares.items()}

    @cached_property
    def arm_names(self) -> frozenset[str]:
        return frozenset(self.arms or ())

    @cached_property
    def sorted_arms(self) -> tuple[str, ...]:
        return tuple(sorted(self.arm_names))

    @cached_property
    def named_arms(self) -> frozenset[str]:
        """Those that the baseline, the control, a guard or a budget names."""
        baseline = {self.baseline: 1.0} if isinstance(self.baseline, str) else self.baseline
        control = self.control and {self.control: 1.0}
        limited = {each.arm: 1.0 for each in self.budgets if each.arm}
        tables = baseline, control, limited, self.guard.min_share, self.guard.max_share
        return frozenset(arm for table in tables if isinstance(table, dict) for arm in table)

    @cached_property
    def policy_name(self) -> str:
        if self.policy or not self.arms:
            return self.policy or "hct-auto"
        return "tracker" if self._why_no_weights() else "split"

    @property
    def splits(self) -> bool:
        """Whether its policy publishes weights. Raises ValueError if that is not installed."""
        return issubclass(policy_class(self.policy_name), SplitPolicy)

    def with_defaults(self) -> "Spec":
        """With the policy named, and the defaults filled in that depend on it."""
        step = self.step
        if self.splits and not step.on_request:
            if step.rewards is None and step.seconds is None:
                step = replace(step, seconds=_SPLIT_STEP_SECONDS)
            if step.grace_seconds is None:
                step = replace(step, grace_seconds=max(step.seconds or 0, _SPLIT_GRACE_SECONDS))
        elif self.windows and not step.on_request:
            if step.rewards is None and step.seconds is None:
                longest = max(each.length for each in self.windows.values()) / 1000
                step = replace(step, seconds=max(1.0, longest / _STEPS_IN_A_WINDOW))
            step = replace(step, grace_seconds=step.grace_seconds or _SPLIT_GRACE_SECONDS)
        filled = replace(self, policy=self.policy_name, step=step)
        if self.policy is None:
            filled.__dict__["_under"] = cache(self._with_policy)
        return filled

    def continuing(self, stored: "Spec") -> "Spec":
        """A table that names no policy keeps the one that its experiment has, whatever the default.

        Raises ValueError if that policy cannot honour the table.
        """
        under: Callable[[str], Spec] | None = self.__dict__.get("_under")
        is_same = stored.policy_name == self.policy_name or bool(stored.arms) != bool(self.arms)
        return self if under is None or is_same else under(stored.policy_name)

    def _with_policy(self, name: str) -> "Spec":
        spec = replace(self, policy=name)
        spec.validate()
        return spec.with_defaults()

    def validate(self) -> None:
        """Raise ValueError unless the keys fit each other and the policy."""
        if (self.arms is None) == (self.parameters is None):
            raise ValueError("give either `arms` or `parameters`")
        for name, count in Counter(self.arms or list(self.parameters or ())).items():
            if fault := name_fault(name):
                raise ValueError(fault)
            if count > 1:
                raise ValueError(f"`arms` lists {name!r} twice")
        self._validate_guard()
        self._validate_goal()
        try:
            kind = policy_class(self.policy_name)
        except ValueError as error:
            raise ValueError(f"`policy`: {error}") from None
        self._validate_policy(kind)
        self._validate_split()
        self._validate_search(kind)

    def _validate_goal(self) -> None:
        if self.maximize is not None and self.minimize is not None:
            raise ValueError("give either `maximize` or `minimize`")
        if self.objective is not None and self.reward != RewardSpec():
            raise ValueError(f"`reward` does not go with `{self.units.goal}`, which needs no range")
        if self.objective is None and REWARD in self.metrics:
            raise ValueError("the options of a plain reward are under `reward`, not `metrics`")
        if self.goal:
            self.goal.validate(self.arm_names)

    def _validate_search(self, kind: type[BasePolicy[Any, Any]]) -> None:
        asked: dict[str, object] = {"guard.probe_share": self.guard.probe_share}
        if self.guard.probe_share is not None and self.arms:
            raise ValueError(
                '`guard.probe_share` is for `parameters`; policy = "split" shares out named arms'
            )
        if self.guard.probe_share is not None and self.step.on_request:
            raise ValueError(
                "`guard.probe_share` does not go with `step.on_request`: clients make the draw"
            )
        for name, parameter in (self.parameters or {}).items():
            asked[f"parameters.{name}.start"] = parameter.start
            asked[f"parameters.{name}.max_change"] = parameter.max_change
        if self.parameters:
            asked[self.units.goal] = self.objective
        key = next((key for key, value in asked.items() if value is not None), None)
        if key and not issubclass(kind, SearchesSafely):
            raise ValueError(f"`policy` {self.policy_name} cannot honour `{key}`; use hct-auto")

    def _validate_split(self) -> None:
        if self.arm_idle_seconds != _ARM_IDLE_SECONDS and not self.new_arms:
            raise ValueError("`arm_idle_seconds` needs `new_arms = true`")
        if not self.splits:
            searched = self.goal.terms if self.goal and self.parameters else {}
            asked = {
                "baseline": self.baseline,
                "context": self.context,
                "control": self.control is not None,
                "verdict": self.verdict != VerdictSpec(),
                "new_arms": self.new_arms,
                "rollout": self.rollout < 1,
                self.units.goal: self.objective is not None and not searched,
                "constraints": self.constraints,
                "budgets": self.budgets,
                "metrics": self.metrics.keys() - searched.keys(),
            }
            if key := next((key for key, given in asked.items() if given), None):
                raise ValueError(f'`{key}` needs a policy that publishes weights: policy = "split"')
            return
        if fault := self._why_no_weights():
            raise ValueError(fault)
        if self.control is not None and self.control not in self.arm_names:
            raise ValueError(f"`control` names {self.control!r}, which is not an arm")
        for feature in self.context:
            if fault := name_fault(feature):
                raise ValueError(f"`context`: {fault}")
        given = {self.baseline: 1.0} if isinstance(self.baseline, str) else self.baseline
        if given is None:
            return
        if unknown := given.keys() - self.arm_names:
            raise ValueError(f"`baseline` names {min(unknown)!r}, which is not an arm")
        # Three shares of 0.33 are meant as a third each.
        if abs(sum(given.values()) - 1) > 0.011:
            raise ValueError(f"the shares of `baseline` add up to {sum(given.values()):g}, not 1")

    def _why_no_weights(self) -> str | None:
        """Why the table needs a policy that plays one arm a step, if it does."""
        if self.guard.min_seconds:
            return "`guard.min_seconds` is for one arm a step; set `step.seconds` instead"
        if sum(len(arm.encode()) for arm in self.arms or ()) > limits.SPLIT_NAME_BYTES:
            return (
                f"the names of `arms` have more than {limits.SPLIT_NAME_BYTES:,} bytes in all, "
                "and every decision with weights repeats them"
            )
        return None

    def _validate_guard(self) -> None:
        guard = self.guard
        if guard.min_seconds and self.step.on_request:
            raise ValueError("`guard.min_seconds` does not go with `step.on_request`")
        if not guard.bounds_shares:
            return
        if guard.min_seconds:
            raise ValueError(
                "`guard.min_seconds` would upset the shares; set `step.seconds` instead"
            )
        if self.arms is None:
            raise ValueError("`guard.min_share` and `guard.max_share` need named arms")
        for key, table in ("min_share", guard.min_share), ("max_share", guard.max_share):
            if isinstance(table, dict) and (unknown := table.keys() - self.arm_names):
                raise ValueError(f"`guard.{key}` names {min(unknown)!r}, which is not an arm")
        bounds = [guard.shares(arm) for arm in self.arms]
        if any(least > most for least, most in bounds):
            raise ValueError("an arm's `guard.min_share` is above its `guard.max_share`")
        if sum(least for least, _ in bounds) > 1 + 1e-9:
            raise ValueError("the arms' `guard.min_share` add up to more than 1")
        if sum(most for _, most in bounds) < 1 - 1e-9:
            raise ValueError("the arms' `guard.max_share` add up to less than 1")

    def _validate_policy(self, kind: type[BasePolicy[Any, Any]]) -> None:
        policy = f"`policy` {self.policy_name}"
        instead = "use remix-auto or tracker, or split" if self.arms else "use hct-auto"
        if not isinstance(self.space, kind.space_type):
            raise ValueError(
                f"{policy} takes no {'arms' if self.arms else 'parameters'}; {instead}"
            )
        if kind.fixed_schedule and self.arms and self.step.on_request:
            raise ValueError(
                f"{policy} keeps a fixed schedule, so it cannot honour the eligible arms of "
                f"`step.on_request`; {instead}"
            )
        if kind.fixed_schedule and self.guard.bounds_shares:
            raise ValueError(
                f"{policy} keeps a fixed schedule, so it cannot honour `guard` shares; {instead}"
            )
        try:
            build_policy(kind, self.space, self.options, self.seed)
        except ValueError as error:
            raise ValueError(f"`options` of {self.policy_name}: {error}") from None

    def _axes(self, kind: type[BasePolicy[Any, Any]]) -> object:
        """What a policy's learning rests on: the parameters, or their names if it can move it."""
        return set(self.parameters or ()) if issubclass(kind, SearchesSafely) else self.parameters

    def _objective_terms(self) -> object:
        goal = self.goal if self.objective is not None else None
        return goal and (goal.sign, goal.terms, goal.constant)

    def conflict(self, earlier: "Spec") -> str | None:
        """The key, if any, whose change makes what was learned under `earlier` meaningless."""
        if earlier.policy_name != self.policy_name:
            return "policy"
        kind = policy_class(self.policy_name)
        meanings = {
            "options": (parse_options(kind, earlier.options), parse_options(kind, self.options)),
            "parameters": (earlier._axes(kind), self._axes(kind)),
            self.units.goal: (earlier._objective_terms(), self._objective_terms()),
            "reward.min": (earlier.reward.min, self.reward.min),
            "reward.max": (earlier.reward.max, self.reward.max),
            "reward.goal": (earlier.reward.goal, self.reward.goal),
        }
        for name in self.windows.keys() | earlier.windows.keys():
            if all(each.goal and name in each.goal.metrics for each in (self, earlier)):
                old, new = (each.windows.get(name, ())[:2] for each in (earlier, self))
                meanings[f"metrics.{name}"] = old, new
        return next((key for key, (old, new) in meanings.items() if old != new), None)
