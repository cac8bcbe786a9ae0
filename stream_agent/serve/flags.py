"""Decisions as OpenFeature's flags, in the terms of its remote evaluation protocol."""

from http import HTTPStatus
from typing import Any

import msgspec

from stream_agent.errors import UserError
from stream_agent.serve.bodies import Flag, FlagProblem, FlagQuestion, Flags, Question
from stream_agent.serve.refusal import HttpRefusal
from stream_agent.serve.sidecar import Sidecar

STATUSES = (400, 401, 403, 404)
"""The refusals that the protocol has for us. Any other is sent as 400, which providers can read."""
_BOOLEANS = {"true": True, "false": False}


async def evaluate(sidecar: Sidecar, name: str, asked: FlagQuestion) -> Flag:
    """Raises UserError. With no decision it does too, as the SDK's caller has its own default."""
    spec, context = sidecar.spec(name), asked.context or {}
    fields = {"key": context.get("targetingKey"), "context": context}
    if spec.arms and isinstance(eligible := context.get("eligible"), list):
        fields["eligible"] = eligible
    if isinstance(keep := context.get("keep"), str):
        fields["keep"] = keep
    # Not `count`, which an application's own evaluation context is likely to have.
    more = context.get("fallbacks")
    if isinstance(more, int | float) and spec.arms and "fallbacks" not in spec.context:
        fields["count"] = int(more) + 1
    try:
        question = msgspec.convert(fields, Question)
    except msgspec.ValidationError as error:
        raise UserError(
            str(error)
            .replace("$.key", "targetingKey")
            .replace("$.count", "fallbacks + 1")
            .replace("$.", "")
        ) from None
    answer = await sidecar.decide(name, question)
    if answer.reason == "default":
        raise sidecar.undecided(name)
    value: Any = answer.arm
    variant = value if isinstance(value, str) else msgspec.json.encode(value).decode()
    drawn = {"token": answer.token, "step": answer.step, "probability": answer.probability}
    metadata: dict[str, Any] = {name: each for name, each in drawn.items() if each is not None}
    # OpenFeature's metadata is flat.
    for place, each in enumerate(answer.fallbacks or (), 1):
        metadata |= {f"fallback.{place}": str(each.arm), f"fallback.{place}.token": each.token}
    return Flag(
        name,
        _BOOLEANS.get(variant, value) if spec.arm_names == _BOOLEANS.keys() else value,
        variant,
        "SPLIT" if (answer.probability or 0) < 1 else "STATIC",
        metadata,
    )


async def evaluate_all(sidecar: Sidecar, asked: FlagQuestion) -> Flags:
    """Less the experiments on request, where each answer would open a step that nobody plays."""
    flags: list[Flag | FlagProblem] = []
    for name, spec in sidecar.catalog.fixed.items():
        if not spec.step.on_request:
            try:
                flags.append(await evaluate(sidecar, name, asked))
            except UserError as error:
                flags.append(problem(name, error))
    return Flags(flags)


def problem(name: str, error: UserError) -> FlagProblem:
    if not isinstance(error, HttpRefusal):
        return FlagProblem(name, "INVALID_CONTEXT", str(error))
    if error.status == HTTPStatus.NOT_FOUND:
        return FlagProblem(name, "FLAG_NOT_FOUND", str(error))
    is_unreadable = error.status == HTTPStatus.BAD_REQUEST
    return FlagProblem(name, "PARSE_ERROR" if is_unreadable else "GENERAL", str(error))
