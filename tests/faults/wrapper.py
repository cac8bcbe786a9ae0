"""`stream-agent`, patched from outside so that it can be stopped at an exact point of its work.

    python wrapper.py TRAPS ORDER run CONFIG

TRAPS is a directory. A file in it, named for one of POINTS, holds the number of a signal. The first
worker to reach that point renames the file to its own pid, and sends itself the signal.
The file `clock PID` holds the seconds by which that worker's clock is wrong.
ORDER is `atomic`, which leaves the commit alone, or one of BROKEN_ORDERS.
"""

import asyncio
import os
import signal
import sys
import threading
import time
from pathlib import Path
from unittest.mock import patch
from weakref import WeakKeyDictionary

RECOVERY_POINTS = ["after joining", "after the fence", "reading snapshots", "reading the journal"]
WRITE_POINTS = {
    "journal": "journal written",
    "decisions": "decisions written",
    "forwarded": "forwards written",
    "rejected": "rejections written",
    "audit": "receipts written",
    "state": "snapshots written",
}
POINTS = [
    *RECOVERY_POINTS,
    "transaction begun",
    *WRITE_POINTS.values(),
    "offsets written",
    "before the commit",
    "after the commit",
    "before a snapshot's commit",
    "after a snapshot's commit",
    "after a trim",
]
BROKEN_ORDERS = ["output first", "journal first"]
HALF_COMMITTED = "half committed"
"""A point that only a broken order has."""

_AFTER_REQUEST = {
    "SyncGroupRequest": "after joining",
    "InitProducerIdRequest": "after the fence",
    "AddPartitionsToTxnRequest": "transaction begun",
    "TxnOffsetCommitRequest": "offsets written",
    "DeleteRecordsRequest": "after a trim",
}
_AFTER_SEEK = {"state": "reading snapshots", "journal": "reading the journal"}


def reach(traps, point):
    claimed = traps / str(os.getpid())
    try:
        (traps / point).rename(claimed)
    except FileNotFoundError:
        return
    signal.raise_signal(int(claimed.read_text()))


def lay_traps(traps):
    """Patch the Kafka client, so that the points are those of the protocol, whatever calls it."""
    from aiokafka import AIOKafkaClient, AIOKafkaConsumer, AIOKafkaProducer

    send, seek = AIOKafkaClient.send, AIOKafkaConsumer.seek
    send_batch, commit = AIOKafkaProducer.send_batch, AIOKafkaProducer.commit_transaction
    written = WeakKeyDictionary()

    async def trapped_send(client, node, request, **options):
        reply = await send(client, node, request, **options)
        if point := _AFTER_REQUEST.get(type(request).__name__):
            reach(traps, point)
        return reply

    def trapped_seek(consumer, partition, offset):
        seek(consumer, partition, offset)
        if point := _AFTER_SEEK.get(partition.topic.rpartition(".")[2]):
            reach(traps, point)

    async def trapped_send_batch(producer, batch, topic, **options):
        point = WRITE_POINTS[topic.rpartition(".")[2]]
        written.setdefault(producer, set()).add(point)
        if any((traps / other).exists() for other in WRITE_POINTS.values() if other != point):
            # The trapped write goes ahead, so that it is the only one that Kafka has.
            await asyncio.sleep(0.05)
        sent = await send_batch(producer, batch, topic, **options)
        sent.add_done_callback(lambda _: reach(traps, point))
        return sent

    async def trapped_commit(producer):
        snapshots = WRITE_POINTS["state"] in written.pop(producer, ())
        which = "a snapshot's commit" if snapshots else "the commit"
        reach(traps, f"before {which}")
        await commit(producer)
        reach(traps, f"after {which}")

    AIOKafkaClient.send, AIOKafkaConsumer.seek = trapped_send, trapped_seek
    AIOKafkaProducer.send_batch = trapped_send_batch
    AIOKafkaProducer.commit_transaction = trapped_commit


def fake_the_clock(traps):
    """Only the time of day, which is what a machine can get wrong."""
    real, setting, error = time.time_ns, traps / f"clock {os.getpid()}", 0

    def follow():
        nonlocal error
        while True:
            error = int(setting.read_text()) if setting.exists() else 0
            time.sleep(0.1)

    time.time_ns = lambda: real() + error * 10**9
    time.time = lambda: time.time_ns() / 1e9
    threading.Thread(target=follow, daemon=True).start()


def break_order(traps, order):
    """Commit a batch's output and its journal entry in two transactions."""
    from stream_agent.kafka.transaction import Writer

    commit, outputs = Writer.commit, Writer._outputs

    async def commit_output(writer, out):
        await writer._producer.begin_transaction()
        for write in outputs(writer, out).items():
            await writer._send(*write)
        await writer._producer.commit_transaction()

    async def commit_in_halves(writer, ledger, out, *arguments, **options):
        if order == "output first":
            await commit_output(writer, out)
        else:
            await commit(writer, ledger, out, *arguments, **options)
        if out.decisions and any(kind == "reward" for _, kind in out.forwards):
            reach(traps, HALF_COMMITTED)
        if order == "output first":
            await commit(writer, ledger, out, *arguments, **options)
        else:
            await commit_output(writer, out)

    Writer.commit, Writer._outputs = commit_in_halves, lambda *_: {}


def main():
    traps, order = Path(sys.argv.pop(1)), sys.argv.pop(1)
    fake_the_clock(traps)
    from stream_agent.cli.main import main as stream_agent

    lay_traps(traps)
    if order in BROKEN_ORDERS:
        break_order(traps, order)
    # Faults come seconds apart, and snapshots and trims should fall between them.
    with (
        patch("stream_agent.store.ledger._SNAPSHOT_AGE_MILLIS", 1500),
        patch("stream_agent.worker.app._TRIM_SECONDS", 1.0),
        # A worker that waited a minute to believe a jump ahead would never be misled by one.
        patch("stream_agent.clock._DOUBT_MILLIS", 1000),
    ):
        stream_agent()


if __name__ == "__main__":
    main()
