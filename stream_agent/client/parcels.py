"""How a batch of messages becomes Kafka records: rewards in packs, and anything else alone."""

from collections.abc import Callable, Iterable

from msgspec import Struct

from stream_agent.client.brokers import Outgoing
from stream_agent.client.buffer import Message
from stream_agent.protocol import limits
from stream_agent.protocol.records import SENDER_HEADER

_PACK_BYTES = limits.RECORD_BYTES // 2


class Parcel(Struct):
    """The messages of one record, which may have arrived, so it never takes in more."""

    partition: int
    messages: list[Message]
    is_pack: bool
    number: int = 0
    """It has a number for each message and bears the last, so its halves count as its retries."""

    def halves(self) -> list["Parcel"]:
        half, first = len(self.messages) // 2, self.number - len(self.messages)
        return [
            Parcel(self.partition, self.messages[:half], True, first + half),
            Parcel(self.partition, self.messages[half:], True, self.number),
        ]

    def record(self, sender: bytes) -> Outgoing:
        first, value = self.messages[0], b",".join([each.value for each in self.messages])
        value = b"[%s]" % value if self.is_pack else value
        headers = [(SENDER_HEADER, b"%s %d" % (sender, self.number))]
        return Outgoing(first.timestamp, first.experiment.encode(), value, headers)


def parcels_of(
    batch: Iterable[Message], route: Callable[[str], tuple[int, bool]], after: int
) -> list[Parcel]:
    """Numbered from `after` on, with each experiment's messages in their order.

    `route` gives an experiment's partition, and whether its worker is known to read packs.
    """
    by_experiment: dict[str, list[Message]] = {}
    for message in batch:
        by_experiment.setdefault(message.experiment, []).append(message)
    parcels = []
    for experiment, messages in by_experiment.items():
        partition, reads_packs = route(experiment)
        pack, room = Parcel(partition, [], False), 0
        for message in messages:
            # A record has one time, and a message that may prove moot must be able to leave.
            may_share = reads_packs and message.is_moot is None
            room -= len(message.value) + 1
            has_room = room >= 0 and len(pack.messages) < limits.PACK_REWARDS
            if may_share and has_room and message.timestamp == pack.messages[0].timestamp:
                pack.messages.append(message)
                pack.is_pack = True
            else:
                parcels.append(pack := Parcel(partition, [message], False))
                room = _PACK_BYTES - len(message.value) if may_share else 0
    for parcel in parcels:
        parcel.number = after = after + len(parcel.messages)
    return parcels
