"""What the cluster can tell of the app that an export came from, and of what it did afterwards."""

from contextlib import aclosing, suppress
from dataclasses import dataclass, field

import msgspec

from stream_agent.admin.committed import committed_records
from stream_agent.kafka.cluster import Cluster
from stream_agent.store.export_file import Backup


@dataclass(frozen=True)
class Origin:
    """One that is not `in_sight` is on another cluster, deleted, or hidden by the ACLs."""

    in_sight: bool = False
    is_target: bool = False
    is_running: bool = False
    last_steps: dict[str, int] = field(default_factory=dict)


class _Numbered(msgspec.Struct, gc=False):
    experiment: str
    step: int


async def find_origin(target: Cluster, backup: Backup) -> Origin:
    config = msgspec.structs.replace(target.config, app_id=backup.app_id, reward_topics=[])
    async with Cluster(config) as source:
        if await source.founded() != backup.founded:
            return Origin()
        if backup.app_id == target.config.app_id:
            return Origin(in_sight=True, is_target=True)
        if not await source.partitions_of(source.topics.decisions):
            return Origin()
        is_running = await source.workers() > 0
        return Origin(True, False, is_running, await published_steps(source))


async def published_steps(cluster: Cluster) -> dict[str, int]:
    """The highest step of each experiment in the decisions topic, which outlasts damaged state."""
    decode = msgspec.json.Decoder(_Numbered).decode
    steps: dict[str, int] = {}
    for partition in await cluster.require(cluster.topics.decisions):
        async with aclosing(committed_records(cluster, partition)) as records:
            async for record in records:
                with suppress(msgspec.DecodeError):
                    decision = decode(record.value or b"")
                    if decision.step > steps.get(decision.experiment, 0):
                        steps[decision.experiment] = decision.step
    return steps
