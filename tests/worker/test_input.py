"""What producers really send, through real Kafka. The tests share one worker."""

import asyncio
import json
import subprocess
import time
from collections import Counter
from datetime import datetime
from pathlib import Path
from unittest.mock import patch

import pytest
from aiokafka import AIOKafkaProducer
from aiokafka.producer import message_accumulator
from aiokafka.record.default_records import _DefaultRecordBatchBuilderPy

from stream_agent.local import artifacts
from tests.support import topics
from tests.support.deployment import Deployment, wait_until
from tests.support.patched import QUICK_TIMERS, patched
from tests.support.programs import program

EXPERIMENTS = """
[experiments."timed.*"]
arms = ["a", "b"]
policy = "remix-auto"
step = { seconds = 3600 }
[experiments."brief.*"]
arms = ["a", "b"]
policy = "remix-auto"
step = { rewards = 1, grace_seconds = 0.1 }
"""
LENIENT_TOPIC = {
    "max.message.bytes": 4 * 2**20,
    "message.timestamp.after.max.ms": 2**62,
    "retention.ms": -1,
}
COUNT_SUMMARIES = """
    import pathlib, sys
    from stream_agent.worker.notices import Notices

    def flush(notices, flush=Notices.flush):
        flush(notices)
        with pathlib.Path(sys.argv[-1]).with_name("summaries").open("a") as count:
            count.write(".")

    Notices.flush = flush
"""


@pytest.fixture(scope="module")
def app(kafka, tmp_path_factory):
    with Deployment(kafka.bootstrap_servers, tmp_path_factory.mktemp("input")) as app:
        topics.create(app.admin(), app.topic("rewards"), 4, LENIENT_TOPIC)
        app.configure(EXPERIMENTS, session_timeout_seconds=30)
        app.spawn(patched(QUICK_TIMERS, COUNT_SUMMARIES)).wait_ready()
        yield app


@pytest.fixture
def worker(app):
    (worker,) = app.workers
    yield worker
    worker.wait_ready()
    assert worker.metric("partition_failures_total") == 0, worker.log


def reward(name, value=1):
    return {"experiment": name, "step": 1, "reward": value}


def summary_after(worker, name, count):
    """The summary, once the experiment has read this many rewards."""

    def complete():
        worker.wait_ready()
        summary = worker.summaries().get(name)
        return summary and summary["rewards"] + summary["late"] >= count and summary

    return wait_until(complete, f"{count} rewards of {name}")


def rejections(app, key, count):
    """The value and our headers of each rejected record with this key, once there are enough."""
    reader = app.read("rejected")

    def complete():
        found = [record for record in reader.poll() if record.key() == key]
        return len(found) >= count and found

    return [
        (record.value(), {k.removeprefix("stream-agent."): v for k, v in record.headers()})
        for record in wait_until(complete, f"{count} rejections")
    ]


def test_java_librdkafka_and_keyless_rewards_reach_one_experiment(app, worker):
    name = "timed.mixed"
    sender = Path(__file__).with_name("SendRewards.java")
    java = [program("java"), "-XX:TieredStopAtLevel=1", "-cp", artifacts.classpath(), sender]
    arguments = [app.bootstrap_servers, app.topic("rewards"), name, json.dumps(reward(name, 1))]
    subprocess.run([*java, *arguments, "10"], check=True, capture_output=True)
    app.send("rewards", *[reward(name, 0.5)] * 20)
    scattering = app.producer(sticky_partitioning_linger_ms=0)
    app.send("rewards", *[reward(name, 0)] * 50, producer=scattering, key=None)

    summary = summary_after(worker, name, 80)
    assert (summary["rewards"], summary["mean_reward"]) == (80, 20 / 80)
    keyed = {
        json.loads(record.value())["reward"]: record.partition()
        for record in topics.read_to_end(app.settings, app.topic("rewards"))
        if record.key() == name.encode()
    }
    assert keyed[1] != keyed[0.5], "the two clients should disagree on this key"
    decisions = topics.read_to_end(app.settings, app.topic("decisions"))
    assert [each.partition() for each in decisions if each.key() == name.encode()] == [keyed[1]]


def test_only_committed_upstream_transactions_count_and_their_gaps_stall_nothing(app, worker):
    upstream = app.producer(transactional_id=app.topic("upstream"))
    upstream.init_transactions()
    abort, commit = upstream.abort_transaction, upstream.commit_transaction
    for value, end in (0, abort), (1, commit), (0, abort), (1, commit), (0, abort):
        upstream.begin_transaction()
        app.send("rewards", *[reward("timed.upstream", value)] * 5, producer=upstream)
        end()
    # A step settles only once every input is read to its end, which here is an abort's marker.
    app.send("rewards", reward("brief.upstream"), key=None, partition=3)
    summary_after(worker, "brief.upstream", 1)
    wait_until(lambda: worker.summaries()["brief.upstream"]["open_steps"] == 1, "a step to settle")

    summary = worker.summaries()["timed.upstream"]
    assert (summary["rewards"], summary["mean_reward"]) == (10, 1)


def test_bad_records_in_mid_batch_are_rejected_and_their_neighbours_count(app, worker):
    good = json.dumps(reward("timed.neighbours")).encode()
    bad = {
        b"empty": None,
        b"malformed": b'{"reward": 1, "note": "\xff\xfe"}',
        b"too_large": b'{"reward": 1, "note": "%s"}' % (b"x" * 10**6),
        b"too_deep": b'{"reward": 1, "note": %s}' % (b"[" * 50_000 + b"]" * 50_000),
    }
    one_batch = app.producer(linger_ms=1000, message_max_bytes=2**21, batch_size=2**21)
    values = [good, *(each for value in bad.values() for each in (value, good))]
    app.send("rewards", *values, producer=one_batch, key=b"mid-batch")

    assert summary_after(worker, "timed.neighbours", 5)["rewards"] == 5
    rejected = rejections(app, b"mid-batch", 4)
    assert [notes["cause"] for _, notes in rejected] == list(bad)
    assert [value for value, notes in rejected if "truncated" not in notes] == [
        value for cause, value in bad.items() if cause != b"too_large"
    ]


