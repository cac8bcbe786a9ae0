"""Shares the home partitions among the workers. Input partition p goes with home p mod N."""

from collections.abc import Iterable, Mapping
from typing import Any

import msgspec
from aiokafka.coordinator.protocol import (
    ConsumerProtocolMemberAssignment,
    ConsumerProtocolMemberMetadata,
)


def share_out(partitions: int, held: Mapping[str, list[int]]) -> dict[str, list[int]]:
    """An even split in which each member keeps as much as it can of what it held.

    That spares recoveries, and in a rolling restart it keeps a partition that has moved to a new
    worker from moving back to an old one.
    """
    members = sorted(held, key=lambda member: (-len(held[member]), member))
    least, extra = divmod(partitions, len(members))
    quotas = {member: least + (rank < extra) for rank, member in enumerate(members)}
    free = dict.fromkeys(range(partitions))
    shares = {}
    for member in reversed(members):
        shares[member] = [number for number in held[member] if number in free][: quotas[member]]
        for number in shares[member]:
            del free[number]
    for member in members:
        while len(shares[member]) < quotas[member]:
            shares[member].append(free.popitem()[0])
    return shares


class HomeAssignor:
    """aiokafka's assignor protocol."""

    name = "stream-agent"

    def __init__(self, partitions: int) -> None:
        self._partitions = partitions
        self._held: list[int] = []

    def metadata(self, topics: Iterable[str]) -> ConsumerProtocolMemberMetadata:
        return ConsumerProtocolMemberMetadata(0, list(topics), msgspec.json.encode(self._held))

    def on_assignment(self, assignment: ConsumerProtocolMemberAssignment) -> None:
        self._held = sorted({tp.partition % self._partitions for tp in assignment.partitions()})

    def assign(
        self, cluster: Any, members: Mapping[str, ConsumerProtocolMemberMetadata]
    ) -> dict[str, ConsumerProtocolMemberAssignment]:
        held = {
            m: msgspec.json.decode(meta.user_data, type=list[int]) for m, meta in members.items()
        }
        assignments = {}
        for member, homes in share_out(self._partitions, held).items():
            inputs = []
            for topic in members[member].subscription:
                numbers = sorted(cluster.partitions_for_topic(topic) or ())
                inputs.append((topic, [n for n in numbers if n % self._partitions in homes]))
            assignments[member] = ConsumerProtocolMemberAssignment(0, inputs, b"")
        return assignments
