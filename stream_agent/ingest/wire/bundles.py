"""Records on their way to their experiment's home partition."""

from collections.abc import Iterator, Sequence

from msgspec import Struct

from stream_agent.protocol.records import Kind, PlainRecord, Record, record_size
from stream_agent.store.envelope import BETWEEN_WORKERS, seal, unseal

_BUNDLE_BYTES = 96 * 1024
_RECORD_OVERHEAD = 32


class Bundle(Struct, frozen=True):
    """Forwarded records of one kind. They keep their origin, in case their home rejects them."""

    kind: Kind
    records: list[PlainRecord]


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
            yield seal(Bundle(kind, bundle), BETWEEN_WORKERS)
            bundle, size = [], 0
    if bundle:
        yield seal(Bundle(kind, bundle), BETWEEN_WORKERS)


def unpack(record: Record) -> Bundle:
    """Raises StateError if the record is not a bundle that this release can read."""
    what = f"the record at {record.topic}[{record.partition}] offset {record.offset}"
    return unseal(record.value or b"", Bundle, what)
