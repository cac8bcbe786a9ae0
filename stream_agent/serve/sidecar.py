"""What the sidecar does, whichever protocol asks. It knows the configuration, as no client does."""

import random
from http import HTTPStatus
from typing import Any

from msgspec.structs import replace

from stream_agent.client import AsyncClient, Decision
from stream_agent.client.decision import from_token
from stream_agent.config.file import Config
from stream_agent.engine.catalog import Catalog
from stream_agent.engine.events import Rejected
from stream_agent.engine.features import checked_context
from stream_agent.engine.spec import Spec
from stream_agent.errors import UserError
from stream_agent.protocol.draw import among, draw, draw_for_key
from stream_agent.protocol.messages import iso_time
from stream_agent.protocol.names import name_fault, quoted
from stream_agent.serve.bodies import Answer, OwnChoice, Question, Result, Weights
from stream_agent.serve.metrics import Metrics
from stream_agent.serve.signing import Signer


class Refusal(UserError):
    """A request that cannot be served. Any other UserError is a bad request."""

    def __init__(self, status: HTTPStatus, message: str) -> None:
        super().__init__(message)
        self.status = status


class Sidecar:
    """Its methods raise UserError."""

    def __init__(self, config: Config, client: AsyncClient) -> None:
        self.client = client
        self.metrics = Metrics(client.health)
        self.catalog = Catalog(config.experiments)
        self._signer = Signer(config.serve, config.kafka.app_id)
        self._timeout = config.serve.request_timeout_seconds
        self._counters = {
            id(spec): [self.metrics.decisions.labels(name, s) for s in ("agent", "default")]
            for name, spec in config.experiments.items()
        }

    def spec(self, name: str) -> Spec:
        spec = None if name_fault(name) else self.catalog.spec_for(name)
        if spec is None:
            raise Refusal(HTTPStatus.NOT_FOUND, f"no experiment {quoted(name)} is configured")
        return spec

    async def decide(self, name: str, question: Question) -> Answer:
        spec, key, eligible = self.spec(name), question.key, question.eligible
        if eligible is not None and spec.arm_names.isdisjoint(eligible):
            raise UserError(f"`eligible` names no arm of {quoted(name)}")
        context, default = _features(spec, question.context), question.default
        if eligible is not None and spec.step.on_request:
            # The worker would leave a request unanswered that names an arm it does not know.
            eligible = [arm for arm in eligible if arm in spec.arm_names or arm == default]
        # The client demands a default. The configuration's costs a draw, and is seldom needed.
        stand_in: Any = default or (eligible[0] if eligible else "none")
        if spec.step.on_request:
            decision = await self.client.request(
                name,
                stand_in,
                request_id=question.request_id,
                eligible=eligible,
                context=context,
                timeout=self._timeout,
            )
        else:
            decision = self.client.decision(
                name, stand_in, key=key, eligible=eligible, context=context
            )
        self._counters[id(spec)][decision.is_default].inc()
        if decision.is_default and not default:
            if (arm := _default(name, spec, question)) is None:
                raise self.undecided(name, "; give a `default`")
            decision = replace(decision, arm=arm)
        return self._answer(decision)

    def played(self, name: str, own: OwnChoice) -> Answer:
        spec = self.spec(name)
        if not spec.splits:
            raise UserError(f"{quoted(name)} learns only from its own choices; use `split`")
        if own.arm not in spec.arm_names:
            raise UserError(f"{quoted(own.arm)} is not an arm of {quoted(name)}")
        context = _features(spec, own.context)
        return self._answer(
            self.client.played(
                name, own.arm, probability=own.probability, eligible=own.eligible, context=context
            )
        )

    def reward(self, result: Result) -> None:
        if (token := self._signer.verify(result.token)) is None:
            raise Refusal(
                HTTPStatus.FORBIDDEN,
                "the token was altered, or is from another app or another serve.signing_key",
            )
        decision = from_token(token)
        if result.reward is None:
            self.client.discard(decision)
            return
        # The worker would reject it too, but where the caller cannot see.
        rule = self.spec(decision.experiment).reward
        if rule.out_of_range == "reject" and not rule.min <= result.reward <= rule.max:
            raise UserError(f"the reward {result.reward:g} is outside {rule.min:g} to {rule.max:g}")
        self.client.reward(decision, result.reward, id=result.id)

    def weights(self, name: str) -> Weights:
        """An experiment that plays one arm a step gives it all the weight."""
        spec = self.spec(name)
        if not spec.arms or spec.step.on_request:
            raise UserError(f"{quoted(name)} has no weights: it needs arms, and shared steps")
        decision = self.client.decision(name, spec.arms[0])
        if decision.step is None or decision.time is None:
            raise self.undecided(name)
        weights = dict.fromkeys(spec.arms, 0.0) | (decision.weights or {decision.arm: 1.0})
        return Weights(weights, decision.step, iso_time(round(decision.time.timestamp() * 1000)))

    def undecided(self, name: str, advice: str = "") -> Refusal:
        fault = self.client.health().fault
        message = f"no decision of {quoted(name)} is known" + (f" ({fault})" if fault else "")
        return Refusal(HTTPStatus.SERVICE_UNAVAILABLE, message + advice)

    def _answer(self, decision: Decision[Any]) -> Answer:
        token = self._signer.sign(decision.token)
        return Answer(decision.arm, decision.probability, token, decision.step, decision.reason)


def _default(name: str, spec: Spec, question: Question) -> Any:
    """What the configuration says was played before there was an agent, if it does."""
    if spec.parameters:
        setting = {}
        for axis, parameter in spec.parameters.items():
            if parameter.start is None:
                return None
            setting[axis] = round(parameter.start) if parameter.is_whole else parameter.start
        return setting
    shares = spec.baseline_weights
    if question.eligible is not None:
        shares = among(shares, question.eligible)
    if spec.baseline is None:
        return next(iter(shares))
    key = question.key
    drawn = draw(shares, random.random()) if key is None else draw_for_key(shares, name, str(key))
    return drawn[0] if drawn else next(iter(shares))


def _features(spec: Spec, context: dict[str, Any] | None) -> dict[str, Any] | None:
    """Only the configured ones, which keeps whatever else a caller sends out of tokens."""
    try:
        return checked_context(spec.context, context)
    except Rejected as error:
        raise UserError(str(error)) from None
