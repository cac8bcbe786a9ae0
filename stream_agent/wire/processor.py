"""Records in, results out. The worker and `pipe` differ only in where they get and put them."""

from array import array
from collections import defaultdict
from collections.abc import Callable, Iterable

from stream_agent.engine.events import Command, Effects, Input, Rejected, Reward
from stream_agent.engine.roster import Roster
from stream_agent.wire.decode import DECODERS
from stream_agent.wire.encode import Receipt, Rejection
from stream_agent.wire.records import Kind, Record


class Output(Effects):
    """All that one batch brings about, at one moment. The worker commits it whole or not at all."""

    __slots__ = ("cue_times", "forwards", "receipts", "rejections")

    def __init__(self, now: int) -> None:
        super().__init__(now)
        self.rejections: list[Rejection] = []
        self.receipts: list[Receipt] = []
        self.forwards: defaultdict[tuple[int, Kind], list[Record]] = defaultdict(list)
        """Records whose experiment lives in another partition, by that partition."""
        self.cue_times = array("q")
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
        """Apply, forward or reject each record. Each experiment takes its own in their order."""
        decode = DECODERS[kind]
        # One experiment at a time keeps its state in the CPU's cache.
        groups: defaultdict[str, list[tuple[Input, Record]]] = defaultdict(list)
        rejections = []
        for record in records:
            try:
                event = decode(record)
            except Rejected as error:
                rejections.append(Rejection(record, kind, error.cause, str(error)))
            else:
                groups[event.experiment].append((event, record))
        for name, group in groups.items():
            if name in self.roster.active or self.is_home(name):
                rejections += self._apply(name, kind, group, out)
            else:
                out.forwards[self._home_of(name), kind] += [record for _, record in group]
        out.rejections += sorted(rejections, key=lambda rejection: rejection.record.offset)

    def finish(self, watermark: int, out: Output) -> None:
        """Close a batch: do what is due, now that its rewards have reached their steps."""
        self.roster.schedule(out.changed)
        for event in self.roster.run_timers(out.now, watermark, out):
            out.events.append(event)
            out.changed[event.experiment] = None

    def _apply(
        self, name: str, kind: Kind, group: list[tuple[Input, Record]], out: Output
    ) -> list[Rejection]:
        now, events, decisions = out.now, out.events, out.decisions
        experiment = self.roster.active.get(name)
        rejections = []
        for event, record in group:
            published, refusal = len(decisions), None
            try:
                if experiment is not None and type(event) is Reward:
                    experiment.reward(event, now, out)
                    events.append(event)
                else:
                    self.roster.accept(event, now, out, events)
            except Rejected as error:
                refusal = str(error)
                rejections.append(Rejection(record, kind, error.cause, refusal))
            if type(event) is Command:
                out.receipts.append(Receipt(event, refusal))
            elif len(decisions) > published:
                out.cue_times.append(record.timestamp)
        if len(rejections) < len(group):
            out.changed[name] = None
        return rejections
