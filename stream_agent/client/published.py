"""A decision as the agent has published it, and what one caller plays of it."""

import math
import time
from bisect import bisect_right
from collections.abc import Callable
from datetime import datetime
from itertools import accumulate
from typing import Any, Generic, TypeVar

import msgspec
from msgspec import Struct

from stream_agent.client.decision import A, Context, Decision
from stream_agent.protocol.draw import among, draw_with_probes, key_at, luck_of
from stream_agent.protocol.messages import ArmValue
from stream_agent.protocol.names import is_printable
from stream_agent.protocol.ranking import Ranking, Share
from stream_agent.protocol.rule import Model

# Long enough for a slow commit or a rebalance, and short against an outage.
_OVERDUE_SECONDS, _OVERDUE_SHARE = 5.0, 0.1
_MOST_PREPARED = 256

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
    """What requests with the same eligible arms draw from. Those with no context share one."""

    eligible: tuple[str, ...] | None
    chances: dict[str, float]
    edges: list[float]
    """Where in [0, 1) each arm but the first begins."""
    arms: list[str | None]
    made: dict[str, Decision[Any]] = {}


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
    ranking: msgspec.Raw = msgspec.Raw()
    added: tuple[str, ...] = ()
    packs_go_to: int | None = None
    """From its record: the experiment's partition, if the worker there reads packs."""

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
        if self._ranking and self._ranking.newcomer:
            return tuple(filter(is_printable, eligible))
        return tuple(filter(self.weights.__contains__, eligible))

    @property
    def arms(self) -> list[str]:
        """As far as it shows them."""
        shown = self.weights or (self.best, self.arm, *self.added, *sorted(self.paused))
        return [arm for arm in shown if isinstance(arm, str)]

    def is_barred(self, arm: str) -> bool:
        """Whether a guard allows it no traffic at all."""
        rank = self._ranking.arms.get(arm) if self._ranking else None
        return rank is not None and not rank.most and arm not in self.paused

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
        place: int = 0,
    ) -> Decision[Any] | None:
        """One caller's arm, or None if it can use none of those that are to be played.

        `place` is the number of arms that it has been given before this one.
        """
        if self.weights is None:
            decision = self._fallback if is_overdue else self._probe_or_arm(luck, key)
            return decision if eligible is None or decision.arm in eligible else None
        is_fallback, model = place > 0, self._model if context else None
        wheel = None if model else self._wheels[is_fallback].get(eligible)
        if wheel is None:
            wheel = self._make_wheel(eligible, is_fallback, context if model else None)
        if key is None:
            arm = wheel.arms[bisect_right(wheel.edges, luck())]
        else:
            key = key_at(key, place) if place else key
            arm = draw_with_probes(wheel.chances, self._probes, luck, self.experiment, key)
        if arm is None:
            return None
        if context:
            return self._drawn(arm, wheel.chances[arm], wheel.eligible, context)
        if (made := wheel.made.get(arm)) is None:
            made = wheel.made[arm] = self._drawn(arm, wheel.chances[arm], wheel.eligible, None)
        return made

    def keep(
        self, earlier: Decision[Any], eligible: tuple[str, ...] | None, context: Context | None
    ) -> Decision[Any] | None:
        """The earlier arm again, with the chance that it had then. None if it may not be played."""
        arm = earlier.arm
        if self.reason == "pinned" and arm != self.arm:
            return None
        if isinstance(self.arm, dict) or isinstance(arm, dict):
            if not (isinstance(self.arm, dict) and type(arm) is dict and {*arm} == {*self.arm}):
                return None
        elif arm in self.paused or self.is_barred(arm):
            return None
        elif self.weights is not None:
            rank = self._ranking.arms.get(arm) if self._ranking else None
            if not self.known((arm,)) or (rank and rank.down):
                return None
        made = self._with(arm, earlier.probability, "kept", self.known(eligible), context)
        if self.request_id is not None:  # That step is another request's.
            return msgspec.structs.replace(made, request_id=None, weights=None)
        if self.weights is None and arm in (self.arm, self.probe and self.probe.arm):
            return msgspec.structs.replace(
                made, reason=self.reason if arm == self.arm else "explore"
            )
        return made

    def _chances(
        self, eligible: tuple[str, ...] | None, context: Context | None, is_fallback: bool
    ) -> dict[str, float]:
        """Those of the arms that have any. They add up to 1, or there are none."""
        weights, model = self.weights or {}, self._model if context else None
        if eligible is not None and (ranking := self._ranking):
            ranks = ranking.playable(eligible, is_fallback=is_fallback)
            if model and context:
                weights = model.probabilities(context, ranks) or weights
            return ranking.chances(weights, ranks)
        if model and context:
            weights = model.probabilities(context, eligible)
        elif eligible is not None:
            weights = among(weights, set(eligible))
        total = sum(weights.values())
        return {arm: weight / total for arm, weight in weights.items() if weight}

    @_Once
    def _wheels(self) -> tuple[dict[tuple[str, ...] | None, _Wheel], ...]:
        """Those of first choices, and those of fallbacks."""
        return {}, {}

    def _make_wheel(
        self, eligible: tuple[str, ...] | None, is_fallback: bool, context: Context | None
    ) -> _Wheel:
        known = self.known(eligible)
        chances = self._chances(known, context, is_fallback)
        wheel = _Wheel(
            known, chances, list(accumulate(chances.values()))[:-1], [*chances] or [None]
        )
        wheels = self._wheels[is_fallback]
        if not context and len(wheels) * len(eligible or self.weights or ()) < _MOST_PREPARED:
            wheels[eligible] = wheel
        return wheel

    def _drawn(
        self,
        arm: str,
        probability: float,
        eligible: tuple[str, ...] | None,
        context: Context | None,
    ) -> Decision[Any]:
        # The leader is the waiting arm, and the other weights are its probes.
        role = "waiting" if arm == self.best else "explore"
        reason = "pinned" if self.reason == "pinned" and arm == self.arm else role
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
    def _ranking(self) -> Ranking | None:
        try:
            return _decode_ranking(self.ranking)
        except msgspec.DecodeError:
            return None  # There is none, or it is of a later release. The weights still serve.

    @_Once
    def _probes(self) -> set[str]:
        return self._ranking.probes() if self._ranking else set()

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
        probability: float | None,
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


_decode_ranking = msgspec.json.Decoder(Ranking).decode
_decode = msgspec.json.Decoder(Published).decode


def from_record(value: bytes) -> Published | None:
    """The decision in a record's value, if it holds one."""
    try:
        return _decode(value)
    except (msgspec.DecodeError, ValueError, RecursionError):
        return None
