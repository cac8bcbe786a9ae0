"""Workers under traffic, with the means to hurt them and to reach a verdict afterwards."""

import json
import re
import shutil
import signal
import subprocess
import time
from collections import defaultdict
from contextlib import ExitStack, contextmanager
from pathlib import Path

from confluent_kafka import Consumer, KafkaException, TopicPartition

from stream_agent.local.broker import Broker, Listener
from stream_agent.local.processes import free_port
from tests.faults import experiments, wrapper
from tests.faults.experiments import BRITTLE, CHAINS, IMPROVING_CHAINS, PAYMENTS, RELEASED_CHAINS
from tests.faults.judge import OUTPUTS, Evidence, Record
from tests.faults.payments import Payments
from tests.faults.proxy import Proxy
from tests.faults.server import Server
from tests.faults.traffic import RENEWED, Traffic
from tests.support import topics
from tests.support.cluster import Cluster
from tests.support.deployment import wait_until
from tests.support.programs import run
from tests.upgrade import release

HOMES = 4
SESSION_SECONDS = 2
PATIENCE_SECONDS = 240

_NODES = 1, 2, 3
_BROKER_PROPERTIES = {
    "group.min.session.timeout.ms": 1000,
    "auto.create.topics.enable": "false",
    "log.cleaner.backoff.ms": 200,
    "file.delete.delay.ms": 1000,
    # Spread over the nodes, so that whichever is lost was some transaction's coordinator.
    "transaction.state.log.num.partitions": 3,
}
# A month's compaction in seconds, down to the emptying of transaction markers.
_EAGER_COMPACTION = {
    "segment.ms": 2000,
    "min.compaction.lag.ms": 0,
    "min.cleanable.dirty.ratio": 0.01,
    "delete.retention.ms": 1000,
    # A record from a worker whose clock is ahead would keep its segment open until that time.
    "message.timestamp.type": "LogAppendTime",
}
_OWN_TOPICS = {"clicks": 3, "sales": 7, RENEWED: 2}
_RELEASE_IN_A_HURRY = """
    import stream_agent.store.ledger
    stream_agent.store.ledger._SNAPSHOT_AGE_MILLIS = 1500
"""


class ProxiedCluster(Cluster):
    """Three nodes, which workers reach through `proxy`, and everyone else directly."""

    def __init__(self, directory):
        ports = {node: free_port() for node in _NODES}
        listeners = {node: Listener("PROXIED", advertised_port=free_port()) for node in ports}
        self.brokers = {
            node: Broker(
                directory / f"node-{node}",
                properties=_BROKER_PROPERTIES,
                listeners=[listener],
                node_id=node,
                controller_ports=ports,
            )
            for node, listener in listeners.items()
        }
        self.proxy = Proxy({each.advertised_port: each.port for each in listeners.values()})


