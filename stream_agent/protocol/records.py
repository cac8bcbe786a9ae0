"""Kafka records, as far as the agent reads them."""

from collections.abc import Sequence
from typing import Literal, Protocol, TypeAlias

from msgspec import Struct

Kind: TypeAlias = Literal["reward", "request", "command"]
Headers: TypeAlias = Sequence[tuple[str, bytes | None]]

SENDER_HEADER = "stream-agent.sender"
READS_PACKS = ("stream-agent.packs", b"")
"""A decision's header. A worker that stores this format never hands over to one that does not."""


class Record(Protocol):
    """What the processor reads of a Kafka record."""

    @property
    def topic(self) -> str: ...
    @property
    def partition(self) -> int: ...
    @property
    def offset(self) -> int: ...
    @property
    def timestamp(self) -> int: ...
    @property
    def key(self) -> bytes | None: ...
    @property
    def value(self) -> bytes | None: ...
    @property
    def headers(self) -> Headers: ...


class PlainRecord(Struct, frozen=True, array_like=True, gc=False):
    """Those fields and no more: a fetched record, a forwarded one, or a line of `pipe`."""

    topic: str
    partition: int
    offset: int
    timestamp: int
    key: bytes | None
    value: bytes | None
    headers: Headers = ()


class CutRecord(PlainRecord, frozen=True):
    """The start of a record that was too large to hold. `dropped` counts the rest, in bytes."""

    dropped: int = 0


def record_size(record: Record) -> int:
    """The bytes of its key, value and headers."""
    size = len(record.key or b"") + len(record.value or b"")
    for name, value in record.headers:
        size += len(name.encode()) + len(value or b"") + 8
    return size
