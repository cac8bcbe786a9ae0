"""The rule that turns a published model and a context into probabilities."""

import json
import math
from pathlib import Path

import pytest

from stream_agent.protocol.rule import Model

VECTORS = json.loads(
    (Path(__file__).parents[3] / "docs/schemas/context-vectors.json").read_text("utf-8")
)


@pytest.mark.parametrize("case", VECTORS["cases"], ids=lambda case: case["name"])
def test_the_shared_vectors_hold(case):
    found = Model(VECTORS["models"][case["model"]]).probabilities(case["context"], case["eligible"])
    assert found == pytest.approx(case["probabilities"], abs=VECTORS["tolerance"])


def test_an_example_worked_out_from_the_manual():
    # DE adds to the base: scores of 860 and 905, and for adyen a squared doubt of 10² + 60².
    model = {
        "arms": ["adyen", "stripe"],
        "base": [900, 900, 10, 30],
        "floor": [0.01, 0.02],
        "edges": {},
        "terms": [{"features": ["country"], "rows": {"DE": [-40, 5, 60, 8]}, "other": [0] * 4}],
        "share": 0.8,
        "fixed": [0.2, 0.0],
    }
    odds = 0.01 + math.exp(-(45**2) / 3700)
    adyen = 0.8 * odds / (odds + 1.02) + 0.2
    found = Model(model).probabilities({"country": "DE"})
    assert found == pytest.approx({"adyen": adyen, "stripe": 1 - adyen})


def test_nan_is_a_missing_number():
    model = Model(VECTORS["models"]["whole"])
    assert model.probabilities({"amount": math.nan}) == model.probabilities({"colour": "red"})
