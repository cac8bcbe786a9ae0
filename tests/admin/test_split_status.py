"""What `status` and `rollout` make of a split experiment."""

import re
import time

import numpy as np
import pytest

from stream_agent.admin.status import Status
from stream_agent.cli.status_view import status_lines
from tests.admin.support import summary, wait_for
from tests.offline.support import images
from tests.support.deployment import wait_until
from tests.support.driver import Driver, arms
from tests.support.program import fail, succeed

SHADOW = arms("rollout = 0\nbaseline = { b = 0.6, a = 0.2, c = 0.2 }", policy="split")
GAIN = r"([-+.\de]+) \[([-+.\de]+), ([-+.\de]+)\]"


def play(driver, seconds, **chances):
    draw = np.random.default_rng(0).binomial
    for _ in range(seconds):
        counts = {arm: round(1000 * weight) for arm, weight in driver.last["weights"].items()}
        tallies = ({"arm": a, "count": n, "sum": draw(n, chances[a])} for a, n in counts.items())
        driver.send("reward", *(each for each in tallies if each["count"]))
        driver.wait(1)


def shown(driver):
    status = Status("app", 1, driver.recovered().roster.active, set())
    text = "\n".join(status_lines(status, driver.now, False, in_detail=True))
    print(text)
    return text


def test_shadow_mode_says_what_full_rollout_would_have_gained():
    driver = Driver(SHADOW)
    assert "e: shadow mode. It cannot tell yet" in shown(driver)
    play(driver, 200, a=0.95, b=0.85, c=0.8)
    text = shown(driver)

    assert "b 60%, a 20%, c 20%  a " in text
    assert "ago  0 [0, 0]" in text
    assert "over the baseline: b 60%, a 20%, c 20%" in text
    mean, low, high = map(float, re.search(f"would have been {GAIN} a reward", text).groups())
    assert 0 < low < mean < high
    assert mean == pytest.approx(0.95 - 0.86, abs=0.02)


def test_an_arm_that_is_down_comes_first_with_the_weight_that_it_still_has():
    driver = Driver(arms(policy="split"))
    play(driver, 200, a=0.95, b=0.85, c=0.8)
    assert float(re.search(f"ago +{GAIN}", shown(driver))[1]) == pytest.approx(0.08, abs=0.06)
    driver.command("rollout", share=0.7)
    play(driver, 5, a=0, b=0.85, c=0.8)
    text = shown(driver)

    assert re.search(r"e: a is DOWN: its reward is [\d.e-]+ now, and it gets 1\d% of the", text)
    assert "the policy steers 70% of the traffic" in text
    assert re.search(r"ARM +WEIGHT +NOW .*\na +1\d% .* down\n", text)


def test_an_experiment_that_is_set_aside_says_why(monkeypatch):
    driver = Driver(arms(policy="split"))
    monkeypatch.setattr(type(driver.ledger.roster.active["e"].policy), "advance", lambda *_: 1 / 0)
    play(driver, 2, a=1, b=1, c=1)
    assert "e: SET ASIDE, as its policy raised ZeroDivisionError" in shown(driver)


def test_a_policy_that_fails_only_where_status_runs_is_not_called_set_aside(monkeypatch):
    driver = Driver(arms(policy="split"))
    play(driver, 2, a=1, b=1, c=1)
    monkeypatch.setattr("stream_agent.engine.host.learner.build_policy", lambda *_, **__: 1 / 0)
    text = shown(driver)
    assert "e: no estimates, as its policy raised" in text
    assert "SET ASIDE" not in text


@pytest.mark.parametrize("share", ["25", "1.5", "nan", "half", "0,5", "101%"])
def test_what_is_no_share_is_refused_before_kafka_is_asked(tmp_path, share):
    (tmp_path / "agent.toml").write_text(SHADOW)
    assert "such as 0.25 or 25%" in fail("rollout", tmp_path / "agent.toml", "e", share)


def test_rollout_moves_a_running_experiment_out_of_shadow_mode(app):
    app.configure(SHADOW + arms(table="one-arm"), partitions=1)
    app.start()

    assert succeed("rollout", app.config_path, "e", "25%") == "Accepted: rollout e 25%\n"
    assert wait_for(app, "e", rollout=0.25)["weights"]["b"] < 0.6
    assert "refused" in fail("rollout", app.config_path, "one-arm", "1")


def test_the_report_of_a_running_experiment_has_what_status_says(app):
    app.configure(arms("rollout = 0", policy="split"), partitions=1)
    app.start()
    wait_for(app, "e", rollout=0)
    sums = {"a": 900, "b": 600, "c": 500}
    tally = {"experiment": "e", "count": 1000, "probability": 1 / 3}
    for pulls in 1000, 2000, 3000:
        app.send("rewards", *(tally | {"arm": arm, "sum": total} for arm, total in sums.items()))
        wait_until(
            lambda pulls=pulls: {a["pulls"] for a in summary(app, "e")["arms"].values()} == {pulls},
            "the tallies to be learned",
        )
        time.sleep(1)  # The plots have at most one point a second.
    answer = summary(app, "e")["answer"]
    assert answer.startswith("a is ahead")

    page = app.directory / "e.html"
    assert succeed("report", app.config_path, "e", page) == f"{answer}\n"
    text = page.read_text("utf-8")
    assert text.index(answer) < text.index("9,000 trials, from")
    _, rewards, traffic = images(text)
    assert all("time (UTC)" in plot for plot in (rewards, traffic))
    assert "no experiment" in fail("report", app.config_path, "other", page)


def test_a_safe_search_shows_its_probe_and_its_gain_over_the_start():
    driver = Driver(
        "[experiments.e]\nparameters = { x = { min = 0, max = 1, start = 0.2 } }\n"
        "guard.probe_share = 0.2\nstep = { rewards = 2 }"
    )
    while not (driver.last.get("probe") and driver.summary()["gain"]):
        assert driver.last["step"] < 300
        played = driver.last["arm"], driver.last.get("probe", driver.last)["arm"]
        step = driver.last["step"]
        driver.send("reward", *({"step": step, "arm": arm, "reward": arm["x"]} for arm in played))

    assert re.search(rf"\(probing x=[\d.]+ on 20%\).* {GAIN}\n", shown(driver))
