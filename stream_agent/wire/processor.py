"""Records in, results out. The worker and `pipe` differ only in where they get and put them."""

from collections import defaultdict
from collections.abc import Callable, Iterable

from stream_agent.engine.events import Command, Effects, Event, Rejected
from stream_agent.engine.roster import Roster
from stream_agent.wire.decode import DECODERS
from stream_agent.wire.encode import Receipt, Rejection
from stream_agent.wire.records import Kind, Record


class Output(Effects):
    """All that one batch brings about, at one moment. The worker commits it whole or not at all."""

    __slots__ = ("cue_times", "events", "forwards", "now", "receipts", "rejections")

    def __init__(self, now: int) -> None:
        super().__init__()
        self.now = now
        self.events: list[Event] = []
        """What was applied, in order."""
        self.rejections: list[Rejection] = []
        self.receipts: list[Receipt] = []
        self.forwards: defaultdict[tuple[int, Kind], list[Record]] = defaultdict(list)
        """Records whose experiment lives in another partition, by that partition."""
        self.cue_times: list[int] = []
        """The timestamp of each record that set off a decision."""


class Processor:
    """One partition's experiments, behind the wire format."""

    def __init__(
        self, roster: Roster, partition: int = 0, home_of: Callable[[str], int] = lambda _: 0
    ) -> None:
        self.roster = roster
        self._partition = partition
        self._home_of = home_of

    def is_home(self, experiment: str) -> bool:
        return self._home_of(experiment) == self._partition

    def process(self, kind: Kind, records: Iterable[Record], out: Output) -> None:
        """Apply, forward or reject each record."""
        decode, accept, active = DECODERS[kind], self.roster.accept, self.roster.active
        now, events, decisions = out.now, out.events, out.decisions
        for record in records:
            event = None
            try:
                event = decode(record)
                if event.experiment not in active and not self.is_home(event.experiment):
                    out.forwards[self._home_of(event.experiment), kind].append(record)
                    continue
                published = len(decisions)
                accept(event, now, out, events)
            except Rejected as error:
                out.rejections.append(Rejection(record, kind, error.cause, str(error)))
                if type(event) is Command:
                    out.receipts.append(Receipt(event, str(error)))
                continue
            if type(event) is Command:
                out.receipts.append(Receipt(event, None))
            elif len(decisions) > published:
                out.cue_times.append(record.timestamp)

    def finish(self, watermark: int, out: Output) -> None:
        """Close a batch: do what is due, now that its rewards have reached their steps."""
        self.roster.schedule({event.experiment for event in out.events})
        self.roster.run_timers(out.now, watermark, out, out.events)
