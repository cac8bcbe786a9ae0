"""Sources in front of a processor, with no broker."""

import json

from confluent_kafka.admin import NewTopic

from stream_agent.config.file import parse_config
from stream_agent.ingest.sources.feed import build_feeds
from stream_agent.ingest.sources.formats import SchemaNeeded, Schemas
from stream_agent.ingest.wire.output import Output
from stream_agent.protocol.records import PlainRecord
from stream_agent.worker.sources import registry_of

NOW = 1_767_607_200_000
EXPERIMENT = """[experiments.gateway]
arms = ["adyen", "stripe"]
policy = "remix-auto"
step = { seconds = 3600 }
"""
PAYMENTS = {
    "where": "value.kind == 'payment.settled'",
    "arm": "value.data.psp",
    "reward": "value.data.status == 'authorised'",
    "id": "value.data.id",
}


def source(name="payments", **keys):
    """A [sources.NAME] table. A key that is None is left out."""
    keys = {"topic": "events", "experiment": "gateway"} | PAYMENTS | keys
    lines = [f"{key} = {_toml(value)}" for key, value in keys.items() if value is not None]
    return "\n".join([f"[sources.{name}]", *lines, ""])


def _toml(value):
    if isinstance(value, dict):
        return "{ " + ", ".join(f"{key} = {_toml(each)}" for key, each in value.items()) + " }"
    return json.dumps(value)


def payment(**data):
    given = {"id": "p1", "psp": "adyen", "status": "authorised", "card": "SECRET"} | data
    return {"kind": "payment.settled", "data": {k: v for k, v in given.items() if v is not ...}}


def record(value, key=None, headers=(), offset=7):
    raw = value if value is None or isinstance(value, bytes) else json.dumps(value).encode()
    return PlainRecord("events", 2, offset, NOW, key, raw, headers)


class Mapper:
    """Maps one record at a time. `out` has the rejections and the counts of the last."""

    def __init__(self, *tables):
        config = parse_config("\n".join([EXPERIMENT, *tables]), {})
        self.schemas, self.registry = Schemas(), registry_of(config)
        self.feed = build_feeds(config.sources, self.schemas)["events"]

    def __call__(self, value, **parts):
        self.out, self.records = Output(NOW), []
        try:
            self.records = self.feed.map(record(value, **parts), self.out)
        except SchemaNeeded as needed:
            self.schemas.add(needed.schema, self.registry.look_up(needed.schema, "events"))
            return self(value, **parts)
        return [json.loads(each.value) for each in self.records]

    def one(self, value, **parts):
        rewards = self(value, **parts)
        assert not self.out.rejections, self.out.rejections
        (reward,) = rewards
        return reward

    def rejection(self, value, **parts):
        assert self(value, **parts) == []
        (rejection,) = self.out.rejections
        return rejection


def create_topic(app, role, partitions):
    admin = app.admin()
    admin.create_topics([NewTopic(app.topic(role), partitions, 1)])[app.topic(role)].result()
    return app.topic(role)
