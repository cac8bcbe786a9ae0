"""What a partition writes so that it can be rebuilt: entries, snapshots and checkpoints."""

from collections.abc import Callable, Iterable
from typing import NamedTuple

from stream_agent.engine.catalog import Catalog
from stream_agent.engine.events import Effects
from stream_agent.engine.roster import Roster
from stream_agent.store import stored
from stream_agent.store.envelope import seal
from stream_agent.store.stored import Checkpoint, Entry, KeyValue, Snapshot, Specs

_CHECKPOINT_MILLIS = 1000
_SNAPSHOT_AGE_MILLIS = 5000
_LEAST_BUDGET_BYTES = 256 * 1024


class _Mark(NamedTuple):
    """The first entry that an experiment's snapshot lacks."""

    sequence: int
    offset: int
    time: int


class Ledger:
    """A partition's roster, its input positions, and which snapshots are behind the journal."""

    def __init__(self, roster: Roster) -> None:
        self.roster = roster
        self.positions: dict[tuple[str, int], int] = {}
        self.now = 0
        self.sequence = 0
        self.offset = 0
        """Where the newest committed entry starts in the journal."""
        self.replay_offset = 0
        """No recovery needs the journal below this offset."""
        self.stored: dict[str, int] = {}
        """The number of parts under each name in the state topic."""
        self.stored_catalog: Catalog | None = None
        self.expired_at: dict[str, int] = {}
        self.diverged: dict[str, int] = {}
        """Experiments whose replay lost step with the journal, and their last published step."""
        self._stale: dict[str, _Mark] = {}
        self._checkpoint_at = 0
        self._journal_bytes = 0

    def touch(self, names: Iterable[str]) -> None:
        """Note that the coming entry changes these experiments."""
        mark = _Mark(self.sequence + 1, self.offset, self.now)
        for name in names:
            self._stale.setdefault(name, mark)

    def adopt(self, catalog: Catalog, is_home: Callable[[str], bool], out: Effects) -> None:
        """Go on after a recovery, under this worker's configuration. Raises ConfigError.

        No event in the journal repeats what this does, so it must be written `whole`.
        """
        self.mend_divergence(out)
        self.touch(self.roster.configure(catalog, is_home, out.now, out))

    def mend_divergence(self, out: Effects) -> None:
        """Restart the experiments whose replay lost step, above every number that was published."""
        for name, step in self.diverged.items():
            if experiment := self.roster.active.get(name):
                experiment.skip_past(step, out.now, out)
            else:
                self.roster.expired[name] = step
        self.diverged = {}

    def write(self, out: Effects, *, whole: bool) -> tuple[list[KeyValue], list[KeyValue]]:
        """A batch's journal records and state records. With `whole`, every snapshot is due."""
        entry = self._entry(out)
        due = self.checkpoint_due()
        return entry, self._checkpoint(whole) if whole or (due and due <= out.now) else []

    def checkpoint_due(self) -> int | None:
        """When some snapshot will have been behind the journal for long enough."""
        oldest = next(iter(self._stale.values()), None)
        if oldest is None:
            return None
        return max(oldest.time + _SNAPSHOT_AGE_MILLIS, self._checkpoint_at + _CHECKPOINT_MILLIS)

    def _entry(self, out: Effects) -> list[KeyValue]:
        self.now = out.now
        self.touch(out.changed)
        self.sequence += 1
        published = [(d.experiment, d.step, d.arm) for d in out.decisions]
        positions = [(*source, offset) for source, offset in self.positions.items()]
        sealed = seal(Entry(self.sequence, out.now, out.events, published, positions))
        self._journal_bytes += len(sealed)
        return stored.split(str(self.sequence), sealed)

    def _checkpoint(self, whole: bool) -> list[KeyValue]:
        """State records to commit with the newest entry: the stalest snapshots, or all stale ones.

        The budget follows the journal's growth. That keeps pauses short when traffic is light, and
        the tail to replay no longer than the state itself when it is heavy.
        """
        records: list[KeyValue] = []
        budget = max(_LEAST_BUDGET_BYTES, 2 * self._journal_bytes)
        for name, mark in list(self._stale.items()):
            if not whole and (budget <= 0 or mark.time > self.now - _SNAPSHOT_AGE_MILLIS):
                break
            sealed = seal(self._snapshot(name))
            budget -= len(sealed)
            records += self._store(stored.EXPERIMENT + name, sealed)
            del self._stale[name]
        # Deleting from a dict's front leaves holes that `checkpoint_due` would have to step over.
        self._stale = dict(self._stale.items())
        if self.stored_catalog is not self.roster.catalog:
            records += self._store(stored.SPECS, seal(Specs(self.roster.catalog.specs)))
            self.stored_catalog = self.roster.catalog
        replay = next(iter(self._stale.values()), _Mark(self.sequence, self.offset, self.now))
        records += self._forget_expired(before=replay.sequence)
        snapshots = len(self.stored) - 1
        checkpoint = Checkpoint(self.sequence, snapshots, replay.sequence, replay.offset)
        self.replay_offset = replay.offset
        self._checkpoint_at, self._journal_bytes = self.now, 0
        return records + stored.split(stored.CHECKPOINT, seal(checkpoint))

    def _snapshot(self, name: str) -> Snapshot:
        experiment = self.roster.active.get(name) or self.roster.retired.get(name)
        self.expired_at.pop(name, None)
        if experiment is not None:
            return Snapshot(self.sequence, experiment.snapshot())
        self.expired_at[name] = self.sequence
        return Snapshot(self.sequence, None, self.roster.expired[name])

    def _store(self, name: str, sealed: bytes) -> list[KeyValue]:
        records = stored.split(name, sealed)
        unused = range(len(records), self.stored.get(name, 0))
        self.stored[name] = len(records)
        return records + [(stored.part_key(number, name), None) for number in unused]

    def _forget_expired(self, before: int) -> list[KeyValue]:
        """Past the cap, drop the oldest expired names, once no replay could bring them back."""
        excess = len(self.expired_at) - self.roster.capacity
        records: list[KeyValue] = []
        for name, sequence in list(self.expired_at.items())[:excess] if excess > 0 else ():
            if sequence < before and name not in self._stale:
                del self.expired_at[name], self.roster.expired[name]
                records += self._store(stored.EXPERIMENT + name, b"")
                del self.stored[stored.EXPERIMENT + name]
        return records
