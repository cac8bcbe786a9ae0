"""The client's costs on real Kafka, each beside confluent-kafka doing the same job by hand.

python -m benchmarks.client [BOOTSTRAP_SERVERS]
"""

import json
import random
import sys
import tempfile
import time
from collections import deque
from collections.abc import Callable
from contextlib import ExitStack, closing
from functools import partial
from pathlib import Path
from statistics import median

from confluent_kafka import OFFSET_BEGINNING, OFFSET_END, Consumer, TopicPartition

from stream_agent.client import Client, Decision
from stream_agent.local.broker import Broker
from tests.client.support import create_topics, decision
from tests.support.cluster import set_quotas
from tests.support.deployment import Deployment

CALLS, ROUND_TRIPS, HISTORY = 50_000, 50, 500_000
THREE = ["a", "b", "c"]
EXPERIMENTS = """
[experiments.quiet]
arms = ["a", "b"]
policy = "remix-auto"
step = { seconds = 3600 }
[experiments.shared]
arms = ["a", "b", "c", "d", "e"]
policy = "split"
step = { seconds = 3600 }
[experiments.asked]
arms = ["a", "b"]
policy = "remix-auto"
step = { on_request = true }
"""


def seconds(work: Callable[[], object], clock: Callable[[], float] = time.perf_counter) -> float:
    start = clock()
    work()
    return clock() - start


def consumer(app: Deployment, offset: int, name: str = "peer") -> Consumer:
    made = Consumer(
        app.settings | {"group.id": "peer", "client.id": name, "enable.auto.commit": False}
    )
    made.assign([TopicPartition(app.topic("decisions"), 0, offset)])
    return made


def read_until(reader: Consumer, text: str) -> None:
    while not (record := reader.poll(1)) or text.encode() not in record.value():
        pass


def calls(app: Deployment, client: Client) -> None:
    producer, topic = app.producer(), app.topic("rewards")
    one_arm = client.decision("quiet", "a")
    weights = client.next_decision("shared", "a", timeout=60).weights or {}
    arms, shares = list(weights), list(weights.values())
    keys = [f"customer-{number}" for number in range(CALLS)]
    drawn = [(client.decision("shared", "a"), random.random() < 0.9) for _ in keys]

    def each(call: Callable[[str], object]) -> Callable[[], None]:
        return lambda: deque(map(call, keys), maxlen=0).clear()

    def reward(results: list[tuple[Decision[str], bool]]) -> None:
        for played, value in results:
            client.reward(played, value)
        assert client.flush(600)

    def reward_by_hand() -> None:
        for number in range(CALLS):
            producer.produce(topic, json.dumps({"step": 1, "reward": 1, "id": number}), "quiet")
        producer.flush()

    works = {
        "decision, one arm": each(lambda _: client.decision("quiet", "a")),
        "decision, five weights": each(lambda _: client.decision("shared", "a")),
        "decision, by key": each(lambda key: client.decision("shared", "a", key=key)),
        "decision, three eligible": each(lambda _: client.decision("shared", "a", eligible=THREE)),
        "decision, peer (random.choices)": each(lambda _: random.choices(arms, shares)),
        "reward, one arm": partial(reward, [(one_arm, True)] * CALLS),
        "reward, folded": partial(reward, drawn),
        "reward, peer": reward_by_hand,
    }
    for name, work in works.items():
        took = median(seconds(work, time.process_time) for _ in range(3))
        print(f"{name}: {took / CALLS * 1e6:.1f} µs of CPU")


def round_trips(app: Deployment, client: Client) -> None:
    ours, peers, producer = [], [], app.producer(linger_ms=0)
    with closing(consumer(app, OFFSET_END)) as reader:
        reader.poll(2)

        def ask_by_hand() -> None:
            name = f"peer-{len(peers)}"
            producer.produce(app.topic("requests"), json.dumps({"request_id": name}), "asked")
            read_until(reader, name)

        for _ in range(ROUND_TRIPS):
            ours.append(seconds(lambda: client.request("asked", "a", timeout=60)))
            peers.append(seconds(ask_by_hand))
    print(f"request: median {median(ours) * 1000:.0f} ms; peer {median(peers) * 1000:.0f} ms")


def pins(app: Deployment) -> None:
    """The floor is the peer's request, which makes the same trip."""
    producer = app.producer(linger_ms=0)
    with closing(consumer(app, OFFSET_END)) as reader:
        reader.poll(2)

        def pin(arm: str) -> None:
            command = json.dumps({"command": "pin", "arm": arm})
            producer.produce(app.topic("control"), command, "quiet")
            read_until(reader, f'"arm":"{arm}","reason":"pinned"')

        took = [seconds(partial(pin, "ab"[turn % 2])) for turn in range(ROUND_TRIPS)]
    print(f"pin: median {median(took) * 1000:.0f} ms, worst {max(took) * 1000:.0f} ms")


def starts(app: Deployment) -> None:
    fields = {"arm": "a", "reason": "exploit", "best": "a", "probability": 1}
    fields |= {"experiment": "busy", "time": "2026-01-05T10:00:00.120Z"}
    for first in range(1, HISTORY, 50_000):
        app.send("decisions", *(fields | {"step": step} for step in range(first, first + 50_000)))

    for name, where in ("busy", "at the end of"), ("quiet", "under"):
        with closing(Client(app.bootstrap_servers, app_id=app.app_id, experiments=name)) as client:
            took = seconds(lambda: client.start(600))
            assert not client.decision(name, "a").is_default
        print(f"start, with the decision {where} {HISTORY} others: {took:.2f} s")
    with closing(consumer(app, OFFSET_BEGINNING)) as reader:
        took = seconds(lambda: read_until(reader, f'"step": {HISTORY}'))
    print(f"start, peer reading the whole topic: {took:.2f} s")


def throttled_start(app: Deployment) -> None:
    """A tail of 5 MB, under a quota of 256 KiB/s for the client and another for its peer."""
    peer = f"{app.app_id}-peer"
    for name in app.app_id, peer:
        set_quotas(app.bootstrap_servers, name, consumer_byte_rate=256 * 1024)
    create_topics(app, decisions=1)
    large = [decision("busy", step, "a", note="x" * 5000) for step in range(2, 1001)]
    app.send("decisions", decision("quiet", 1, "a"), *large, producer=app.producer(batch_size=1))

    with closing(Client(app.bootstrap_servers, app_id=app.app_id)) as client:
        began = time.perf_counter()
        for name, where in ("busy", "newest"), ("quiet", "oldest"):
            assert not client.next_decision(name, "a", timeout=600).is_default
            print(f"throttled start, the {where} decision: {time.perf_counter() - began:.2f} s")
    with closing(consumer(app, OFFSET_BEGINNING, peer)) as reader:
        took = seconds(lambda: read_until(reader, '"step": 1000'))
    print(f"throttled start, peer reading the tail: {took:.2f} s")


def main() -> None:
    with ExitStack() as stack:
        directory = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        servers = "".join(sys.argv[1:])
        servers = servers or stack.enter_context(Broker(directory / "kafka")).bootstrap_servers
        app = stack.enter_context(Deployment(servers, directory))
        app.configure(EXPERIMENTS, partitions=1, session_timeout_seconds=10)
        worker = app.start()
        with Client(servers, app_id=app.app_id, max_buffered=CALLS) as client:
            round_trips(app, client)
            calls(app, client)
        pins(app)
        worker.stop()
        starts(app)
        throttled_start(stack.enter_context(Deployment(servers, directory)))


if __name__ == "__main__":
    main()
