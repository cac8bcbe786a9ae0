"""A decision as its user holds it, and the messages that the client makes of one."""

import math
import secrets
from collections.abc import Iterable
from datetime import datetime
from typing import Any, Generic, SupportsFloat, TypeVar

import msgspec

from stream_agent.engine.events import quoted
from stream_agent.errors import UserError
from stream_agent.wire.messages import (
    ArmValue,
    Id,
    Name,
    RequestMessage,
    RewardMessage,
    StepNumber,
)

A = TypeVar("A", str, dict[str, Any])

# A setting may hold numpy's numbers.
encode = msgspec.json.Encoder(enc_hook=float).encode


class Decision(msgspec.Struct, Generic[A], frozen=True, gc=False):
    """What to play: an arm's name, or a value for each parameter. A default has no `step`."""

    experiment: str
    arm: A
    step: int | None = None
    reason: str = "default"
    best: A | None = None
    probability: float | None = None
    time: datetime | None = None
    request_id: str | None = None

    @property
    def is_default(self) -> bool:
        """Whether this is the caller's default, and no decision of the agent's."""
        return self.step is None

    @property
    def token(self) -> str:
        """Text to store, with which any process can report this decision's reward later."""
        return encode([self.experiment, self.step, self.arm, self.request_id]).decode()


class _Published(msgspec.Struct, gc=False):
    """Looser than the agent's own type, so that a later release may add fields and reasons."""

    experiment: str
    arm: ArmValue
    step: int
    reason: str
    best: ArmValue
    probability: float
    time: datetime
    request_id: str | int | None = None


_published = msgspec.json.Decoder(_Published)
_tokens = msgspec.json.Decoder(tuple[Name, StepNumber | None, ArmValue, Id | None])


def from_record(value: bytes | None) -> Decision[Any] | None:
    """The decision in a record's value, if it holds one."""
    try:
        return Decision(*msgspec.structs.astuple(_published.decode(value or b"")))
    except (ValueError, RecursionError):
        return None


def from_token(token: str) -> Decision[Any]:
    try:
        experiment, step, arm, request_id = _tokens.decode(token)
    except (ValueError, TypeError):
        raise UserError(f"{quoted(token)} is neither a decision nor a decision's token") from None
    return Decision(experiment, arm, step, request_id=request_id)


def check_default(default: object) -> None:
    """Done on every call, so that a mistake does not wait for an outage to show."""
    if not default or not isinstance(default, str | dict):
        raise UserError(
            f"the default must be an arm's name or a dict of parameters, not {quoted(default)}"
        )


def new_id() -> str:
    return secrets.token_hex(12)


def reward_value(decision: Decision[Any], reward: SupportsFloat, reward_id: object) -> bytes:
    """Every reward has an id, so that one sent again after a lost connection counts once."""
    try:
        number = float(reward)
    except (TypeError, ValueError, OverflowError):
        number = math.nan
    if not math.isfinite(number):
        raise UserError(f"the reward {quoted(reward)} is not a finite number")
    name = new_id() if reward_id is None else _checked(str(reward_id), Id, "the reward's id")
    return encode(RewardMessage(number, decision.experiment, decision.step, decision.arm, name))


def request_value(
    experiment: str, request_id: str, eligible: Iterable[str] | None, default: object
) -> bytes:
    fields: dict[str, object] = {"experiment": experiment, "request_id": request_id}
    if eligible is not None:
        fields["eligible"] = names = list(eligible)
        if default not in names:
            raise UserError(f"the default {quoted(default)} is not among the eligible arms")
    return encode(_checked(fields, RequestMessage, "the request"))


def _checked(value: object, kind: Any, what: str) -> Any:
    try:
        return msgspec.convert(value, kind)
    except msgspec.ValidationError as error:
        raise UserError(f"{what}: {error}".replace("`$.", "`")) from None
