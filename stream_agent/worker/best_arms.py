"""Logs each change of an experiment's best arm, in a few lines however many experiments flap."""

import logging
from collections.abc import Iterable
from dataclasses import dataclass

from stream_agent.engine.events import StepDecision

log = logging.getLogger(__name__)

LINES = 20
"""How many experiments are named between two flushes."""
_REMEMBERED = 200_000


@dataclass(slots=True)
class _Flapping:
    """The changes that came after the one that was logged."""

    changes: int = 0
    best: str = ""


class BestArms:
    """An experiment's first change is logged at once, and its later ones at the next `flush`."""

    def __init__(self) -> None:
        self._best: dict[str, tuple[str, int]] = {}
        self._named: dict[str, _Flapping] = {}
        self._unnamed = 0

    def note(self, decisions: Iterable[StepDecision]) -> None:
        known = self._best
        for decision in decisions:
            # The best setting of a search moves all the time, and is no news.
            if isinstance(best := decision.best, str):
                before = known.get(decision.experiment)
                known[decision.experiment] = best, decision.step
                # After a gap in the steps, another worker has had the experiment, and has told.
                if before and before[0] != best and before[1] == decision.step - 1:
                    self._changed(decision, before[0], best)
        if len(known) > _REMEMBERED:
            known.clear()

    def flush(self) -> None:
        for name, later in self._named.items():
            if later.changes:
                log.info(
                    "The best arm of %r is now %r, after %d more change%s",
                    *(name, later.best, later.changes, "" if later.changes == 1 else "s"),
                )
        if self._unnamed:
            log.info("The best arm of other experiments changed %d times", self._unnamed)
        self._named.clear()
        self._unnamed = 0

    def _changed(self, decision: StepDecision, was: str, best: str) -> None:
        name = decision.experiment
        if later := self._named.get(name):
            later.changes += 1
            later.best = best
        elif len(self._named) < LINES:
            self._named[name] = _Flapping()
            log.info(
                "The best arm of %r is now %r, not %r (step %d)", name, best, was, decision.step
            )
        else:
            self._unnamed += 1
