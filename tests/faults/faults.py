"""The faults. Each method returns once its fault has struck, and raises if it never does."""

import json
import os
import signal
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from datetime import datetime

from confluent_kafka.admin import NewPartitions

from stream_agent.client.brokers import PATIENCE_SECONDS
from stream_agent.local.broker import Broker
from tests.faults.experiments import BRITTLE, COSTLY, TIMED
from tests.faults.proxy import END_TRANSACTION, PRODUCE
from tests.faults.rig import HOMES, SESSION_SECONDS, owned_by
from tests.faults.traffic import RENEWED
from tests.faults.wrapper import RECOVERY_POINTS, WRITE_POINTS
from tests.support import topics
from tests.support.cluster import set_quotas

_FREEZE_SECONDS = PATIENCE_SECONDS + 3
LEAST_FETCH_RATE = 110_000
"""About the traffic's own rate, so a backlog can keep it full."""
# For each broker, and less than the traffic needs.
QUOTAS = {"consumer_byte_rate": 30_000, "producer_byte_rate": 30_000, "request_percentage": 1}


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

    def upgrade(self):
        """From the earlier release, whose last worker leaves a journal to be recovered."""
        signals = [signal.SIGTERM] * (len(self._rig.workers) - 1)
        self._rig.upgrade([*signals, signal.SIGKILL])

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

    # Clocks

    def set_clock(self, direction):
        """Half an hour wrong, on the owner of a timed experiment, whose steps must go on after."""
        rig, name = self._rig, self._random.choice(TIMED)
        self._wait_for_steps_on_time()

        def is_misdated():
            return not _is_on_time(rig.traffic.newest[name])

        def has_struck_or_moved():
            return is_misdated() or not _summary(owner, name)

        # The experiment can move to another worker at any moment.
        for _ in range(20):
            owner = self._owner_of(name)
            with rig.wrong_clock(owner, {"ahead": 1800, "back": -1800}[direction]):
                rig.wait(has_struck_or_moved, "a decision by the wrong clock")
                if is_misdated():
                    rig.wait_for_progress()
                    break
        else:
            raise AssertionError(f"{name} never stayed with one worker")
        if self._random.random() < 0.5:
            rig.end(owner, signal.SIGKILL)
            rig.replenish()
        self._wait_for_steps_on_time()

    def _wait_for_steps_on_time(self):
        newest = self._rig.traffic.newest
        goals = {name: newest[name]["step"] + 2 for name in TIMED}
        self._rig.wait(
            lambda: all(
                newest[name]["step"] >= goal and _is_on_time(newest[name])
                for name, goal in goals.items()
            ),
            "timed steps by the right clock",
        )

    def _owner_of(self, name):
        rig = self._rig
        return rig.wait(lambda: [w for w in rig.workers if _summary(w, name)], f"{name}'s owner")[0]

    # Policies and input

    def break_plugin(self):
        """Its experiment and the others must go on, also through the death of its worker."""
        rig = self._rig

        def states():
            found = filter(None, (_summary(worker, BRITTLE) for worker in rig.workers))
            return {"set aside" if each["set_aside"] else "working" for each in found}

        rig.broken_by.touch()
        rig.wait(lambda: states() == {"set aside"}, "the policy to be set aside")
        rig.end(self._owner_of(BRITTLE), signal.SIGKILL)
        rig.replenish()
        rig.wait_for_progress()
        rig.broken_by.unlink()
        rig.wait(lambda: states() == {"working"}, "the policy to be mended")

    def costly_batch(self):
        """Work for twice as long as a session lasts, and rewards that swell when unpacked."""
        rig = self._rig
        rig.traffic.send_fat_burst()
        goal = rig.traffic.send_costly_burst()
        rig.wait(lambda: rig.traffic.newest[COSTLY]["step"] >= goal, "the costly rewards")

    def upset_registry(self, how):
        """Events with a new schema must wait for it, while the other experiments go on."""
        rig, payments = self._rig, self._rig.traffic.payments
        with payments.misbehaving(how):
            rig.traffic.send_evolved_payments()
            rig.wait(lambda: how == "down" or payments.asked_in_vain.is_set(), "a look-up")
            rig.wait_for_progress()

    # Clients

    def run_job(self, how):
        """Kafka is well meanwhile, so there is no excuse for losing one of its rewards."""
        rig = self._rig
        rig.wait_for_progress()
        rig.wait(lambda: rig.traffic.server.client.health().fault is None, "the client to be well")
        rig.run_job(how, self._random.random())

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

    def delay_clients_write(self):
        self._rig.wait(self._cluster.proxy.delay_clients_write().is_set, "the client to write")

    # Brokers

    def move_brokers(self):
        self._cluster.proxy.move()
        self._rig.wait_for_progress()

    def throttle(self, quota):
        """The workers and the Python client share it. A new worker must recover and commit."""
        rig = self._rig
        brokers, client_id = self._cluster.bootstrap_servers, rig.app.app_id
        rig.wait_for_progress()
        set_quotas(brokers, client_id, **{quota: QUOTAS[quota]})
        rig.add_worker()
        newcomer = rig.workers[-1]
        rig.wait(lambda: "Kafka throttles" in newcomer.log, "the quota to be felt")
        if quota == "consumer_byte_rate":
            # The traffic itself is more than the first quota, so no backlog could ever clear.
            set_quotas(brokers, client_id, consumer_byte_rate=LEAST_FETCH_RATE)
        counted = newcomer.metric("rewards_total")
        rig.wait(lambda: newcomer.metric("rewards_total") > counted, "a commit under the quota")
        set_quotas(brokers, client_id, **{quota: None})

    def freeze_brokers(self):
        """The Python client gives up on a write, which they still take when they wake."""
        client, pids = (
            self._rig.traffic.server.client,
            [b.pid for b in self._cluster.brokers.values()],
        )
        self._rig.wait(lambda: client.health().fault is None, "the client to be well")
        for pid in pids:
            os.kill(pid, signal.SIGSTOP)
        time.sleep(_FREEZE_SECONDS)
        for pid in pids:
            os.kill(pid, signal.SIGCONT)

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
        """Kill every worker, once the cleaner has removed a snapshot that is there now."""
        rig, present = self._rig, self._snapshots()
        rig.wait(lambda: present - self._snapshots(), "compaction")
        for worker in list(rig.workers):
            rig.end(worker, signal.SIGKILL)

    def _snapshots(self):
        app = self._rig.app
        with closing(topics.read_to_end(app.settings, app.topic("state"))) as records:
            return {
                (record.partition(), record.offset())
                for record in records
                if record.value() and b" experiment " in record.key()
            }

    def add_partitions(self):
        rig = self._rig
        role = self._random.choice(["rewards", "clicks", "sales", "requests"])
        topic, count = rig.app.topic(role), rig.traffic.partitions[role] + 1
        rig.admin.create_partitions([NewPartitions(topic, count)])[topic].result()
        rig.wait(lambda: rig.traffic.learn_partitions(role) == count, "the new partition")

    def renew_topic(self, watched):
        """Delete an input topic, and make it anew. It soon grows past its old offsets.

        Unless it is `watched`, no worker runs meanwhile.
        """
        rig, topic = self._rig, self._rig.app.topic(RENEWED)
        with rig.traffic.sparing_the_renewed_topic():
            old = [each for each in rig.keep_what_was_read(RENEWED) if each.partition == 0]
            for worker in [] if watched == "watched" else list(rig.workers):
                rig.end(worker, signal.SIGKILL)
            rig.admin.delete_topics([topic])[topic].result()
            rig.wait(lambda: not topics.partitions_of(rig.admin, topic), "the topic to go")
            topics.create(rig.admin, topic, rig.traffic.partitions[RENEWED])
        rig.traffic.send_burst(len(old) + 50)


def _summary(worker, name):
    status, body = worker.get(f"/experiments/{name}")
    return json.loads(body) if status == 200 else None


def _is_on_time(decision):
    return abs(datetime.fromisoformat(decision["time"]).timestamp() - time.time()) < 900
