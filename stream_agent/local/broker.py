"""One Apache Kafka node on loopback, run as a child process."""

import fcntl
import json
import subprocess
import time
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self

from stream_agent.errors import UserError
from stream_agent.local import artifacts
from stream_agent.local.processes import LOOPBACK, free_port, is_listening, require_free, tethered

_START_SECONDS = 180
_STOP_SECONDS = 30

# The same for every node, so that any of them can form a cluster.
_CLUSTER_ID = "c3RyZWFtLWFnZW50LWRldg"

# Names that a directory of the user's is unlikely to hold already.
_DATA = "kafka-data"
_PROPERTIES = "kafka-local.properties"
_LOG = "kafka-local.log"

_JVM_FLAGS = (
    "-Xms128m",
    "-Xmx512m",
    # One collector thread and only the quick compiler leave the cores to the clients.
    "-XX:+UseSerialGC",
    "-XX:TieredStopAtLevel=1",
    "-XX:-UsePerfData",
    "-XX:+ExitOnOutOfMemoryError",
    "-Djava.net.preferIPv4Stack=true",
    "-Dlog4j2.level=WARN",
)

_SMALL_NODE = {
    # A killed node rejoins, or another takes over its partitions, only when its session ends.
    "broker.session.timeout.ms": 4000,
    "broker.heartbeat.interval.ms": 500,
    "group.initial.rebalance.delay.ms": 0,
    "offsets.topic.num.partitions": 1,
    "transaction.state.log.num.partitions": 1,
    "share.coordinator.state.topic.num.partitions": 1,
    "num.network.threads": 2,
    "num.io.threads": 4,
    "background.threads": 2,
    "group.coordinator.threads": 1,
    "log.cleaner.dedupe.buffer.size": 16 * 2**20,
}


@dataclass(frozen=True)
class Listener:
    """A port for clients. Its own server properties begin with `listener.name.<name>.`."""

    name: str
    protocol: str = "PLAINTEXT"
    port: int = field(default_factory=free_port)
    advertised_port: int | None = None
    """Where clients are told to connect, if a proxy stands in front."""

    @property
    def bootstrap_servers(self) -> str:
        return f"{LOOPBACK}:{self.advertised_port or self.port}"


