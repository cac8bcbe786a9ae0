"""A queue of packed rows, which takes no Python object for each and is stored by its changes."""

import struct
from array import array
from typing import Any, TypeAlias

import numpy as np
from msgspec import Struct
from numpy.typing import NDArray

Row: TypeAlias = tuple[Any, ...]

_PAGE = 1024
_LEAST_LINKS = 64
_hash_at = struct.Struct("<Q").unpack_from


class TapeChange(Struct, array_like=True):
    first: int
    end: int
    grown: dict[int, tuple[int, bytes, int, list[bytes]]]
    """For each page: the new bytes and the new notes, each after where they begin."""
    touched: dict[int, bytes]


class Tape(Struct, array_like=True, dict=True):
    """Rows have the numbers from `first` to `end`. They are added at the end and leave in order.

    `layout` is as for `struct`. What has no fixed size is a *note*, which the rows of a page share.
    `find` needs rows that begin with a hash of 64 bits.
    """

    layout: str
    first: int = 0
    end: int = 0
    pages: dict[int, tuple[bytearray, list[bytes]]] = {}

    def __post_init__(self) -> None:
        self._row = struct.Struct(self.layout)
        self._places: dict[bytes, int] | None = None
        self._stored = self._stored_bytes = self._stored_notes = 0
        self._touched: set[int] = set()
        self._heads, self._links = array("q"), array("I")

    def __len__(self) -> int:
        return self.end - self.first

    def __getitem__(self, number: int) -> Row:
        return self._row.unpack_from(
            self.pages[number // _PAGE][0], number % _PAGE * self._row.size
        )

    def __setitem__(self, number: int, row: Row) -> None:
        self._row.pack_into(self.pages[number // _PAGE][0], number % _PAGE * self._row.size, *row)
        if number < self._stored:
            self._touched.add(number)

    @property
    def size(self) -> int:
        return len(self) * self._row.size

    def note(self, number: int, row: Row) -> bytes:
        return self.pages[number // _PAGE][1][row[-1]]

    def append(self, row: Row, note: bytes | None = None) -> None:
        """The place of a note becomes the row's last field."""
        number, page = self.end, self.end // _PAGE
        if page not in self.pages:
            if full := self.pages.get(page - 1):  # A copy has no spare room.
                self.pages[page - 1] = bytearray(full[0]), full[1]
            self.pages[page], self._places = (bytearray(number % _PAGE * self._row.size), []), None
        rows, notes = self.pages[page]
        if note is None:
            rows += self._row.pack(*row)
        else:
            if (places := self._places) is None:
                places = self._places = {each: at for at, each in enumerate(notes)}
            if (place := places.setdefault(note, len(notes))) == len(notes):
                notes.append(note)
            rows += self._row.pack(*row, place)
        self.end += 1
        if (links := self._links) and number - self.first < len(links):
            heads = self._heads
            slot = row[0] % len(heads)
            earlier, heads[slot] = heads[slot], number
            links[number % len(links)] = number - earlier if earlier >= self.first else 0
        elif links:
            self._links = array("I")

    def trim(self, first: int) -> None:
        for page in range(self.first // _PAGE, first // _PAGE):
            self.pages.pop(page, None)
        self.first = first
        if len(self._links) > max(_LEAST_LINKS, 3 * len(self)):
            self._links = array("I")

    def column(self, place: int, end: int) -> NDArray[Any]:
        """One field of the rows up to `end`."""
        kind = np.dtype([("", "<" + code) for code in self.layout[1:]])
        pages = (self.pages[n][0] for n in range(self.first // _PAGE, -(-end // _PAGE)))
        values = np.concatenate([np.frombuffer(each, kind)[f"f{place}"] for each in pages])
        return values[self.first % _PAGE :][: end - self.first]

    def find(self, key: int) -> list[tuple[int, Row]]:
        """The rows with this hash, the newest first."""
        if self.end == self.first:
            return []
        if not self._links:
            self._index()
        links, number = self._links, self._heads[key % len(self._heads)]
        found, pages, first, size, room = [], self.pages, self.first, self._row.size, len(links)
        while number >= first:
            if _hash_at(pages[number // _PAGE][0], number % _PAGE * size)[0] == key:
                found.append((number, self[number]))
            number -= links[number % room] or number + 1
        return found

    def _index(self) -> None:
        """Chain each row to the last of its slot, as zlib does. A row that leaves needs no work."""
        room = max(_LEAST_LINKS, 2 * len(self))
        slots = (self.column(0, self.end) % np.uint64(room // 4)).astype(np.uint32)
        numbers = slots.argsort(kind="stable")
        slots = slots[numbers]
        numbers += self.first
        self._heads, self._links = array("q", [-1]) * (room // 4), array("I", [0]) * room
        is_last = np.append(slots[1:] != slots[:-1], True)
        np.frombuffer(self._heads, np.int64)[slots[is_last]] = numbers[is_last]
        np.frombuffer(self._links, np.uint32)[numbers[1:] % room] = np.diff(numbers) * ~is_last[:-1]

    # Storing

    def mark_stored(self) -> None:
        rows, notes = self.pages.get(self.end // _PAGE, (b"", ()))
        self._stored, self._stored_bytes, self._stored_notes = self.end, len(rows), len(notes)
        self._touched = set()

    def take_change(self) -> TapeChange:
        grown, last = {}, self._stored // _PAGE
        for page in range(max(last, self.first // _PAGE), self.end // _PAGE + 1):
            if page in self.pages and self._stored < self.end:
                rows, notes = self.pages[page]
                at, known = (self._stored_bytes, self._stored_notes) if page == last else (0, 0)
                grown[page] = at, bytes(rows[at:]), known, notes[known:]
        touched = {n: self._row.pack(*self[n]) for n in sorted(self._touched) if n >= self.first}
        self.mark_stored()
        return TapeChange(self.first, self.end, grown, touched)

    def merge(self, change: TapeChange) -> None:
        for page, (at, more, known, notes) in change.grown.items():
            rows, earlier = self.pages.get(page) or (bytearray(), [])
            self.pages[page] = rows[:at] + more, earlier[:known] + notes
        for number, packed in change.touched.items():
            self[number] = self._row.unpack(packed)
        self.end, self._places, self._links = change.end, None, array("I")
        self.trim(change.first)
        self.mark_stored()
