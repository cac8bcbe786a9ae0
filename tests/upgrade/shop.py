"""An experiment for every policy and kind of step, and a user who plays them all."""

import json
import random
from collections import defaultdict

from tests.support.deployment import wait_until

ARMS = 'arms = ["a", "b", "c"]'
PRICE = "parameters = { price = { min = 1, max = 20 } }"
# The defaults are left unnamed, as most users leave them.
POLICIES = {
    "remix-auto": ARMS,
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
TABLES = {
    f"{policy}.{kind}": f"{POLICIES[policy]}\nstep = {STEPS[kind]}"
    for policy in POLICIES
    for kind in STEPS
    if (policy, kind) != ("remix-ucb", "requested")  # Its schedule rules requests out.
}
REQUESTED = [name for name in TABLES if name.endswith(".requested")]
EXPERIMENTS = "".join(f'[experiments."{name}"]\n{table}\n' for name, table in TABLES.items())


def policy_of(name):
    return name.partition(".")[0]


def outcome(name, step, arm):
    mean = {"a": 0.2, "b": 0.8, "c": 0.5}[arm] if isinstance(arm, str) else arm["price"] / 25 + 0.05
    return round(mean + random.Random(f"{name} {step}").uniform(-0.05, 0.05), 3)


class Shop:
    """Plays one step of every experiment at a time.

    `newest` has each one's open decision, and `arms` all that was published, by step. `calls` lists
    what its policy must have been asked, in the form that oracle.py takes.
    """

    def __init__(self, app, newest=None):
        self.newest = dict(newest or {})
        self.arms = defaultdict(dict)
        self.calls = defaultdict(list)
        self._app = app
        self._decisions = app.read("decisions")
        self._seen = 0

    def open(self):
        self._ask(dict.fromkeys(TABLES, 0))

    def follow_an_import(self):
        """An import ends the steps that are open, unless they were requested."""
        ended = {name: self.newest[name]["step"] for name in TABLES if name not in REQUESTED}
        self._wait_for_steps_after(ended)
        for name, step in ended.items():
            self.calls[name] += [("abandon", step), ("choose", self.newest[name]["step"])]

    def play(self, rounds, worker=None):
        """Given the worker, wait for it to learn each reward, so that `calls` is in its order."""
        for _ in range(rounds):
            steps = {name: self.newest[name]["step"] for name in TABLES}
            rewards = {n: outcome(n, step, self.newest[n]["arm"]) for n, step in steps.items()}
            fields = [{"experiment": n, "step": steps[n], "reward": rewards[n]} for n in TABLES]
            self._app.send("rewards", *(each | {"id": each["step"]} for each in fields))
            if worker:
                self._wait_for_steps_after({n: steps[n] for n in TABLES if n not in REQUESTED})
                self.summaries(worker, open_requests=0)
            self._ask(steps)
            for name, step in steps.items():
                pair = [("learn", step, rewards[name]), ("choose", self.newest[name]["step"])]
                # A timed step settles only after the next has begun.
                self.calls[name] += reversed(pair) if name.endswith(".timed") else pair

    def summaries(self, worker, open_requests=1):
        """Once every step that has had its reward has settled."""

        def settled():
            found = worker.summaries()
            open_steps = {name: found.get(name, {}).get("open_steps") for name in TABLES}
            wanted = {name: open_requests if name in REQUESTED else 1 for name in TABLES}
            return open_steps == wanted and found

        return wait_until(settled, "the steps to settle")

    def _ask(self, steps):
        requests = [{"experiment": n, "request_id": f"after-{steps[n]}"} for n in REQUESTED]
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