class Broker:
    """A Kafka broker and controller in one process, which never outlives this one.

    It can be started again after `stop` or `kill`, with the same ports and data.

    Args:
        directory: Holds the data, the generated server properties and the log.
        port: The plaintext port; by default, a free one.
        properties: Server properties, which override the generated ones.
        listeners: Listeners beside the plaintext one.
        format_arguments: More for Kafka's storage tool, such as `--add-scram`, when the
            directory is new.
        node_id: This node's key in `controller_ports`.
        controller_ports: The controller port of each node of a cluster; by default it is alone.
    """

    def __init__(
        self,
        directory: Path,
        port: int | None = None,
        *,
        properties: Mapping[str, object] | None = None,
        listeners: Sequence[Listener] = (),
        format_arguments: Sequence[str] = (),
        node_id: int = 1,
        controller_ports: Mapping[int, int] | None = None,
    ) -> None:
        self.directory = directory
        self.port = port or free_port()
        self.node_id = node_id
        self.properties = dict(properties or {})
        self.log_path = directory / _LOG
        self._listeners = (Listener("PLAINTEXT", port=self.port), *listeners)
        self._format_arguments = format_arguments
        self._controller_ports = controller_ports or {node_id: free_port()}
        self._process: subprocess.Popen[bytes] | None = None
        self._resources = ExitStack()

    def __enter__(self) -> Self:
        self.start()
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()

    @property
    def bootstrap_servers(self) -> str:
        return self._listeners[0].bootstrap_servers

    @property
    def pid(self) -> int | None:
        """The id of the Java process, or None if it is not running."""
        return self._process.pid if self._process and self._process.poll() is None else None

    def start(self) -> None:
        """Return once clients are served. A cluster's node waits for most of the others."""
        with ExitStack() as resources:
            for listener in self._all_listeners():
                require_free(listener.port)
            self._claim_directory(resources)
            if not (self.directory / _DATA / "meta.properties").exists():
                self._format(resources)
            self._process = self._run_java(resources, "kafka.Kafka", _PROPERTIES)
            self._wait_until_serving()
            self._resources.push(resources.pop_all())

    def stop(self) -> None:
        """Shut down in order, or kill a broker that will not. Does nothing when stopped."""
        with self._resources, suppress(subprocess.TimeoutExpired):
            if self._process:
                self._process.terminate()
                self._process.wait(_STOP_SECONDS)

    def kill(self) -> None:
        """End the broker at once, as a crash would."""
        self._resources.close()

    def watch(self) -> None:
        """Block while the broker runs, and raise `UserError` when it ends."""
        if self._process:
            raise self._failure(f"stopped with status {self._process.wait()}")

    def _claim_directory(self, resources: ExitStack) -> None:
        try:
            self.directory.mkdir(parents=True, exist_ok=True)
            log = resources.enter_context(self.log_path.open("a"))
            fcntl.flock(log, fcntl.LOCK_EX | fcntl.LOCK_NB)
            log.truncate(0)
            (self.directory / _PROPERTIES).write_text(_properties_text(self._server_properties()))
        except BlockingIOError:
            raise UserError(f"another broker is using {self.directory}") from None
        except OSError as error:
            raise UserError(
                f"cannot keep Kafka's data in {self.directory}: {error.strerror}"
            ) from error

    def _format(self, resources: ExitStack) -> None:
        arguments = ("format", "-t", _CLUSTER_ID, "-c", _PROPERTIES, *self._format_arguments)
        if self._run_java(resources, "kafka.tools.StorageTool", *arguments).wait() != 0:
            raise self._failure("could not format its storage")

    def _run_java(self, resources: ExitStack, *arguments: str) -> subprocess.Popen[bytes]:
        command = [str(artifacts.java()), *_JVM_FLAGS, "-cp", artifacts.classpath(), *arguments]
        with self.log_path.open("a") as log:
            return resources.enter_context(
                tethered(command, cwd=self.directory, stdout=log, stderr=log)
            )

    def _wait_until_serving(self) -> None:
        # Kafka opens its client ports last, when it has recovered its logs and joined the cluster.
        deadline = time.monotonic() + _START_SECONDS
        while not all(is_listening(listener.port) for listener in self._listeners):
            if self.pid is None:
                raise self._failure("stopped while starting")
            if time.monotonic() > deadline:
                raise self._failure(f"did not start in {_START_SECONDS} s")
            time.sleep(0.05)

    def _failure(self, what: str) -> UserError:
        return UserError(f"Kafka {what}; see {self.log_path}")

    def _all_listeners(self) -> tuple[Listener, ...]:
        return (*self._listeners, Listener("CONTROLLER", port=self._controller_ports[self.node_id]))

    def _server_properties(self) -> dict[str, object]:
        listeners = self._all_listeners()
        replicas = min(len(self._controller_ports), 3)
        majority = replicas // 2 + 1
        return {
            "process.roles": "broker,controller",
            "node.id": self.node_id,
            "log.dirs": _DATA,
            # A static quorum is not stored with the data, so a restart may use other ports.
            "controller.quorum.voters": ",".join(
                f"{node}@{LOOPBACK}:{port}" for node, port in self._controller_ports.items()
            ),
            "controller.listener.names": "CONTROLLER",
            "inter.broker.listener.name": "PLAINTEXT",
            "listeners": ",".join(f"{each.name}://{LOOPBACK}:{each.port}" for each in listeners),
            "advertised.listeners": ",".join(
                f"{each.name}://{each.bootstrap_servers}" for each in listeners
            ),
            "listener.security.protocol.map": ",".join(
                f"{each.name}:{each.protocol}" for each in listeners
            ),
            "default.replication.factor": replicas,
            "min.insync.replicas": majority,
            "offsets.topic.replication.factor": replicas,
            "transaction.state.log.replication.factor": replicas,
            "transaction.state.log.min.isr": majority,
            "share.coordinator.state.topic.replication.factor": replicas,
            "share.coordinator.state.topic.min.isr": majority,
            **_SMALL_NODE,
            **self.properties,
        }


def _properties_text(properties: Mapping[str, object]) -> str:
    # Java reads the file as Latin-1, with the same escapes as a JSON string has.
    return "".join(f"{key}={json.dumps(str(value))[1:-1]}\n" for key, value in properties.items())
