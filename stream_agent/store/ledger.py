"""A partition's state, and what each commit must write so that it can be rebuilt."""

import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from types import MappingProxyType
from typing import TypeAlias

from msgspec import Raw

from stream_agent.config.file import LimitsConfig
from stream_agent.engine.catalog import Catalog
from stream_agent.engine.events import Effects, Incident
from stream_agent.engine.experiment import Experiment
from stream_agent.engine.host.learner import PolicyState
from stream_agent.engine.roster import Roster
from stream_agent.engine.state import Change, ExperimentState
from stream_agent.engine.steps import StepsChange
from stream_agent.store import parts
from stream_agent.store.envelope import encode, seal
from stream_agent.store.parts import KeyValue
from stream_agent.store.snapshots import Mark, Snapshots
from stream_agent.store.values import (
    CHECKPOINT,
    EXPERIMENT,
    ORDERS,
    SENDERS,
    Checkpoint,
    JournalEntry,
    Position,
    StoredExperiment,
    Update,
)

Source: TypeAlias = tuple[str, int]

_CHECKPOINT_MILLIS = 1000
_SNAPSHOT_AGE_MILLIS = 5000
_LEAST_BUDGET_BYTES = 256 * 1024
_CLOCK_SLACK_MILLIS = 2000
"""Workers' clocks differ a little. Time stands still for that long, and past it is turned back."""


@dataclass
class Writes:
    """One commit's records for the journal and for the state topic."""

    journal: list[KeyValue] = field(default_factory=list)
    state: list[KeyValue] = field(default_factory=list)


