"""The newest decision of each experiment, in memory."""

import asyncio
from collections.abc import Iterable
from typing import Any
from weakref import WeakValueDictionary

from stream_agent.client.decision import Decision
from stream_agent.client.wakeup import Wakeup
from stream_agent.engine.spec import name_fault
from stream_agent.errors import UserError

_MOST_WANTED = 10_000


class Board:
    """Any thread may call `get`. The rest belongs to the event loop."""

    def __init__(self) -> None:
        self.newest: dict[str, Decision[Any]] = {}
        self.doubtful: dict[str, Decision[Any]] = {}
        """Known from before a gap in the reading, and played until the newest is found."""
        self.wanted: dict[str, None] = {}
        """Asked for, and perhaps further back in the topic than it has been read."""
        self.wants = Wakeup()
        self._changes: WeakValueDictionary[str, asyncio.Event] = WeakValueDictionary()

    def get(self, experiment: str) -> Decision[Any] | None:
        decision = self.newest.get(experiment)
        if decision is None:
            self._want(experiment)
            decision = self.doubtful.get(experiment)
        # A request's decision is for that request alone.
        return decision if decision and decision.request_id is None else None

    def post(self, decisions: Iterable[Decision[Any]]) -> None:
        for decision in decisions:
            self.newest[decision.experiment] = decision
            self.close_search(decision.experiment)
            if change := self._changes.pop(decision.experiment, None):
                change.set()

    def close_search(self, experiment: str) -> None:
        self.wanted.pop(experiment, None)
        self.doubtful.pop(experiment, None)

    def doubt_all(self) -> None:
        self.doubtful |= self.newest
        self.newest = {}

    def wake_all(self) -> None:
        for change in list(self._changes.values()):
            change.set()

    async def change(self, experiment: str) -> None:
        """Wait for the experiment's next decision, or for `wake_all`."""
        await self._changes.setdefault(experiment, asyncio.Event()).wait()

    def _want(self, experiment: str) -> None:
        if experiment not in self.wanted:
            if fault := name_fault(experiment):
                raise UserError(f"experiment: {fault}")
            if len(self.wanted) < _MOST_WANTED:
                self.wanted[experiment] = None
                self.wants.set()
