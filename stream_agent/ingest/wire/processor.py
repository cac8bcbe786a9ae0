"""Records in, results out. The worker and `pipe` differ only in where they get and put them."""

from collections.abc import Callable, Iterable

from stream_agent.engine.catalog import is_pattern
from stream_agent.engine.events import HasTime, Order, Rejected, Request, always
from stream_agent.engine.orders.standing import check_order
from stream_agent.engine.roster import Roster
from stream_agent.ingest.wire.decode import decode_command, decode_request
from stream_agent.ingest.wire.encode import Receipt
from stream_agent.ingest.wire.output import Output
from stream_agent.ingest.wire.rewards import RewardBatch
from stream_agent.protocol.records import Kind, PlainRecord, Record

_RELAY = (("stream-agent.relayed", None),)


class Processor:
    """One partition's experiments, behind the wire format."""

    def __init__(
        self,
        roster: Roster,
        partition: int = 0,
        home_of: Callable[[str], int] = lambda _: 0,
        homes: int = 1,
    ) -> None:
        self.roster = roster
        self._partition = partition
        self._home_of, self._homes = home_of, homes

    def is_home(self, experiment: str) -> bool:
        return self._home_of(experiment) == self._partition

    def process(
        self, kind: Kind, records: Iterable[Record], out: Output, has_time: HasTime = always
    ) -> int:
        """Apply, forward or reject whole records in order, while there is time. Returns how many.

        It takes at least one, so that a turn that is too short for any still makes progress.
        """
        return self.resume(kind, records, None, out, has_time)[0]

    def resume(
        self,
        kind: Kind,
        records: Iterable[Record],
        within: int | None,
        out: Output,
        has_time: HasTime,
    ) -> tuple[int, int]:
        """The same for a caller that can keep its place `within` a pack, as a count of rewards.

        Returns how many records it has finished, and its place within the next.
        """
        if kind == "reward":
            batch = RewardBatch(self.roster, self._partition, self._home_of, out)
            return batch.take(records, within, has_time)
        active, taken = self.roster.active, 0
        for taken, record in enumerate(records, 1):  # noqa: B007
            try:
                event = decode_request(record) if kind == "request" else decode_command(record)
                if event.experiment in active or self.is_home(event.experiment):
                    self._apply(event, record, out)
                elif type(event) is Order and tuple(record.headers) == _RELAY:
                    self.roster.order_all(event, out)
                else:
                    out.forwards[self._home_of(event.experiment), kind].append(record)
            except Rejected as error:
                out.reject(record, kind, error)
            if not has_time():
                break
        return taken, 0

    def finish(self, watermark: int, out: Output, has_time: HasTime = always) -> None:
        """Close a batch: do what is due, now that its rewards have reached their steps."""
        self.roster.finish(watermark, out, has_time)

    def _apply(self, event: Request | Order, record: Record, out: Output) -> None:
        if type(event) is Order:
            self._obey(event, record, out)
        else:
            published = len(out.decisions)
            self.roster.accept(event, out)
            if len(out.decisions) > published:
                out.cue_times.append(record.timestamp)

    def _obey(self, command: Order, record: Record, out: Output) -> None:
        is_for_all = is_pattern(command.experiment)
        is_new = not is_for_all and command.experiment not in self.roster.active
        try:
            if is_for_all:
                self._order_all(command, record, out)
            else:
                self.roster.accept(command, out)
        except Rejected as error:
            out.receipts.append(Receipt(command, str(error)))
            raise
        out.receipts.append(Receipt(command, None, is_new))

    def _order_all(self, command: Order, record: Record, out: Output) -> None:
        """A pattern's home checks its orders, and relays them to every other partition."""
        check_order(self.roster.catalog, self.roster.standing, command)
        self.roster.order_all(command, out)
        r = record
        relayed = PlainRecord(r.topic, r.partition, r.offset, r.timestamp, r.key, r.value, _RELAY)
        for home in set(range(self._homes)) - {self._partition}:
            out.forwards[home, "command"].append(relayed)
