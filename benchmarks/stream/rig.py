"""One job on topics of its own, and the rewards that it is fed."""

import contextlib
import random
import re
import sys
import tempfile
import time
import urllib.request
import uuid
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

import psutil
from confluent_kafka import (
    OFFSET_BEGINNING,
    Consumer,
    KafkaException,
    Producer,
    TopicPartition,
)
from confluent_kafka.admin import AdminClient, NewTopic

from stream_agent.client.buffer import BATCH_MESSAGES, Message
from stream_agent.client.parcels import parcels_of
from stream_agent.local.processes import tethered
from stream_agent.protocol.records import SENDER_HEADER

PARTITIONS = 4
OURS, BARE, QUIX, FAUST = "stream-agent", "bare aiokafka", "Quix + river", "idiomatic Faust"
_MODULES = {BARE: "bare", QUIX: "quix", FAUST: "idiomatic_faust"}

_CONFIG = """
[kafka]
bootstrap_servers = "{servers}"
app_id = "{app}"
[http]
port = 0
[limits]
experiments = 100_000
[experiments."e*"]
arms = ["a", "b", "c", "d", "e"]
{keys}
"""
_SOURCE = """
[sources.payments]
topic = "{app}.events"
format = "json"
start = "beginning"
experiment = "e0"
where = "value.kind == 'payment.settled'"
arm = "value.data.psp"
reward = "value.data.status == 'authorised'"
id = "value.data.id"
"""
_EVENT = (
    b'{"kind":"payment.settled","time":"2026-01-05T10:00:00.120Z","data":{"id":"pay-%012d",'
    b'"psp":"%c","status":"%s","currency":"EUR","amount":19.99,"merchant":{"id":4711}}}'
)
KEYS, FEATURES, METRICS = "keys", "five features", "two metrics"
_EXTRAS = {
    None: "",
    KEYS: "",
    FEATURES: 'context = { os = "category", country = "category", plan = "category", '
    'amount = "number", age = "number" }',
    METRICS: 'constraints = ["cost <= 0.6", "seconds <= 3"]',
}


