"""Every experiment of an app, whichever worker has it, and how many workers there are."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from stream_agent.admin.committed import committed_ledger
from stream_agent.admin.session import home_partitions
from stream_agent.embedded.state_file import is_in_use, read_state
from stream_agent.engine.catalog import is_pattern, matcher
from stream_agent.engine.experiment import Experiment
from stream_agent.engine.roster import Roster
from stream_agent.errors import UserError
from stream_agent.kafka.cluster import Cluster
from stream_agent.kafka.topics import home_finder
from stream_agent.protocol.names import quoted
from stream_agent.summary import summarize


@dataclass(frozen=True)
class Status:
    """`experiments` is sorted by name, and includes those that are `retired`."""

    app_id: str
    workers: int
    experiments: dict[str, Experiment]
    retired: set[str]

    def summary(self, name: str) -> dict[str, Any]:
        was_set_aside = self.is_set_aside(name)
        summary = {"retired": name in self.retired} | summarize(self.experiments[name])
        if summary["set_aside"] and not was_set_aside:
            # The policy failed here, where its plug-in may be missing, and not in the worker.
            summary |= {"set_aside": None, "report_fault": summary["set_aside"]}
        return summary

    def is_overruled(self, name: str) -> bool:
        controls = self.experiments[name].state.controls
        return bool(controls.pin or controls.paused)

    def is_set_aside(self, name: str) -> bool:
        return self.experiments[name].learner.fault is not None


async def read_status(cluster: Cluster, wanted: str, capacity: int) -> Status:
    """The experiments with this name or pattern. Raises UserError if a name has none."""
    count = await home_partitions(cluster)
    partitions = range(count) if is_pattern(wanted) else [home_finder(count)(wanted)]
    rosters = [(await committed_ledger(cluster, n, capacity)).roster for n in partitions]
    return _status(cluster.config.app_id, await cluster.workers(), rosters, wanted)


def status_of_file(path: Path, wanted: str, capacity: int) -> Status:
    """The same of an embedded agent, which counts as a worker while it runs."""
    _, ledger = read_state(path, capacity)
    return _status(str(path), int(is_in_use(path)), [ledger.roster], wanted)


def _status(app_id: str, workers: int, rosters: list[Roster], wanted: str) -> Status:
    matches = matcher(wanted).match
    found = {
        name: experiment
        for roster in rosters
        for name, experiment in (roster.active | roster.retired).items()
        if matches(name)
    }
    if not found and not is_pattern(wanted):
        raise UserError(f"{app_id} has no experiment {quoted(wanted)}")
    retired = {name for roster in rosters for name in roster.retired}
    return Status(app_id, workers, dict(sorted(found.items())), retired)
