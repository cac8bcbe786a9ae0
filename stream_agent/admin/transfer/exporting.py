"""Gathers what an app has learned. It only reads, so it is safe beside running workers."""

from pathlib import Path

from stream_agent.admin.committed import committed_ledger
from stream_agent.admin.session import home_partitions
from stream_agent.clock import wall_clock
from stream_agent.embedded.state_file import read_state
from stream_agent.kafka.cluster import Cluster
from stream_agent.store.export_file import Backup
from stream_agent.store.ledger import Ledger, Source
from stream_agent.store.values import StoredExperiment

_EMBEDDED = "embedded"
"""In place of an app_id, which an import looks for on its cluster."""


async def export_state(cluster: Cluster, capacity: int) -> Backup:
    """Each partition as of one of its commits, though not all as of the same moment."""
    homes = range(await home_partitions(cluster))
    ledgers = [await committed_ledger(cluster, partition, capacity) for partition in homes]
    positions = {source: at.offset for each in ledgers for source, at in each.positions.items()}
    # A partition that was read early may since have forwarded rewards to one that was read late.
    for source, offset in (await cluster.committed()).items():
        positions[source] = max(offset, positions.get(source, 0))
    return _backup(cluster.config.app_id, await cluster.founded() or 0, ledgers, positions)


def export_file(path: Path, capacity: int) -> Backup:
    """An embedded agent, as of its last commit."""
    head, ledger = read_state(path, capacity)
    return _backup(_EMBEDDED, head.founded, [ledger], {})


def _backup(
    app_id: str, founded: int, ledgers: list[Ledger], positions: dict[Source, int]
) -> Backup:
    rosters = [each.roster for each in ledgers]
    experiments = [e for roster in rosters for e in (roster.active | roster.retired).values()]
    cut = [item for each in ledgers for item in each.positions.items() if item[1].within]
    return Backup(
        app_id=app_id,
        founded=founded,
        time=wall_clock(),
        experiments=sorted(map(StoredExperiment.of, experiments), key=lambda each: each.name),
        expired={name: step for roster in rosters for name, step in roster.expired.items()},
        positions=[(*source, offset) for source, offset in sorted(positions.items())],
        orders=rosters[-1].standing.orders,
        cuts=[(*source, at.within) for source, at in cut if positions.get(source) == at.offset],
    )
