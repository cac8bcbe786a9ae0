"""With no `step` in the file, the rewards of many servers are learned as those of one loop are."""

import heapq
import random

import pytest

from tests.support.driver import Driver, any_policy, box


def serve(driver, requests, result):
    """200 requests a second. `result` gives an arm's reward, and the seconds until it is known."""
    under_way = []
    for tick in range(requests // 20):
        for n in range(20):
            reward, seconds = result(driver.last["arm"])
            message = {"step": driver.last["step"], "reward": reward}
            heapq.heappush(under_way, (driver.now + 1000 * seconds, tick, n, message))
        driver.now += 100
        due = []
        while under_way and under_way[0][0] <= driver.now:
            due.append(heapq.heappop(under_way)[-1])
        driver.send("reward", *due)


def late_share(driver, requests, result):
    before = driver.summary()
    serve(driver, requests, result)
    late, accepted = (driver.summary()[key] - before[key] for key in ("late", "rewards"))
    return late / (late + accepted)


@pytest.mark.parametrize("policy", ["hct-auto", "tracker"])
def test_few_rewards_are_late_however_many_are_under_way(policy):
    luck, driver = random.Random(0), Driver(any_policy(policy))

    def result(_):
        return luck.random(), luck.uniform(0.05, 2)

    serve(driver, 1000, result)
    driver.crash()
    assert late_share(driver, 4000, result) < 0.02
    driver.crash(any_policy(policy, "step.grace_seconds = 0"))
    assert late_share(driver, 1000, result) > 0.9


def test_the_search_is_not_misled_by_the_quickest_results():
    luck, driver = random.Random(0), Driver(box())

    def result(arm):
        has_worked = luck.random() < 0.9 - abs(arm["x"] - 0.8)
        return int(has_worked), 1 if has_worked else 0.05

    serve(driver, 12_000, result)
    assert driver.last["best"]["x"] == pytest.approx(0.8, abs=0.1)


def test_one_loop_learns_at_once_even_after_a_burst_of_old_rewards():
    driver = Driver(any_policy("remix-auto"))
    driver.play(50, lambda _: 1)
    driver.send("reward", *[{"step": 1, "reward": 1}] * 1000)
    driver.play(1, lambda _: 1)
    assert sum(driver.pulls().values()) == 51


def test_steps_settle_at_once_again_when_only_one_loop_is_left():
    driver = Driver(any_policy("remix-auto"))
    serve(driver, 400, lambda _: (1, 0.15))
    assert driver.summary()["open_steps"] > 1
    driver.play(300, lambda _: 1)
    assert driver.summary()["open_steps"] == 1
