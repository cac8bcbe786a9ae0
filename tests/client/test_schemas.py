import json
import runpy
from pathlib import Path

import pytest
import yaml
from jsonschema import Draft7Validator

from stream_agent.client import Decision
from stream_agent.client.rewards import one_arm_value, split_value
from stream_agent.ingest.wire.encode import receipt_value, rejected_record
from tests.support.driver import Driver

SCHEMAS = Path(__file__).parents[2] / "docs" / "schemas"
EXPERIMENTS = """
[experiments.gateway]
arms = ["adyen", "stripe"]
step = { on_request = true }
[experiments.shared]
arms = ["a", "b"]
policy = "split"
[experiments.price]
parameters = { price = { min = 1, max = 20 }, size = { min = 1, max = 9, step = 1 } }
"""


def validator(name):
    schema = json.loads((SCHEMAS / f"{name}.json").read_text())
    Draft7Validator.check_schema(schema)
    return Draft7Validator(schema)


def test_the_files_are_what_the_generator_writes_today():
    generated = runpy.run_path(SCHEMAS / "generate.py")["files"]()
    written = {name: (SCHEMAS / name).read_text() for name in generated}

    assert written == generated, "run: python docs/schemas/generate.py"


def test_what_the_agent_publishes_fits_the_schemas():
    driver = Driver(EXPERIMENTS)
    driver.request("pay-1", experiment="gateway")
    driver.send("request", {"experiment": "gateway", "request_id": 7})
    driver.reward(0.5, experiment="price")
    driver.command("pin", experiment="price", arm={"price": 2.5, "size": 3}, seconds=9, by="me")
    driver.command("pause", experiment="gateway", arm="unknown")
    driver.send("reward", b"x" * 2**20)
    document = yaml.safe_load((SCHEMAS / "asyncapi.yaml").read_text())
    headers = document["channels"]["rejected"]["messages"]["rejection"]["headers"]

    assert (len(driver.decisions), len(driver.receipts), len(driver.rejections)) == (6, 2, 2)
    for decision in driver.decisions:
        validator("decision").validate(decision)
    for receipt in driver.receipts:
        validator("receipt").validate(json.loads(receipt_value(receipt, driver.now)))
    for rejection in driver.rejections:
        found = {name: value.decode() for name, value in rejected_record(rejection)[2]}
        Draft7Validator(headers | {"additionalProperties": False}).validate(found)


def test_what_the_client_sends_fits_the_schema_and_the_agent_counts_it_whole():
    driver = Driver(EXPERIMENTS)
    drawn = Decision("shared", "a", 1, probability=0.5, eligible=("a", "b"), context={"n": 1})
    values = [
        split_value(drawn, 0.1, None, count=3),
        split_value(drawn, 1.0, None, count=10**6),
        split_value(drawn, None, None),
        split_value(Decision("shared", "b"), 1.0, "pay-1"),
        one_arm_value(Decision("price", driver.decisions[-1]["arm"], 1), None, None),
    ]

    for value in values:
        validator("reward").validate(json.loads(value))
        assert not driver.send("reward", value).rejections
    assert driver.summary("shared")["rewards"] == 10**6 + 4


@pytest.mark.parametrize(
    ("kind", "fields", "is_valid"),
    [
        ("reward", {"reward": "0.9", "id": 7, "extra": []}, True),
        ("reward", {"reward": True, "arm": "adyen"}, True),
        ("reward", {"reward": None}, False),
        ("reward", {"reward": 1, "step": 0}, False),
        ("reward", {"reward": 1, "id": "x" * 257}, False),
        ("reward", {"count": 2}, False),
        ("reward", {"discard": False}, False),
        ("reward", {"discard": True}, True),
        ("reward", {"experiment": "shared", "arm": "a", "count": 2, "sum": 1}, True),
        ("request", {"request_id": 7, "eligible": ["adyen"], "extra": 1}, True),
        ("request", {"request_id": "a", "eligible": "adyen"}, False),
        ("request", {}, False),
        ("command", {"command": "pin", "arm": "adyen", "seconds": 60}, True),
        ("command", {"command": "pin", "arm": "adyen", "second": 60}, False),
        ("command", {"command": "stop"}, False),
    ],
)
def test_a_schema_and_the_agent_agree_on_a_message_s_form(kind, fields, is_valid):
    message = {"experiment": "gateway"} | fields

    rejections = Driver(EXPERIMENTS).send(kind, message).rejections

    assert validator(kind).is_valid(message) == is_valid == (not rejections)
