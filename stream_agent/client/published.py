"""A decision as the agent has published it, and what one caller plays of it."""

import math
import time
from bisect import bisect_right
from collections.abc import Callable
from datetime import datetime
from itertools import accumulate
from typing import Annotated, Any, Generic, TypeVar

import msgspec
from msgspec import Meta, Struct

from stream_agent.client.decision import Context, Decision
from stream_agent.engine.draw import among, draw, draw_for_key, luck_of
from stream_agent.policies.context.rule import Model
from stream_agent.wire.messages import ArmValue

# Long enough for a slow commit or a rebalance, and short against an outage.
_OVERDUE_SECONDS, _OVERDUE_SHARE = 5.0, 0.1

Share = Annotated[float, Meta(ge=0, le=1)]
T = TypeVar("T")


class _Once(Generic[T]):
    """`cached_property` without its lock of Python 3.11, which a fork can leave held."""

    def __init__(self, compute: Callable[[Any], T]) -> None:
        self._compute = compute

    def __get__(self, owner: object, _: type) -> T:
        value = vars(owner)[self._compute.__name__] = self._compute(owner)
        return value


class _Probe(Struct, gc=False):
    arm: ArmValue
    share: Share
    since: int


class Published(Struct, dict=True):
    """Looser than the agent's own type, so that a later release may add fields and reasons."""

    experiment: str
    arm: ArmValue
    step: int
    reason: str
    best: ArmValue
    probability: float
    time: datetime
    request_id: str | int | None = None
    weights: dict[str, Share] | None = None
    model: msgspec.Raw = msgspec.Raw()
    probe: _Probe | None = None
    seconds: float | None = None

    def overdue_at(self, *, is_fresh: bool) -> float:
        """When, by the monotonic clock, the next decision will be well overdue.

        One that is read as it is published is timed from now, so the agent's clock does not matter.
        """
        if self.seconds is None:
            return math.inf
        age = 0.0 if is_fresh else max(0.0, time.time() - self.time.timestamp())
        return time.monotonic() - age + self.seconds * (1 + _OVERDUE_SHARE) + _OVERDUE_SECONDS

    def answer(
        self, eligible: tuple[str, ...] | None = None, context: Context | None = None
    ) -> Decision[Any]:
        """With the arm that the agent has drawn."""
        return self._with(self.arm, self.probability, self.reason, self.known(eligible), context)

    def known(self, eligible: tuple[str, ...] | None) -> tuple[str, ...] | None:
        """Less the names that are no arms, for which the agent would reject a reward."""
        if eligible is None or self.weights is None:
            return eligible
        return tuple(filter(self.weights.__contains__, eligible))

    def play(
        self,
        luck: Callable[[], float],
        key: str | None,
        eligible: tuple[str, ...] | None,
        context: Context | None,
        is_overdue: bool,
    ) -> Decision[Any] | None:
        """One caller's arm, or None if it can use none of those that are to be played."""
        if self.weights is None:
            decision = self._fallback if is_overdue else self._probe_or_arm(luck, key)
            return decision if eligible is None or decision.arm in eligible else None
        if eligible is None and context is None:
            if key is None:
                edges, decisions = self._wheel
                return decisions[bisect_right(edges, luck())]
            drawn = draw_for_key(self.weights, self.experiment, key)
            return drawn and self._plain[drawn[0]]
        weights, eligible = self.weights, self.known(eligible)
        if context and self._model is not None:
            weights = self._model.probabilities(context, eligible)
        elif eligible is not None:
            weights = among(weights, eligible)
        if key is None:
            drawn = draw(weights, luck())
        else:
            drawn = draw_for_key(weights, self.experiment, key)
        return drawn and self._with(*drawn, self._reason_for(drawn[0]), eligible, context)

    def _reason_for(self, arm: str) -> str:
        """The leader is the waiting arm, and the other weights are its probes."""
        if self.reason == "pinned":
            return "pinned"
        return "waiting" if arm == self.best else "explore"

    @_Once
    def _plain(self) -> dict[str, Decision[Any]]:
        """Each arm's decision for a request with no eligible arms or context of its own."""
        weights = self.weights or {}
        total = sum(weights.values())
        return {
            arm: self._with(arm, weight / total, self._reason_for(arm))
            for arm, weight in weights.items()
            if weight
        }

    @_Once
    def _wheel(self) -> tuple[list[float], list[Decision[Any] | None]]:
        """Where in [0, 1) each of those but the first begins, for the commonest call."""
        edges = accumulate(decision.probability or 0.0 for decision in self._plain.values())
        return list(edges)[:-1], [*self._plain.values()] or [None]

    def _probe_or_arm(self, luck: Callable[[], float], key: str | None) -> Decision[Any]:
        if (probe := self.probe) is None:
            return self._whole
        place = luck() if key is None else luck_of(self.experiment, key, f"probe {probe.since}")
        if place < probe.share:
            return self._with(probe.arm, probe.share, "explore")
        return self._with(self.arm, 1 - probe.share, self.reason)

    @_Once
    def _whole(self) -> Decision[Any]:
        return self.answer()

    @_Once
    def _fallback(self) -> Decision[Any]:
        """An operator's pin stands. A probe was never meant to last."""
        if self.reason == "pinned" or (self.arm == self.best and self.probe is None):
            return self._whole
        return self._with(self.best, 1.0, "waiting" if self.arm == self.best else "overdue")

    @_Once
    def _model(self) -> Model | None:
        """Read only when a caller gives a context, because it can be large."""
        try:
            model = Model(msgspec.json.decode(self.model))
            model.probabilities({})
        except (msgspec.DecodeError, LookupError, TypeError, ValueError, ArithmeticError):
            return None  # There is none, or it is of a later release. The weights still serve.
        return model

    def _with(
        self,
        arm: Any,
        probability: float,
        reason: str,
        eligible: tuple[str, ...] | None = None,
        context: Context | None = None,
    ) -> Decision[Any]:
        request_id = None if self.request_id is None else str(self.request_id)
        return Decision(
            self.experiment,
            arm,
            self.step,
            reason,
            self.best,
            probability,
            self.time,
            request_id,
            self.weights,
            eligible,
            context,
        )


_decode = msgspec.json.Decoder(Published).decode


def from_record(value: bytes) -> Published | None:
    """The decision in a record's value, if it holds one."""
    try:
        return _decode(value)
    except (msgspec.DecodeError, ValueError, RecursionError):
        return None
