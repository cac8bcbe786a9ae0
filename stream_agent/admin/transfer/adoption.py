"""Puts exported experiments into one partition's ledger, in memory.

A reward finds its arm by its step number, or by its time. So an imported experiment goes on above
every number that a server may hold, and a step stays open only if its number and its request still
mean the same decision.
"""

import sys
from collections.abc import Callable, Mapping, Sequence, Set
from dataclasses import dataclass

from stream_agent.config import Config
from stream_agent.engine.catalog import Catalog
from stream_agent.engine.events import quoted
from stream_agent.engine.experiment import Experiment
from stream_agent.engine.state import ExperimentState
from stream_agent.errors import UserError
from stream_agent.store.ledger import Ledger
from stream_agent.wire.processor import Output


@dataclass(frozen=True)
class Adoption:
    """What holds for every partition of one import."""

    config: Config
    home_of: Callable[[str], int]
    states: Sequence[ExperimentState]
    last_steps: Mapping[str, int]
    """The highest step number that a server may hold, under any name."""
    rivals: Set[str]
    """Names under which the target has published decisions that are not the export's."""

    def apply(self, ledger: Ledger, partition: int, out: Output) -> None:
        """Add or replace experiments, and move to the configuration. Raises UserError."""

        def is_home(name: str) -> bool:
            return self.home_of(name) == partition

        roster, capacity = ledger.roster, self.config.limits.experiments
        states = [state for state in self.states if is_home(state.name)]
        ledger.mend_divergence(out)
        for state in states:
            _insert(ledger, state, self.last_steps.get(state.name, 0), out.now)
        for name in filter(
            is_home, self.last_steps.keys() - (roster.active | roster.retired).keys()
        ):
            roster.expired[name] = max(self.last_steps[name], roster.expired.get(name, 0))
            ledger.touch([name])
        ledger.adopt(Catalog(self.config.experiments), is_home, out)
        if len(roster.active) > capacity:
            raise UserError(
                f"partition {partition} would hold {len(roster.active):,} experiments, and "
                f"limits.experiments is {capacity:,}"
            )
        for state in states:
            self._resume(roster.active.get(state.name) or roster.retired[state.name], out)

    def _resume(self, experiment: Experiment, out: Output) -> None:
        """Settle the steps that cannot stay open, and publish the next decision."""
        has_rival = experiment.state.name in self.rivals
        requested = all(step.decision.request_id is not None for step in experiment.steps)
        experiment.tick(out.now, 0 if requested and not has_rival else sys.maxsize, out)
        if has_rival:
            experiment.steps.answered.clear()


def _insert(ledger: Ledger, state: ExperimentState, last_step: int, now: int) -> None:
    roster, name = ledger.roster, state.name
    replaced = roster.active.pop(name, None) or roster.retired.pop(name, None)
    own_step = replaced.state.step if replaced else roster.expired.pop(name, 0)
    state.step = max(state.step, last_step, own_step)
    # The time that it spent in a file is neither idleness nor an arm's failure to earn a reward.
    state.active_at = now
    for step in state.open_steps:
        step.excused = True
        if step.ended is None:
            step.ended = now
    try:
        roster.add(state)
    except ValueError as error:
        raise UserError(f"cannot open {quoted(name)} from the export file: {error}") from None
    ledger.touch([name])
