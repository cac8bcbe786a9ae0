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
from msgspec.structs import replace

from stream_agent.client.decision import A, Context, Decision
from stream_agent.protocol.draw import among, draw, draw_for_key, luck_of
from stream_agent.protocol.messages import ArmValue
from stream_agent.protocol.rule import Model

# Long enough for a slow commit or a rebalance, and short against an outage.
_OVERDUE_SECONDS, _OVERDUE_SHARE = 5.0, 0.1
_MOST_PREPARED = 256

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


class _Wheel(Struct):
    """The decisions that requests with the same eligible arms can get, made once for the step."""

    weights: dict[str, float]
    by_arm: dict[str, Decision[Any]]
    edges: list[float]
    """Where in [0, 1) each slot but the first begins."""
    slots: list[Decision[Any] | None]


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
    paused: frozenset[str] = frozenset()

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

    def unpaused(self, default: A, eligible: tuple[str, ...] | None) -> A:
        """The caller's default or, if that is paused, another arm that the caller can play."""
        if not isinstance(default, str) or default not in self.paused:
            return default
        arms = (self.best, self.arm) if eligible is None else self.known(eligible) or ()
        playable: list[Any] = [arm for arm in arms if arm not in self.paused]
        return max(playable, key=lambda arm: arm == self.best, default=default)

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
        if context and self._model is not None:
            weights = self._model.probabilities(context, eligible)
            if key is None:
                drawn = draw(weights, luck())
            else:
                drawn = draw_for_key(weights, self.experiment, key)
            return drawn and self._drawn(*drawn, self.known(eligible), context)
        wheel = self._wheels.get(eligible) or self._make_wheel(eligible)
        if key is None:
            found = wheel.slots[bisect_right(wheel.edges, luck())]
        else:
            drawn = draw_for_key(wheel.weights, self.experiment, key)
            found = drawn and wheel.by_arm[drawn[0]]
        return replace(found, context=context) if found and context else found

    @_Once
    def _wheels(self) -> dict[tuple[str, ...] | None, _Wheel]:
        return {}

    def _make_wheel(self, eligible: tuple[str, ...] | None) -> _Wheel:
        weights, known = self.weights or {}, self.known(eligible)
        weights = weights if known is None else among(weights, set(known))
        total = sum(weights.values())
        shares = {arm: weight / total for arm, weight in weights.items() if weight}
        by_arm = {arm: self._drawn(arm, share, known) for arm, share in shares.items()}
        edges = list(accumulate(shares.values()))[:-1]
        wheel = _Wheel(weights, by_arm, edges, [*by_arm.values()] or [None])
        if len(self._wheels) * len(self.weights or ()) < _MOST_PREPARED:
            self._wheels[eligible] = wheel
        return wheel

    def _drawn(
        self,
        arm: str,
        probability: float,
        eligible: tuple[str, ...] | None,
        context: Context | None = None,
    ) -> Decision[Any]:
        # The leader is the waiting arm, and the other weights are its probes.
        role = "waiting" if arm == self.best else "explore"
        reason = "pinned" if self.reason == "pinned" else role
        return self._with(arm, probability, reason, eligible, context)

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
