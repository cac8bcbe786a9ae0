"""What a batch of records brings about."""

from array import array
from collections import defaultdict

from stream_agent.engine.events import Effects, Rejected
from stream_agent.ingest.wire.encode import Receipt, Rejection
from stream_agent.protocol.records import Kind, Record


class Output(Effects):
    """All that one batch brings about, at one moment. The worker commits it whole or not at all."""

    __slots__ = ("cue_times", "forwards", "receipts", "rejections", "sourced")

    def __init__(self, now: int) -> None:
        super().__init__(now)
        self.rejections: list[Rejection] = []
        self.receipts: list[Receipt] = []
        self.forwards: defaultdict[tuple[int, Kind], list[Record]] = defaultdict(list)
        """Records whose experiment lives in another partition, by that partition."""
        self.cue_times = array("q")
        """The timestamp of each record that set off a decision."""
        self.sourced: defaultdict[tuple[str, str, str], int] = defaultdict(int)
        """The user's own events, by topic, source and outcome."""

    def reject(self, record: Record, kind: Kind, error: Rejected) -> None:
        self.rejections.append(Rejection(record, kind, error.cause, str(error)))
