"""Keeps the state topic a few seconds behind the journal, at a cost in proportion to the change.

An item that has changed gets a patch. Once its patches would outweigh its snapshot, it gets a new
snapshot in their place. So the topic holds at most twice the state, and a byte that changes is
written at most three times: to the journal, in a patch, and as its share of a snapshot.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from msgspec import Raw

from stream_agent.store import parts
from stream_agent.store.envelope import encode, seal
from stream_agent.store.parts import KeyValue
from stream_agent.store.values import PATCH, Patch, Snapshot, Update


class Mark(NamedTuple):
    """A place in the journal: an entry, an offset at or before it, and its time."""

    sequence: int
    offset: int
    time: int


@dataclass(slots=True)
class _Stored:
    """The sizes of an item's values in the state topic."""

    snapshot: int
    patches: list[int] = field(default_factory=list)
    room: int = 0
    """How many more bytes of changes may go into patches."""


@dataclass(slots=True)
class _Stale:
    since: Mark
    changes: list[Raw] | None
    """None if it needs a snapshot."""


class Snapshots:
    """What the state topic holds of each item, and what it lacks."""

    def __init__(self) -> None:
        self.patch_count = 0
        self._stored: dict[str, _Stored] = {}
        self._stale: dict[str, _Stale] = {}

    def __len__(self) -> int:
        return len(self._stored)

    def found(self, item: str, snapshot: int, patches: list[int]) -> None:
        """Note the sizes of an item's values that recovery has read."""
        self._stored[item] = _Stored(snapshot, patches, snapshot - sum(patches))
        self.patch_count += len(patches)

    def note(self, update: Update, mark: Mark) -> None:
        """The journal has an update that the state topic lacks."""
        if update.is_whole:
            self.outdate(update.item, mark)
            return
        if (stale := self._stale.get(update.item)) is None:
            stale = self._stale[update.item] = _Stale(mark, [])
        stored = self._stored.get(update.item)
        if stale.changes is None or stored is None or stored.room < len(update.body):
            stale.changes = None
        else:
            stored.room -= len(update.body)
            # A copy, or it would keep the whole of a recovered entry in memory.
            stale.changes.append(update.body.copy())

    def outdate(self, item: str, mark: Mark) -> None:
        """The item needs a new snapshot."""
        self._stale.setdefault(item, _Stale(mark, None)).changes = None

    def rewind(self, now: int) -> None:
        for stale in self._stale.values():
            stale.since = stale.since._replace(time=min(now, stale.since.time))

    def is_stale(self, item: str) -> bool:
        return item in self._stale

    def stalest(self) -> Mark | None:
        """The first entry that the state topic lacks."""
        return next((stale.since for stale in self._stale.values()), None)

    def catch_up(
        self, sequence: int, body_of: Callable[[str], object], *, up_to: float, budget: float
    ) -> Iterator[list[KeyValue]]:
        """The records for each item that has been stale since `up_to`, within a budget of bytes."""
        for item, stale in list(self._stale.items()):
            if budget <= 0 or stale.since.time > up_to:
                break
            del self._stale[item]
            if stale.changes is None:
                records = self._snapshot(item, seal(Snapshot(sequence, Raw(encode(body_of(item))))))
            else:
                records = self._patch(item, seal(Patch(sequence, stale.changes)))
            budget -= sum(len(value or b"") for _, value in records)
            yield records
        # Deleting from a dict's front leaves holes that `stalest` would have to step over.
        self._stale = dict(self._stale.items())

    def delete(self, item: str) -> list[KeyValue]:
        return self._tombstones(item, kept_parts=0)

    def _snapshot(self, item: str, sealed: bytes) -> list[KeyValue]:
        records = parts.split(item, sealed)
        records += self._tombstones(item, kept_parts=len(records))
        self.found(item, len(sealed), [])
        return records

    def _patch(self, item: str, sealed: bytes) -> list[KeyValue]:
        patches = self._stored[item].patches
        patches.append(len(sealed))
        self.patch_count += 1
        return parts.split(patch_name(len(patches) - 1, item), sealed)

    def _tombstones(self, item: str, kept_parts: int) -> list[KeyValue]:
        stored = self._stored.pop(item, _Stored(0))
        self.patch_count -= len(stored.patches)
        keys = [
            parts.part_key(n, item) for n in range(kept_parts, parts.part_count(stored.snapshot))
        ]
        for number, size in enumerate(stored.patches):
            name = patch_name(number, item)
            keys += [parts.part_key(n, name) for n in range(parts.part_count(size))]
        return [(key, None) for key in keys]


def patch_name(number: int, item: str) -> str:
    return f"{PATCH}{number} {item}"
