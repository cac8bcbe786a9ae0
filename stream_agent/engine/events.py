"""What goes into an experiment and what comes out. Times are milliseconds since 1970.

The journal stores events by position: add fields at the end only, with defaults.
"""

from collections import defaultdict
from enum import StrEnum
from typing import Literal, TypeAlias

from msgspec import Struct

from stream_agent.policies.base import Reason
from stream_agent.policies.spaces import Arm

RequestId: TypeAlias = str | int
Action: TypeAlias = Literal["pin", "unpin", "pause", "resume", "reset"]


class _Event(Struct, frozen=True, array_like=True, gc=False):
    experiment: str


class Reward(_Event, frozen=True, tag=0):
    """A result in the user's units. `time` only finds its step; it moves no clock."""

    value: float
    time: int
    step: int | None = None
    arm: Arm | None = None
    id: str | None = None
    request_id: RequestId | None = None


class Request(_Event, frozen=True, tag=1):
    """Asks for a decision of its own."""

    request_id: RequestId
    eligible: list[str] | None = None


class Command(_Event, frozen=True, tag=2):
    """An operator overrules the policy."""

    action: Action
    arm: Arm | None = None
    seconds: float | None = None
    by: str | None = None
    why: str | None = None
    id: str | None = None


class Tick(_Event, frozen=True, tag=3):
    """Time has passed. Every reward that was sent before `watermark` has been applied."""

    watermark: int


class Start(_Event, frozen=True, tag=4):
    """The experiment comes into being."""


class Expire(_Event, frozen=True, tag=5):
    """An idle pattern experiment is forgotten, all but its step number."""


Input: TypeAlias = Reward | Request | Command
Event: TypeAlias = Input | Tick | Start | Expire


class Decision(Struct, frozen=True, array_like=True, gc=False):
    """What to play in one step."""

    experiment: str
    step: int
    arm: Arm
    reason: Reason
    best: Arm
    probability: float
    time: int
    request_id: RequestId | None = None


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


class Effects:
    """Collects what a run of events brings about."""

    __slots__ = ("changed", "counts", "decisions", "events", "now", "repeats")

    def __init__(self, now: int = 0) -> None:
        self.now = now
        self.events: list[Event] = []
        """What was applied, in order."""
        self.changed: dict[str, None] = {}
        """The experiments of those events, as an ordered set."""
        self.decisions: list[Decision] = []
        self.repeats: list[tuple[int, Decision]] = []
        """Earlier decisions whose request came again, each with its place among `decisions`."""
        self.counts: defaultdict[Outcome, int] = defaultdict(int)

    def to_publish(self) -> list[Decision]:
        """New and repeated decisions, in the order of the events that called for them."""
        merged: list[Decision] = []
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
    WRONG_ARM = "wrong_arm"
    FUTURE_STEP = "future_step"
    NOT_ON_REQUEST = "not_on_request"
    NO_ELIGIBLE_ARM = "no_eligible_arm"
    REFUSED = "refused"


class Rejected(Exception):
    """The event was not applied, and nothing has changed."""

    def __init__(self, cause: Cause, message: str) -> None:
        super().__init__(message)
        self.cause = cause


def quoted(value: object) -> str:
    """A user's value for a message: escaped, and cut to a readable length."""
    text = repr(value)
    return text if len(text) <= 220 else f"{text[:200]}..."
