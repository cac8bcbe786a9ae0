"""Workers under traffic, with the means to hurt them and to reach a verdict afterwards."""

import json
import re
import signal
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

from confluent_kafka import ConsumerGroupTopicPartitions, KafkaException

from stream_agent.local.broker import Broker, Listener
from stream_agent.local.processes import free_port
from tests.faults import wrapper
from tests.faults.judge import Judge
from tests.faults.proxy import Proxy
from tests.faults.traffic import CHAINS, EXPERIMENTS, Traffic
from tests.support import topics
from tests.support.cluster import Cluster
from tests.support.deployment import PROGRAM, wait_until

HOMES = 4
SESSION_SECONDS = 2
PATIENCE_SECONDS = 240

_BROKER_PROPERTIES = {
    "group.min.session.timeout.ms": 1000,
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
}


class ProxiedCluster(Cluster):
    """Three nodes, which workers reach through `proxy`, and everyone else directly."""

    def __init__(self, directory):
        ports = {node: free_port() for node in (1, 2, 3)}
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
        self.proxied_servers = ",".join(each.bootstrap_servers for each in listeners.values())
        self.proxy = Proxy({each.advertised_port: each.port for each in listeners.values()})


class Rig(ExitStack):
    """`workers` are those that should be running: any other exit of one fails the run."""

    def __init__(self, app, *, workers, rate, seed, servers=None, order="atomic"):
        super().__init__()
        self.app, self.admin = app, app.admin()
        self.workers = []
        self.size = workers
        self._rate, self._seed = rate, seed
        self._servers = servers or app.bootstrap_servers
        self._traps = app.directory / "traps"
        self._program = [sys.executable, "-P", wrapper.__file__, str(self._traps), order]

    def __enter__(self):
        app, extra = self.app, {"clicks": 3, "sales": 7}
        self._traps.mkdir()
        for role, count in extra.items():
            topics.create(self.admin, app.topic(role), count)
        app.configure(
            EXPERIMENTS,
            bootstrap_servers=self._servers,
            partitions=HOMES,
            reward_topics=[app.topic(role) for role in extra],
            session_timeout_seconds=SESSION_SECONDS,
        )
        self.replenish()
        self.wait_for_group()
        topics.alter(self.admin, app.topic("state"), _EAGER_COMPACTION)
        partitions = dict.fromkeys(["rewards", "requests", "control"], HOMES) | extra
        self.traffic = self.enter_context(Traffic(app, partitions, self._rate, self._seed))
        self.wait(lambda: len(self.traffic.chain_rewards) == len(CHAINS), "traffic")
        self.wait_for_progress()
        return self

    def add_worker(self):
        self.workers.append(self.app.spawn(self._program))

    def replenish(self):
        while len(self.workers) < self.size:
            self.add_worker()

    def end(self, worker, how):
        self.workers.remove(worker)
        status = worker.stop(how)
        assert status == (0 if how == signal.SIGTERM else -how), worker.log

    def set_trap(self, point, how):
        draft = self._traps / "draft"
        draft.write_text(str(int(how)))
        draft.rename(self._traps / point)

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
        """Until each chain has got past a reward that is not sent yet. They cover every home."""
        traffic = self.traffic
        goals = {name: traffic.chain_rewards[name] + 2 for name in CHAINS}

        def reached():
            traffic.check()
            return all(traffic.newest.get(n, {}).get("step", 0) >= goals[n] for n in CHAINS)

        self.wait(reached, "the workers to catch up")

    def verdict(self):
        """Drain the input, kill every worker, and judge what a new one finds."""
        self.traffic.finish()
        for role in *self.traffic.partitions, "forwarded":
            self.wait(lambda role=role: self._is_drained(role), f"{role} to be read")
        for worker in list(self.workers):
            self.end(worker, signal.SIGKILL)
        heir = self.app.spawn()
        summaries = wait_until(lambda: _whole_state(heir), "a new worker", PATIENCE_SECONDS)
        assert heir.stop() == 0
        judge = Judge(self.app, self.traffic, summaries)
        verdict = judge.verdict()
        verdict.problems += self._differences_from_a_calm_run(judge)
        return verdict

    def _is_drained(self, role):
        topic, group = self.app.topic(role), self.app.app_id
        try:
            ends = topics.ends(self.admin, topic)
            asked = self.admin.list_consumer_group_offsets([ConsumerGroupTopicPartitions(group)])
            offsets = asked[group].result().topic_partitions
        except KafkaException:
            return False  # A partition is between leaders.
        return ends == {each.partition: each.offset for each in offsets if each.topic == topic}

    def _differences_from_a_calm_run(self, judge):
        """A second opinion on what the policies learned: `pipe` must make the chains' decisions."""
        rewards = "".join(f"{json.dumps(each)}\n" for n in CHAINS for each in judge.rewards[n])
        command = [*PROGRAM, "pipe", str(self.app.config_path)]
        piped = subprocess.run(command, input=rewards, capture_output=True, text=True, check=True)
        differing = set()
        for calm in map(json.loads, piped.stdout.splitlines()):
            name = calm["experiment"]
            published = judge.steps[name].get(calm["step"], {})
            if name in CHAINS and published | {"time": None} != calm | {"time": None}:
                differing.add(name)
        return [f"{name}: decisions differ from a run without faults" for name in sorted(differing)]


def owned_by(worker):
    """How many partitions it has recovered. This is asked too often to parse all the metrics."""
    return len(re.findall(r"_partition_ready{.*} 1", worker.get("/metrics")[1]))


def _whole_state(worker):
    """Its summaries, if it had every partition from before they were taken until after."""
    if not (worker.is_ready() and owned_by(worker) == HOMES):
        return None
    rebalances = worker.metric("rebalances_total")
    before, summaries, after = worker.is_ready(), worker.summaries(), worker.is_ready()
    return before and after and worker.metric("rebalances_total") == rebalances and summaries