@dataclass(frozen=True)
class Workload:
    """`scattered` keys go where librdkafka's partitioner puts them, others where Java's does.

    With `split`, those are the keys of its steps, and the peers decide every `per_step` rewards.
    A `tally` stands for that many rewards in each record. `packed` rewards are put into records
    by the client's own code. `extra` is what each carries besides: one of `_EXTRAS`. With
    `source`, the records are a user's own events.
    """

    experiments: int = 100
    per_step: int = 1
    scattered: bool = False
    split: str | None = None
    tally: int = 1
    packed: bool = False
    extra: str | None = None
    source: bool = False

    def __str__(self) -> str:
        words = [
            f"{self.experiments:,}",
            self.per_step > 1 and not self.split and f"{self.per_step:,} rewards a step",
            self.tally > 1 and f"in tallies of {self.tally}",
            self.packed and "in packs",
            self.extra and f"with {self.extra}",
            self.scattered and "scattered",
            self.source and "from a JSON source",
        ]
        return ", ".join(filter(None, words))

    @property
    def keys(self) -> str:
        if self.split:
            return f'policy = "split"\nstep = {{ {self.split} }}\n{_EXTRAS[self.extra]}'
        return f'policy = "remix-auto"\nstep = {{ rewards = {self.per_step} }}'

    def record(self, index: int, luck: float) -> dict:
        """The index-th record, as arguments of `produce`. The experiments take turns."""
        turn, number = divmod(index, self.experiments)
        key, won = b"e%d" % number, luck < 0.55
        arm = b"abcde"[int(luck * 1e4) % 5]
        if self.source:
            return {"key": key, "value": _EVENT % (index, arm, b"authorised" if won else b"no")}
        if not self.split:
            fields = b'{"experiment":"%s","step":%d,"reward":%d,"id":"r%d"}'
            return {"key": key, "value": fields % (key, turn // self.per_step + 1, won, index)}
        # As the Python client writes it. A backlog can name no step but the first.
        drawn = b'"experiment":"%s","step":1,"arm":"%c"' % (key, arm)
        drawn += self._extra_fields(int(luck * 1e15) // 5)
        if self.tally == 1:
            value = b'{"reward":%.1f,%s,"id":"pay-%012d","probability":0.2}' % (won, drawn, index)
        else:
            sums = b'"count":%d,"sum":%d,"sum_of_squares":%d' % (
                self.tally,
                *[won * self.tally] * 2,
            )
            value = b'{%s,"probability":0.2,%s}' % (drawn, sums)
        header = SENDER_HEADER, b"0123456789abcdef %d" % index
        return {"key": key, "value": value, "headers": [header]}

    def records(self, rewards: int, draw: Callable[[], float]) -> Iterator[dict]:
        """A backlog. From 20,000 rewards a second, a client packs a full batch at a time."""
        for start in range(0, rewards, BATCH_MESSAGES):
            batch = [self.record(n, draw()) for n in range(start, rewards)[:BATCH_MESSAGES]]
            if self.packed:
                messages = [Message(each["key"].decode(), each["value"]) for each in batch]
                parcels = parcels_of(messages, lambda _: (0, True), start)
                packs = [each.record(b"0123456789abcdef") for each in parcels]
                batch = [{"key": r.key, "value": r.value, "headers": r.headers} for r in packs]
            yield from batch

    def _extra_fields(self, n: int) -> bytes:
        if self.extra == FEATURES:
            values = n % 3, n // 3 % 20, n // 60 % 2, n // 120 % 9973 / 100, n // 10**7 % 50
            form = b'"os":"os%d","country":"c%d","plan":"p%d","amount":%.2f,"age":%d'
            return b',"context":{%s}' % (form % values)
        if self.extra == METRICS:
            return b',"metrics":{"cost":%.3f,"seconds":%.2f}' % (n % 997 / 997, n % 401 / 100)
        return b',"bucket":%d' % (n % 32) if self.extra == KEYS else b""


class Rig(contextlib.ExitStack):
    """Leaving it ends the job's processes and deletes its topics."""

    def __init__(self, servers: str, directory: Path, job: str, workload: Workload) -> None:
        super().__init__()
        self.app = f"bench-{uuid.uuid4().hex[:8]}"
        self.job, self.workload = job, workload
        self.input = "events" if workload.source else "rewards"
        self.processes: list[psutil.Process] = []
        self.place = directory
        """Where the newest process has its log and its configuration."""
        self._servers, self._directory = servers, directory
        self._settings = {"bootstrap.servers": servers, "log_level": 0}
        self._admin = AdminClient(self._settings)
        # It never joins the group. The admin client's call for offsets can crash the process.
        group = {"group.id": self.app, "enable.auto.commit": False}
        self._onlooker = Consumer(self._settings | group | {"isolation.level": "read_uncommitted"})
        self.callback(self._onlooker.close)
        self._draw = random.Random(0).random
        topics = [
            NewTopic(f"{self.app}.{role}", PARTITIONS, 1) for role in (self.input, "decisions")
        ]
        for created in self._admin.create_topics(topics).values():
            created.result()
        self.callback(self._delete_topics)

    def start(self, commit_seconds: float = 1.0) -> None:
        """Start one more process. `commit_seconds` is for the peers, which commit by the clock."""
        place = self.place = Path(tempfile.mkdtemp(prefix=self.app, dir=self._directory))
        per_step = self.workload.per_step
        if self.job == OURS:
            config = place / "agent.toml"
            text = _CONFIG + _SOURCE * self.workload.source
            config.write_text(
                text.format(servers=self._servers, app=self.app, keys=self.workload.keys)
            )
            words = ["stream_agent", "run", config]
        else:
            module = f"benchmarks.stream.jobs.{_MODULES[self.job]}"
            words = [module, self._servers, self.app, per_step, commit_seconds, place]
        with (place / "log").open("wb") as log:
            command = [sys.executable, "-m", *map(str, words)]
            process = self.enter_context(tethered(command, stdout=log, stderr=log))
        self.processes.append(psutil.Process(process.pid))

    def kill(self) -> None:
        while self.processes:
            self.processes.pop().kill()

    def producer(self, linger_ms: int) -> Producer:
        partitioner = "consistent_random" if self.workload.scattered else "murmur2_random"
        more = {"partitioner": partitioner, "linger.ms": linger_ms, "enable.idempotence": True}
        return Producer(self._settings | more | {"socket.nagle.disable": True, "batch.size": 65536})

    def send(self, producer: Producer, index: int) -> None:
        producer.produce(f"{self.app}.rewards", **self.workload.record(index, self._draw()))

    def fill(self, rewards: int) -> int:
        """Returns the number of records."""
        producer, count = self.producer(linger_ms=50), 0
        for count, record in enumerate(self.workload.records(rewards, self._draw), 1):
            producer.produce(f"{self.app}.{self.input}", **record)
            if count % (2000 if self.workload.packed else 50_000) == 0:
                producer.flush()
        producer.flush()
        return count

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
        partitions = [TopicPartition(f"{self.app}.{role}", n) for n in range(PARTITIONS)]
        try:
            return sum(max(0, each.offset) for each in self._onlooker.committed(partitions, 30))
        except KafkaException:
            return 0

    def written(self, consumer: Consumer, role: str) -> int:
        """The sum of the end offsets of one of the job's topics."""
        partitions = (TopicPartition(f"{self.app}.{role}", n) for n in range(PARTITIONS))
        return sum(consumer.get_watermark_offsets(each, timeout=30)[1] for each in partitions)

    def accepted(self) -> int:
        """The rewards that the newest worker has committed, by its own metrics."""
        url = re.findall(r"Serving (\S+)", (self.place / "log").read_text())[0]
        with urllib.request.urlopen(url, timeout=120) as answer:
            found = re.findall(rb'rewards_total{outcome="accepted"} (\S+)', answer.read())
        return round(float(found[0]))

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
