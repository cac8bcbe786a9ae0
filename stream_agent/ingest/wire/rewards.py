"""Rewards on their way to their experiments: in runs where that is possible, or else one by one.

An experiment's first reward in a batch goes alone. The experiment then says how many more it can
take as a run, and those wait until something must come after them or the batch ends.
"""

from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field

from stream_agent.engine.events import HasTime, Rejected
from stream_agent.engine.roster import Roster
from stream_agent.ingest.wire.blocks import newest_numbers, plain_rewards
from stream_agent.ingest.wire.decode import decode_sender, name_in_key, parse_reward, reward_event
from stream_agent.ingest.wire.output import Output
from stream_agent.protocol.messages import RewardMessage
from stream_agent.protocol.records import Record

_SHORTEST_RUN = 4
"""Fewer are quicker one by one."""
_NUMBERS = (float, bool)

_BLOCK = 250


def _is_special(message: RewardMessage) -> bool:
    return bool(message.discard or message.kept or message.expose or message.key_digest)


@dataclass(slots=True)
class _Run:
    room: int
    messages: list[RewardMessage] = field(default_factory=list)
    records: list[Record] = field(default_factory=list)


class RewardBatch:
    """Some rewards that have come to one partition."""

    def __init__(
        self, roster: Roster, partition: int, home_of: Callable[[str], int], out: Output
    ) -> None:
        self._roster, self._partition, self._home_of, self._out = roster, partition, home_of, out
        self._runs: dict[str, _Run] = {}

    def take(self, records: Iterable[Record], has_time: HasTime) -> int:
        """Apply, forward or reject records while there is time. Returns how many: at least one."""
        try:
            if not isinstance(records, list):
                return self._sort(records, has_time)
            taken = 0
            while block := records[taken : taken + _BLOCK]:
                taken += len(block) if self._join_runs(block) else self._sort(block, has_time)
                if taken < len(records) and not (taken % _BLOCK == 0 and has_time()):
                    break
            return taken
        finally:
            for name in list(self._runs):
                self._end_run(name)

    def _join_runs(self, block: list[Record]) -> bool:
        """Take a whole block, if `_sort` would add every record of it to a run."""
        runs, senders = self._runs, self._roster.senders
        if not runs or (messages := plain_rewards(block)) is None:
            return False
        for name, count in Counter([message.experiment for message in messages]).items():
            if name not in runs or len(runs[name].messages) + count > runs[name].room:
                return False
        numbers = newest_numbers(block, senders.newest)
        if numbers is None or any(map(_is_special, messages)):
            return False
        for sender, number in numbers.items():
            senders.is_new(sender, number)
        for message, record in zip(messages, block, strict=True):
            run = runs[message.experiment]
            run.messages.append(message)
            run.records.append(record)
        return True

    def _sort(self, records: Iterable[Record], has_time: HasTime) -> int:
        """Record by record."""
        roster, out, runs = self._roster, self._out, self._runs
        active, is_new, taken = roster.active, roster.senders.is_new, 0
        for taken, record in enumerate(records, 1):  # noqa: B007
            try:
                message = parse_reward(record)
                name = message.experiment or name_in_key(record)
                if name not in active and (home := self._home_of(name)) != self._partition:
                    out.forwards[home, "reward"].append(record)
                elif record.headers and (sender := decode_sender(record)) and not is_new(*sender):
                    roster.count_repeat(reward_event(message, record), out)
                elif (
                    (run := runs.get(name))
                    and len(run.messages) < run.room
                    and type(message.reward) in _NUMBERS
                    and not (_is_special(message) or message.request_id is not None)
                ):
                    run.messages.append(message)
                    run.records.append(record)
                    continue
                else:
                    if run:
                        self._end_run(name)
                    self._apply(message, record)
                    if type(message.reward) in _NUMBERS and (room := active[name].room_for_a_run()):
                        runs[name] = _Run(room)
            except Rejected as error:
                out.reject(record, "reward", error)
            if not has_time():
                break
        return taken

    def _end_run(self, name: str) -> None:
        run = self._runs.pop(name)
        messages, records = run.messages, run.records
        if len(messages) >= _SHORTEST_RUN:
            times = [record.timestamp for record in records]
            try:
                if self._roster.accept_run(name, messages, times, self._out):
                    return
            except Rejected as error:
                for record in records:
                    self._out.reject(record, "reward", error)
                return
        for message, record in zip(messages, records, strict=True):
            try:
                self._apply(message, record)
            except Rejected as error:
                self._out.reject(record, "reward", error)

    def _apply(self, message: RewardMessage, record: Record) -> None:
        out = self._out
        published = len(out.decisions)
        self._roster.accept(reward_event(message, record), out)
        if len(out.decisions) > published:
            out.cue_times.append(record.timestamp)
