"""Rebuilds a partition's ledger from the state topic and the journal's tail.

It merges what was stored, and runs no rule of the engine and no policy. So what was published and
counted comes back as it was, whatever this release would have done.
"""

from collections.abc import Iterator
from typing import Any

from msgspec import Raw

from stream_agent.engine.catalog import Catalog
from stream_agent.engine.experiment import Experiment
from stream_agent.engine.orders.standing import StandingOrder, StandingOrders
from stream_agent.engine.roster import Roster
from stream_agent.engine.state import Change
from stream_agent.store import parts
from stream_agent.store.envelope import damaged, decode, too_new, unseal, version_of
from stream_agent.store.ledger import Ledger, Source
from stream_agent.store.migrations import format2
from stream_agent.store.migrations.format1 import Format1
from stream_agent.store.snapshots import Mark, Snapshots, patch_name
from stream_agent.store.values import (
    CHECKPOINT,
    EXPERIMENT,
    ORDERS,
    PATCH,
    SENDERS,
    Checkpoint,
    JournalEntry,
    Patch,
    Position,
    Snapshot,
    StoredExperiment,
)

_EXPERIMENT_BODY: Any = StoredExperiment | int


class Restorer:
    """Call `load`, then `replay` for each journal record from `replay_offset` on, then `finish`.

    Each raises StateError rather than go on from state that is damaged, incomplete or too new.
    """

    def __init__(self, where: str, capacity: int) -> None:
        self.replay_offset = 0
        self._where = where
        self._roster, self._snapshots = Roster(Catalog({}), capacity), Snapshots()
        self._checkpoint: Checkpoint | None = None
        self._format1: Format1 | None = None
        self._at = Mark(0, 0, 0)
        self._positions: dict[Source, Position] = {}
        self._stamps: dict[str, int] = {}
        """The last entry that the state topic holds of each item."""
        self._parts: list[bytes] = []
        self._entry_offset = 0

    def load(self, state: dict[bytes, bytes]) -> Iterator[None]:
        """Use up the newest value of each key in the state topic. Yields after each item."""
        if not state:
            return
        what = f"the checkpoint of {self._where}"
        sealed = parts.take(CHECKPOINT, state, what)
        checkpoint = self._checkpoint = unseal(sealed, Checkpoint, what)
        self.replay_offset = checkpoint.replay_offset
        self._at = Mark(checkpoint.replay_sequence - 1, checkpoint.replay_offset, 0)
        if version_of(sealed, what) == 1:
            self._format1 = Format1(self._roster, state, self._where)
        for item in parts.names_in(state):
            if not item.startswith(PATCH):
                self._load_item(item, state)
                yield
        for kind, found, written in (
            ("snapshots", len(self._snapshots), checkpoint.snapshots),
            ("patches", self._snapshots.patch_count, checkpoint.patches),
        ):
            if found != written:
                raise damaged(
                    f"the state of {self._where}", f"it has {found} {kind}, not {written}"
                )
        expired = self._roster.expired.items()
        self._roster.expired = dict(sorted(expired, key=lambda e: self._stamps[EXPERIMENT + e[0]]))

    def replay(self, offset: int, value: bytes) -> None:
        what = f"the journal of {self._where}"
        if (checkpoint := self._checkpoint) is None:
            raise damaged(f"the state of {self._where}", "it is empty, but the journal is not")
        if not self._parts:
            self._entry_offset = offset
        self._parts.append(value)
        if parts.awaits_more(self._parts, what):
            return
        sealed, self._parts = b"".join(self._parts), []
        if version_of(sealed, what) > 1:
            entry = unseal(sealed, JournalEntry, what)
        elif self._format1 is not None:
            entry = self._format1.replay(sealed, self._at.sequence + 1, what)
        else:
            return  # It is from before the upgrade, whose snapshots hold it.
        if entry.sequence < checkpoint.replay_sequence:
            return
        if entry.sequence != self._at.sequence + 1:
            raise damaged(what, f"entry {self._at.sequence + 1} is missing")
        if entry.updates is None and entry.sequence > checkpoint.sequence:
            raise damaged(f"the state of {self._where}", f"it lacks entry {entry.sequence}")
        self._at = Mark(entry.sequence, self._entry_offset, entry.now)
        self._positions = {(topic, number): position for topic, number, position in entry.positions}
        for update in entry.updates or ():
            if self._stamps.get(update.item, 0) < entry.sequence:
                (self._put if update.is_whole else self._merge)(update.item, update.body, what)
                self._snapshots.note(update, self._at)

    def finish(self) -> Ledger:
        at = self._at
        if self._parts or (self._checkpoint and at.sequence < self._checkpoint.sequence):
            raise damaged(f"the journal of {self._where}", f"entry {at.sequence + 1} is missing")
        roster, obsolete = self._roster, []
        for experiment in (roster.active | roster.retired).values():
            format2.upgrade(experiment)
        if self._format1 is not None:
            obsolete = self._format1.finish(at.time)
            for name in (*roster.active, *roster.retired, *roster.expired):
                self._snapshots.outdate(EXPERIMENT + name, at)
        return Ledger(roster, self._snapshots, at, self._positions, self.replay_offset, obsolete)

    def _load_item(self, item: str, state: dict[bytes, bytes]) -> None:
        what = f"the snapshot of {item.removeprefix(EXPERIMENT)!r} in {self._where}"
        sealed = parts.take(item, state, what)
        if self._format1 is not None:
            self._stamps[item] = self._format1.load(item.removeprefix(EXPERIMENT), sealed, what)
        else:
            snapshot = unseal(sealed, Snapshot, what)
            self._put(item, snapshot.body, what)
            self._stamps[item] = snapshot.sequence
        sizes: list[int] = []
        while parts.part_key(0, name := patch_name(len(sizes), item)) in state:
            sealed_patch = parts.take(name, state, what)
            patch = unseal(sealed_patch, Patch, what)
            if patch.sequence <= self._stamps[item]:
                break  # It was deleted, but a replica that was long away missed the tombstone.
            for change in patch.changes:
                self._merge(item, change, what)
            self._stamps[item] = patch.sequence
            sizes.append(len(sealed_patch))
        self._snapshots.found(item, len(sealed), sizes)

    def _put(self, item: str, body: Raw, what: str) -> None:
        if item == ORDERS:
            self._roster.standing = StandingOrders(decode(body, list[StandingOrder], what))
        elif not item.startswith(EXPERIMENT):
            self._merge(item, body, what)
        elif isinstance(stored := decode(body, _EXPERIMENT_BODY, what), int):
            self._roster.put_expired(item.removeprefix(EXPERIMENT), stored)
        else:
            self._roster.put(experiment := stored.open(what))
            if experiment.join:
                experiment.join.mark_stored()

    def _merge(self, item: str, body: Raw, what: str) -> None:
        if item == SENDERS:
            self._roster.senders.merge(decode(body, dict[str, int], what))
        elif not item.startswith(EXPERIMENT):
            raise too_new(what, f"it holds {item!r}")
        elif experiment := self._roster.find(item.removeprefix(EXPERIMENT)):
            try:
                self._roster.put(_changed(experiment, decode(body, Change, what), what))
            except (LookupError, ValueError) as error:
                # So it looks when another writer's snapshots overtake a slow read.
                raise damaged(what, f"a change does not fit the {item}") from error
        else:
            raise damaged(what, f"it changes the {item}, which has no snapshot")


def _changed(experiment: Experiment, change: Change, what: str) -> Experiment:
    if change.restated is None:
        experiment.merge(change)
        return experiment
    stored = decode(change.restated, StoredExperiment, what)
    stored.image.join = experiment.join
    restated = stored.open(what)
    restated.merge_join(change)
    return restated
