"""Records as they come in, and as they travel to their experiment's home partition."""

from collections.abc import Iterator, Sequence
from typing import Literal, Protocol, TypeAlias

from msgspec import Struct

from stream_agent.store.envelope import seal, unseal

Kind: TypeAlias = Literal["reward", "request", "command"]
Headers: TypeAlias = Sequence[tuple[str, bytes | None]]

SENDER_HEADER = "stream-agent.sender"

_BUNDLE_BYTES = 256 * 1024
_RECORD_OVERHEAD = 32
_BUNDLE_FORMAT = 1
"""In a rolling restart, workers of the first release read what newer ones forward."""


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


class Bundle(Struct, frozen=True):
    """Forwarded records of one kind. They keep their origin, in case their home rejects them."""

    kind: Kind
    records: list[PlainRecord]


def record_size(record: Record) -> int:
    """The bytes of its key, value and headers."""
    size = len(record.key or b"") + len(record.value or b"")
    for name, value in record.headers:
        size += len(name.encode()) + len(value or b"") + 8
    return size


def pack(kind: Kind, records: Sequence[Record]) -> Iterator[bytes]:
    """Bundles of the records, in order, each well within Kafka's size limit."""
    bundle: list[PlainRecord] = []
    size = 0
    for r in records:
        bundle.append(
            PlainRecord(r.topic, r.partition, r.offset, r.timestamp, r.key, r.value, r.headers)
        )
        size += record_size(r) + len(r.topic) + _RECORD_OVERHEAD
        if size >= _BUNDLE_BYTES:
            yield seal(Bundle(kind, bundle), _BUNDLE_FORMAT)
            bundle, size = [], 0
    if bundle:
        yield seal(Bundle(kind, bundle), _BUNDLE_FORMAT)


def unpack(record: Record) -> Bundle:
    """Raises StateError if the record is not a bundle that this release can read."""
    what = f"the record at {record.topic}[{record.partition}] offset {record.offset}"
    return unseal(record.value or b"", Bundle, what)
