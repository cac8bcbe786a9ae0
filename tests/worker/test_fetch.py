"""Fetched bytes become records, a bounded amount at a time."""

import gzip
import struct
import tracemalloc
from itertools import chain

import lz4.frame
import pytest
import zstandard
from aiokafka import TopicPartition, errors
from aiokafka.record.default_records import _DefaultRecordBatchBuilderPy
from aiokafka.record.legacy_records import LegacyRecordBatchBuilder
from aiokafka.record.memory_records import MemoryRecords
from aiokafka.record.util import calc_crc32c

from stream_agent.kafka.fetch import CHUNK_BYTES, Fetch
from stream_agent.protocol.limits import RECORD_BYTES
from stream_agent.protocol.records import PlainRecord, record_size

SOURCE = TopicPartition("topic", 0)
APPEND_TIME, TRANSACTIONAL, CONTROL = 0x08, 0x10, 0x20
ABORT = (struct.pack(">hh", 0, 0), b"")
COMMIT = (struct.pack(">hh", 0, 1), b"")
PRODUCER = 7
HEADER_BYTES = 61
CODECS = {"none": 0, "gzip": 1, "snappy": 2, "lz4": 3, "zstd": 4}


def stored_batch(offset, records, flags=0, headers=(), codec=0):
    """A batch as the broker stores it. With no records, it is what compaction leaves of one."""
    builder = _DefaultRecordBatchBuilderPy(2, codec, 0, PRODUCER, 0, 0, 2**30)
    for delta, (key, value) in enumerate(records):
        builder.append(delta, 1000 + delta, key, value, list(headers))
    batch = bytearray(builder.build().replace(b"key?", b"key\xff"))
    struct.pack_into(">q", batch, 0, offset)
    batch[22] |= flags
    return checksummed(batch)


def checksummed(batch):
    struct.pack_into(">i", batch, 8, len(batch) - 12)
    struct.pack_into(">I", batch, 17, calc_crc32c(bytes(batch[21:])))
    return bytes(batch)


def read_committed(batches, start=0, aborted=()):
    fetch = Fetch(SOURCE, b"".join(batches), start, aborted)
    return list(chain.from_iterable(fetch.chunks())), fetch.end


def as_aiokafka_reads(batch):
    return [
        PlainRecord(*SOURCE, r.offset, r.timestamp, r.key, r.value, r.headers)
        for r in MemoryRecords(batch).next_batch()
    ]


@pytest.mark.parametrize("flags", [0, APPEND_TIME])
@pytest.mark.parametrize("size", [100, 300_000], ids=["small", "streamed"])
@pytest.mark.parametrize("codec", CODECS)
def test_records_hold_what_aiokafkas_own_do(codec, size, flags):
    records = [(b"k", b"v" * size), (None, None), (b"", b"")] * 5
    batch = stored_batch(3, records, flags, [("trace", b"1"), ("none", None)], CODECS[codec])

    assert read_committed([batch, batch[:70]]) == (as_aiokafka_reads(batch), 18)
    assert read_committed([batch], start=10)[0] == as_aiokafka_reads(batch)[7:]


def test_records_from_before_kafka_0_11_are_read():
    builder = LegacyRecordBatchBuilder(1, 0, 2**20)
    builder.append(4, 1000, b"k", b"v")

    (record,), end = read_committed([bytes(builder.build())])

    assert (record.offset, record.value, end) == (4, b"v", 5)


def packed(records, compress, codec):
    plain = stored_batch(0, records)
    batch = bytearray(plain[:HEADER_BYTES] + compress(plain[HEADER_BYTES:]))
    batch[22] |= CODECS[codec]
    return checksummed(batch)


@pytest.mark.parametrize(
    ("codec", "compress"),
    [
        ("gzip", lambda plain: gzip.compress(plain, 1)),
        ("lz4", lz4.frame.compress),
        ("zstd", zstandard.compress),
    ],
)
def test_a_batch_is_never_unpacked_whole_nor_is_one_huge_record(codec, compress):
    records = [(b"k", bytes(100_000))] * 200 + [(b"huge", bytes(20_000_000)), (b"last", b"v")]
    fetch = Fetch(SOURCE, packed(records, compress, codec), 0, ())

    tracemalloc.start()
    chunks = [[(r.key, record_size(r)) for r in chunk] for chunk in fetch.chunks()]
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()

    *ordinary, huge, last = chain.from_iterable(chunks)
    assert (ordinary, last) == ([(b"k", 100_001)] * 200, (b"last", 5))
    assert huge[0] == b"huge"
    assert RECORD_BYTES < huge[1] <= CHUNK_BYTES
    assert peak < 10 * CHUNK_BYTES
    assert len(chunks) > 35


@pytest.mark.parametrize(
    "batch",
    [
        lambda: stored_batch(0, [(bytes(2 * CHUNK_BYTES), b"v")]),
        lambda: stored_batch(0, [(b"k", b"v")], headers=[("h", bytes(2 * CHUNK_BYTES))]),
        lambda: stored_batch(0, [(b"k", b"v")], headers=[("h" * 2 * CHUNK_BYTES, b"")]),
    ],
    ids=["key", "header", "header's name"],
)
def test_a_record_that_is_cut_is_still_too_large_wherever_its_bulk_was(batch):
    (record,), _ = read_committed([batch()])

    assert record_size(record) > RECORD_BYTES


def test_a_bad_checksum_is_raised():
    with pytest.raises(errors.CorruptRecordException):
        read_committed([stored_batch(0, [(b"k", b"good")]).replace(b"good", b"evil")])


def test_the_empty_marker_that_compaction_leaves_is_stepped_over():
    records, position = read_committed(
        [
            stored_batch(0, [(b"k", b"kept")], TRANSACTIONAL),
            stored_batch(1, [], TRANSACTIONAL | CONTROL),
            stored_batch(2, [(b"k", b"aborted")], TRANSACTIONAL),
            stored_batch(3, [ABORT], TRANSACTIONAL | CONTROL),
            stored_batch(4, [(b"k", b"committed")], TRANSACTIONAL),
            stored_batch(5, [COMMIT], TRANSACTIONAL | CONTROL),
        ],
        aborted=[(PRODUCER, 2)],
    )
    assert ([record.value for record in records], position) == ([b"kept", b"committed"], 6)


@pytest.mark.parametrize("start", [0, 1])
def test_reading_past_a_bad_header_key_repeats_nothing_and_still_hides_aborts(start):
    two = [(b"k", b"v")] * 2
    records, position = read_committed(
        [
            stored_batch(0, two),
            stored_batch(2, two[:1], TRANSACTIONAL),
            stored_batch(3, two, headers=[("key?", b"1")]),
            stored_batch(5, two[:1], TRANSACTIONAL),
            stored_batch(6, [ABORT], TRANSACTIONAL | CONTROL),
            stored_batch(7, two[:1]),
        ],
        start,
        aborted=[(PRODUCER, 2)],
    )
    assert [record.offset for record in records] == [n for n in (0, 1, 3, 4, 7) if n >= start]
    assert records[-2].headers == [("key\N{REPLACEMENT CHARACTER}", b"1")]
    assert position == 8
