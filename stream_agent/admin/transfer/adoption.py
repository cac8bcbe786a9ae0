"""Puts exported experiments into one partition's ledger, in memory.

A reward finds its arm by its step number, or by its time. So an imported experiment goes on above
every number that a server may hold, and a step stays open only if its number and its request still
mean the same decision.
"""

import sys
from collections.abc import Callable, Mapping, Sequence, Set
from dataclasses import dataclass

from stream_agent.config.file import Config
from stream_agent.engine.catalog import Catalog
from stream_agent.engine.experiment import Experiment
from stream_agent.engine.orders.standing import StandingOrder
from stream_agent.engine.roster import Roster
from stream_agent.errors import UserError
from stream_agent.ingest.wire.output import Output
from stream_agent.protocol.names import quoted
from stream_agent.store.ledger import Ledger
from stream_agent.store.migrations import format2
from stream_agent.store.values import StoredExperiment


@dataclass(frozen=True)
class Adoption:
    """What holds for every partition of one import."""

    config: Config
    home_of: Callable[[str], int]
    experiments: Sequence[StoredExperiment]
    orders: Sequence[StandingOrder]
    last_steps: Mapping[str, int]
    """The highest step number that a server may hold, under any name."""
    rivals: Set[str]
    """Names under which the target has published decisions that are not the export's."""

    def apply(self, ledger: Ledger, partition: int, out: Output) -> None:
        """Add or replace experiments, and move to the configuration. Raises UserError."""

        def is_home(name: str) -> bool:
            return self.home_of(name) == partition

        roster, limits = ledger.roster, self.config.limits
        if not roster.standing.orders:
            for each in self.orders:
                roster.standing.add(each.order, each.since)
        names = [self._insert(roster, e, out) for e in self.experiments if is_home(e.name)]
        for name, last_step in self.last_steps.items():
            if is_home(name) and roster.find(name) is None:
                roster.put_expired(name, max(last_step, roster.last_step(name)))
                out.changed[name] = None
        for _ in ledger.adopt(Catalog(self.config.experiments), limits, is_home, out):
            pass
        if len(roster.active) > limits.experiments:
            raise UserError(
                f"partition {partition} would hold {len(roster.active):,} experiments, and "
                f"limits.experiments is {limits.experiments:,}"
            )
        for experiment in filter(None, map(roster.find, names)):
            self._resume(experiment, out)

    def _insert(self, roster: Roster, stored: StoredExperiment, out: Output) -> str:
        name, was_set_aside = stored.name, stored.image.policy.fault is not None
        experiment = stored.open(quoted(name))
        format2.upgrade(experiment)
        if experiment.policy is None and not was_set_aside:
            fault = experiment.learner.fault
            raise UserError(f"cannot open {quoted(name)} from the export file: {fault}")
        experiment.skip_past(max(self.last_steps.get(name, 0), roster.last_step(name)), out.now)
        experiment.state.obeyed = roster.standing.newest
        roster.put(experiment)
        out.changed[name] = None
        return name

    def _resume(self, experiment: Experiment, out: Output) -> None:
        """Settle the steps that cannot stay open, and publish the next decision."""
        has_rival = experiment.state.name in self.rivals
        requested = all(step.decision.request_id is not None for step in experiment.steps)
        experiment.tick(out.now, 0 if requested and not has_rival else sys.maxsize, out)
        if has_rival:
            experiment.forget_requests()
