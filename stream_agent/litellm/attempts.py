"""One request's attempts: which deployment each goes to, and the one reward that each earns.

A model group is an experiment, and its deployments' ids are the arms.
"""

import time
from collections.abc import Sequence

from stream_agent.client import Decision
from stream_agent.client.api import Api

METRICS = "failed", "cost", "seconds"
_MOST_RANKED = 8


class Attempts:
    """They follow one another, so at most one is open."""

    def __init__(self, agent: Api) -> None:
        self._agent = agent
        self._fallbacks: list[Decision[str]] = []
        self._is_open = False
        self._began = 0.0
        self.decision: Decision[str] | None = None
        """That of the latest attempt, if the agent can learn from it."""

    def begin(self, group: str, healthy: Sequence[str], own: str) -> str:
        """The deployment to try next. `own` is LiteLLM's choice among the healthy ones."""
        self.fail()  # The last attempt, if no hook has told of its end.
        self.decision = None
        arms = self._agent.arms(group)
        if not arms:
            return own
        decision = self._next(group, healthy, own) or self._agent.played(group, own)
        if decision.arm in arms or decision.probability:
            self.decision, self._is_open, self._began = decision, True, time.time()
        return decision.arm

    def _next(self, group: str, healthy: Sequence[str], own: str) -> Decision[str] | None:
        if self._agent.health().fault:
            return None
        left = [each for each in self._fallbacks if each.arm in healthy]
        if not left:
            left = self._agent.ranked(group, _MOST_RANKED, own, eligible=healthy)
        self._fallbacks = left[1:]
        return left[0]

    def answer(self, first: float, last: float, cost: float | None, is_refusal: bool) -> None:
        """`first` and `last` are the times of its chunks, and are equal unless it is a stream."""
        # LiteLLM logs in the background, so this may be of an answer that it has retried since.
        if last >= self._began and (decision := self._close()):
            seconds = None if is_refusal or first < self._began else first - self._began
            self._agent.reward(decision, {"failed": is_refusal, "cost": cost, "seconds": seconds})

    def fail(self, is_timeout: bool = False) -> None:
        """Its cost and time are unknown, lest a deployment look cheap and fast for failing."""
        if decision := self._close():
            seconds = time.time() - self._began if is_timeout else None
            self._agent.reward(decision, {"failed": True, "seconds": seconds})

    def discard(self) -> None:
        """The deployment was not asked after all."""
        if decision := self._close():
            self._agent.discard(decision)

    def _close(self) -> Decision[str] | None:
        was_open, self._is_open = self._is_open, False
        return self.decision if was_open else None
