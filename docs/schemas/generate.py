"""Writes the JSON Schemas, and the AsyncAPI and OpenAPI documents, from the message types."""

import inspect
import json
from pathlib import Path
from typing import Any, NamedTuple

import msgspec
import yaml

from stream_agent.config.kafka import KafkaConfig
from stream_agent.engine.events import Cause
from stream_agent.ingest.wire.encode import HEADER_PREFIX
from stream_agent.kafka.topics import Topics
from stream_agent.protocol import limits, messages
from stream_agent.protocol.records import READS_PACKS
from stream_agent.serve import openapi

TOPICS = Topics(KafkaConfig(app_id="{app}"))
TIME = "2026-01-05T10:00:00.120Z"

FIELDS = {
    "experiment": "The experiment's name. In a message to the agent, the record's key may give it.",
    "step": "The step's number, from 1, never used twice within an experiment.",
    "arm": "An arm's name, or a value for each parameter.",
    "reward": "A finite number in the configured range, true or false, or a number in a string.",
    "id": "The sender's own name for this message.",
    "request_id": "The name of a request, which its decision repeats.",
    "eligible": "The only arms that the request can use.",
    "discard": "True if the decision was not played, or failed through the sender's own fault.",
    "context": "The request's value of each feature.",
    "count": "The number of trials in a tally. With 0, `sum` adds to trials reported earlier.",
    "sum": "The sum of a tally's rewards.",
    "sum_of_squares": "The sum of their squares, if it is known.",
    "bucket": "If the arm was drawn for a key: which of 32 groups that key falls into.",
    "metrics": "The value of each metric that is known, or in a tally its sum. With a `count` of 0 "
    "they amend a trial that was reported earlier.",
    "metric_squares": "In a tally, each metric's sum of squares, if it is known.",
    "kept": "True if the arm and its `probability` are those of the user's earlier draw.",
    "expose": "True if the key was shown `arm`, which opens a trial for it.",
    "key": "Whom an exposure or the `metrics` with a window are about.",
    "key_digest": "In place of `key`: XXH64 of the experiment and the key, each with a line feed.",
    "weights": "Each arm's share of the traffic. They add up to 1, and `arm` is drawn from them.",
    "estimates": "The reward that each arm is expected to give now.",
    "model": "What gives the arms' probabilities for a request's context.",
    "paused": "The arms that an operator has paused. Play none while another arm can be played.",
    "ranking": "What gives the arms' probabilities when some are not eligible, or have been given.",
    "added": "In a step of one arm, the arms that orders have added to the configured ones.",
    "probe": "A setting that is being tried on a share of the traffic, while the rest plays `arm`.",
    "created": "True if the experiment did not exist until this command.",
    "share": "For `rollout`, the share of the traffic that the policy steers.",
    "history": "For `learn`, a part of a log. One that has been learned before changes nothing.",
    "command": "The order.",
    "seconds": "How long a pin or a pause lasts. Without it, until `unpin` or `resume`.",
    "by": "Who gave the order, by their own word.",
    "why": "The reason for the order.",
    "reason": "Why this arm is played.",
    "best": "The best arm or setting so far.",
    "probability": "The chance with which the arm was chosen.",
    "time": "When the agent acted, in UTC.",
    "status": "Whether the order took effect.",
    "message": "Why the order was refused.",
}

OWN_FIELDS = {("decision", "seconds"): "The planned length of a timed step."}


class Kind(NamedTuple):
    type: type[msgspec.Struct]
    topic: str
    action: str
    """What the agent does with it."""
    example: msgspec.Struct


KINDS = {
    "reward": Kind(
        messages.RewardMessage,
        TOPICS.rewards,
        "receive",
        messages.RewardMessage(1, "gateway", step=17, id="pay-9f2"),
    ),
    "request": Kind(
        messages.RequestMessage,
        TOPICS.requests,
        "receive",
        messages.RequestMessage("pay-9f2", "gateway", eligible=["adyen", "stripe"]),
    ),
    "command": Kind(
        messages.CommandMessage,
        TOPICS.control,
        "receive",
        messages.CommandMessage("pin", "gateway", "stripe", seconds=600, by="on-call"),
    ),
    "decision": Kind(
        messages.DecisionMessage,
        TOPICS.decisions,
        "send",
        messages.DecisionMessage("price.eu", 4, {"price": 7.25}, "explore", {"price": 6}, 1, TIME),
    ),
    "receipt": Kind(
        messages.ReceiptMessage,
        TOPICS.audit,
        "send",
        messages.ReceiptMessage("gateway", "unpin", "accepted", TIME, by="on-call"),
    ),
}

REWARD_FORMS = [
    {"required": ["reward"], "properties": {"reward": {"not": {"type": "null"}}}},
    {"required": ["count", "sum"]},
    {"required": ["metrics"], "properties": {"metrics": {"type": "object"}}},
    {"required": ["expose"], "properties": {"expose": {"const": True}}},
    {"required": ["discard"], "properties": {"discard": {"const": True}}},
]

REJECTION_HEADERS: dict[str, dict[str, Any]] = {
    "topic": {"description": "The topic that the record came from."},
    "partition": {"description": "Its partition there."},
    "offset": {"description": "Its offset there."},
    "timestamp": {"description": "Its timestamp, in milliseconds since 1970."},
    "cause": {"description": "Why it was rejected.", "enum": [cause.value for cause in Cause]},
    "exception.message": {"description": "The same in plain words."},
    "place": {"description": "If it was one of a pack's rewards, which one, from 0."},
    "truncated": {"description": "Its size in bytes, if only its start was kept."},
}

