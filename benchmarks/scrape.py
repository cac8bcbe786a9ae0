"""Does a scrape of 10,000 experiments hold up decisions?

    python benchmarks/scrape.py

One real worker on a local Apache Kafka takes a steady stream of rewards. Rounds with no scrape take
turns with rounds that scrape every second, both as the worker does it and in one unbroken pass, as
an ordinary collector would. Last, it drains a backlog, with and without scrapes.
"""

import argparse
import asyncio
import contextlib
import http.client
import itertools
import json
import multiprocessing
import random
import tempfile
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any
from unittest.mock import patch

import numpy as np
from confluent_kafka import OFFSET_BEGINNING, Consumer, Producer, TopicPartition

from stream_agent.config.file import Config, parse_config
from stream_agent.local.broker import Broker
from stream_agent.local.processes import LOOPBACK, free_port
from stream_agent.worker import main
from stream_agent.worker.metrics import scrape

CONFIG = """
kafka = {{ bootstrap_servers = "{servers}", app_id = "scrape", session_timeout_seconds = 30 }}
http = {{ port = {port} }}
log = {{ level = "warning" }}
experiments."e.*" = {{ arms = {arms}, policy = "remix-auto" }}
"""
MODES = NO_SCRAPE, IN_TURNS, ONE_PASS = "no scrape", "scrape", "scrape in one pass"
PATIENCE_SECONDS = 300


def watched_worker(config: Config, longest_stall: Any, one_pass: Any) -> None:
    """A worker that notes the most CPU time between two rounds of its event loop."""
    run, give_way = main._Worker.run, scrape.Courtesy.give_way

    async def watch() -> None:
        while True:
            before = time.thread_time()
            await asyncio.sleep(0.001)
            longest_stall.value = max(longest_stall.value, time.thread_time() - before)

    async def watched_run(worker: Any) -> None:
        watcher = asyncio.create_task(watch())
        await run(worker)
        watcher.cancel()

    async def maybe_give_way(courtesy: scrape.Courtesy) -> None:
        if not one_pass.value:
            await give_way(courtesy)

    with (
        patch.object(main._Worker, "run", watched_run),
        patch.object(scrape.Courtesy, "give_way", maybe_give_way),
    ):
        main.run_worker(config)


def get(port: int, path: str) -> tuple[float, int]:
    """The seconds that it took, and the series in the answer."""
    started = time.monotonic()
    with contextlib.closing(http.client.HTTPConnection(LOOPBACK, port, timeout=120)) as connection:
        connection.request("GET", path)
        response = connection.getresponse()
        if response.status != 200:
            raise ConnectionError(f"{path} answered {response.status}")
        lines = response.read().splitlines()
    return time.monotonic() - started, sum(not line.startswith(b"#") for line in lines)


def patiently(is_done: Callable[[], bool]) -> None:
    deadline = time.monotonic() + PATIENCE_SECONDS
    while time.monotonic() < deadline:
        with contextlib.suppress(ConnectionError):
            if is_done():
                return
        time.sleep(0.002)
    raise TimeoutError("the worker did not answer")


class Traffic:
    """Rewards for each experiment in turn. Each sets off one decision, which is timed."""

    def __init__(self, config: Config, experiments: int) -> None:
        settings = {"bootstrap.servers": config.kafka.servers[0]}
        self._producer = Producer(
            settings | {"partitioner": "murmur2_random", "enable.idempotence": True, "linger.ms": 0}
        )
        self._consumer = Consumer(settings | {"group.id": "timer", "fetch.wait.max.ms": 5})
        numbers = range(config.kafka.partitions)
        self._consumer.assign(
            [TopicPartition("scrape.decisions", n, OFFSET_BEGINNING) for n in numbers]
        )
        self._turns = ((f"e.{n}", step) for step in itertools.count(1) for n in range(experiments))
        self._draw = random.Random(0).random
        self._sent: dict[tuple[str, int], float] = {}
        self.latencies: list[float] = []

    def send(self, count: int) -> None:
        for name, step in itertools.islice(self._turns, count):
            reward = json.dumps({"step": step, "reward": self._draw()})
            self._producer.produce("scrape.rewards", reward, name)
            self._sent[name, step + 1] = time.monotonic()

    def receive(self) -> bool:
        """Whether every reward has been answered."""
        self._producer.poll(0)
        for record in self._consumer.consume(10_000, 0.005):
            decision = json.loads(record.value() or b"")
            if sent := self._sent.pop((decision["experiment"], decision["step"]), None):
                self.latencies.append(time.monotonic() - sent)
        return not self._sent

    def play(self, rate: int, seconds: float) -> None:
        started, count = time.monotonic(), 0
        while (elapsed := time.monotonic() - started) < seconds:
            due = int(elapsed * rate) - count
            self.send(due)
            count += due
            self.receive()
        patiently(self.receive)


