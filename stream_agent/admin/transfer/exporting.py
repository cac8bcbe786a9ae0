"""Gathers what an app has learned. It only reads, so it is safe beside running workers."""

from stream_agent.admin.committed import committed_ledger
from stream_agent.admin.session import home_partitions
from stream_agent.clock import wall_clock
from stream_agent.kafka.cluster import Cluster
from stream_agent.store.export_file import Backup
from stream_agent.store.values import StoredExperiment


async def export_state(cluster: Cluster, capacity: int) -> Backup:
    """Each partition as of one of its commits, though not all as of the same moment."""
    experiments: list[StoredExperiment] = []
    expired: dict[str, int] = {}
    positions: dict[tuple[str, int], int] = {}
    for partition in range(await home_partitions(cluster)):
        ledger = await committed_ledger(cluster, partition, capacity)
        roster = ledger.roster
        experiments += map(StoredExperiment.of, (roster.active | roster.retired).values())
        expired |= roster.expired
        positions |= {source: position.offset for source, position in ledger.positions.items()}
    # A partition that was read early may since have forwarded rewards to one that was read late.
    for source, offset in (await cluster.committed()).items():
        positions[source] = max(offset, positions.get(source, 0))
    return Backup(
        app_id=cluster.config.app_id,
        founded=await cluster.founded() or 0,
        time=wall_clock(),
        experiments=sorted(experiments, key=lambda each: each.name),
        expired=expired,
        positions=[(*source, offset) for source, offset in sorted(positions.items())],
        orders=roster.standing.orders,
    )
