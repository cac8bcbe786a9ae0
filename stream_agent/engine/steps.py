"""The steps that still take rewards, and how a reward finds its own."""

import math
import sys
from array import array
from bisect import bisect_right
from collections import OrderedDict
from collections.abc import Callable, Iterable, Iterator, Mapping
from itertools import islice
from typing import TypeAlias

from msgspec import Struct, msgpack
from msgspec.structs import replace

from stream_agent.engine.events import RequestId, StepDecision
from stream_agent.policies.base import Choice
from stream_agent.policies.spaces import Arm, Context

Terms: TypeAlias = dict[str, tuple[int, float]]
"""For each metric of a search's objective, how many values have come, and their sum."""

pack_decision = msgpack.Encoder().encode
_unpack_decision = msgpack.Decoder(StepDecision).decode


class Draw(Struct, frozen=True, array_like=True, omit_defaults=True, gc=False):
    """What lay behind a split step's weights."""

    proposed: dict[str, float] | None = None
    """The weights that a full rollout with no pin would have had, if they differ."""
    eligible: tuple[str, ...] | None = None
    context: Context | None = None


class Young(Struct, array_like=True, gc=False):
    """A search's trials with a window, and what they have added to the objective at each age."""

    count: int = 0
    amounts: dict[int, float] = {}


class Step(Struct, array_like=True, omit_defaults=True, gc=False):
    """An open step. A split step may have a `draw`. Any other has a `choice`, unless pinned."""

    decision: StepDecision
    choice: Choice | None
    ended: int | None = None
    count: int = 0
    total: float = 0.0
    is_blameless: bool = False
    """It was cut short or fell in a silence, so `reward.missing` does not apply to it."""
    draw: Draw | None = None
    probed: tuple[int, float] = (0, 0.0)
    """The part of `count` and `total` that came from the decision's probe."""
    terms: tuple[Terms, Terms] | None = None
    """Those of its arm, and those of its probe."""
    young: tuple[Young, Young] | None = None
    """Likewise."""

    def end(self, now: int) -> None:
        """Only the newest ranking is ever read, and ended steps are many."""
        self.ended = now
        if self.decision.ranking is not None:
            self.decision = replace(self.decision, ranking=None)


class StepsChange(Struct, array_like=True, omit_defaults=True):
    opened: list[Step] = []
    updated: list[tuple[int, int | None, int, float, bool]] = []
    """An earlier step's number, and its `ended`, `count`, `total` and `is_blameless`."""
    closed: list[int] = []
    answered: dict[str, bytes] = {}
    unheard_kept: bool = True
    unheard: list[Step] = []
    probed: dict[int, tuple[int, float]] = {}
    terms: dict[int, tuple[Terms, Terms]] = {}
    young: dict[int, tuple[Young, Young]] = {}


def same_arm(reported: Arm, decided: Arm) -> bool:
    """Whether a reward names the decided arm. A setting may have passed through a 32-bit float."""
    if isinstance(reported, str) or isinstance(decided, str):
        return reported == decided
    return reported.keys() == decided.keys() and all(
        math.isclose(reported[name], value, rel_tol=2e-7) for name, value in decided.items()
    )


def _arm_key(arm: Arm) -> str | bytes:
    return arm if isinstance(arm, str) else array("f", map(arm.__getitem__, sorted(arm))).tobytes()