@dataclass
class Result:
    stalls: list[float] = field(default_factory=list)
    latencies: list[float] = field(default_factory=list)
    scrapes: list[tuple[float, int]] = field(default_factory=list)

    def row(self, name: str) -> str:
        scrapes = [seconds for seconds, _ in self.scrapes] or [0.0]
        times = [
            np.median(self.stalls),
            max(self.stalls),
            *np.quantile(self.latencies, [0.5, 0.99]),
            max(scrapes),
        ]
        series = max((series for _, series in self.scrapes), default=0)
        return " | ".join(
            ["", name, *(f"{1000 * t:,.0f}" for t in times), f"{series:,}", ""]
        ).strip()


@contextlib.contextmanager
def scraping(port: int, into: list[tuple[float, int]]) -> Iterator[None]:
    """Scrape once a second, or as fast as the worker answers if that is slower."""
    stop = multiprocessing.Event()

    def keep_scraping() -> None:
        while not stop.is_set():
            into.append(get(port, "/metrics"))
            stop.wait(max(0, 1 - into[-1][0]))

    with ThreadPoolExecutor(1) as pool:
        scraper = pool.submit(keep_scraping)
        try:
            yield
        finally:
            stop.set()
        scraper.result()


def measure(config: Config, options: argparse.Namespace) -> dict[str, Result]:
    context = multiprocessing.get_context("spawn")
    stall, one_pass = context.RawValue("d"), context.RawValue("b")
    worker = context.Process(target=watched_worker, args=(config, stall, one_pass), daemon=True)
    worker.start()
    port, results = config.http.port, defaultdict[str, Result](Result)

    @contextlib.contextmanager
    def round_of(mode: str, load: str = "") -> Iterator[None]:
        result = results[mode + load]
        stall.value, one_pass.value, traffic.latencies = 0, mode == ONE_PASS, result.latencies
        with contextlib.nullcontext() if mode == NO_SCRAPE else scraping(port, result.scrapes):
            yield
        result.stalls.append(stall.value)

    try:
        patiently(lambda: bool(get(port, "/readyz")))
        traffic = Traffic(config, options.experiments)
        traffic.send(3 * options.experiments)
        # Long enough for the first snapshots of all the new experiments to be written.
        traffic.play(options.rate, 20)
        for mode in MODES * options.rounds:
            with round_of(mode):
                traffic.play(options.rate, 3)
        for mode in NO_SCRAPE, IN_TURNS:
            with round_of(mode, ", under a backlog"):
                traffic.send(options.backlog)
                patiently(traffic.receive)
    finally:
        worker.kill()
    return results


def run() -> None:
    parser = argparse.ArgumentParser(description="Time a worker's decisions while it is scraped.")
    parser.add_argument("--experiments", type=int, default=10_000)
    parser.add_argument("--arms", type=int, default=3)
    parser.add_argument("--rate", type=int, default=200, help="rewards a second")
    parser.add_argument("--rounds", type=int, default=10, help="of 3 s, in each mode")
    parser.add_argument("--backlog", type=int, default=60_000, help="rewards")
    options = parser.parse_args()
    arms = [f"arm-{number}" for number in range(options.arms)]
    with tempfile.TemporaryDirectory() as folder, Broker(Path(folder)) as broker:
        text = CONFIG.format(servers=broker.bootstrap_servers, port=free_port(), arms=arms)
        results = measure(parse_config(text, {}), options)
    print("Times in ms. A stall is the longest of a round, in CPU time; the rest is wall time.\n")
    print("| | Stall, median | Stall, worst | Latency, median | Latency, 99% | Scrape | Series |")
    print("|---|---|---|---|---|---|---|")
    for name, result in results.items():
        print(result.row(name))


if __name__ == "__main__":
    run()
