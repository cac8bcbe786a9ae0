"""A shop that reads a flag, and writes page views and orders. It imports nothing of ours."""

import json
import random
import time
import uuid
from collections import Counter

from confluent_kafka import Producer
from openfeature import api
from openfeature.contrib.provider.ofrep import OFREPProvider
from openfeature.evaluation_context import EvaluationContext

# The chances of an order, of its refund, and of an error.
PAGES = {
    "control": (0.2, 0.05, 0.05),
    "short": (0.5, 0.05, 0.05),
    "pushy": (0.7, 0.8, 0.05),
    "wallet": (0.8, 0.05, 0.5),
}

api.set_provider(OFREPProvider("http://localhost:6067"))
flags = api.get_client()
producer = Producer({"bootstrap.servers": "localhost:9092"})
later: list[tuple[float, dict]] = []


def visit(user: str) -> str:
    page = flags.get_string_value("checkout", "control", EvaluationContext(user))
    buys, regrets, fails = (random.random() < chance for chance in PAGES[page])
    view = {"user": user, "page": page, "status": 500 if fails else 200}
    producer.produce("shop-views", json.dumps(view))

    order = {"user": user, "order": str(uuid.uuid4()), "amount": random.randint(30, 50)}
    paid_at = time.monotonic() + random.random()
    if buys:
        later.append((paid_at, order | {"kind": "paid"}))
    if buys and regrets:
        for _ in range(2):
            half = {"kind": "refunded", "refund": str(uuid.uuid4()), "amount": order["amount"] / 2}
            later.append((paid_at + 1, order | half))
    return page


def send_what_is_due() -> None:
    later.sort(key=lambda each: each[0])
    while later and later[0][0] <= time.monotonic():
        producer.produce("shop-orders", json.dumps(later.pop(0)[1]))
    time.sleep(0.002)


print(*(f"{page:>8}" for page in PAGES))
for _ in range(4):
    shown = Counter()
    for _ in range(300):
        shown[visit(str(uuid.uuid4()))] += 1
        send_what_is_due()
    print(*(f"{shown[page]:8}" for page in PAGES))
while later:
    send_what_is_due()
producer.flush()
