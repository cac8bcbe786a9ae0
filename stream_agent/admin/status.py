"""Every experiment of an app, whichever worker has it, and how many workers there are."""

from dataclasses import dataclass
from typing import Any

from stream_agent.admin.committed import committed_ledger
from stream_agent.admin.session import home_partitions
from stream_agent.engine.catalog import is_pattern, matcher
from stream_agent.engine.experiment import Experiment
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
    matches = matcher(wanted).match
    found: dict[str, Experiment] = {}
    retired: set[str] = set()
    for partition in partitions:
        roster = (await committed_ledger(cluster, partition, capacity)).roster
        for name, experiment in (roster.active | roster.retired).items():
            if matches(name):
                found[name] = experiment
        retired |= roster.retired.keys()
    app_id = cluster.config.app_id
    if not found and not is_pattern(wanted):
        raise UserError(f"{app_id} has no experiment {quoted(wanted)}")
    return Status(app_id, await cluster.workers(), dict(sorted(found.items())), retired)
