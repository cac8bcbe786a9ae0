"""One job on topics of its own, and the rewards that it is fed."""

import contextlib
import random
import sys
import time
import uuid
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import psutil
from confluent_kafka import (
    OFFSET_BEGINNING,
    Consumer,
    ConsumerGroupTopicPartitions,
    KafkaException,
    Producer,
    TopicPartition,
)
from confluent_kafka.admin import AdminClient, NewTopic

from stream_agent.local.processes import tethered

PARTITIONS = 4
OURS, BARE, QUIX, FAUST = "stream-agent", "bare aiokafka", "Quix + river", "idiomatic Faust"
_MODULES = {BARE: "bare", QUIX: "quix", FAUST: "idiomatic_faust"}

_CONFIG = """
[kafka]
bootstrap_servers = "{servers}"
app_id = "{app}"
[http]
port = 0
[experiments."e*"]
arms = ["a", "b", "c", "d", "e"]
step = {{ rewards = {per_step} }}
"""


@dataclass(frozen=True)
class Workload:
    """`scattered` keys go where librdkafka's partitioner puts them, others where Java's does."""

    experiments: int = 100
    per_step: int = 1
    scattered: bool = False

    def __str__(self) -> str:
        keys = ", scattered" if self.scattered else ""
        return f"{self.experiments:,} × 1/{self.per_step:,}{keys}"

    def reward(self, index: int, value: bool) -> tuple[bytes, bytes]:
        """The key and value of the index-th reward. The experiments take turns."""
        turn, number = divmod(index, self.experiments)
        fields = b'{"experiment":"e%d","step":%d,"reward":%d,"id":"r%d"}'
        return b"e%d" % number, fields % (number, turn // self.per_step + 1, value, index)


class Rig(contextlib.ExitStack):
    """Leaving it ends the job's processes and deletes its topics."""

    def __init__(self, servers: str, directory: Path, job: str, workload: Workload) -> None:
        super().__init__()
        self.app = f"bench-{uuid.uuid4().hex[:8]}"
        self.job, self.workload = job, workload
        self.processes: list[psutil.Process] = []
        self._servers, self._directory = servers, directory
        self._settings = {"bootstrap.servers": servers, "log_level": 0}
        self._admin = AdminClient(self._settings)
        self._draw = random.Random(0).random
        topics = [
            NewTopic(f"{self.app}.{role}", PARTITIONS, 1) for role in ("rewards", "decisions")
        ]
        for created in self._admin.create_topics(topics).values():
            created.result()
        self.callback(self._delete_topics)

    def start(self, commit_seconds: float = 1.0) -> None:
        """Start one more process. `commit_seconds` is for the peers, which commit by the clock."""
        place = self._directory / f"{self.app}-{len(self.processes)}"
        place.mkdir()
        per_step = self.workload.per_step
        if self.job == OURS:
            config = place / "agent.toml"
            config.write_text(
                _CONFIG.format(servers=self._servers, app=self.app, per_step=per_step)
            )
            words = ["stream_agent", "run", config]
        else:
            module = f"benchmarks.stream.jobs.{_MODULES[self.job]}"
            words = [module, self._servers, self.app, per_step, commit_seconds, place]
        with (place / "log").open("wb") as log:
            command = [sys.executable, "-m", *map(str, words)]
            process = self.enter_context(tethered(command, stdout=log, stderr=log))
        self.processes.append(psutil.Process(process.pid))

    def producer(self, linger_ms: int) -> Producer:
        partitioner = "consistent_random" if self.workload.scattered else "murmur2_random"
        more = {"partitioner": partitioner, "linger.ms": linger_ms, "enable.idempotence": True}
        return Producer(self._settings | more | {"socket.nagle.disable": True, "batch.size": 65536})

    def send(self, producer: Producer, index: int) -> None:
        key, value = self.workload.reward(index, self._draw() < 0.55)
        producer.produce(f"{self.app}.rewards", value, key)

    def fill(self, rewards: int) -> None:
        producer = self.producer(linger_ms=50)
        for index in range(rewards):
            self.send(producer, index)
            if index % 50_000 == 49_999:
                producer.flush()
        producer.flush()

    def reader(self) -> Consumer:
        """A read_committed consumer of the decisions."""
        more = {"group.id": "reader", "enable.auto.commit": False, "fetch.wait.max.ms": 100}
        consumer = Consumer(self._settings | more | {"isolation.level": "read_committed"})
        self.callback(consumer.close)
        topic = f"{self.app}.decisions"
        consumer.assign([TopicPartition(topic, n, OFFSET_BEGINNING) for n in range(PARTITIONS)])
        return consumer

    def committed(self, role: str) -> int:
        """The sum of the job's committed offsets in one of its topics."""
        request = self._admin.list_consumer_group_offsets([ConsumerGroupTopicPartitions(self.app)])
        try:
            offsets = request[self.app].result().topic_partitions
        except KafkaException:
            return 0
        return sum(max(0, each.offset) for each in offsets if each.topic == f"{self.app}.{role}")

    def written(self, consumer: Consumer, role: str) -> int:
        """The sum of the end offsets of one of the job's topics."""
        partitions = (TopicPartition(f"{self.app}.{role}", n) for n in range(PARTITIONS))
        return sum(consumer.get_watermark_offsets(each, timeout=30)[1] for each in partitions)

    def cpu_seconds(self) -> float:
        return sum(sum(process.cpu_times()[:2]) for process in self.processes)

    def peak_megabytes(self) -> float:
        """The largest process's high-water mark of resident memory, from Linux's /proc."""
        statuses = (Path(f"/proc/{process.pid}/status").read_text() for process in self.processes)
        return max(int(status.split("VmHWM:")[1].split()[0]) for status in statuses) * 1024 / 1e6

    def polls(self, seconds: float = 600, pause: float = 0.05) -> Iterator[None]:
        """Yield at a steady pace. Raises if that takes too long or the job has died."""
        deadline = time.monotonic() + seconds
        while time.monotonic() < deadline:
            if any(process.status() == psutil.STATUS_ZOMBIE for process in self.processes):
                break
            yield
            time.sleep(pause)
        logs = "".join(
            path.read_text()[-2000:] for path in self._directory.glob(f"{self.app}*/log")
        )
        raise RuntimeError(f"{self.job} did not finish:\n{logs}")

    def _delete_topics(self) -> None:
        ours = [topic for topic in self._admin.list_topics(timeout=30).topics if self.app in topic]
        for deleted in self._admin.delete_topics(ours).values():
            deleted.result()
