"""The steps that still take rewards, and how a reward finds its own."""

import math
from array import array
from collections import OrderedDict
from collections.abc import Iterable, Iterator

from msgspec import Struct

from stream_agent.engine.events import Decision, RequestId
from stream_agent.policies.base import Choice
from stream_agent.policies.spaces import Arm


class Step(Struct, array_like=True, gc=False):
    """An open step. One with no `choice` was not the policy's, and teaches it nothing."""

    decision: Decision
    choice: Choice | None
    ended: int | None = None
    count: int = 0
    total: float = 0.0
    excused: bool = False
    """It was cut short or fell in a silence, so `reward.missing` does not apply to it."""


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
    """Open steps, oldest first, and the decisions of requests that are open or lately settled."""

    __slots__ = ("_by_arm", "answered", "by_number", "by_request")

    def __init__(self, steps: Iterable[Step], answered: Iterable[Decision]) -> None:
        # A plain dict finds its first item ever more slowly as items are taken from the front.
        self.by_number: OrderedDict[int, Step] = OrderedDict()
        self.by_request: dict[str, Step] = {}
        self.answered = OrderedDict((str(decision.request_id), decision) for decision in answered)
        self._by_arm: dict[str | bytes, OrderedDict[int, Step]] | None = None
        """Kept only once a reward has had to be found by its arm."""
        for step in steps:
            self.add(step)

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

    def remove(self, step: Step, remember: int) -> None:
        """Close a step. Its request stays known until `remember` later ones have closed."""
        decision = step.decision
        del self.by_number[decision.step]
        if self._by_arm is not None:
            key = _arm_key(decision.arm)
            del self._by_arm[key][decision.step]
            if not self._by_arm[key]:
                del self._by_arm[key]
        if decision.request_id is not None:
            del self.by_request[str(decision.request_id)]
            self.answered[str(decision.request_id)] = decision
            while len(self.answered) > remember:
                self.answered.popitem(last=False)

    def forget_index(self) -> None:
        """Call it when a step's arm has been changed."""
        self._by_arm = None

    def oldest(self) -> Step | None:
        return next(iter(self.by_number.values()), None)

    def answer_to(self, request_id: RequestId) -> Decision | None:
        """The decision that this request got before, if it is still remembered."""
        step = self.by_request.get(str(request_id))
        return step.decision if step else self.answered.get(str(request_id))

    def newest_playing(self, arm: Arm) -> Step | None:
        if self._by_arm is None:
            self._by_arm = {}
            for step in list(self):
                self.add(step)
        playing = self._by_arm.get(_arm_key(arm))
        return next(reversed(playing.values())) if playing else None

    def in_force_at(self, time: int, newest: int) -> Step | None:
        """The newest step that had started by then. None if that one may have settled."""
        oldest = self.oldest()
        if oldest is None or time < oldest.decision.time:
            return None
        for number in range(newest, 0, -1):
            step = self.by_number.get(number)
            if step is None or step.decision.time <= time:
                return step
        return None
