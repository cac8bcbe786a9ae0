"""An OpenFeature provider, whose flags are experiments. It needs the extra `openfeature`."""

import json
from collections.abc import Collection, Mapping
from typing import Any

from openfeature.evaluation_context import EvaluationContext
from openfeature.exception import InvalidContextError, TypeMismatchError
from openfeature.flag_evaluation import FlagResolutionDetails, Reason
from openfeature.provider import AbstractProvider, Metadata
from openfeature.track import TrackingEventDetails

from stream_agent.client.api import Api
from stream_agent.client.decision import Decision
from stream_agent.errors import UserError

__all__ = ["StreamAgentProvider"]


class StreamAgentProvider(AbstractProvider):
    """Evaluates flags by a client or an embedded agent, which its caller starts and closes.

    Args:
        tracked: For each experiment, its metrics with a window. Evaluating its flag exposes the
            targeting key, and an event with the name of one of those metrics is tracked for it.
        features: The attributes of the evaluation context that are passed on as `context`.
    """

    def __init__(
        self, agent: Api, tracked: Mapping[str, Collection[str]], features: Collection[str] = ()
    ) -> None:
        super().__init__()
        self._agent, self._tracked, self._features = agent, tracked, features

    def get_metadata(self) -> Metadata:
        return Metadata(name="stream-agent")

    def track(
        self,
        tracking_event_name: str,
        evaluation_context: EvaluationContext | None = None,
        tracking_event_details: TrackingEventDetails | None = None,
    ) -> None:
        """Its `value` is the amount, or else 1. It counts once for each `id` attribute."""
        details = tracking_event_details or TrackingEventDetails()
        amounts = {tracking_event_name: 1 if details.value is None else details.value}
        if key := evaluation_context and evaluation_context.targeting_key:
            for experiment, metrics in self._tracked.items():
                if tracking_event_name in metrics:
                    self._agent.track(experiment, key, amounts, id=details.attributes.get("id"))

    def resolve_string_details(
        self, flag_key: str, default_value: Any, evaluation_context: EvaluationContext | None = None
    ) -> FlagResolutionDetails[Any]:
        """For a flag of any type, which the default shows."""
        context = evaluation_context or EvaluationContext()
        given: Mapping[str, Any] = context.attributes
        is_plain = isinstance(default_value, str | dict)
        try:
            decision: Decision[Any] = self._agent.decision(
                flag_key,
                (default_value or "none") if is_plain else json.dumps(default_value),
                key=context.targeting_key or None,
                eligible=given.get("eligible"),
                context={name: given[name] for name in self._features if name in given} or None,
                keep=given.get("keep"),
            )
        except UserError as error:
            raise InvalidContextError(str(error)) from None
        if decision.reason == "default" and decision.arm in ("none", json.dumps(default_value)):
            value = default_value
        else:
            value = _as_type_of(default_value, decision.arm)
        if flag_key in self._tracked and context.targeting_key:
            self._agent.expose(decision)
        return FlagResolutionDetails(
            value,
            reason=Reason.DEFAULT if decision.is_default else Reason.SPLIT,
            variant=decision.arm if isinstance(decision.arm, str) else json.dumps(decision.arm),
            flag_metadata={"token": decision.token},
        )

    resolve_boolean_details = resolve_integer_details = resolve_string_details
    resolve_float_details = resolve_object_details = resolve_string_details


def _as_type_of(default: object, arm: Any) -> Any:
    """An arm may spell a boolean or a number, and a setting of one parameter is a number too."""
    value = arm
    if not isinstance(default, str | dict):
        try:
            (value,) = arm.values() if isinstance(arm, dict) else [json.loads(arm)]
        except ValueError:
            value = None
    value = float(value) if type(default) is float and type(value) is int else value
    if type(value) is not type(default):
        raise TypeMismatchError(f"the arm {arm!r} is no {type(default).__name__}")
    return value
