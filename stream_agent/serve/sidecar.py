"""What the sidecar does, whichever protocol asks. It knows the configuration, as no client does."""

import random
from http import HTTPStatus
from typing import Any

from msgspec.structs import replace

from stream_agent.client import Decision, Health
from stream_agent.client.api import AsyncApi
from stream_agent.config.file import Config
from stream_agent.engine.catalog import Catalog
from stream_agent.engine.events import Rejected
from stream_agent.engine.metrics.values import checked_values
from stream_agent.engine.spec import Spec
from stream_agent.engine.split.features import checked_context
from stream_agent.errors import UserError
from stream_agent.protocol.draw import among, draw, draw_for_key
from stream_agent.protocol.messages import iso_time
from stream_agent.protocol.names import name_fault, quoted
from stream_agent.serve.bodies import Answer, OwnChoice, Question, Tracked, Weights
from stream_agent.serve.metrics import SidecarMetrics
from stream_agent.serve.refusal import HttpRefusal
from stream_agent.serve.rewards import SignedRewards
from stream_agent.serve.signing import Signer


class Sidecar:
    """Its methods raise UserError."""

    def __init__(self, config: Config, client: AsyncApi) -> None:
        self.client = client
        self.metrics = SidecarMetrics(self.health)
        self.catalog = Catalog(config.experiments)
        self._signer = Signer(config.serve, config.kafka.app_id)
        self.rewards = SignedRewards(client, self._signer, self.catalog, config.serve.max_buffered)
        self._timeout = config.serve.request_timeout_seconds
        self._counters = {
            id(spec): [self.metrics.decisions.labels(name, s) for s in ("agent", "default")]
            for name, spec in config.experiments.items()
        }
        self._shown: dict[str, dict[str, None]] = {}
        self._of_table: dict[int, set[str]] = {}

    def health(self) -> Health:
        health = self.client.health()
        return replace(
            health,
            rewards_buffered=health.rewards_buffered + len(self.rewards.held),
            rewards_dropped=health.rewards_dropped + self.rewards.dropped,
        )

    def spec(self, name: str) -> Spec:
        spec = None if name_fault(name) else self.catalog.spec_for(name)
        if spec is None:
            raise HttpRefusal(HTTPStatus.NOT_FOUND, f"no experiment {quoted(name)} is configured")
        return spec

    async def decide(self, name: str, question: Question) -> Answer:
        spec, key, eligible = self.spec(name), question.key, question.eligible
        known = None if eligible is None else self._known_arms(name, spec, eligible)
        if known == []:
            raise UserError(f"`eligible` names no arm of {quoted(name)}")
        context, default = _features(spec, question.context), question.default
        if question.count > 1:
            if spec.step.on_request or not spec.arms:
                raise UserError(f"`count` needs arms and shared steps, unlike {quoted(name)}")
            if known is None and not (spec.splits and self.client.arms(name)):
                known = self._arms(name, spec)
                eligible = [*known, default] if isinstance(default, str) else known
            default = default or _default(name, spec, key, known)
        if eligible and known and spec.step.on_request:
            # The worker would leave a request unanswered that names an arm it does not know.
            eligible = [arm for arm in eligible if arm in known or arm == default]
        # The client demands a default. The configuration's costs a draw, and is seldom needed.
        stand_in: Any = default or (eligible[0] if eligible else "none")
        fallbacks: list[Decision[Any]] | None = None
        keep = self._signer.verify(question.keep) if question.keep else None
        if spec.step.on_request:
            decision = await self.client.request(
                name,
                stand_in,
                request_id=question.request_id,
                eligible=eligible,
                context=context,
                keep=keep,
                timeout=self._timeout,
            )
            self._note_arms(name, spec)
        elif question.count > 1:
            decision, *fallbacks = self.client.ranked(
                name,
                question.count,
                stand_in,
                key=key,
                eligible=eligible,
                context=context,
                keep=keep,
            )
        else:
            decision = self.client.decision(
                name, stand_in, key=key, eligible=eligible, context=context, keep=keep
            )
        self._counters[id(spec)][decision.is_default].inc()
        if decision.reason == "default" and not default:
            if (arm := _default(name, spec, key, known)) is None:
                raise self.undecided(name, "; give a `default`")
            decision = replace(decision, arm=self.client.unpaused(name, arm, known))
        if fallbacks is None:
            return self._answer(decision)
        return replace(self._answer(decision), fallbacks=[*map(self._answer, fallbacks)])

    def played(self, name: str, own: OwnChoice) -> Answer:
        spec = self.spec(name)
        if not spec.splits:
            raise UserError(f"{quoted(name)} learns only from its own choices; use `split`")
        if not self._known_arms(name, spec, [own.arm]):
            raise UserError(f"{quoted(own.arm)} is not an arm of {quoted(name)}")
        context = _features(spec, own.context)
        return self._answer(
            self.client.played(
                name,
                own.arm,
                probability=own.probability,
                key=own.key,
                eligible=own.eligible,
                context=context,
            )
        )

    def track(self, name: str, event: Tracked) -> None:
        spec = self.spec(name)
        try:
            given = checked_values(spec, None, event.metrics, 0)
        except Rejected as error:
            raise UserError(str(error)) from None
        if prompt := given.keys() - spec.windows:
            raise UserError(f"`{min(prompt)}` has no `window`, so report it to /reward")
        self.client.track(name, event.key, given, id=event.id)

    def weights(self, name: str) -> Weights:
        """An experiment that plays one arm a step gives it all the weight."""
        spec = self.spec(name)
        if not spec.arms or spec.step.on_request:
            raise UserError(f"{quoted(name)} has no weights: it needs arms, and shared steps")
        decision = self.client.decision(name, spec.arms[0])
        if decision.step is None or decision.time is None:
            raise self.undecided(name)
        shares = decision.weights or {decision.arm: 1.0}
        weights = dict.fromkeys(self._arms(name, spec), 0.0) | shares
        return Weights(weights, decision.step, iso_time(round(decision.time.timestamp() * 1000)))

    def undecided(self, name: str, advice: str = "") -> HttpRefusal:
        fault = self.client.health().fault
        message = f"no decision of {quoted(name)} is known" + (f" ({fault})" if fault else "")
        return HttpRefusal(HTTPStatus.SERVICE_UNAVAILABLE, message + advice)

    def _known_arms(self, name: str, spec: Spec, names: list[str]) -> list[str]:
        if spec.arm_names.issuperset(names):
            return names
        if spec.new_arms:
            return [arm for arm in names if not name_fault(arm)]
        arms = set(self._arms(name, spec))
        # One that has yet to start will have the arms that the worker's file gives its table.
        of_table = self._of_table.setdefault(id(spec), set())
        of_table |= arms
        arms = arms if self.client.arms(name) else of_table
        return [arm for arm in names if arm in arms]

    def _arms(self, name: str, spec: Spec) -> list[str]:
        """The table's, and those of the newest decision: arms are added, and files change."""
        if not spec.arms:
            return []
        self._note_arms(name, spec)
        shown = self.client.arms(name) if spec.splits else self._shown.get(name, ())
        return [*dict.fromkeys([*spec.arms, *shown])]

    def _note_arms(self, name: str, spec: Spec) -> None:
        """A step of one arm shows few of them, so those of a worker's newer file are kept."""
        if spec.arms and not spec.splits:
            for arm in self.client.arms(name):
                if arm not in spec.arm_names:
                    self._shown.setdefault(name, {})[arm] = None

    def _answer(self, decision: Decision[Any]) -> Answer:
        token = self._signer.sign(decision.token)
        return Answer(decision.arm, decision.probability, token, decision.step, decision.reason)


def _default(name: str, spec: Spec, key: str | int | None, eligible: list[str] | None) -> Any:
    """What the configuration says was played before there was an agent, if it does."""
    if spec.parameters:
        setting = {}
        for axis, parameter in spec.parameters.items():
            if parameter.start is None:
                return None
            setting[axis] = round(parameter.start) if parameter.is_whole else parameter.start
        return setting
    shares = spec.baseline_weights
    if eligible is not None:
        shares = among(shares, eligible) or dict.fromkeys(eligible, 0.0)
    if spec.baseline is None:
        return next(iter(shares))
    drawn = draw(shares, random.random()) if key is None else draw_for_key(shares, name, str(key))
    return drawn[0] if drawn else next(iter(shares))


def _features(spec: Spec, context: dict[str, Any] | None) -> dict[str, Any] | None:
    """Only the configured ones, which keeps whatever else a caller sends out of tokens."""
    try:
        return checked_context(spec.context, context)
    except Rejected as error:
        raise UserError(str(error)) from None
