"""Every kind of traffic at once, made so that a reader can tell what each record must bring about.

An experiment's name starts with its kind:

chain      One reward a step, in order. A lost one stops the chain, and a doubled one is late.
counted    QUOTA rewards a step, from any topic and partition. None can be late.
timed      Servers that follow the newest decision, and name its step and arm.
requested  A decision for each request, some of which are repeated, and a reward for each decision.
steered    Its steps change only by command.

Few rewards have an id, as the worker's memory of ids would hide a reward that it read twice.
"""

import itertools
import json
import random
import time
from collections import Counter, defaultdict
from concurrent.futures import ThreadPoolExecutor
from threading import Event

ARMS = ["a", "b", "c"]
QUOTA = 50
GRACE_SECONDS = 2
EXPERIMENTS = f"""
[limits]
metric_series = 0
[experiments."chain.auto.*"]
arms = {ARMS}
[experiments."chain.tracker.*"]
arms = {ARMS}
policy = "tracker"
[experiments."chain.paper.*"]
arms = {ARMS}
policy = "remix-ucb"
[experiments."chain.price.*"]
parameters = {{ price = {{ min = 1, max = 20 }} }}
[experiments."chain.tree.*"]
parameters = {{ x = {{ min = 0, max = 1 }} }}
policy = "hct"
[experiments."counted.*"]
arms = {ARMS}
step = {{ rewards = {QUOTA} }}
[experiments."requested.*"]
arms = {ARMS}
step = {{ on_request = true, grace_seconds = {GRACE_SECONDS} }}
[experiments.steered]
arms = {ARMS}
[experiments."timed.0"]
arms = {ARMS}
step = {{ seconds = 1, grace_seconds = {GRACE_SECONDS} }}
[experiments."timed.1"]
parameters = {{ price = {{ min = 1, max = 20 }} }}
step = {{ seconds = 1, rewards = 100, grace_seconds = {GRACE_SECONDS} }}
"""
CHAINS = [
    f"chain.{kind}.{n}" for kind in ("auto", "tracker", "paper", "price", "tree") for n in (0, 1)
]
COUNTED = [f"counted.{n}" for n in range(24)]
REQUESTED = ["requested.0", "requested.1"]
TIMED = ["timed.0", "timed.1"]
BAD = b"not a reward"

_TICK_SECONDS = 1.0
_FUTURE_MILLIS = 1_800_000


class Traffic:
    """Sends about `rate` rewards a second from a thread, and watches the decisions as they come.

    `partitions` has the count of each input topic by its role, and may grow meanwhile.
    """

    def __init__(self, app, partitions, rate, seed):
        self.partitions = partitions
        self.rewards = 0
        self.records = 0
        self.chain_rewards = Counter()
        self.newest = {}
        self.acknowledged = defaultdict(list)
        """For rewards that could be late: their step, and a time by which Kafka had them."""
        self._app = app
        self._per_tick = round(rate * _TICK_SECONDS)
        self._random = random.Random(seed)
        self._producer = app.producer(linger_ms=20, message_timeout_ms=0)
        self._decisions = app.read("decisions")
        self._seen = 0
        self._ids = map(str, itertools.count())
        self._commands = self._command_cycle()
        self._failures = []
        self._stopping = Event()
        self._pool = ThreadPoolExecutor(1)
        self._chain_places = {name: self._anywhere() for name in CHAINS}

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
        assert self._producer.flush(120) == 0
        assert not self._failures, self._failures

    def seen_live(self):
        """The decisions that were read while the faults went on."""
        return [record.value() for record in self._decisions.records]

    def _run(self):
        due = time.monotonic()
        while not self._stopping.wait(max(0, due - time.monotonic())):
            due = max(due + _TICK_SECONDS, time.monotonic())
            self._follow_decisions()
            for _ in range(self._per_tick):
                self._send_one()
            for command in itertools.islice(self._commands, 2):
                self._send("control", 0, command)
            self._send(*self._anywhere(), BAD)
            self._producer.poll(0.03)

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
            name = choose(CHAINS)
            self.chain_rewards[name] += 1
            self._reward(self._chain_places[name], name, step=self.chain_rewards[name])
        elif draw < 0.23:
            self._request(choose(REQUESTED))
        elif draw < 0.3 and (decision := self.newest.get(choose(TIMED))):
            self._answer(decision, step=decision["step"])
        else:
            self._count(choose(COUNTED))

    def _count(self, name):
        # A reward from the future belongs to the newest step, however long it waits to be read.
        options = {"timestamp": int(time.time() * 1000) + _FUTURE_MILLIS}
        place = self._anywhere()
        fields = {"id": next(self._ids)} if self._random.random() < 0.02 else {}
        for _ in range(2 if fields else 1):
            self._reward(place, name, options, **fields)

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

    def _reward(self, place, name, options=None, **fields):
        # Multiples of 2^-16 add up exactly in any order, so their sum is a checksum.
        value = self._random.randrange(2**16) / 2**16
        self.rewards += 1
        self._send(*place, {"experiment": name, "reward": value, **fields}, **options or {})

    def _send(self, role, partition, message, **options):
        value = message if isinstance(message, bytes) else json.dumps(message)
        options.setdefault("on_delivery", self._note_failure)
        self.records += 1
        self._producer.produce(self._app.topic(role), value, partition=partition, **options)

    def _note_failure(self, error, _):
        if error:
            self._failures.append(error)

    def learn_partitions(self, role):
        """Write to the partitions that a topic has gained, too."""
        topic = self._app.topic(role)
        known = self._producer.list_topics(topic, timeout=60).topics[topic].partitions
        self.partitions[role] = max(self.partitions[role], len(known))
        return self.partitions[role]