class Rig(ExitStack):
    """`workers` are those that should be running: any other exit of one fails the run.

    With `released`, they run the earlier release until `upgrade`.
    """

    def __init__(self, app, *, workers, rate, seed, servers=None, order="atomic", released=False):
        super().__init__()
        self.app, self.admin = app, app.admin()
        # It never joins the group. The admin client's call for offsets can crash the process.
        self._onlooker = Consumer(
            app.settings | {"group.id": app.app_id, "enable.auto.commit": False}
        )
        app.callback(self._onlooker.close)
        self.workers = []
        self.size = workers
        self.broken_by = app.directory / "the plug-in is broken"
        self._rate, self._seed, self._released = rate, seed, released
        self._servers = servers or app.bootstrap_servers
        self._traps = app.directory / "traps"
        self._deleted = []
        self._jobs_book = defaultdict(lambda: defaultdict(lambda: [0, 0.0]))
        self._wrong_clocks = []
        self._old, self._new = release.unpack(app.directory / "release", release.LATEST)
        shutil.copy(Path(__file__).with_name("plugin.py"), self._new.plugins / "troubled.py")
        release.install(self._new.plugins, "troubled", "troubled:Troubled")
        self._wrapped = [*self._new.python, wrapper.__file__, str(self._traps), order]
        self._program = self._old.program(_RELEASE_IN_A_HURRY) if released else self._wrapped

    def __enter__(self):
        app = self.app
        self._traps.mkdir()
        payments = self.enter_context(Payments())
        own_topics = _OWN_TOPICS | {PAYMENTS: 2}
        for role, count in own_topics.items():
            topics.create(self.admin, app.topic(role), count)
        app.configure(
            experiments.tables(self.broken_by, payments.url, app.topic(PAYMENTS)),
            bootstrap_servers=self._servers,
            partitions=HOMES,
            reward_topics=[app.topic(role) for role in _OWN_TOPICS],
            session_timeout_seconds=SESSION_SECONDS,
        )
        self.replenish()
        self.wait_for_group()
        topics.alter(self.admin, app.topic("state"), _EAGER_COMPACTION)
        partitions = dict.fromkeys(["rewards", "requests", "control"], HOMES) | own_topics
        server = Server(self._servers, app.app_id, self._seed)
        self.enter_context(server.client)
        chains = RELEASED_CHAINS if self._released else [*CHAINS, BRITTLE]
        traffic = Traffic(app, partitions, self._rate, self._seed, server, payments, chains)
        self.traffic = self.enter_context(traffic)
        self.wait(lambda: all(server.book.values()), "the Python client to play")
        self.wait_for_progress()
        return self

    def upgrade(self, signals):
        """A rolling restart, which ends each worker of the earlier release with the next signal."""
        self._program = self._wrapped
        with self.app.config_path.open("a") as config:
            config.write(experiments.JOINED_TABLE)
        for worker, how in zip(list(self.workers), signals, strict=False):
            self.end(worker, how)
            self.add_worker()
            self.wait_for_group()
            self.wait_for_progress()
        self.traffic.chains = sorted({*CHAINS, *RELEASED_CHAINS})
        self.traffic.has_users = True

    def add_worker(self):
        self.workers.append(self.app.spawn(self._program))

    def replenish(self):
        while len(self.workers) < self.size:
            self.add_worker()

    def end(self, worker, how):
        self.workers.remove(worker)
        status = worker.stop(how)
        assert status == (0 if how == signal.SIGTERM else -how), worker.log

    def run_job(self, how, seed):
        """Run job.py to its end, and keep the books of its processes."""
        job = Path(__file__).with_name("job.py")
        command = [*self._new.python, job, how, self._servers, self.app.app_id, str(seed)]
        for book in map(json.loads, run(*command).splitlines()):
            for arm, (count, total) in book.items():
                self._jobs_book[f"client.{how}"][arm][0] += count
                self._jobs_book[f"client.{how}"][arm][1] += total

    def set_trap(self, point, how):
        self._tell_the_wrapper(point, int(how))

    @contextmanager
    def wrong_clock(self, worker, seconds):
        start = time.time()
        self._tell_the_wrapper(f"clock {worker.process.pid}", seconds)
        yield
        self._tell_the_wrapper(f"clock {worker.process.pid}", 0)
        self._wrong_clocks.append((start, time.time()))

    def _tell_the_wrapper(self, name, number):
        draft = self._traps / "draft"
        draft.write_text(str(number))
        draft.rename(self._traps / name)

    def keep_what_was_read(self, role):
        """Wait until a topic is read to its end, and keep its records for the judge."""
        self.wait(lambda: self._is_drained(role), f"{role} to be read")
        records = self._records(role)
        self._deleted += records
        return records

    def caught(self):
        """The worker that has walked into the trap, if one has. It leaves `workers`."""
        for worker in self.workers:
            if self._claim(worker).exists():
                self.workers.remove(worker)
                return worker
        return None

    def release(self, worker):
        """Let a frozen worker go on."""
        self._claim(worker).unlink(missing_ok=True)
        worker.process.send_signal(signal.SIGCONT)
        self.workers.append(worker)

    def _claim(self, worker):
        return Path(self._traps, str(worker.process.pid))

    def wait(self, condition, what):
        def healthy_and_true():
            for worker in self.workers:
                ended = worker.process.poll() is not None and not self._claim(worker).exists()
                assert not ended, f"a worker exited by itself:\n{worker.log[-5000:]}"
            return condition()

        return wait_until(healthy_and_true, what, PATIENCE_SECONDS)

    def wait_for_group(self):
        """Until every worker has its share."""
        self.wait(lambda: all(each.get("/readyz")[0] == 200 for each in self.workers), "the group")

    def wait_for_progress(self):
        """Until each chain has got past a reward that is not sent yet."""
        traffic = self.traffic
        goals = {name: traffic.chain_rewards[name] + 2 for name in traffic.chains}

        def reached():
            traffic.check()
            return all(traffic.newest.get(n, {}).get("step", 0) >= goals[n] for n in goals)

        self.wait(reached, "the workers to catch up")

    def evidence(self):
        """Drain the input, kill every worker, and gather what a new one finds and Kafka holds."""
        traffic = self.traffic
        traffic.finish()
        for role in *traffic.partitions, "forwarded":
            self.wait(lambda role=role: self._is_drained(role), f"{role} to be read")
        for worker in list(self.workers):
            self.end(worker, signal.SIGKILL)
        heir = self.app.spawn(self._new.program())
        summaries = wait_until(lambda: _whole_state(heir), "a new worker", PATIENCE_SECONDS)
        assert heir.stop() == 0
        records = {role: self._records(role) for role in [*traffic.partitions, *OUTPUTS]}
        records[RENEWED] = self._deleted + records[RENEWED]
        return Evidence(
            records=records,
            summaries=summaries,
            sent=traffic.records,
            seen_live=traffic.seen_live(),
            acknowledged=traffic.acknowledged,
            wrong_clocks=self._wrong_clocks,
            book={n: dict(arms) for n, arms in (traffic.server.book | self._jobs_book).items()},
            payments=dict(traffic.payments.book),
            calm=self._calm_decisions(records),
        )

    def _records(self, role):
        return [
            Record(each.topic(), each.partition(), each.offset(), each.value(), each.headers())
            for each in topics.read_to_end(self.app.settings, self.app.topic(role))
        ]

    def _is_drained(self, role):
        topic = self.app.topic(role)
        try:
            ends = topics.ends(self.admin, topic)
            offsets = self._onlooker.committed([TopicPartition(topic, n) for n in ends], 10)
        except KafkaException:
            return False  # A partition is between leaders.
        read = {each.partition: max(0, each.offset) for each in offsets}
        return bool(ends) and all(read.get(number, 0) == end for number, end in ends.items())

    def _calm_decisions(self, records):
        """What `pipe` decides from the chains' rewards, with no fault."""
        names = set(CHAINS) - set(IMPROVING_CHAINS if self._released else ())
        values = (each.value for role in self.traffic.partitions for each in records[role])
        chained = (value for value in values if value.startswith(b'{"experiment": "chain.'))
        rewards = b"\n".join(each for each in chained if json.loads(each)["experiment"] in names)
        command = [*self._new.program(), "pipe", str(self.app.config_path)]
        piped = subprocess.run(command, input=rewards, capture_output=True, check=True).stdout
        return [each for each in map(json.loads, piped.splitlines()) if each["experiment"] in names]


def owned_by(worker):
    """How many partitions it has recovered. This is asked too often to parse all the metrics."""
    return len(re.findall(r"_partition_ready{.*} 1", worker.get("/metrics")[1]))


def _whole_state(worker):
    """Its summaries, if it had every partition from before they were taken until after."""
    if not (worker.is_ready() and owned_by(worker) == HOMES):
        return None
    rebalances = worker.metric("rebalances_total")
    before, summaries, after = worker.is_ready(), worker.summaries(), worker.is_ready()
    if joined := summaries.get(experiments.JOINED):
        has_closed = joined["metrics"]["errors"]["count"] >= joined["join"]["trials"]
        after = after and has_closed and not joined["join"]["waiting"]
    return before and after and worker.metric("rebalances_total") == rebalances and summaries
