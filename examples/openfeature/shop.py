"""A shop that reads a flag and writes an Avro event for each visit. It imports nothing of ours."""

import json
import random
import time
import uuid
from collections import Counter

from confluent_kafka import Producer
from confluent_kafka.schema_registry import SchemaRegistryClient
from confluent_kafka.schema_registry.avro import AvroSerializer
from confluent_kafka.serialization import MessageField, SerializationContext
from openfeature import api
from openfeature.contrib.provider.ofrep import OFREPProvider
from openfeature.evaluation_context import EvaluationContext

TOPIC = "shop-visits"
OUTCOME = {"type": "enum", "name": "Outcome", "symbols": ["LEFT", "BOUGHT"]}
VISIT = {
    "type": "record",
    "name": "Visit",
    "fields": [
        {"name": "visit_id", "type": "string"},
        {"name": "button", "type": "string"},
        {"name": "outcome", "type": OUTCOME},
    ],
}
SALES_RATES = {"plain": 0.1, "bold": 0.2, "one-click": 0.5}

api.set_provider(OFREPProvider("http://localhost:6067"))
flags = api.get_client()
producer = Producer({"bootstrap.servers": "localhost:9092"})
serialize = AvroSerializer(
    SchemaRegistryClient({"url": "http://localhost:8081"}), json.dumps(VISIT)
)


def visit(customer: str) -> str:
    button = flags.get_string_value("buy-button", "plain", EvaluationContext(customer))

    time.sleep(0.005)  # Show the page, and see what the customer does.
    outcome = "BOUGHT" if random.random() < SALES_RATES[button] else "LEFT"

    event = {"visit_id": str(uuid.uuid4()), "button": button, "outcome": outcome}
    producer.produce(TOPIC, serialize(event, SerializationContext(TOPIC, MessageField.VALUE)))
    return button


print(*(f"{button:>9}" for button in SALES_RATES))
for _ in range(4):
    shown = Counter(visit(f"customer-{random.randrange(10**6)}") for _ in range(100))
    print(*(f"{shown[button]:9}" for button in SALES_RATES))
producer.flush()
