"""Rewards on their way to their experiments, whether a record holds one or a pack of them.

An experiment's first reward in a batch goes alone. The experiment then says how many more it can
take as a run, and those wait until something must come after them or the batch ends.
"""

from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass, field

from stream_agent.engine.events import HasTime, Rejected, always
from stream_agent.engine.roster import Roster
from stream_agent.ingest.wire.blocks import BLOCK, read_ahead
from stream_agent.ingest.wire.decode import (
    decode_sender,
    name_in_key,
    parse_reward_unless_pack,
    reward_event,
)
from stream_agent.ingest.wire.output import Output
from stream_agent.ingest.wire.packs import Pack
from stream_agent.protocol.messages import RewardMessage
from stream_agent.protocol.records import Record

_SHORTEST_RUN = 16
"""Fewer are quicker one by one."""
_MOST_WITH_METRICS = 1500
"""That may wait in all runs. If those are declined, each costs several times a plain reward."""
_NUMBERS = (float, bool)


def _may_join(m: RewardMessage) -> bool:
    """Whether it is one trial, and no more than that."""
    if m.discard or m.expose or m.key_digest or m.request_id is not None:
        return False
    if m.metrics is None:
        return type(m.reward) in _NUMBERS
    return type(m.reward) is not str and m.count is m.sum is m.sum_of_squares is m.key is None


@dataclass(slots=True)
class _Run:
    room: int
    rewards: list[RewardMessage] = field(default_factory=list)
    origins: list[Record | Pack] = field(default_factory=list)


class RewardBatch:
    """Some rewards that have come to one partition."""

    def __init__(
        self, roster: Roster, partition: int, home_of: Callable[[str], int], out: Output
    ) -> None:
        self._roster, self._partition, self._home_of, self._out = roster, partition, home_of, out
        self._runs: dict[str, _Run] = {}
        self._with_metrics = 0

    def take(
        self, records: Iterable[Record], within: int | None, has_time: HasTime
    ) -> tuple[int, int]:
        """Apply, forward or reject rewards while there is time, and at least one.

        `within` rewards of the first record were taken before, and with None no pack is cut.
        Returns how many records are now done with, and how many rewards of the next one.
        """
        try:
            return self._take(records, within, has_time)
        finally:
            self._end_runs()

    def _take(
        self, records: Iterable[Record], within: int | None, has_time: HasTime
    ) -> tuple[int, int]:
        runs, active, taken = self._runs, self._roster.active, 0
        is_new = self._roster.senders.is_new
        has_time_within = always if within is None else has_time
        for taken, (record, read, number) in enumerate(read_ahead(records), 1):
            try:
                if (reward := read or parse_reward_unless_pack(record)) is None:
                    start = within if within and taken == 1 else 0
                    if place := self._take_pack(Pack(record), start, has_time_within):
                        return taken - 1, place
                elif (name := reward.experiment or name_in_key(record)) not in active and (
                    self._forwards(name, record)
                ):
                    pass
                elif (
                    record.headers
                    and (sender := number or decode_sender(record))
                    and not is_new(*sender)
                ):
                    self._roster.count_repeat(reward_event(reward, record), self._out)
                elif (run := runs.get(name)) and len(run.rewards) < run.room and _may_join(reward):
                    run.rewards.append(reward)
                    run.origins.append(record)
                    if reward.metrics is not None:
                        self._wait_with_metrics(1)
                    elif taken % BLOCK:
                        continue
                else:
                    self._take_alone(name, reward, record)
            except Rejected as error:
                self._out.reject(record, "reward", error)
            if not has_time():
                break
        return taken, 0

    def _take_pack(self, pack: Pack, place: int, has_time: HasTime) -> int:
        """Go on from that place. Returns the place at which time ran out, or 0 if it is done."""
        name, rewards, faults, roster = pack.name, pack.rewards, pack.faults, self._roster
        if not place and name is not None:
            if name not in roster.active and self._forwards(name, pack.record):
                return 0
            if (sender := decode_sender(pack.record)) and not roster.senders.is_new(*sender):
                for each in (each for at, each in enumerate(rewards) if at not in faults):
                    with suppress(Rejected):  # It was rejected the first time.
                        roster.count_repeat(reward_event(each, pack), self._out)
                return 0
        joins = [*map(_may_join, rewards), False]
        for at in faults:
            joins[at] = False
        while True:
            if name is None or place in faults:
                self._out.reject(pack.part(place), "reward", faults[place])
                place += 1
            elif joins[place] and (run := self._runs.get(name)) and len(run.rewards) < run.room:
                end = min(joins.index(False, place), place + run.room - len(run.rewards))
                run.rewards += rewards[place:end]
                run.origins += [pack] * (end - place)
                if rewards[place].metrics is not None:
                    self._wait_with_metrics(end - place)
                place = end
            else:
                self._take_alone(name, rewards[place], pack)
                place += 1
            if place == len(rewards):
                return 0
            if not has_time():
                return place

    def _forwards(self, name: str, record: Record) -> bool:
        if (home := self._home_of(name)) != self._partition:
            self._out.forwards[home, "reward"].append(record)
        return home != self._partition

    def _take_alone(self, name: str, reward: RewardMessage, origin: Record | Pack) -> None:
        if name in self._runs:
            self._end_run(name)
        if self._apply(reward, origin) and (room := self._roster.active[name].room_for_a_run()):
            self._runs[name] = _Run(room)

    def _wait_with_metrics(self, count: int) -> None:
        self._with_metrics += count
        if self._with_metrics > _MOST_WITH_METRICS:
            self._end_runs()

    def _end_runs(self) -> None:
        self._with_metrics = 0
        for name in list(self._runs):
            self._end_run(name)

    def _end_run(self, name: str) -> None:
        run = self._runs.pop(name)
        if len(run.rewards) >= _SHORTEST_RUN:
            times = [origin.timestamp for origin in run.origins]
            try:
                if self._roster.accept_run(name, run.rewards, times, self._out):
                    return
            except Rejected as error:
                for reward, origin in zip(run.rewards, run.origins, strict=True):
                    self._reject(reward, origin, error)
                return
        for reward, origin in zip(run.rewards, run.origins, strict=True):
            self._apply(reward, origin)

    def _apply(self, reward: RewardMessage, origin: Record | Pack) -> bool:
        out = self._out
        published = len(out.decisions)
        try:
            self._roster.accept(reward_event(reward, origin), out)
        except Rejected as error:
            self._reject(reward, origin, error)
            return False
        if len(out.decisions) > published:
            out.cue_times.append(origin.timestamp)
        return True

    def _reject(self, reward: RewardMessage, origin: Record | Pack, error: Rejected) -> None:
        record = origin.part(origin.place_of(reward)) if isinstance(origin, Pack) else origin
        self._out.reject(record, "reward", error)
