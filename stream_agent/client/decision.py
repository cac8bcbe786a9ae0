"""A decision as its user holds it, and the token that stands for it."""

from datetime import datetime
from typing import Annotated, Any, Generic, TypeAlias, TypeVar

import msgspec
from msgspec import Meta, Struct

from stream_agent.errors import UserError
from stream_agent.protocol.messages import ArmValue, Bucket, Digest, Id, Name, StepNumber
from stream_agent.protocol.names import quoted

A = TypeVar("A", str, dict[str, Any])
Context: TypeAlias = dict[str, str | bool | int | float]

# A setting may hold numpy's numbers.
encode = msgspec.json.Encoder(enc_hook=float).encode


class Decision(Struct, Generic[A], frozen=True, gc=False):
    """What to play: an arm's name, or a value for each parameter. A default has no `step`."""

    experiment: str
    arm: A
    step: int | None = None
    reason: str = "default"
    best: A | None = None
    probability: float | None = None
    time: datetime | None = None
    request_id: str | None = None
    weights: dict[str, float] | None = None
    """Those of the step, if the experiment splits its traffic."""
    eligible: tuple[str, ...] | None = None
    context: Context | None = None
    bucket: int | None = None
    """Of the key's hash, if a split experiment's arm was drawn for a key."""
    digest: int | None = None
    """Of the key, if it was given one."""

    def __hash__(self) -> int:
        return hash((self.experiment, self.step, self.request_id))

    @property
    def is_default(self) -> bool:
        """Whether this is the caller's default, and no decision of the agent's."""
        return self.step is None

    @property
    def is_of_step(self) -> bool:
        """Whether its step can take its reward. A step of one arm takes none for another."""
        is_other = self.reason == "overdue" or (self.reason == "kept" and self.weights is None)
        return self.step is not None and not is_other

    @property
    def token(self) -> str:
        """Text to store, with which any process can report this decision's reward later."""
        step = self.step if self.is_of_step else None
        fields: list[object] = [self.experiment, step, self.arm, self.request_id]
        details = None
        if self.weights is not None or (step is None and self._has_details):
            drawn = self.probability, self.eligible, self.context, self.bucket
            details = _Details(*drawn, self.reason == "kept")
        if self.digest is not None:
            fields += details, f"{self.digest:016x}"
        elif details:
            fields.append(details)
        return encode(fields).decode()

    @property
    def _has_details(self) -> bool:
        has_any = self.probability or self.eligible or self.context or self.bucket is not None
        return self.reason != "overdue" and bool(has_any)


class _Details(Struct, omit_defaults=True, gc=False):
    probability: Annotated[float, Meta(gt=0, le=1)] | None = None
    eligible: tuple[Name, ...] | None = None
    context: Context | None = None
    bucket: Bucket | None = None
    kept: bool = False


class _Token(Struct, array_like=True, gc=False):
    experiment: Name
    step: StepNumber | None
    arm: ArmValue
    request_id: Id | None
    details: _Details | None = None
    digest: Digest | None = None


_decode_token = msgspec.json.Decoder(_Token).decode


def from_token(text: str) -> Decision[Any]:
    """As much of the decision as its reward needs."""
    try:
        token = _decode_token(text)
    except (msgspec.DecodeError, ValueError, TypeError, RecursionError):
        raise UserError(f"{quoted(text)} is neither a decision nor a decision's token") from None
    arm: Any = token.arm
    digest = None if token.digest is None else int(token.digest, 16)
    if (details := token.details) is None:
        return Decision(
            token.experiment, arm, token.step, request_id=token.request_id, digest=digest
        )
    return Decision(
        token.experiment,
        arm,
        token.step,
        "kept" if details.kept else "default",
        probability=details.probability,
        request_id=token.request_id,
        weights=None if token.step is None else {},
        eligible=details.eligible,
        context=details.context,
        bucket=details.bucket,
        digest=digest,
    )