def test_a_rejected_record_too_large_to_republish_is_still_reported(app, worker):
    huge = b"start" + bytes(3 * 2**20)
    producer = app.producer(message_max_bytes=4 * 2**20)
    app.send("rewards", huge, producer=producer, key=b"huge", partition=2)

    ((value, notes),) = rejections(app, b"huge", 1)
    assert value.startswith(b"start")
    assert notes["cause"] == b"too_large"
    assert int(notes["truncated"]) == len(huge) + len(b"huge")
    assert (notes["topic"], notes["partition"]) == (app.topic("rewards").encode(), b"2")


@pytest.mark.parametrize("codec", ["gzip", "snappy", "lz4", "zstd"])
def test_compressed_batches_are_read(app, worker, codec):
    producer = app.producer(compression_type=codec, linger_ms=1000)
    app.send("rewards", *[reward(f"timed.{codec}")] * 200, producer=producer)

    assert summary_after(worker, f"timed.{codec}", 200)["rewards"] == 200


class Latin1(str):
    """librdkafka's binding cannot send such a header key, and aiokafka has to be tricked."""

    def encode(self, *_):
        return super().encode("latin-1")


@pytest.mark.parametrize("codec", [None, "zstd"])
def test_a_header_key_that_is_not_utf8_stops_nothing(app, worker, codec):
    name, key = f"timed.header.{codec}", f"header-{codec}".encode()
    good, odd = json.dumps(reward(name)).encode(), [(Latin1("traceÿ"), b"1")]
    records = [*[(good, [])] * 20, (good, odd), (b"bad", odd), *[(good, [])] * 20]

    async def send():
        servers = app.bootstrap_servers
        async with AIOKafkaProducer(bootstrap_servers=servers, compression_type=codec) as producer:
            with patch.object(
                message_accumulator, "DefaultRecordBatchBuilder", _DefaultRecordBatchBuilderPy
            ):
                batch = producer.create_batch()
            for value, headers in records:
                batch.append(key=key, value=value, headers=headers, timestamp=None)
            await (await producer.send_batch(batch, app.topic("rewards"), partition=0))

    asyncio.run(send())

    ((_, notes),) = rejections(app, key, 1)
    assert notes["trace\N{REPLACEMENT CHARACTER}"] == b"1"
    assert summary_after(worker, name, 41)["rewards"] == 41


@pytest.mark.parametrize("stamp", [-1, 1, 4_070_908_800_000], ids=["none", "1970", "2099"])
def test_a_record_from_another_time_does_not_move_the_clock(app, worker, stamp):
    name, started = f"timed.{stamp}", time.time()
    app.send("rewards", reward(name), b"bad", key=name, timestamp=stamp)
    app.send("rewards", {"experiment": name, "reward": 1}, timestamp=stamp)
    app.send("rewards", reward(name))

    summary = summary_after(worker, name, 3)
    # Only a reward that names no step is placed by its timestamp.
    assert (summary["step"], summary["late"]) == (1, 0 if stamp > started * 1000 else 1)
    for moment in summary["last_decision_time"], summary["last_reward_time"]:
        assert started - 1 < datetime.fromisoformat(moment).timestamp() < time.time() + 1
    ((_, notes),) = rejections(app, name.encode(), 1)
    assert int(notes["timestamp"]) == stamp


def test_a_flood_of_bad_records_does_not_flood_the_log(app, worker):
    count = app.directory / "summaries"
    count.touch()
    first, before = count.stat().st_size, len(worker.log)
    unknown = [json.dumps(reward(f"nobody.{n}")).encode() for n in range(10_000)]
    app.send("rewards", *unknown, *[b"{"] * 10_000, key=b"flood")

    causes = Counter(notes["cause"] for _, notes in rejections(app, b"flood", 20_000))
    assert causes == {b"unknown_experiment": 10_000, b"malformed": 10_000}
    last = count.stat().st_size
    wait_until(lambda: count.stat().st_size > last + 1, "the next summaries")
    logged = worker.log[before:]
    assert "as unknown_experiment" in logged
    # A line for each cause in each summary, and earlier tests' causes.
    assert len(logged.splitlines()) <= 2 * (count.stat().st_size - first + 1) + 4


def test_the_journal_and_the_forwarded_topic_are_trimmed_but_never_emptied(app, worker):
    admin = app.admin()
    for partition in range(4):
        app.send("rewards", reward("timed.trim"), partition=partition)
    summary_after(worker, "timed.trim", 4)
    decisions = topics.read_to_end(app.settings, app.topic("decisions"))
    (home,) = [each.partition() for each in decisions if each.key() == b"timed.trim"]
    written = {role: topics.ends(admin, app.topic(role))[home] for role in ("journal", "forwarded")}
    assert all(written.values())

    def trimmed():
        # A checkpoint keeps the entries just before it, so more must follow.
        app.send("rewards", reward("timed.trim"), partition=home)
        starts = {role: topics.starts(admin, app.topic(role))[home] for role in written}
        is_done = starts["journal"] >= written["journal"]
        return is_done and starts["forwarded"] >= written["forwarded"] - 1

    wait_until(trimmed, "both topics to be trimmed")
    # Kafka can take back the end of an empty partition when all its replicas crash.
    forwarded = app.topic("forwarded")
    assert topics.starts(admin, forwarded)[home] < topics.ends(admin, forwarded)[home]
