"""A value larger than a Kafka record is cut into parts, all written in one transaction.

A part's key is its number, a space, and the value's name.
"""

from collections.abc import Mapping, Sequence
from typing import TypeAlias

from stream_agent.store.envelope import damaged, sealed_size

PART_BYTES = 120 * 1024
"""Earlier releases cut larger parts, so a reader goes by the value's own size."""

KeyValue: TypeAlias = tuple[bytes, bytes | None]


def part_key(number: int, name: str) -> bytes:
    return f"{number} {name}".encode()


def name_of(key: bytes | None) -> bytes:
    return (key or b"").partition(b" ")[2]


def part_count(size: int) -> int:
    return -(-size // PART_BYTES)


def split(name: str, sealed: bytes) -> list[KeyValue]:
    starts = enumerate(range(0, len(sealed), PART_BYTES))
    return [
        (part_key(number, name), sealed[start : start + PART_BYTES]) for number, start in starts
    ]


def names_in(parts: Mapping[bytes, bytes]) -> list[str]:
    return [key[2:].decode(errors="replace") for key in parts if key.startswith(b"0 ")]


def awaits_more(found: Sequence[bytes], what: str) -> bool:
    """Whether these first parts of a value are not yet all of them."""
    size = len(found[0]) * (len(found) - 1) + len(found[-1])
    return size < sealed_size(found[0], what) and len(found[-1]) >= PART_BYTES


def take(name: str, parts: dict[bytes, bytes], what: str) -> bytes:
    """The inverse of `split`. It removes the parts, to free their memory. Raises StateError."""
    try:
        found = [parts.pop(part_key(0, name))]
        while awaits_more(found, what):
            found.append(parts.pop(part_key(len(found), name)))
        return b"".join(found)
    except KeyError:
        raise damaged(what, "it is missing, or a part of it is") from None
