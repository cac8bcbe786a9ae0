"""The newest number of each sender, so that its retries count once however late they come."""

from collections import OrderedDict
from collections.abc import Mapping

from stream_agent.protocol import limits


class Senders:
    """A sender's numbers grow within each partition that it writes to, as with Kafka's producers.

    Memory grows with the senders and not with their rewards. Past the limit, the one that has been
    silent for longest is forgotten.
    """

    def __init__(self) -> None:
        self.newest: OrderedDict[str, int] = OrderedDict()
        self._changed: dict[str, int] = {}

    def is_new(self, sender: str, number: int) -> bool:
        """Note a record's number. False if the sender has got that far already."""
        newest = self.newest
        if number <= newest.get(sender, -1):
            return False
        if sender not in self._changed:
            self._put(sender, number)
        self._changed[sender] = newest[sender] = number
        return True

    def take_change(self) -> dict[str, int]:
        change, self._changed = self._changed, {}
        return change

    def merge(self, change: Mapping[str, int]) -> None:
        for sender, number in change.items():
            self._put(sender, number)

    def _put(self, sender: str, number: int) -> None:
        self.newest[sender] = number
        self.newest.move_to_end(sender)
        if len(self.newest) > limits.SENDERS:
            self.newest.popitem(last=False)
