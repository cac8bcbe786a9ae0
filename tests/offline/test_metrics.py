"""`evaluate` and `learn` on logs with several metrics."""

import json
import random

import msgspec
import pytest

from stream_agent.engine.split.history import Experience
from stream_agent.errors import UserError
from stream_agent.offline.learn.plan import plan_for
from stream_agent.offline.read.layout import LogLayout
from stream_agent.offline.read.log import read_log
from tests.offline.support import command, figures, images
from tests.support.driver import Driver, arms

QUALITY = {"a": 0.5, "b": 0.7, "c": 0.9}
COST = {"a": 0.001, "b": 0.002, "c": 0.02}


@pytest.fixture(params=["csv", "messages"])
def log(request, tmp_path):
    """Quality is known for a tenth of the trials. As messages, it amends them under their ids."""
    rng, lines = random.Random(0), ["arm,cost,quality"] * (request.param == "csv")
    for number in range(6000):
        arm = rng.choice("abc")
        cost = COST[arm] * rng.uniform(0.5, 1.5)
        quality = rng.gauss(QUALITY[arm], 0.1) if rng.random() < 0.1 else ""
        if request.param == "csv":
            lines.append(f"{arm},{cost},{quality}")
            continue
        trial = {"arm": arm, "id": number, "probability": 1 / 3}
        lines.append(json.dumps(trial | {"metrics": {"cost": cost}}))
        lines += [json.dumps(trial | {"count": 0, "metrics": {"quality": quality}})] * bool(quality)
    (path := tmp_path / "log").write_text("\n".join(lines))
    return path


def test_a_metric_that_a_row_lacks_is_unknown_and_not_zero(log):
    found = figures("evaluate", log, "--arm", "arm", "--maximize", "quality - 20 * cost")

    assert (found["rows"], found["winner"]) == (6000, "b")
    for arm, each in found["arms"].items():
        assert each["mean"] == pytest.approx(QUALITY[arm] - 20 * COST[arm], abs=0.02)
        assert each["metrics"]["cost"]["mean"] == pytest.approx(COST[arm], rel=0.02)
        assert 150 < each["metrics"]["quality"]["count"] < 250


@pytest.mark.parametrize("limit", ["cost <= 0.01", "p90(cost) <= 3 * baseline"])
def test_an_arm_that_breaks_a_constraint_does_not_win(log, limit):
    flags = "evaluate", log, "--arm", "arm", "--maximize", "quality", "--control", "a"
    assert figures(*flags)["winner"] == "c"

    found = figures(*flags, "--constraint", limit)
    assert (found["winner"], found["arms"]["c"]["breaks"]) == ("b", [limit])
    assert found["answer"].endswith("One arm breaks a constraint, and cannot win.")


def test_the_report_has_the_metrics_and_a_wrong_name_is_named(log):
    page = log.with_name("page.html")
    command("evaluate", log, "--arm", "arm", "--minimize", "cost - quality", "--report", page)
    assert images(page.read_text()) and "<th>quality</th>" in page.read_text()

    for objective in "qualty", "cost - qualty":
        with pytest.raises(UserError, match="qualty"):
            command("evaluate", log, "--arm", "arm", "--minimize", objective)


def test_a_log_teaches_each_metric_once(log):
    driver = Driver(arms('maximize = "quality"\nconstraints = ["cost <= 0.002"]', policy="split"))
    rows = read_log(log, LogLayout(arm="arm", metrics=["quality", "cost"]), traced=True)
    experiment = driver.ledger.roster.active["e"]

    for part in plan_for(rows, experiment.spec, Experience()).parts:
        assert driver.command("learn", history=msgspec.to_builtins(part)) is None

    assert not plan_for(rows, experiment.spec, Experience(experiment.split.logs)).parts
    assert driver.last["weights"]["b"] > 0.8 > 0.02 > driver.last["weights"]["c"]
    for arm, each in driver.summary()["arms"].items():
        assert each["metrics"]["cost"]["mean"] == pytest.approx(COST[arm], rel=0.02)
        assert each["mean"] == pytest.approx(QUALITY[arm], abs=0.02)
