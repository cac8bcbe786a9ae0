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
    """aiokafka's assignor protocol.

    A member's user data is one JSON list of numbers: the homes that it holds, and minus the offset
    of its announcement.
    """

    name = "stream-agent"

    def __init__(self, partitions: int, announcement: int | None = None) -> None:
        self.announced_by_others: list[int] = []
        """The offsets of the other members' announcements, as of the last assignment."""
        self._partitions = partitions
        self._announced = [announcement] if announcement else []
        self._held: list[int] = []

    def metadata(self, topics: Iterable[str]) -> ConsumerProtocolMemberMetadata:
        numbers = [*self._held, *(-offset for offset in self._announced)]
        return ConsumerProtocolMemberMetadata(0, list(topics), msgspec.json.encode(numbers))

    def on_assignment(self, assignment: ConsumerProtocolMemberAssignment) -> None:
        self._held = sorted({tp.partition % self._partitions for tp in assignment.partitions()})
        announced = msgspec.json.decode(assignment.user_data or b"[]", type=list[int])
        self.announced_by_others = [each for each in announced if each not in self._announced]

    def assign(
        self, cluster: Any, members: Mapping[str, ConsumerProtocolMemberMetadata]
    ) -> dict[str, ConsumerProtocolMemberAssignment]:
        told = {
            m: msgspec.json.decode(meta.user_data, type=list[int]) for m, meta in members.items()
        }
        held = {member: [n for n in numbers if n >= 0] for member, numbers in told.items()}
        offsets = {-n for numbers in told.values() for n in numbers if n < 0}
        announced = msgspec.json.encode(sorted(offsets))
        assignments = {}
        for member, homes in share_out(self._partitions, held).items():
            inputs = []
            for topic in members[member].subscription:
                numbers = sorted(cluster.partitions_for_topic(topic) or ())
                inputs.append((topic, [n for n in numbers if n % self._partitions in homes]))
            assignments[member] = ConsumerProtocolMemberAssignment(0, inputs, announced)
        return assignments
