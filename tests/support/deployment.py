"""An app on real Kafka: worker processes, and a client that shares no code with them."""

import json
import signal
import subprocess
import sys
import time
import urllib.error
import urllib.request
import uuid
from contextlib import ExitStack
from functools import cached_property

from confluent_kafka import OFFSET_BEGINNING, Consumer, Producer, TopicPartition
from confluent_kafka.admin import AdminClient
from prometheus_client.parser import text_string_to_metric_families

from stream_agent.local.processes import free_port, tethered

PROGRAM = [sys.executable, "-m", "stream_agent"]
_DIRECT = urllib.request.build_opener(urllib.request.ProxyHandler({}))


def wait_until(condition, what, seconds=90):
    """The first true result of `condition`. The limit is generous: it only bounds a failure."""
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, f"timed out waiting for {what}"
        time.sleep(0.05)
    return result


class Worker:
    """A `stream-agent run` process."""

    def __init__(self, process, port, log_path):
        self.process, self.port, self._log_path = process, port, log_path

    @property
    def log(self):
        return self._log_path.read_text()

    def get(self, path):
        """The status and the body, or (None, "") while nothing listens."""
        try:
            with _DIRECT.open(f"http://127.0.0.1:{self.port}{path}", timeout=30) as response:
                return response.status, response.read().decode()
        except urllib.error.HTTPError as error:
            return error.code, error.read().decode()
        except OSError:
            return None, ""

    def is_ready(self):
        assert self.process.poll() is None, f"the worker exited:\n{self.log}"
        return self.get("/readyz")[0] == 200

    def wait_ready(self):
        wait_until(self.is_ready, "the worker to be ready")
        return self

    def summaries(self):
        return json.loads(self.get("/experiments")[1])

    def samples(self, name, **labels):
        return [
            sample
            for family in text_string_to_metric_families(self.get("/metrics")[1])
            for sample in family.samples
            if sample.name == f"stream_agent_{name}" and labels.items() <= sample.labels.items()
        ]

    def metric(self, name, **labels):
        """The sum of the series with this name, less its prefix, and these labels."""
        return sum(sample.value for sample in self.samples(name, **labels))

    def partitions(self):
        ready = self.samples("partition_ready")
        return {int(sample.labels["partition"]) for sample in ready if sample.value}

    def stop(self, how=signal.SIGTERM):
        self.process.send_signal(how)
        return self.process.wait(60)


class Reader:
    """A read_committed consumer of one whole topic. `records` is all that it has read."""

    def __init__(self, settings, topic):
        self.records = []
        self._consumer = Consumer(
            settings
            | {
                "group.id": "independent-reader",
                "enable.auto.commit": False,
                "isolation.level": "read_committed",
                "fetch.wait.max.ms": 50,
            }
        )
        numbers = self._consumer.list_topics(timeout=30).topics[topic].partitions
        self._consumer.assign([TopicPartition(topic, n, OFFSET_BEGINNING) for n in numbers])

    def poll(self):
        while batch := self._consumer.consume(10_000, 0.02):
            self.records += [record for record in batch if not record.error()]
        return self.records

    def values(self):
        return [json.loads(record.value()) for record in self.poll() if record.value()]

    def wait_for(self, count):
        """At least `count` records."""
        wait_until(lambda: len(self.poll()) >= count, f"{count} records")
        return self.records

    def close(self):
        self._consumer.close()


class Deployment(ExitStack):
    """One app_id. Leaving it ends every process and client that it made."""

    def __init__(self, bootstrap_servers, directory):
        super().__init__()
        self.app_id = f"test-{uuid.uuid4().hex[:8]}"
        self.bootstrap_servers = bootstrap_servers
        self.directory = directory
        self.settings = {"bootstrap.servers": bootstrap_servers, "log_level": 0}
        self.config_path = directory / "agent.toml"
        self.workers = []

    def topic(self, role):
        return f"{self.app_id}.{role}"

    def configure(self, tables, **kafka):
        """Write the file that later workers read: a [kafka] table, and then `tables`."""
        defaults = {"bootstrap_servers": self.bootstrap_servers, "app_id": self.app_id}
        keys = defaults | {"session_timeout_seconds": 4} | kafka
        lines = [f"{key} = {json.dumps(value)}" for key, value in keys.items()]
        self.config_path.write_text("\n".join(["[kafka]", *lines, tables]))

    def spawn(self, program=PROGRAM):
        """Start a worker, and do not wait for it."""
        port, name = free_port(), f"worker-{len(self.workers)}"
        config, log = self.directory / f"{name}.toml", self.directory / f"{name}.log"
        config.write_text(f"{self.config_path.read_text()}\n[http]\nport = {port}\n")
        with log.open("wb") as output:
            command = [*program, "run", str(config)]
            process = self.enter_context(tethered(command, stdout=output, stderr=output))
        self.workers.append(Worker(process, port, log))
        return self.workers[-1]

    def start(self):
        return self.spawn().wait_ready()

    def command(self, *words, **options):
        """Run the command line. The word CONFIG stands for the configuration file."""
        words = [str(self.config_path) if word == "CONFIG" else word for word in words]
        return subprocess.run(
            [*PROGRAM, *words], capture_output=True, text=True, timeout=120, **options
        )

    def admin(self):
        return AdminClient(self.settings)

    def producer(self, **settings):
        """librdkafka, whose default partitioner is not Java's."""
        named = {name.replace("_", "."): value for name, value in settings.items()}
        return Producer(self.settings | {"enable.idempotence": True} | named)

    @cached_property
    def _producer(self):
        return self.producer()

    def send(self, role, *messages, producer=None, **options):
        """Write messages, keyed by their experiment, to the app's topic. Bytes go as they are."""
        if producer is None:
            producer = self._producer
        failures = []
        for message in messages:
            if isinstance(message, dict):
                record = {"key": message.get("experiment"), "value": json.dumps(message)}
            else:
                record = {"value": message}
            producer.produce(
                self.topic(role),
                on_delivery=lambda error, _: failures.append(error),
                **record | options,
            )
        assert producer.flush(60) == 0
        assert not any(failures), failures

    def read(self, role):
        reader = Reader(self.settings, self.topic(role))
        self.callback(reader.close)
        return reader
