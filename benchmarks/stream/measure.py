"""The measurements: draining a backlog, latency at a steady rate, busy steps, and a crowd."""

import json
import random
import re
import subprocess
import sys
import threading
import time
from dataclasses import dataclass

import numpy as np
from confluent_kafka import Consumer

from benchmarks.stream.rig import BARE, OURS, PARTITIONS, Rig


@dataclass(frozen=True)
class Drain:
    per_second: float
    cpu_micros: float
    peak_megabytes: float


def drain(rig: Rig, rewards: int) -> Drain:
    """From the job's first commit, which leaves out its start-up, to its last."""
    records = rig.fill(rewards)
    reader = rig.reader()
    rig.start()
    first = None
    for _ in rig.polls():
        done = rig.committed(rig.input)
        now = (done, time.monotonic(), rig.cpu_seconds())
        first = first or (now if done else None)
        if done >= records and _nothing_in_transit(rig, reader):
            break
    count, seconds, cpu = (end - start for start, end in zip(first, now, strict=True))
    count *= rig.workload.tally * rewards / records
    result = Drain(count / seconds, cpu / count * 1e6, rig.peak_megabytes())
    if rig.job != OURS or not rig.workload.split:
        _check_decisions(rig, reader, rewards)
    elif not any(rig.accepted() == rewards * rig.workload.tally for _ in range(20)):
        raise RuntimeError(f"{rig.job} accepted only {rig.accepted()} rewards")
    return result


def _nothing_in_transit(rig: Rig, reader: Consumer) -> bool:
    return rig.job != OURS or rig.committed("forwarded") >= rig.written(reader, "forwarded")


def _check_decisions(rig: Rig, reader: Consumer, rewards: int) -> None:
    """A job that commits its offsets without doing the work must not get a figure."""
    load = rig.workload
    expected = rewards // (load.experiments * load.per_step) * load.experiments
    if rig.job == OURS:
        expected += load.experiments
    seen = 0
    for _ in rig.polls(seconds=120, pause=0):
        seen += len(reader.consume(100_000, 0.1))
        if seen >= expected:
            break
    if rig.job == OURS and seen != expected:
        raise RuntimeError(f"{rig.job} published {seen} decisions, not {expected}")


def latency(rig: Rig, rate: int, seconds: float, warm_up: float = 3.0) -> tuple[float, float]:
    """The median and the 99th percentile, in ms, from a reward's due time to its decision's read.

    Open loop: rewards go out on a fixed schedule, whether or not the job keeps up.
    """
    load, producer, reader = rig.workload, rig.producer(linger_ms=5), rig.reader()
    rig.start(commit_seconds=0.05)
    for index in range(load.experiments):
        rig.send(producer, index)
    for _ in rig.polls():
        # The reader must be past the first decisions too, or it would count its own backlog.
        if rig.committed("rewards") >= load.experiments and not reader.consume(100_000, 1):
            break
    indices = range(load.experiments, load.experiments + int(rate * (warm_up + seconds)))
    began = time.monotonic()

    def due(index: int) -> float:
        return began + (index - indices.start) / rate

    def send_all() -> None:
        for index in indices:
            time.sleep(max(0.0, due(index) - time.monotonic()))
            rig.send(producer, index)
        producer.flush()

    sender = threading.Thread(target=send_all)
    sender.start()
    # A decision starts the step after its reward's. The bare loop only copies the reward.
    first_step = 1 if rig.job == BARE else 2
    read_at = {}
    for _ in rig.polls(seconds=seconds + 120, pause=0):
        for record in reader.consume(1, 0.1) + reader.consume(10_000, 0):
            value = json.loads(record.value())
            index = (value["step"] - first_step) * load.experiments + int(value["experiment"][1:])
            if index in indices:
                read_at[index] = time.monotonic()
        if len(read_at) == len(indices):
            break
    sender.join()
    delays = [read_at[index] - due(index) for index in indices[int(rate * warm_up) :]]
    median, tail = np.percentile(delays, [50, 99]) * 1000
    return float(median), float(tail)


def busy(rig: Rig, windows: int, seconds: int = 5, warm_up: int = 35) -> list[float]:
    """The steps in a second of CPU, in each window. Every arm gets a reward a second.

    After the warm-up, one step settles for each that begins.
    """
    producer, reader, luck = rig.producer(linger_ms=50), rig.reader(), random.Random(0)
    names = [f"e{number}" for number in range(rig.workload.experiments)]
    rig.fill(len(names))
    rig.start()
    next(_ for _ in rig.polls() if rig.committed("rewards") >= len(names))
    began, steps, readings = time.monotonic(), 0, []
    for second in range(1, warm_up + windows * seconds + 1):
        for name in names:
            drawn = {"experiment": name, "probability": 0.2}
            pack = [
                drawn | {"arm": arm, "reward": luck.random() < 0.55, "id": f"{second}{arm}"}
                for arm in "abcde"
            ]
            producer.produce(f"{rig.app}.rewards", json.dumps(pack), name)
        producer.poll(0)
        while (left := began + second - time.monotonic()) > 0:
            steps += len(reader.consume(100_000, left))
        readings.append((steps, rig.cpu_seconds()))
    counts, cpu = np.diff(readings[warm_up - 1 :: seconds], axis=0).T
    if not any(rig.accepted() == len(names) * (1 + 5 * len(readings)) for _ in range(20)):
        raise RuntimeError(f"{rig.job} accepted only {rig.accepted()} rewards")
    return (counts / cpu).tolist()


def crowd(rig: Rig, seconds: int = 30) -> dict[str, float]:
    """Each experiment has had a reward, and one in a hundred goes on to get one a second."""
    count, producer = rig.workload.experiments, rig.producer(linger_ms=50)
    rig.fill(count)
    rig.start()
    next(_ for _ in rig.polls(pause=1) if rig.committed("rewards") >= count)
    # The first step of each must end and settle, which is work that comes only once.
    found, began = {}, time.monotonic()
    for start in range(0, 5 * seconds, seconds):
        before = rig.cpu_seconds()
        for second in range(start + 1, start + seconds + 1):
            for number in range(0, count, 100):
                rig.send(producer, second * count + number)
            producer.poll(0)
            time.sleep(max(0.0, began + second - time.monotonic()))
        found[f"Cores, {start} to {start + seconds} s"] = (rig.cpu_seconds() - before) / seconds
    found |= {
        "Resident MB": rig.processes[0].memory_info().rss / 1e6,
        "Peak MB": rig.peak_megabytes(),
    }
    started, status = time.monotonic(), ["stream_agent", "status", rig.place / "agent.toml"]
    subprocess.run([sys.executable, "-m", *status], check=True, capture_output=True)
    found["status, s"] = time.monotonic() - started

    rig.kill()
    rig.start()
    for _ in rig.polls(pause=0.5):
        ready = re.findall(r"is ready: .* ([\d.]+) s", (rig.place / "log").read_text())
        if len(ready) == PARTITIONS:
            break
    return found | {"Recovery, s": max(map(float, ready))}
