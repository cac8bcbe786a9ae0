"""An experiment for every policy and kind of step, and a user who plays them all."""

import itertools
import json
import random
from collections import defaultdict

from tests.support.deployment import wait_until
from tests.upgrade.release import FIRST

ARMS = 'arms = ["a", "b", "c"]'
PRICE = "parameters = { price = { min = 1, max = 20 } }"
POLICIES = {
    # Both releases gave it remix-auto, and one reward a step. It must keep them.
    "unnamed": ARMS,
    "remix-auto": f'{ARMS}\npolicy = "remix-auto"',
    "split": f'{ARMS}\npolicy = "split"',
    "context": f'{ARMS}\npolicy = "split"\ncontext = {{ device = "category" }}',
    "tracker": f'{ARMS}\npolicy = "tracker"',
    "remix-ucb": f'{ARMS}\npolicy = "remix-ucb"',
    "hct-auto": PRICE,
    "hct": f'{PRICE}\npolicy = "hct"',
    "plug-in": f'{ARMS}\npolicy = "epsilon-greedy"\noptions = {{ epsilon = 0.5 }}',
}
FIXED = {"remix-ucb", "hct", "plug-in"}
"""Their algorithms never change. The others may improve from one release to the next."""
STEPS = {
    "counted": "{ rewards = 1 }",
    # Its reward ends it, so that its steps do not depend on the speed of the machine.
    "timed": "{ seconds = 3600, rewards = 1, grace_seconds = 0 }",
    "requested": "{ on_request = true, grace_seconds = 3600 }",
}
SPLIT = {"split", "context"}
"""A step of theirs has a tally for each arm and device."""
TALLIED, DEVICES = 100, ["phone", "desk"]
SPLIT_TRIALS = 3 * len(DEVICES) * TALLIED
SPLIT_STEPS = {
    "counted": f"{{ rewards = {SPLIT_TRIALS}, grace_seconds = 0 }}",
    "timed": f"{{ seconds = 3600, rewards = {SPLIT_TRIALS}, grace_seconds = 0 }}",
    "requested": STEPS["requested"],
}


def tables_of(commit):
    """Every policy and kind of step that the release has."""
    tables = {
        f"{policy}.{kind}": f"{table}\nstep = {step}"
        for policy, table in POLICIES.items()
        for kind, step in (SPLIT_STEPS if policy in SPLIT else STEPS).items()
        if (policy, kind) != ("remix-ucb", "requested")  # Its schedule rules requests out.
        if policy not in SPLIT or commit != FIRST
    }
    return tables | {"unnamed.counted": ARMS}


def policy_of(name):
    return name.partition(".")[0]


def outcome(name, step, arm):
    mean = {"a": 0.2, "b": 0.8, "c": 0.5}[arm] if isinstance(arm, str) else arm["price"] / 25 + 0.05
    return round(mean + random.Random(f"{name} {step}").uniform(-0.05, 0.05), 3)


def is_tallied(name):
    return policy_of(name) in SPLIT and not name.endswith(".requested")


def reports(name, step, arm):
    """The rewards of one step."""
    fields = {"experiment": name, "step": step}
    if not is_tallied(name):
        return [fields | {"reward": outcome(name, step, arm), "id": step}]
    # So that the feature matters: b is the best arm on the whole, and c is on a phone.
    return [
        fields
        | {"arm": arm, "count": TALLIED, "sum": round(TALLIED * mean)}
        | ({"context": {"device": device}} if policy_of(name) == "context" else {})
        for arm in "abc"
        for device, lead in zip(DEVICES, (0.4, -0.4), strict=True)
        for mean in [outcome(name, step, arm) + (lead if arm == "c" else 0)]
    ]


class Shop:
    """Plays one step of every experiment at a time.

    `newest` has each one's open decision, and `arms` all that was published, by step. `calls` lists
    what its policy must have been asked, in the form that oracle.py takes.
    """

    def __init__(self, app, names, newest=None):
        self.names = list(names)
        self._requested = [name for name in names if name.endswith(".requested")]
        self._unasked = [name for name in names if name not in self._requested]
        self.newest = dict(newest or {})
        self.arms = defaultdict(dict)
        self.calls = defaultdict(list)
        self._app = app
        self._decisions = app.read("decisions")
        self._seen = 0

    def open(self):
        self._ask(dict.fromkeys(self.names, 0))

    def follow_an_import(self):
        """An import ends the steps that are open, unless they were requested."""
        ended = {name: self.newest[name]["step"] for name in self._unasked}
        self._wait_for_steps_after(ended)
        for name, step in ended.items():
            self.calls[name] += [("abandon", step), ("choose", self.newest[name]["step"])]

    def play(self, rounds, worker=None):
        """Given the worker, wait for it to learn each reward, so that `calls` is in its order."""
        for _ in range(rounds):
            steps = {name: self.newest[name]["step"] for name in self.names}
            sent = {n: reports(n, step, self.newest[n]["arm"]) for n, step in steps.items()}
            self._app.send("rewards", *itertools.chain(*sent.values()))
            if worker:
                self._wait_for_steps_after({n: steps[n] for n in self._unasked})
                self.summaries(worker, open_requests=0)
            self._ask(steps)
            for name, step in steps.items():
                reward = sent[name][0].get("reward")
                pair = [("learn", step, reward), ("choose", self.newest[name]["step"])]
                # A timed step settles only after the next has begun.
                self.calls[name] += reversed(pair) if name.endswith(".timed") else pair

    def summaries(self, worker, open_requests=1):
        """Once every step that has had its reward has settled."""

        def settled():
            found = worker.summaries()
            open_steps = {name: found.get(name, {}).get("open_steps") for name in self.names}
            wanted = dict.fromkeys(self.names, 1) | dict.fromkeys(self._requested, open_requests)
            return open_steps == wanted and found

        return wait_until(settled, "the steps to settle")

    def _ask(self, steps):
        requests = [{"experiment": n, "request_id": f"after-{steps[n]}"} for n in self._requested]
        self._app.send("requests", *requests)
        self._wait_for_steps_after(steps)

    def _wait_for_steps_after(self, steps):
        def published():
            records = self._decisions.poll()
            for record in records[self._seen :]:
                decision = json.loads(record.value())
                name, step = decision["experiment"], decision["step"]
                assert self.arms[name].setdefault(step, decision["arm"]) == decision["arm"]
                if step > self._step(name):
                    self.newest[name] = decision
            self._seen = len(records)
            return all(self._step(name) > step for name, step in steps.items())

        wait_until(published, "the next decisions")

    def _step(self, name):
        return self.newest[name]["step"] if name in self.newest else 0
