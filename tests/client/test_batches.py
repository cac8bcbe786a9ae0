import struct

from aiokafka.record.default_records import DefaultRecordBatchBuilder
from aiokafka.record.util import calc_crc32c

from stream_agent.client.batches import unpack

ABORT, COMMIT = b"\0\0\0\0", b"\0\0\0\1"


def batch(offset, producer, *values, marker=None, is_control=False):
    """A transaction's batch as a broker stores it."""
    builder = DefaultRecordBatchBuilder(2, 0, 1, producer, 0, 0, 2**20)
    for number, value in enumerate([b""] if marker else values):
        builder.append(number, 0, marker, value, [])
    raw = builder.build()
    struct.pack_into(">q", raw, 0, offset)
    if marker or is_control:
        raw[22] |= 0x20
    struct.pack_into(">I", raw, 17, calc_crc32c(bytes(raw[21:])))
    return bytes(raw)


def test_it_skips_aborted_records_emptied_markers_and_a_batch_that_is_cut_short():
    log = [
        batch(0, 1, b"read before", b"kept"),
        batch(2, 2, b"aborted"),
        batch(3, 1, marker=COMMIT),
        batch(4, 2, marker=ABORT),
        batch(5, 3, is_control=True),
        batch(6, 2, b"kept too"),
        batch(7, 1, b"cut short")[:-3],
    ]

    records, next_offset = unpack(b"".join(log), aborted=[(2, 2)], start=1)

    assert ([record.value for record in records], next_offset) == ([b"kept", b"kept too"], 7)
