"""What the journal and the state topic hold. docs/state.md describes the format.

A value larger than a Kafka record is cut into parts, all written in one transaction. A part's key
is its number, a space, and the value's name.
"""

from collections.abc import Mapping
from typing import TypeAlias

from msgspec import Struct

from stream_agent.engine.events import Event
from stream_agent.engine.spec import Spec
from stream_agent.engine.state import ExperimentState
from stream_agent.policies.spaces import Arm
from stream_agent.store.envelope import damaged, sealed_size

PART_BYTES = 512 * 1024
CHECKPOINT, SPECS, EXPERIMENT = "checkpoint", "specs", "experiment "
"""The names in the state topic. An experiment's own follows the last."""

KeyValue: TypeAlias = tuple[bytes, bytes | None]


class Entry(Struct, frozen=True):
    """One transaction in the journal, under its sequence number as its name."""

    sequence: int
    now: int
    events: list[Event]
    published: list[tuple[str, int, Arm]]
    """The experiment, step and arm of each decision, for a replay to check itself against."""
    positions: list[tuple[str, int, int]]
    """The topic, partition and next offset of each input."""


class Snapshot(Struct, frozen=True):
    """An experiment as the entry `sequence` left it. An expired one has only its last step."""

    sequence: int
    state: ExperimentState | None
    last_step: int = 0


class Specs(Struct, frozen=True):
    """The configuration under which the journal's tail was written."""

    specs: dict[str, Spec]


class Checkpoint(Struct, frozen=True):
    """Written with entry `sequence`, when `snapshots` were stored.

    They hold all that came before entry `replay_sequence`, which is at `replay_offset` or after.
    """

    sequence: int
    snapshots: int
    replay_sequence: int
    replay_offset: int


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


def join(name: str, parts: Mapping[bytes, bytes], what: str) -> bytes:
    """The inverse of `split`. Raises StateError."""
    try:
        count = part_count(sealed_size(parts[part_key(0, name)], what))
        return b"".join([parts[part_key(number, name)] for number in range(count)])
    except KeyError:
        raise damaged(what, "it is missing, or a part of it is") from None
