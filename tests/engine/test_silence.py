"""Steps with no reward, under `reward.missing`: an arm's fault, or the pipeline's."""

import random
from collections import deque

import pytest

from tests.support.driver import Driver, arms

ASKED = "step = { on_request = true, grace_seconds = 1 }\nreward = { missing = 0 }"


def serve(driver, count, reward_of, in_flight):
    """A request every 20 ms. Its reward, unless that is None, comes 100 ms later."""
    played = []
    for _ in range(count):
        answer = driver.request(driver.now)
        played.append(answer["arm"])
        in_flight.append((answer["step"], reward_of(answer["arm"])))
        driver.now += 20
        if len(in_flight) > 5 and (result := in_flight.popleft())[1] is not None:
            driver.reward(result[1], step=result[0])
    return played


@pytest.mark.parametrize("policy", ["tracker", "split"])
def test_a_leader_that_hangs_is_left_after_about_one_grace(policy):
    driver, in_flight, draw = Driver(arms(ASKED, policy=policy)), deque(), random.Random(0).random
    chances = {"a": 0.98, "b": 0.6, "c": 0.6}
    assert serve(driver, 500, lambda arm: draw() < chances[arm], in_flight)[-50:].count("a") > 40
    driver.crash()

    played = serve(driver, 400, lambda arm: None if arm == "a" else draw() < 0.6, in_flight)

    # A grace is 50 requests. A policy may try the arm again, and then waits another for the news.
    assert played[65:100].count("a") < 10
    assert played[100:].count("a") < 100


@pytest.mark.parametrize("policy", ["remix-auto", "split"])
def test_a_pipeline_that_breaks_costs_a_few_probes_and_blames_nobody(policy):
    driver, in_flight = Driver(arms(ASKED, policy=policy)), deque()
    serve(driver, 200, lambda arm: float(arm == "a"), in_flight)
    serve(driver, 60, lambda _: None, in_flight)
    driver.crash()
    serve(driver, 140, lambda _: None, in_flight)
    serve(driver, 100, lambda arm: float(arm == "a"), in_flight)
    assert driver.summary()["missing"] == 0


def test_rare_clicks_with_a_short_grace_give_their_true_rate():
    driver, draw, clicks = Driver(arms(ASKED, names=["a"])), random.Random(1).random, 0
    for number in range(3000):
        step = driver.request(number)["step"]
        if draw() < 0.0325:
            clicks += 1
            driver.reward(1, step=step)
        driver.now += 500
        if number % 700 == 0:
            driver.crash()
    arm = driver.summary()["arms"]["a"]
    assert arm["mean"] == pytest.approx(clicks / 3000, rel=0.1)
    assert arm["low"] < 0.0325 < arm["high"]


def test_requests_that_waited_out_a_stopped_worker_count_for_nothing():
    driver, in_flight = Driver(arms(ASKED)), deque()
    serve(driver, 50, lambda _: 1, in_flight)
    driver.send("reward", *({"step": step, "reward": 1} for step, _ in in_flight))
    sent, driver.now = driver.now, driver.now + 15_000
    driver.send("request", *({"request_id": number} for number in range(100)), time=sent)
    serve(driver, 100, lambda _: 1, deque())
    assert (driver.summary()["missing"], driver.summary()["open_steps"]) == (0, 5)


def test_a_discarded_request_counts_for_nothing():
    driver = Driver(arms(ASKED))
    driver.send("reward", {"step": driver.request("own fault")["step"], "discard": True})
    driver.reward(1, step=driver.request("fine")["step"])
    driver.wait(5)
    summary = driver.summary()
    assert (summary["discarded"], summary["missing"], sum(driver.pulls().values())) == (1, 0, 1)
