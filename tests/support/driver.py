"""The processor with real serialization, a manual clock and no broker."""

import json

from stream_agent.config.file import parse_config
from stream_agent.engine.catalog import Catalog
from stream_agent.ingest.wire.encode import decision_value
from stream_agent.ingest.wire.output import Output
from stream_agent.ingest.wire.processor import Processor
from stream_agent.protocol.records import PlainRecord
from stream_agent.store.ledger import Writes
from stream_agent.store.restore import Restorer
from stream_agent.summary import summarize

START = 1_767_607_200_000
ARM_POLICIES = ["remix-auto", "tracker", "remix-ucb"]
BOX_POLICIES = ["hct-auto", "hct"]


class Driver:
    """One partition. `state` and `journal` stand for its topics, and `crash` recovers from them."""

    def __init__(self, toml, state=None, journal=()):
        self.now = START
        self.decisions, self.rejections, self.receipts = [], [], []
        self.incidents, self.tombstones, self.written = [], [], 0
        self.state, self.journal = dict(state or {}), list(journal)
        self.crash(toml)

    def crash(self, toml=None):
        """Lose all memory and recover, with another configuration if one is given."""
        config = parse_config(toml, {}) if toml else self.config
        ledger = self.recovered(config.limits.experiments)
        self.now = max(self.now, ledger.now)
        out = Output(self.now)
        list(ledger.adopt(Catalog(config.experiments), config.limits, lambda _: True, out))
        self.config, self.ledger, self.processor = config, ledger, Processor(ledger.roster)
        self.commit(out, whole=True)
        return out

    def recovered(self, capacity=20_000):
        """Another ledger, from the topics as they are."""
        restorer = Restorer("the test", capacity)
        list(restorer.load(dict(self.state)))
        for record in self.journal:
            if record.offset >= restorer.replay_offset:
                restorer.replay(record.offset, record.value or b"")
        return restorer.finish()

    def commit(self, out, whole=False):
        writes = Writes()
        list(self.ledger.write(out, writes, whole=whole))
        entry, state = writes.journal, writes.state
        self.written += sum(len(key) + len(value or b"") for key, value in entry + state)
        self.ledger.committed(self.journal[-1].offset + 1 if self.journal else 0)
        for offset, (key, value) in enumerate(entry, self.ledger.offset):
            self.journal.append(PlainRecord("journal", 0, offset, 0, key, value))
        self.incidents += out.incidents
        self.tombstones += out.expired
        self.state = {k: v for k, v in (self.state | dict(state)).items() if v is not None}
        self.decisions += [json.loads(decision_value(each)) for each in out.to_publish()]
        self.rejections += out.rejections
        self.receipts += out.receipts

    def send(self, kind, *messages, time=None, key=None, watermark=None, headers=()):
        """One batch. A dict is about the experiment `e` unless it says otherwise."""
        values = [
            json.dumps({"experiment": "e"} | each).encode() if isinstance(each, dict) else each
            for each in messages
        ]
        time = self.now if time is None else time
        out = Output(self.now)
        self.ledger.set_time(out)
        records = [PlainRecord(kind, 0, n, time, key, v, headers) for n, v in enumerate(values)]
        self.processor.process(kind, records, out)
        self.processor.finish(self.now if watermark is None else watermark, out)
        self.commit(out)
        return out

    def reward(self, value, **fields):
        return self.send("reward", {"reward": value} | fields)

    def request(self, request_id, **fields):
        self.send("request", {"request_id": str(request_id)} | fields)
        return self.decisions[-1] if self.decisions else None

    def command(self, action, **fields):
        """The reason for a refusal, or None."""
        self.send("command", {"command": action} | fields)
        return self.receipts[-1].refusal

    def wait(self, seconds, watermark=None):
        self.now += round(seconds * 1000)
        self.send("reward", watermark=watermark)

    def play(self, steps, reward_of):
        """Reward each decision in turn, and return the arms that were played."""
        played = []
        for _ in range(steps):
            played.append(self.last["arm"])
            self.reward(reward_of(played[-1]), step=self.last["step"])
        return played

    @property
    def last(self):
        return self.decisions[-1]

    def summary(self, name="e"):
        return summarize(self.ledger.roster.active[name])

    def pulls(self):
        return {name: arm["pulls"] for name, arm in self.summary()["arms"].items()}


def arms(more="", names=("a", "b", "c"), policy="remix-auto", table="e"):
    return f'[experiments."{table}"]\narms = {json.dumps(names)}\npolicy = "{policy}"\n{more}\n'


def box(more="", low=0, high=1, policy="hct-auto", table="e"):
    parameters = f"parameters = {{ x = {{ min = {low}, max = {high} }} }}"
    return f'[experiments."{table}"]\n{parameters}\npolicy = "{policy}"\n{more}\n'


def any_policy(policy, more="", table="e"):
    return (box if policy in BOX_POLICIES else arms)(more, policy=policy, table=table)
