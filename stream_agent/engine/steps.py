"""The steps that still take rewards, and how a reward finds its own."""

import math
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


class OpenSteps:
    """Open steps, oldest first, and the decisions of requests that are open or lately settled."""

    __slots__ = ("answered", "by_number", "by_request")

    def __init__(self, steps: Iterable[Step], answered: Iterable[Decision]) -> None:
        # A plain dict finds its first item ever more slowly as items are taken from the front.
        self.by_number: OrderedDict[int, Step] = OrderedDict()
        self.by_request: dict[RequestId, Step] = {}
        self.answered = OrderedDict((decision.request_id, decision) for decision in answered)
        for step in steps:
            self.add(step)

    def __iter__(self) -> Iterator[Step]:
        return iter(self.by_number.values())

    def __len__(self) -> int:
        return len(self.by_number)

    def add(self, step: Step) -> None:
        self.by_number[step.decision.step] = step
        if step.decision.request_id is not None:
            self.by_request[step.decision.request_id] = step

    def remove(self, step: Step, remember: int) -> None:
        """Close a step. Its request stays known until `remember` later ones have closed."""
        decision = step.decision
        del self.by_number[decision.step]
        if decision.request_id is not None:
            del self.by_request[decision.request_id]
            self.answered[decision.request_id] = decision
            while len(self.answered) > remember:
                self.answered.popitem(last=False)

    def oldest(self) -> Step | None:
        return next(iter(self.by_number.values()), None)

    def answer_to(self, request_id: RequestId) -> Decision | None:
        """The decision that this request got before, if it is still remembered."""
        step = self.by_request.get(request_id)
        return step.decision if step else self.answered.get(request_id)

    def newest_playing(self, arm: Arm) -> Step | None:
        newest_first = reversed(self.by_number.values())
        return next((step for step in newest_first if same_arm(arm, step.decision.arm)), None)

    def in_force_at(self, time: int) -> Step | None:
        """The newest open step that had started by then. None if that moment's step has settled."""
        oldest = self.oldest()
        if oldest is None or time < oldest.decision.time:
            return None
        return next(
            step for step in reversed(self.by_number.values()) if step.decision.time <= time
        )