class Ledger:
    """The one writer of a partition's state. Methods that may take long yield as they go.

    `at` is the newest entry, and `obsolete` names values of an earlier format, to be deleted.
    """

    def __init__(
        self,
        roster: Roster,
        snapshots: Snapshots,
        at: Mark,
        positions: Mapping[Source, Position],
        replay_offset: int,
        obsolete: list[bytes],
    ) -> None:
        self.roster = roster
        self.sequence, self.offset, self.now = at
        self.replay_offset = replay_offset
        """No recovery needs the journal below this offset."""
        self._snapshots, self._obsolete = snapshots, obsolete
        self._positions = dict(positions)
        self.positions = MappingProxyType(self._positions)
        self._expired_in = dict.fromkeys(roster.expired, 0)
        """The entry with which each expired experiment's snapshot was written, the oldest first."""
        self._checkpoint_at = 0
        self._journal_bytes = 0

    def move(self, source: Source, position: Position) -> None:
        """An input has been applied up to here."""
        self._positions[source] = position

    def set_time(self, out: Effects) -> None:
        """Call it before a batch is applied, with the clock's time as `out.now`."""
        behind = self.now - out.now
        if behind <= _CLOCK_SLACK_MILLIS:
            out.now = max(out.now, self.now)
            return
        text = f"go on from an earlier time: the clock is {behind // 1000} s behind the last commit"
        out.incidents.append(Incident(None, text))
        self.now = self._checkpoint_at = out.now
        self._snapshots.rewind(out.now)
        self.roster.rewind(out)

    def adopt(
        self, catalog: Catalog, limits: LimitsConfig, is_home: Callable[[str], bool], out: Effects
    ) -> Iterator[None]:
        """Go on after a recovery, under this worker's configuration. Raises ConfigError.

        Write the batch `whole`, which also completes an upgrade from an earlier format.
        """
        self.roster.limit(limits.experiments, limits.megabytes)
        yield from self.roster.open_policies()
        yield from self.roster.configuring(catalog, is_home, out)

    def write(self, out: Effects, writes: Writes, *, whole: bool) -> Iterator[None]:
        """Add a batch's records to `writes`. With `whole`, nothing is left to the journal alone."""
        self.now = out.now
        self.sequence += 1
        mark = Mark(self.sequence, self.offset, self.now)
        updates = []
        for name in self._at_rest(out) if whole else out.changed:
            item, experiment = EXPERIMENT + name, self.roster.find(name)
            self._expired_in.pop(name, None)
            if experiment is not None and (change := _change_of(experiment)):
                updates.append(Update(item, False, Raw(encode(change))))
            elif whole:
                self._snapshots.outdate(item, mark)
            else:
                updates.append(Update(item, True, Raw(encode(self._body_of(item)))))
            yield
        if senders := self.roster.senders.take_change():
            updates.append(Update(SENDERS, False, Raw(encode(senders))))
        if self.roster.standing.has_changed:
            self.roster.standing.has_changed = False
            updates.append(Update(ORDERS, True, Raw(encode(self._body_of(ORDERS)))))
        for update in updates:
            self._snapshots.note(update, mark)
        positions = [(*source, position) for source, position in self._positions.items()]
        sealed = seal(JournalEntry(self.sequence, self.now, None if whole else updates, positions))
        self._journal_bytes += len(sealed)
        writes.journal += parts.split(str(self.sequence), sealed)
        if whole or ((due := self.checkpoint_due()) is not None and due <= self.now):
            yield from self._checkpoint(writes.state, whole)

    def committed(self, offset: int) -> None:
        """The newest entry starts at this offset of the journal."""
        self.offset = offset

    def checkpoint_due(self) -> int | None:
        """When the state topic will have been behind the journal for long enough."""
        if (stalest := self._snapshots.stalest()) is None:
            return None
        return max(stalest.time + _SNAPSHOT_AGE_MILLIS, self._checkpoint_at + _CHECKPOINT_MILLIS)

    def _at_rest(self, out: Effects) -> dict[str, None]:
        """Also snapshot each policy that has lessons, so that the next release need teach none."""
        names = dict(out.changed)
        for name, experiment in self.roster.active.items():
            if experiment.learner.has_lessons:
                experiment.learner.save_soon()
                names[name] = None
        return names

    def _checkpoint(self, records: list[KeyValue], whole: bool) -> Iterator[None]:
        """Bring the stalest items up to date, or all of them.

        The budget follows the journal's growth. That keeps pauses short when traffic is light, and
        the tail to read no longer than the state itself when it is heavy.
        """
        budget = math.inf if whole else max(_LEAST_BUDGET_BYTES, 2 * self._journal_bytes)
        up_to = math.inf if whole else self.now - _SNAPSHOT_AGE_MILLIS
        for each in self._snapshots.catch_up(
            self.sequence, self._body_of, up_to=up_to, budget=budget
        ):
            records += each
            yield
        replay = self._snapshots.stalest() or Mark(self.sequence, self.offset, self.now)
        records += self._forget_expired(before=replay.sequence)
        records += [(key, None) for key in self._obsolete]
        counts = len(self._snapshots), self._snapshots.patch_count
        checkpoint = Checkpoint(self.sequence, counts[0], replay.sequence, replay.offset, counts[1])
        records += parts.split(CHECKPOINT, seal(checkpoint))
        self.replay_offset, self._obsolete = replay.offset, []
        self._checkpoint_at, self._journal_bytes = self.now, 0

    def _body_of(self, item: str) -> object:
        if item == SENDERS:
            return self.roster.senders.newest
        if item == ORDERS:
            return self.roster.standing.orders
        name = item.removeprefix(EXPERIMENT)
        if experiment := self.roster.find(name):
            return StoredExperiment.of(experiment)
        self._expired_in[name] = self.sequence
        return self.roster.expired[name]

    def _forget_expired(self, before: int) -> list[KeyValue]:
        """Past the cap, drop the oldest expired names, once no recovery could bring them back."""
        excess = len(self._expired_in) - self.roster.capacity
        records: list[KeyValue] = []
        for name, sequence in list(self._expired_in.items())[:excess] if excess > 0 else ():
            if sequence < before and not self._snapshots.is_stale(EXPERIMENT + name):
                del self._expired_in[name], self.roster.expired[name]
                records += self._snapshots.delete(EXPERIMENT + name)
        return records


def _change_of(experiment: Experiment) -> Change | None:
    """Open trials may be millions, so they are not written again for the sake of the rest."""
    change, join = experiment.take_change(), experiment.join
    if change or not (join and join.is_stored):
        return change
    rest = encode(StoredExperiment.of(experiment, with_join=False))
    blank = ExperimentState("")
    return Change(blank, PolicyState(), {}, StepsChange(), b"", None, join.take_change(), rest)
