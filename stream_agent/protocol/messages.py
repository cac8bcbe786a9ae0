"""The JSON messages. They are the public contract, and the schemas are generated from them."""

from datetime import UTC, datetime
from functools import lru_cache
from typing import Annotated, Any, Literal, TypeAlias

from msgspec import Meta, Struct

from stream_agent.protocol import limits
from stream_agent.protocol.history import History
from stream_agent.protocol.ranking import Ranking, Share

Action: TypeAlias = Literal["pin", "unpin", "pause", "resume", "reset", "rollout", "learn", "add"]
Reason: TypeAlias = Literal["explore", "waiting", "exploit", "pinned"]
Name = Annotated[str, Meta(min_length=1, max_length=limits.NAME_LENGTH)]
Id = Annotated[str, Meta(min_length=1, max_length=limits.ID_LENGTH)]
Note = Annotated[str, Meta(max_length=limits.NOTE_LENGTH)]
Integer = Annotated[int, Meta(ge=-(2**63), le=2**63 - 1)]
StepNumber = Annotated[int, Meta(ge=1, le=2**63 - 1)]
ArmValue = Name | Annotated[dict[Name, Integer | float], Meta(max_length=limits.PARAMETERS)]
Eligible = Annotated[list[Name], Meta(max_length=limits.ARMS)]
Bucket = Annotated[int, Meta(ge=0, lt=limits.BUCKETS)]
Digest = Annotated[str, Meta(pattern="^[0-9a-f]{16}$", max_length=16)]
Metrics = Annotated[
    Any,
    Meta(
        extra_json_schema={
            "type": ["object", "null"],
            "additionalProperties": {"type": ["number", "boolean", "null"]},
        }
    ),
]
"""The engine checks them, so that it can name the one that is wrong."""
Flag = Annotated[Any, Meta(extra_json_schema={"type": ["boolean", "null"]})]
Key = Annotated[Any, Meta(extra_json_schema={"type": ["string", "integer", "null"]})]
"""A sender's own fields may have the names of these, and are ignored if they have another type."""
Time = Annotated[str, Meta(extra_json_schema={"format": "date-time"})]


class RewardMessage(Struct, omit_defaults=True, gc=False):
    """The result of playing a decision, or a tally of many. Unknown fields are ignored.

    It has `reward`, or `count` and `sum`, or `metrics`, or `discard`. Only split steps read the
    fields from `probability` to `kept`. With `key` or `key_digest`, it may be an exposure, or have
    the `metrics` that are tracked for that key.
    """

    reward: float | bool | str | None = None
    experiment: Name | None = None
    step: StepNumber | None = None
    arm: ArmValue | None = None
    id: Id | Integer | None = None
    request_id: Id | Integer | None = None
    discard: bool = False
    probability: float | None = None
    eligible: Eligible | None = None
    context: dict[str, Any] | None = None
    count: Annotated[int, Meta(ge=0, le=limits.TRIALS)] | None = None
    sum: float | None = None
    sum_of_squares: float | None = None
    metrics: Metrics = None
    metric_squares: Metrics = None
    bucket: Bucket | None = None
    kept: Flag = None
    expose: Flag = None
    key: Key = None
    key_digest: Digest | None = None


class RequestMessage(Struct, omit_defaults=True, gc=False):
    """Asks for a decision of its own. Unknown fields are ignored."""

    request_id: Id | Integer
    experiment: Name | None = None
    eligible: Eligible | None = None
    context: Any = None


class CommandMessage(Struct, omit_defaults=True, forbid_unknown_fields=True):
    """An operator's order. An unknown field is refused: a misspelt `seconds` would pin for ever."""

    command: Action
    experiment: Name | None = None
    arm: ArmValue | None = None
    seconds: Annotated[float, Meta(ge=0.001, le=limits.SECONDS)] | None = None
    by: Note | None = None
    why: Note | None = None
    id: Id | None = None
    share: Share | None = None
    history: History | None = None


class ProbeMessage(Struct, frozen=True, gc=False):
    """A setting that a share of the traffic plays in place of `arm`, since the step `since`."""

    arm: ArmValue
    share: Share
    since: StepNumber


class DecisionMessage(Struct, frozen=True, omit_defaults=True, gc=False):
    """What to play in one step."""

    experiment: Name
    step: StepNumber
    arm: ArmValue
    reason: Reason
    best: ArmValue
    probability: Share
    time: Time
    request_id: Id | Integer | None = None
    seconds: float | None = None
    weights: dict[Name, Share] | None = None
    estimates: dict[Name, float] | None = None
    model: dict[str, Any] | None = None
    probe: ProbeMessage | None = None
    paused: list[Name] | None = None
    ranking: Ranking | None = None
    added: list[Name] | None = None


class ReceiptMessage(Struct, omit_defaults=True):
    """A command, and whether it took effect. `message` says why it was refused.

    `created` says that the experiment did not exist until this command.
    """

    experiment: Name
    command: Action
    status: Literal["accepted", "refused"]
    time: Time
    arm: ArmValue | None = None
    seconds: float | None = None
    by: Note | None = None
    why: Note | None = None
    id: Id | None = None
    message: str | None = None
    share: float | None = None
    created: bool = False


@lru_cache(maxsize=16)
def iso_time(millis: int) -> str:
    """A time as the messages spell it.

    >>> iso_time(1_767_607_200_120)
    '2026-01-05T10:00:00.120Z'
    """
    return f"{datetime.fromtimestamp(millis // 1000, UTC):%Y-%m-%dT%H:%M:%S}.{millis % 1000:03}Z"