class OpenSteps:
    """Open steps, oldest first, and the decisions of requests that have lately settled.

    Whoever changes a step calls `touch`, so that the next change holds it.
    """

    __slots__ = (
        "_by_arm",
        "_by_time",
        "_newly_answered",
        "_stored_up_to",
        "_touched",
        "_unheard_stored",
        "answered",
        "by_number",
        "by_request",
        "unheard",
    )

    def __init__(
        self, steps: Iterable[Step], answered: Mapping[str, bytes], unheard: list[Step]
    ) -> None:
        # A plain dict finds its first item ever more slowly as items are taken from the front.
        self.by_number: OrderedDict[int, Step] = OrderedDict()
        self.by_request: dict[str, Step] = {}
        self.answered = OrderedDict(answered)
        """Packed, because they are many and seldom read."""
        self.unheard = unheard
        """Settled with no reward, and waiting to learn whether the pipeline was at fault."""
        # Each index is kept only once a reward has had to be found by it.
        self._by_arm: dict[str | bytes, OrderedDict[int, Step]] | None = None
        self._by_time: list[Step] | None = None
        self._touched: dict[int, None] = {}
        self._unheard_stored: int | None = None
        for step in steps:
            self.add(_sharing_names(step))
        self.mark_stored()

    def __iter__(self) -> Iterator[Step]:
        return iter(self.by_number.values())

    def __len__(self) -> int:
        return len(self.by_number)

    def add(self, step: Step) -> None:
        decision = step.decision
        self.by_number[decision.step] = step
        if decision.request_id is not None:
            self.by_request[str(decision.request_id)] = step
        if self._by_arm is not None:
            self._by_arm.setdefault(_arm_key(decision.arm), OrderedDict())[decision.step] = step
        if self._by_time is not None:
            self._by_time.append(step)
            if len(self._by_time) > 2 * len(self.by_number) + 16:
                self._by_time = list(self)

    def touch(self, step: Step) -> None:
        if (number := step.decision.step) <= self._stored_up_to:
            self._touched[number] = None

    def remove(self, step: Step, remember: int) -> None:
        """Close a step. Its request stays known until `remember` later ones have closed."""
        decision = self._drop(step)
        if decision.step <= self._stored_up_to:
            self._touched[decision.step] = None
        if decision.request_id is not None:
            self._newly_answered += 1
            self._remember(str(decision.request_id), pack_decision(decision), remember)

    def take_unheard(self) -> list[Step]:
        unheard, self.unheard, self._unheard_stored = self.unheard, [], None
        return unheard

    def restate(self, step: Step, decision: StepDecision) -> None:
        """Give a step another decision of the same number. No change can hold that."""
        step.decision, self._by_arm = decision, None

    def keep_answers(self, wanted: Callable[[StepDecision], bool]) -> None:
        """No change can hold this either."""
        kept = (each for each in self.answered.items() if wanted(_unpack_decision(each[1])))
        self.answered = OrderedDict(kept)

    # Finding

    def oldest(self) -> Step | None:
        return next(iter(self.by_number.values()), None)

    def answer_to(self, request_id: RequestId) -> StepDecision | None:
        """The decision that this request got before, if it is still remembered."""
        if step := self.by_request.get(str(request_id)):
            return step.decision
        packed = self.answered.get(str(request_id))
        return None if packed is None else _unpack_decision(packed)

    def newest_playing(self, arm: Arm) -> Step | None:
        if self._by_arm is None:
            self._by_arm = {}
            for number, step in self.by_number.items():
                self._by_arm.setdefault(_arm_key(step.decision.arm), OrderedDict())[number] = step
        playing = self._by_arm.get(_arm_key(arm))
        return next(reversed(playing.values())) if playing else None

    def in_force_at(self, time: int, newest: int) -> Step | None:
        """The newest step that had started by then. None if that one may have settled."""
        step = self.by_number.get(newest)
        if step is not None and step.decision.time <= time:
            return step
        if self._by_time is None:
            self._by_time = list(self)
        steps = self._by_time
        later = bisect_right(steps, time, key=lambda step: step.decision.time)
        if not 0 < later < len(steps) or steps[later].decision.step not in self.by_number:
            return None
        return self.by_number.get(steps[later].decision.step - 1)

    # Storing

    def mark_stored(self) -> None:
        self._stored_up_to = next(reversed(self.by_number), 0)
        self._touched.clear()
        self._newly_answered = 0
        self._unheard_stored = len(self.unheard)

    def take_change(self) -> StepsChange:
        stored = self._unheard_stored
        change = StepsChange(unheard_kept=stored is not None, unheard=self.unheard[stored:])
        for number, step in reversed(self.by_number.items()):
            if number <= self._stored_up_to:
                break
            change.opened.append(step)
        change.opened.reverse()
        for number in self._touched:
            if s := self.by_number.get(number):
                change.updated.append((number, s.ended, s.count, s.total, s.is_blameless))
                if s.probed[0]:
                    change.probed[number] = s.probed
                if s.terms:
                    change.terms[number] = s.terms
                if s.young:
                    change.young[number] = s.young
            else:
                change.closed.append(number)
        if self._newly_answered:
            newest = list(islice(reversed(self.answered.items()), self._newly_answered))
            change.answered = dict(reversed(newest))
        self.mark_stored()
        return change

    def merge(self, change: StepsChange, remember: int) -> None:
        for number in change.closed:
            self._drop(self.by_number[number])
        for number, ended, count, total, is_blameless in change.updated:
            step = self.by_number[number]
            if step.ended is None and ended is not None:
                step.end(ended)
            step.ended, step.count, step.total, step.is_blameless = (
                ended,
                count,
                total,
                is_blameless,
            )
        for number, probed in change.probed.items():
            self.by_number[number].probed = probed
        for number, terms in change.terms.items():
            self.by_number[number].terms = terms
        for number, young in change.young.items():
            self.by_number[number].young = young
        for step in change.opened:
            self.add(_sharing_names(step))
        self.unheard = (self.unheard if change.unheard_kept else []) + change.unheard
        for request_id, packed in change.answered.items():
            self._remember(request_id, packed, remember)
        self.mark_stored()

    def _drop(self, step: Step) -> StepDecision:
        decision = step.decision
        del self.by_number[decision.step]
        if self._by_arm is not None:
            key = _arm_key(decision.arm)
            del self._by_arm[key][decision.step]
            if not self._by_arm[key]:
                del self._by_arm[key]
        if decision.request_id is not None:
            del self.by_request[str(decision.request_id)]
        return decision

    def _remember(self, request_id: str, packed: bytes, remember: int) -> None:
        self.answered[request_id] = packed
        self.answered.move_to_end(request_id)
        while len(self.answered) > remember:
            self.answered.popitem(last=False)


def _sharing_names(step: Step) -> Step:
    """A step that was read back has a copy of each name, where live ones share them."""
    decision = step.decision
    if isinstance(decision.arm, str) and isinstance(decision.best, str):
        name, arm, best = map(sys.intern, (decision.experiment, decision.arm, decision.best))
        step.decision = replace(decision, experiment=name, arm=arm, best=best)
        if step.choice is not None:
            step.choice = replace(step.choice, arm=arm)
    return step
