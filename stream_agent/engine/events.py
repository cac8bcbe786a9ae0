"""What goes into an experiment and what comes out. Times are milliseconds since 1970.

Decisions are stored by position, and format 1 stored events so: add fields at the end only.
"""

from collections import defaultdict
from collections.abc import Callable
from enum import StrEnum
from typing import Any, NamedTuple, TypeAlias

from msgspec import Struct

from stream_agent.policies.spaces import Arm, Setting
from stream_agent.protocol.history import History
from stream_agent.protocol.messages import Action, Reason
from stream_agent.protocol.names import quoted

RequestId: TypeAlias = str | int


class Event(Struct, frozen=True, array_like=True, gc=False):
    experiment: str


class Reward(Event, frozen=True, tag=0):
    """A result in the user's units. `time` only finds its step; it moves no clock."""

    value: float
    time: int
    step: int | None = None
    arm: Arm | None = None
    id: str | None = None
    request_id: RequestId | None = None
    discard: bool = False
    """The result was the caller's own fault, so `value` means nothing."""
    count: int | None = None
    """Makes it a tally of that many trials, whose sum is `value`."""
    squares: float | None = None
    probability: float | None = None
    eligible: list[str] | None = None
    context: dict[str, Any] | None = None
    bucket: int | None = None
    metrics: Any = None
    """A value for each name, or in a tally a sum. With a `count` of 0 they amend a trial."""
    metric_squares: Any = None
    has_value: bool = True
    """If not, it has only `metrics`."""
    kept: bool = False
    """Its arm and probability are those of an earlier draw."""
    expose: bool = False
    key: int | None = None
    """The digest of whom it is about."""


class Request(Event, frozen=True, tag=1):
    """Asks for a decision of its own."""

    request_id: RequestId
    eligible: list[str] | None = None
    context: Any = None
    time: int | None = None


class Order(Event, frozen=True, tag=2):
    """An operator overrules the policy."""

    action: Action
    arm: Arm | None = None
    seconds: float | None = None
    by: str | None = None
    why: str | None = None
    id: str | None = None
    share: float | None = None
    history: History | None = None


Input: TypeAlias = Reward | Request | Order
HasTime: TypeAlias = Callable[[], bool]
"""Says whether the caller's turn allows more work. The engine itself reads no clock."""


def always() -> bool:
    return True


class Probe(Struct, frozen=True, array_like=True, gc=False):
    """A setting that gets a share of a step's traffic. `since` is the step at which it began."""

    arm: Setting
    share: float
    since: int


class StepDecision(Struct, frozen=True, array_like=True, omit_defaults=True, gc=False):
    """What to play in one step."""

    experiment: str
    step: int
    arm: Arm
    reason: Reason
    best: Arm
    probability: float
    time: int
    request_id: RequestId | None = None
    seconds: float | None = None
    """How long a timed step is meant to last."""
    weights: dict[str, float] | None = None
    estimates: dict[str, float] | None = None
    model: dict[str, Any] | None = None
    probe: Probe | None = None
    paused: list[str] | None = None
    ranking: bytes | None = None
    """As JSON."""
    added: list[str] | None = None


class Outcome(StrEnum):
    """What is counted as events are applied."""

    ACCEPTED = "accepted"
    LATE = "late"
    DUPLICATE = "duplicate"
    CLIPPED = "clipped"
    LEARNED = "learned"
    MISSING = "missing"
    EMPTY = "empty"
    EVICTED = "evicted"
    DISCARDED = "discarded"
    UNPLAYED = "unplayed"
    DIFFERED = "differed"
    UNMATCHED = "unmatched"


UNPLAYED_ADVICE = (
    "named an arm that the agent was not playing, and were not learned. Play the decision's arm, "
    'or use policy = "split", which learns from any arm.'
)


class Incident(NamedTuple):
    """Something that the operator should hear of, about one experiment or about them all."""

    experiment: str | None
    text: str
    error: BaseException | None = None
    is_alarm: bool = False
    """It tells of the data, and of no fault in the agent."""

    def __str__(self) -> str:
        who = (
            "The experiments" if self.experiment is None else f"The experiment {self.experiment!r}"
        )
        return f"{who} {self.text}" + (f": {quoted(self.error)}" if self.error else "")


class Effects:
    """Collects what a run of events brings about."""

    __slots__ = ("changed", "counts", "decisions", "expired", "incidents", "now", "repeats")

    def __init__(self, now: int = 0) -> None:
        self.now = now
        self.changed: dict[str, None] = {}
        """The experiments that have changed, as an ordered set."""
        self.expired: dict[str, None] = {}
        """Those that have expired and not started again, which clients are to forget."""
        self.incidents: list[Incident] = []
        self.decisions: list[StepDecision] = []
        self.repeats: list[tuple[int, StepDecision]] = []
        """Earlier decisions whose request came again, each with its place among `decisions`."""
        self.counts: defaultdict[Outcome, int] = defaultdict(int)

    def to_publish(self) -> list[StepDecision]:
        """New and repeated decisions, in the order of the events that called for them."""
        merged: list[StepDecision] = []
        taken = 0
        for place, repeat in self.repeats:
            merged += *self.decisions[taken:place], repeat
            taken = place
        return merged + self.decisions[taken:]


class Cause(StrEnum):
    """Why a record is rejected."""

    EMPTY = "empty"
    TOO_LARGE = "too_large"
    TOO_DEEP = "too_deep"
    MALFORMED = "malformed"
    INVALID = "invalid"
    NOT_FINITE = "not_finite"
    OUT_OF_RANGE = "out_of_range"
    UNKNOWN_EXPERIMENT = "unknown_experiment"
    TOO_MANY_EXPERIMENTS = "too_many_experiments"
    UNKNOWN_ARM = "unknown_arm"
    UNKNOWN_METRIC = "unknown_metric"
    WRONG_ARM = "wrong_arm"
    FUTURE_STEP = "future_step"
    NOT_ON_REQUEST = "not_on_request"
    NO_ELIGIBLE_ARM = "no_eligible_arm"
    REFUSED = "refused"
    IMPOSSIBLE = "impossible"
    FAULT = "fault"
    UNMAPPABLE = "unmappable"


class Rejected(Exception):
    """The event was not applied, and nothing has changed."""

    def __init__(self, cause: Cause, message: str) -> None:
        super().__init__(message)
        self.cause = cause
