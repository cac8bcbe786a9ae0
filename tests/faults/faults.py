"""The faults. Each method returns once its fault has struck, and raises if it never does."""

import signal
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

from confluent_kafka.admin import NewPartitions

from stream_agent.local.broker import Broker
from tests.faults.proxy import END_TRANSACTION, PRODUCE
from tests.faults.rig import HOMES, SESSION_SECONDS, owned_by
from tests.faults.wrapper import RECOVERY_POINTS, WRITE_POINTS
from tests.support import topics


class Faults:
    """`random` chooses the victims and the moments."""

    def __init__(self, rig, cluster, random):
        self._rig, self._cluster, self._random = rig, cluster, random

    def strike(self, name, *arguments):
        rig = self._rig
        getattr(self, name)(*arguments)
        rig.replenish()
        # No more workers than partitions, so that each has something to lose.
        while len(rig.workers) >= HOMES:
            self.leave()

    # Workers

    def kill(self):
        time.sleep(self._random.random() / 2)
        self._rig.end(self._an_owner(), signal.SIGKILL)

    def kill_at(self, point):
        victim = self._trap(point, signal.SIGKILL)
        assert victim.process.wait(60) == -signal.SIGKILL

    def kill_in_handover(self):
        """While it stores its snapshots after SIGTERM, unless another worker stores some first."""
        rig, leaver = self._rig, self._an_owner()
        rig.workers.remove(leaver)
        rig.set_trap(WRITE_POINTS["state"], signal.SIGKILL)
        if leaver.stop() != -signal.SIGKILL:
            assert leaver.process.returncode == 0, leaver.log
            rig.replenish()
            rig.wait(rig.caught, "snapshots to be written")

    def freeze(self):
        sleeper = self._an_owner()
        sleeper.process.send_signal(signal.SIGSTOP)
        self._rig.workers.remove(sleeper)
        self._wake_after_takeover(sleeper)

    def freeze_at(self, point):
        self._wake_after_takeover(self._trap(point, signal.SIGSTOP))

    def join(self):
        self._rig.add_worker()
        self._rig.wait_for_group()

    def leave(self):
        self._rig.end(self._an_owner(), signal.SIGTERM)

    def _an_owner(self):
        rig = self._rig
        if len(rig.workers) == 1:
            rig.add_worker()
        owners = rig.wait(lambda: list(filter(owned_by, rig.workers)), "an owner")
        return self._random.choice(owners)

    def _trap(self, point, how):
        rig = self._rig
        if point in RECOVERY_POINTS:
            # A new worker always has something to recover.
            rig.add_worker()
        rig.set_trap(point, how)
        return rig.wait(rig.caught, f"a worker to reach the point {point!r}")

    def _wake_after_takeover(self, sleeper):
        rig = self._rig
        if not rig.workers:
            rig.add_worker()
        rig.wait(lambda: sum(map(owned_by, rig.workers)) >= HOMES, "the takeover")
        # Long enough, at times, for the new owner to trim what the sleeper would read next.
        time.sleep(self._random.choice([0, 0, 0.5, 3]))
        rig.release(sleeper)

    # The network

    def cut_connections(self):
        self._cluster.proxy.cut()

    def cut_past_the_session(self):
        self._cluster.proxy.cut(SESSION_SECONDS + 1)

    def lose_reply_to_write(self):
        self._rig.wait(self._cluster.proxy.lose_reply(PRODUCE).is_set, "a write")

    def lose_reply_to_commit(self):
        self._rig.wait(self._cluster.proxy.lose_reply(END_TRANSACTION).is_set, "a commit")

    def delay_commit(self):
        self._rig.wait(self._cluster.proxy.delay_commit().is_set, "a commit")

    # Brokers

    def restart_broker(self):
        broker = self._a_leader()
        broker.stop()
        broker.start()

    def lose_leader(self):
        """The workers must go on while it is away."""
        broker = self._a_leader()
        broker.kill()
        self._rig.wait_for_progress()
        broker.start()

    def lose_every_broker(self):
        brokers = self._cluster.brokers.values()
        for broker in brokers:
            broker.kill()
        with ThreadPoolExecutor() as pool:
            list(pool.map(Broker.start, brokers))

    def _a_leader(self):
        """The leader of one of the journal's partitions, once the others could do without it."""
        rig = self._rig

        def journal_if_all_in_sync():
            described = rig.admin.list_topics(timeout=60).topics
            everything = [each for t in described.values() for each in t.partitions.values()]
            in_sync = all(len(each.isrs) == len(self._cluster.brokers) for each in everything)
            return in_sync and described.get(rig.app.topic("journal"))

        journal = rig.wait(journal_if_all_in_sync, "the replicas to catch up")
        return self._cluster.brokers[journal.partitions[self._random.randrange(HOMES)].leader]

    # Topics

    def recover_from_compacted_state(self):
        """Kill every worker, once the cleaner has removed what was the oldest snapshot."""
        rig, oldest = self._rig, self._oldest_snapshot()
        rig.wait(lambda: self._oldest_snapshot() > oldest, "compaction")
        for worker in list(rig.workers):
            rig.end(worker, signal.SIGKILL)

    def _oldest_snapshot(self):
        app = self._rig.app
        with closing(topics.read_to_end(app.settings, app.topic("state"))) as records:
            return next(
                record.offset()
                for record in records
                if record.partition() == 0 and b"experiment chain" in record.key()
            )

    def add_partitions(self):
        rig = self._rig
        role = self._random.choice(["rewards", "clicks", "sales", "requests"])
        topic, count = rig.app.topic(role), rig.traffic.partitions[role] + 1
        rig.admin.create_partitions([NewPartitions(topic, count)])[topic].result()
        rig.wait(lambda: rig.traffic.learn_partitions(role) == count, "the new partition")
