"""Every kind of traffic at once, for the experiments of experiments.py.

Few rewards have an id, as the worker's memory of ids would hide a reward that it read twice.
"""

import itertools
import json
import random
import time
from collections import Counter, defaultdict
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from threading import Event, Lock

from tests.faults.experiments import (
    ARMS,
    BAD,
    CHAINS,
    COSTLY,
    COSTLY_BURST,
    COUNTED,
    JOINED,
    MALFORMED,
    PAYMENTS,
    RELEASED_CHAINS,
    REQUESTED,
    SPLIT,
    TIMED,
)

RENEWED = "views"
"""The role of the input topic that a fault may delete and make anew."""

_TICK_SECONDS = 1.0
# Further than any clock is set ahead, and less than the hour that Kafka allows.
_FUTURE_MILLIS = 55 * 60_000
_FAT_REWARDS, _FAT_BYTES = 100, 200_000


class Traffic:
    """Sends about `rate` rewards a second from a thread, and watches the decisions as they come.

    `partitions` has the count of each input topic by its role, and may grow meanwhile.
    """

    def __init__(self, app, partitions, rate, seed, server, payments, chains):
        self.partitions = partitions
        self.rewards = 0
        self.records = 0
        self.chains = chains
        self.chain_rewards = Counter()
        self.server, self.payments = server, payments
        self.has_users, self._users = False, 0
        self.newest = {}
        self.acknowledged = defaultdict(list)
        """For rewards that could be late: their step, and a time by which Kafka had them."""
        self._app = app
        self._per_tick = round(rate * _TICK_SECONDS)
        self._random = random.Random(seed)
        self._producer = app.producer(linger_ms=20, message_timeout_ms=0)
        self._side_producer = self._new_side_producer()
        self._lock = Lock()
        self._decisions = app.read("decisions")
        self._seen = 0
        self._ids = map(str, itertools.count())
        self._commands = self._command_cycle()
        self._failures = []
        self._stopping = Event()
        self._pool = ThreadPoolExecutor(1)
        self._chain_places = {
            name: self._anywhere() for name in [*CHAINS, *RELEASED_CHAINS, COSTLY]
        }

    def __enter__(self):
        self._running = self._pool.submit(self._run)
        return self

    def __exit__(self, *_):
        self._stopping.set()
        self._pool.shutdown()

    def check(self):
        """Raise what has stopped the thread, if anything has."""
        if self._running.done():
            self._running.result()

    def finish(self):
        """Stop, once Kafka has everything that was sent."""
        self.__exit__()
        self.check()
        assert self._producer.flush(120) == self._side_producer.flush(120) == 0
        self.server.finish()
        assert not self._failures, self._failures

    def seen_live(self):
        """The decisions that were read while the faults went on."""
        return [record.value() for record in self._decisions.records]

    def send_costly_burst(self):
        """Returns the step that it leads to."""
        with self._lock:
            for _ in range(COSTLY_BURST):
                self._extend_chain(COSTLY)
        return self.chain_rewards[COSTLY] + 1

    def send_burst(self, count):
        """Rewards on the topic that is renewed."""
        with self._lock:
            for _ in range(count):
                self._count((RENEWED, 0))

    def send_fat_burst(self):
        """Rewards that are small in Kafka, and large once they are unpacked."""
        with self._lock:
            for _ in range(_FAT_REWARDS):
                self._count((RENEWED, 0), padding=" " * _FAT_BYTES)

    def send_evolved_payments(self):
        """Events with a new schema, and malformed values among them."""
        with self._lock:
            self.payments.evolve()
            for value in MALFORMED * 2:
                for _ in range(20):
                    self._pay(self.payments.event(self._random))
                self._pay(value)

    @contextmanager
    def sparing_the_renewed_topic(self):
        """Kafka has all that was sent to it, and nothing is sent to it meanwhile."""
        with self._lock:
            producer, self._side_producer = self._side_producer, None
        assert producer.flush(120) == 0
        del producer
        yield
        self._side_producer = self._new_side_producer()

    def _new_side_producer(self):
        sizes = {"batch_size": 10**7, "message_max_bytes": 10**7}
        return self._app.producer(
            linger_ms=20, message_timeout_ms=0, compression_type="zstd", **sizes
        )

    def _run(self):
        due = time.monotonic()
        while not self._stopping.wait(max(0, due - time.monotonic())):
            due = max(due + _TICK_SECONDS, time.monotonic())
            self._follow_decisions()
            with self._lock:
                self._tick()
            self._producer.poll(0.03)

    def _tick(self):
        for _ in range(self._per_tick):
            self._send_one()
        for command in itertools.islice(self._commands, 2):
            self._send("control", 0, command)
        self._send(*self._anywhere(), BAD)
        self.server.tick()
        if self._side_producer is not None:
            self._side_producer.poll(0)

    def _follow_decisions(self):
        records = self._decisions.poll()
        for record in records[self._seen :]:
            decision = json.loads(record.value())
            name = decision["experiment"]
            if decision["step"] > self.newest.get(name, {"step": 0})["step"]:
                self.newest[name] = decision
                if name in REQUESTED:
                    self._answer(decision, request_id=decision["request_id"])
        self._seen = len(records)

    def _send_one(self):
        draw, choose = self._random.random(), self._random.choice
        if draw < 0.2:
            self._extend_chain(choose(self.chains))
        elif draw < 0.23:
            self._request(choose(REQUESTED))
        elif draw < 0.3 and (decision := self.newest.get(choose(TIMED))):
            self._answer(decision, step=decision["step"])
        elif draw < 0.4 and (decision := self.newest.get(choose(SPLIT))):
            self._report_split(decision)
        elif draw < 0.42 and self._side_producer is not None:
            self._count((RENEWED, self._random.randrange(self.partitions[RENEWED])))
        elif 0.42 <= draw < 0.45:
            self._pay(self.payments.event(self._random))
        elif 0.45 <= draw < 0.55 and self.has_users:
            self._visit()
        else:
            self._count(self._anywhere())

    def _visit(self):
        """A new user, or one who comes again or buys."""
        draw = self._random.random()
        self._users += draw < 0.4 or not self._users
        user = self._users if draw < 0.4 else self._random.randint(1, self._users)
        fields = {"expose": True, "arm": ARMS[user % len(ARMS)]}
        if draw > 0.6 and user < self._users:
            fields = {"metrics": {"revenue": self._value()}}
        self._send(*self._anywhere(), {"experiment": JOINED, "key": user} | fields)

    def _pay(self, value):
        self._send(PAYMENTS, self._random.randrange(self.partitions[PAYMENTS]), value)

    def _extend_chain(self, name):
        self.chain_rewards[name] += 1
        self._reward(self._chain_places[name], name, step=self.chain_rewards[name])

    def _count(self, place, **fields):
        # A reward from the future belongs to the newest step, however long it waits to be read.
        options = {"timestamp": int(time.time() * 1000) + _FUTURE_MILLIS}
        name = self._random.choice(COUNTED)
        for message in self._perhaps_twice(fields):
            self._reward(place, name, options, **message)

    def _report_split(self, decision):
        chance = self._random
        step = chance.choice([decision["step"], chance.randint(1, decision["step"])])
        fields = {"experiment": decision["experiment"], "step": step, "arm": chance.choice(ARMS)}
        if (weight := decision["weights"][fields["arm"]]) and step == decision["step"]:
            fields["probability"] = weight
        if (kind := chance.random()) < 0.6:
            fields["reward"] = self._value()
        elif kind < 0.95:
            values = [self._value() for _ in range(chance.randint(1, 20))]
            fields |= {"count": len(values), "sum": sum(values)}
        else:
            fields |= {"count": 0, "sum": self._value() / 16}
        place = self._anywhere()
        for message in self._perhaps_twice(fields):
            self.rewards += 1
            self._send(*place, message)

    def _perhaps_twice(self, fields):
        return [fields | {"id": next(self._ids)}] * 2 if self._random.random() < 0.02 else [fields]

    def _request(self, name):
        eligible = self._random.sample(ARMS, 2)
        request = {"experiment": name, "request_id": next(self._ids), "eligible": eligible}
        partition = self._random.randrange(self.partitions["requests"])
        for _ in range(2 if self._random.random() < 0.1 else 1):
            self._send("requests", partition, request)

    def _answer(self, decision, **fields):
        name = decision["experiment"]

        def acknowledge(error, record):
            self._note_failure(error, record)
            self.acknowledged[name].append((decision["step"], time.time()))

        options = {"on_delivery": acknowledge}
        self._reward(self._anywhere(), name, options, arm=decision["arm"], **fields)

    def _command_cycle(self):
        while True:
            pinned, paused = self._random.choices(ARMS, k=2)
            for command in (
                {"command": "pin", "arm": pinned},
                {"command": "unpin"},
                {"command": "pause", "arm": paused},
                {"command": "reset"},
                {"command": "resume", "arm": paused},
            ):
                yield {"experiment": "steered", "id": next(self._ids), **command}

    def _anywhere(self):
        role = self._random.choice(["rewards", "clicks", "sales"])
        return role, self._random.randrange(self.partitions[role])

    def _value(self):
        # Multiples of a power of two add up exactly in any order, so their sum is a checksum.
        return self._random.randrange(2**16) / 2**16

    def _reward(self, place, name, options=None, **fields):
        self.rewards += 1
        self._send(*place, {"experiment": name, "reward": self._value(), **fields}, **options or {})

    def _send(self, role, partition, message, **options):
        value = message if isinstance(message, bytes) else json.dumps(message)
        options.setdefault("on_delivery", self._note_failure)
        self.records += 1
        producer = self._side_producer if role == RENEWED else self._producer
        producer.produce(self._app.topic(role), value, partition=partition, **options)

    def _note_failure(self, error, _):
        if error:
            self._failures.append(error)

    def learn_partitions(self, role):
        """Write to the partitions that a topic has gained, too."""
        topic = self._app.topic(role)
        known = self._producer.list_topics(topic, timeout=60).topics[topic].partitions
        self.partitions[role] = max(self.partitions[role], len(known))
        return self.partitions[role]
