"""What the engine asks of a policy, and what a policy answers."""

from abc import ABC, abstractmethod
from collections.abc import Sequence, Set
from typing import ClassVar, Generic, TypeVar

from msgspec import Struct

from stream_agent.policies.spaces import Arm, Arms, Box, Setting
from stream_agent.protocol.messages import Reason


class Choice(Struct, frozen=True, array_like=True, gc=False):
    """One pick. It comes back in exactly one `learn` or `abandon`, maybe after a restore.

    `ticket` is the policy's own note of where the reward belongs: a slot, a node, a time.
    """

    arm: Arm
    reason: Reason
    probability: float = 1.0
    ticket: int = 0


class Estimate(Struct, frozen=True, kw_only=True):
    """What is known of a mean reward. `pulls` counts the choices that ended in `learn`."""

    pulls: int
    mean: float | None
    low: float = 0.0
    high: float = 1.0


class ArmEstimate(Estimate, frozen=True, kw_only=True):
    """`effective_samples` is how many independent rewards would tell as much as the pulls do."""

    effective_samples: float | None = None
    eliminated: bool = False
    current: float | None = None
    """The mean reward now, from a policy that follows it through outages and drift."""
    down: bool = False
    """It is plainly failing now, measured against its own past."""


class Leaf(Estimate, frozen=True, kw_only=True):
    """A cell of the search tree: the setting played there, and each parameter's range in it."""

    arm: Setting
    cell: dict[str, tuple[float, float]]
    depth: int


class FeatureReport(Struct, frozen=True):
    """`values` counts those that are kept. It is `crowded` if many requests bring further ones."""

    matters: bool
    values: int
    crowded: bool


class Segment(Struct, frozen=True):
    """Requests for which an arm beats `best`, by `lead`. They are a `share` of recent traffic."""

    arm: str
    where: dict[str, list[str]]
    """For each feature, its values or its ranges in words. A request has one of each."""
    share: float
    lead: float


class LocalOutage(Struct, frozen=True):
    """An arm that is failing for one value of a feature, with its reward there now and before."""

    arm: str
    feature: str
    value: str
    current: float
    usual: float


class ContextReport(Struct, frozen=True, kw_only=True):
    """What was learned about the features."""

    features: dict[str, FeatureReport]
    interactions: list[tuple[str, ...]]
    best: list[Segment]
    down: list[LocalOutage]


class ArmsReport(Struct, frozen=True, kw_only=True):
    """`winner` is the verdict: None until the evidence names one arm."""

    arms: dict[str, ArmEstimate]
    winner: str | None = None
    waiting_arm: str | None = None
    epoch: int | None = None
    context: ContextReport | None = None


class TreeReport(Struct, frozen=True, kw_only=True):
    """The size of the search tree, and its leaves."""

    nodes: int
    depth: int
    leaves: list[Leaf]
    gain: tuple[float, float, float] | None = None
    """How much more the best setting pays than `start`: the estimate, and a 95% interval."""


class NoOptions(Struct, frozen=True, forbid_unknown_fields=True):
    """The options of a policy with nothing to tune."""


SpaceT = TypeVar("SpaceT", Arms, Box)
OptionsT = TypeVar("OptionsT", bound=Struct)


class BasePolicy(ABC, Generic[SpaceT, OptionsT]):
    """What every policy has. Its rewards lie in [0, 1], and more is better.

    It reads no clock and no global random state. Its state stays bounded and holds no history of
    rewards.
    """

    space_type: ClassVar[type[Arms] | type[Box]]
    options_type: ClassVar[type[Struct]] = NoOptions
    fixed_schedule: ClassVar[bool] = False
    """Its guarantee rests on when each arm is pulled, which rules out requests and shares."""
    state_version: ClassVar[int] = 1
    """Raise it when an earlier release of the policy would misread a snapshot of this one."""

    @abstractmethod
    def __init__(self, space: SpaceT, options: OptionsT, seed: int, state: bytes | None) -> None:
        """Start afresh, or go on from `state`, the result of `snapshot`.

        Named arms may have been added, removed or reordered since the snapshot. Those that stay
        keep what was learned, and their open choices still come back; no other choice does.
        Raises ValueError if the options do not fit the space.
        """

    @abstractmethod
    def best(self) -> Arm:
        """The best arm so far. Every decision asks, so it must be cheap. Changes no state."""

    @abstractmethod
    def report(self) -> ArmsReport | TreeReport:
        """What was learned, in finite numbers. Changes no state."""

    @abstractmethod
    def snapshot(self) -> bytes:
        """All that is needed to go on with exactly the same choices. Changes no state."""

    def describe(self) -> list[str]:
        """Plain sentences for `stream-agent check`: what it will do, and in how many steps."""
        return []


class Policy(BasePolicy[SpaceT, OptionsT]):
    """Chooses one arm for each step.

    Thousands of its choices may be open at once, and they come back in any order.
    """

    @abstractmethod
    def choose(self, eligible: Set[str] | None = None) -> Choice:
        """Pick an arm. `eligible`, only ever given for named arms, is a non-empty set of them."""

    @abstractmethod
    def learn(self, choice: Choice, reward: float) -> None:
        """Take the reward of an open choice."""

    @abstractmethod
    def abandon(self, choice: Choice) -> None:
        """Close a choice that will get no reward."""


class TakesAnyArm(ABC):
    """For a Policy of parameters that can learn from a setting which it did not choose.

    A policy of named arms needs no such thing: it is asked to choose from that one arm.
    """

    @abstractmethod
    def impose(self, arm: Arm) -> Choice:
        """Open a choice of exactly this arm. It is closed like any other."""


class WeighsRewards(ABC):
    """For a Policy to which a step of many rewards means more than a step of one."""

    @abstractmethod
    def learn_many(self, choice: Choice, mean: float, count: int) -> None:
        """Called in place of `learn`, with the mean of the step's `count` rewards."""


class Measured(Struct, frozen=True, array_like=True, gc=False):
    """The mean of `count` rewards."""

    mean: float
    count: int


class Preview(Struct, frozen=True, array_like=True, gc=False):
    """The likely `mean` of an open choice's `count` trials, of whose results a `share` has come.

    If it is played beside `best`, `beside` is the likely mean there, and `count` is as many trials
    as would give the error of the difference.
    """

    ticket: int
    mean: float
    count: float
    share: float
    beside: float | None = None


class TakesPreviews(ABC):
    """For a Policy that can use the part of a result that has come before its window closes."""

    @property
    @abstractmethod
    def wants_previews(self) -> bool:
        """Whether they would bear on the next choice."""

    @abstractmethod
    def preview(self, previews: Sequence[Preview]) -> None:
        """They are for the next choice alone. Each of their choices is still closed as usual."""


class SearchesSafely(ABC):
    """For a Policy of parameters that is fit for a live system.

    It begins at each parameter's `start`, keeps within `max_change` of its `best`, and goes on from
    a snapshot that was taken under other ranges. It can also probe on a share of the traffic,
    and take rewards that are not `bounded`. It then reports an unknown margin as infinite.
    """

    @property
    @abstractmethod
    def is_paired(self) -> bool:
        """What `pair` was last told, which is part of the snapshot. False at first."""

    @abstractmethod
    def pair(self, is_paired: bool) -> None:
        """Say whether each choice other than `best` is from now on played beside `best`."""

    @abstractmethod
    def learn_pair(self, choice: Choice, probe: Measured, best: Measured) -> None:
        """Close a choice that was played beside `best`. Either side may have had no reward."""