SENDER = {
    "type": "string",
    "pattern": "^[!-~]{1,64} [0-9]+$",
    "description": "The sender's name, and a number that grows within each partition. "
    "A record whose number is not above that sender's last is a duplicate.",
}
PACKS = {"type": "string", "description": "It is empty, and says that the worker reads packs."}
PACK = {
    "$schema": "http://json-schema.org/draft-07/schema#",
    "title": "Pack",
    "description": "Rewards for one experiment. Each is checked, counted and rejected by itself.",
    "type": "array",
    "items": {"$ref": "reward.json"},
    "minItems": 1,
    "maxItems": limits.PACK_REWARDS,
}
MESSAGE_NOTES: dict[str, dict[str, Any]] = {
    "reward": {
        "payload": {"oneOf": [{"$ref": "reward.json"}, {"$ref": "pack.json"}]},
        "headers": {"type": "object", "properties": {f"{HEADER_PREFIX}sender": SENDER}},
    },
    "decision": {
        "summary": "A record with no value says that its experiment has expired.",
        "headers": {"type": "object", "properties": {READS_PACKS[0]: PACKS}},
    },
}


def json_schema(name: str) -> dict[str, Any]:
    kind = KINDS[name]
    _, components = msgspec.json.schema_components([kind.type], ref_template="#/definitions/{name}")
    schema: dict[str, Any] = components[kind.type.__name__]
    for field, rules in schema["properties"].items():
        rules["description"] = OWN_FIELDS.get((name, field)) or FIELDS[field]
    if nested := {title: part for title, part in components.items() if part is not schema}:
        schema["definitions"] = nested
    if name == "reward":
        schema["anyOf"] = REWARD_FORMS
    # Draft 7 is the one that AsyncAPI 3 takes.
    head = {"$schema": "http://json-schema.org/draft-07/schema#"}
    return head | schema | {"title": name.title(), "examples": [msgspec.to_builtins(kind.example)]}


def asyncapi() -> dict[str, Any]:
    flows = [(name, kind.topic, kind.action, _message(name)) for name, kind in KINDS.items()]
    flows.append(("rejection", TOPICS.rejected, "send", _rejection()))
    channels, operations = {}, {}
    for name, topic, action, message in flows:
        channel = topic.removeprefix("{app}.")
        channels[channel] = {
            "address": topic,
            "parameters": {"app": {"$ref": "#/components/parameters/app"}},
            "messages": {name: message},
        }
        operations[action + name.title()] = {
            "action": action,
            "channel": {"$ref": f"#/channels/{channel}"},
        }
    operations["receiveRequest"]["reply"] = {"channel": {"$ref": "#/channels/decisions"}}
    operations["receiveCommand"]["reply"] = {"channel": {"$ref": "#/channels/audit"}}
    app = {"description": "The configured kafka.app_id.", "default": KafkaConfig().app_id}
    return {
        "asyncapi": "3.0.0",
        "info": {
            "title": "stream-agent",
            "version": "1",
            "description": "Read what the agent sends with isolation.level=read_committed.",
        },
        "defaultContentType": "application/json",
        "servers": {"local": {"host": KafkaConfig().servers[0], "protocol": "kafka"}},
        "channels": channels,
        "operations": operations,
        "components": {"parameters": {"app": app}},
    }


def _message(name: str) -> dict[str, Any]:
    key = {"type": "string", "description": "The experiment's name."}
    message = {"payload": {"$ref": f"{name}.json"}, "bindings": {"kafka": {"key": key}}}
    return message | MESSAGE_NOTES.get(name, {})


def _rejection() -> dict[str, Any]:
    headers = {
        HEADER_PREFIX + name: {"type": "string"} | rules
        for name, rules in REJECTION_HEADERS.items()
    }
    required = [name for name in headers if not name.endswith((".place", ".truncated"))]
    return {
        "summary": "A record that was not applied, with its own key, value and headers.",
        "contentType": "application/octet-stream",
        "headers": {"type": "object", "properties": headers, "required": required},
    }


def _settled(part: Any, key: str = "") -> Any:
    """Without what differs between versions of msgspec: indents, and two kinds of order."""
    if isinstance(part, dict):
        items = sorted(part.items()) if key == "propertyNames" else part.items()
        return {name: _settled(value, name) for name, value in items}
    if isinstance(part, list):
        return sorted(map(_settled, part), key=lambda each: each == {"type": "null"})
    return inspect.cleandoc(part) if key == "description" else part


def files() -> dict[str, str]:
    """The text of each file, by its name."""
    documents = {name: json_schema(name) for name in KINDS}
    documents |= {"pack": PACK, "openapi": openapi.document()}
    schemas = {
        f"{name}.json": json.dumps(_settled(each), indent=2) + "\n"
        for name, each in documents.items()
    }
    note = "# Written by generate.py.\n"
    return schemas | {"asyncapi.yaml": note + yaml.safe_dump(asyncapi(), sort_keys=False)}


if __name__ == "__main__":
    for file_name, text in files().items():
        Path(__file__).with_name(file_name).write_text(text)
