"""The JSON that the routes take and give. The OpenAPI document is made from these types."""

from typing import Annotated, Any, Literal

from msgspec import Meta, Struct

from stream_agent.protocol import limits
from stream_agent.protocol.messages import ArmValue, Id, Integer, Metrics, Name, Time

MOST_COUNT = 100
"""Each fallback's token lists the arms that were left, so an answer grows with both."""

Eligible = Annotated[
    list[Name],
    Meta(min_length=1, max_length=limits.ARMS, description="The only arms that it can use."),
]
Features = Annotated[
    dict[str, Any], Meta(description="Its features. Those that are not configured are left out.")
]
Token = Annotated[str, Meta(description="Signed text that stands for the decision in /reward.")]
Probability = Annotated[float, Meta(gt=0, le=1, description="The chance that this arm had.")]
Count = Annotated[
    int, Meta(ge=1, le=MOST_COUNT, description="How many arms to give, with the `fallbacks`.")
]


class Question(Struct, forbid_unknown_fields=True, gc=False):
    """One request of the caller's. `key` keeps its arm for as long as the weights stay."""

    default: ArmValue | None = None
    key: str | Integer | None = None
    context: Features | None = None
    eligible: Eligible | None = None
    request_id: Id | Integer | None = None
    count: Count = 1
    keep: Annotated[str, Meta(description="An earlier token, for its arm again.")] | None = None


class OwnChoice(Struct, forbid_unknown_fields=True, gc=False):
    """An arm that the caller's own router has chosen."""

    arm: Name
    probability: Probability | None = None
    key: str | Integer | None = None
    context: Features | None = None
    eligible: Eligible | None = None


class Answer(Struct, omit_defaults=True, gc=False):
    """What to play. A default has the `reason` "default", and no `step` or `probability`.

    With a `count` above 1, `fallbacks` has the next arms in order.
    """

    arm: ArmValue
    probability: Probability | None
    token: Token
    step: int | None
    reason: str
    fallbacks: "list[Answer] | None" = None


class Result(Struct, forbid_unknown_fields=True, gc=False):
    """What came of a decision: a `reward`, its `metrics`, or `discard` if no arm is to be blamed.

    With `amend` it adds what became known later, and is no new trial.
    """

    token: Token
    reward: float | bool | None = None
    id: Id | Integer | None = None
    discard: bool = False
    metrics: Metrics = None
    amend: bool = False

    def __post_init__(self) -> None:
        if (self.reward is not None) + (self.metrics is not None) + self.discard != 1:
            raise ValueError("give either `reward` or `discard`, or else `metrics`")
        if self.amend and self.discard:
            raise ValueError("`amend` does not go with `discard`")


class Exposure(Struct, forbid_unknown_fields=True, gc=False):
    """A decision was shown. `key` is needed only if the decision had none."""

    token: Token
    key: str | Integer | None = None


class Tracked(Struct, forbid_unknown_fields=True, gc=False):
    """Amounts for the key's open trial, of metrics with a window."""

    key: str | Integer
    metrics: Metrics
    id: Id | Integer | None = None


class Queued(Struct):
    """It is in memory, and on its way to Kafka."""

    status: Literal["queued"]


class Weights(Struct):
    """Each arm's share of the traffic in the newest step."""

    weights: dict[str, float]
    step: int
    time: Time


class Problem(Struct):
    """Why the request was not served."""

    error: str


class FlagQuestion(Struct):
    """An evaluation context: `targetingKey`, `eligible`, `fallbacks`, `keep` and the features."""

    context: dict[str, Any] | None = None


class Flag(Struct):
    """A decision as a flag's value. `metadata` has its `token`, `step` and `probability`."""

    key: str
    value: bool | ArmValue
    variant: str
    reason: Literal["SPLIT", "STATIC"]
    metadata: dict[str, str | int | float]


class FlagProblem(Struct, rename="camel"):
    """Why a flag has no value. The SDK then gives the default in the caller's code."""

    key: str
    error_code: Literal["PARSE_ERROR", "INVALID_CONTEXT", "FLAG_NOT_FOUND", "GENERAL"]
    error_details: str


class Flags(Struct):
    """A Flag or a FlagProblem for each experiment that is neither a pattern nor on request."""

    flags: list[Any]
