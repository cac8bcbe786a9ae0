"""A clock that runs ahead, and comes back."""

import random

import pytest
from msgspec import Struct

from stream_agent.engine.join.tape import Tape
from tests.support.driver import START, Driver, arms, box

DAY = 86_400
AHEAD = 400 * DAY
METRICS = """maximize = "quality"
new_arms = true
constraints = ["cost <= 0.1", "latency <= 9"]
budgets = [{ metric = "cost", most = 5, per = "day" }]
"""
WINDOW = 'maximize = "sales"\nmetrics = { sales = { window = "1h" } }\n'


def times_ahead(value, path=""):
    """Where there is a number that could be a time of the wrong clock, in ms or in seconds."""
    if isinstance(value, Tape):
        value = [value[number] for number in range(value.first, value.end)]
    elif isinstance(value, Struct):
        value = {name: getattr(value, name) for name in value.__struct_fields__}
    if isinstance(value, (list, tuple, dict)):
        parts = value.items() if isinstance(value, dict) else enumerate(value)
        return [found for at, each in parts for found in times_ahead(each, f"{path}.{at}")]
    times = (value, value / 1000) if isinstance(value, (int, float)) else ()
    return [path] if any(abs(each - START / 1000 - AHEAD) < 40 * DAY for each in times) else []


def stored_ahead(driver):
    roster = driver.recovered().roster
    images = {name: each.take_image() for name, each in roster.active.items()}
    found = times_ahead(images | {"standing": roster.standing.orders})
    # A budget remembers the period that it left, in case that was the right one.
    return [path for path in found if not path.endswith(".left.0")]


@pytest.mark.parametrize("starts_ahead", [False, True])
@pytest.mark.parametrize(
    ("table", "event"),
    [
        (arms(policy="split"), {"reward": 1, "arm": "a"}),
        (arms(METRICS, policy="split"), {"metrics": {"quality": 1, "cost": 1}, "arm": "a"}),
        (arms(WINDOW, policy="split"), {"expose": True, "arm": "a"}),
        (arms(WINDOW, policy="split"), {"metrics": {"sales": 1}}),
        (arms("step = { seconds = 1, grace_seconds = 1 }\nreward.missing = 0"), {"reward": 1}),
        (box("step = { seconds = 1 }"), {"reward": 1}),
    ],
    ids=["split", "metrics", "exposures", "orphans", "one arm", "search"],
)
def test_no_stored_time_stays_ahead(table, event, starts_ahead):
    driver = Driver(table)

    def play(seconds):
        for _ in range(seconds):
            keys = [{"key": f"{driver.now} {n}"} if "window" in table else {} for n in range(20)]
            driver.send("reward", *(event | key for key in keys))
            driver.wait(1)

    play(0 if starts_ahead else 3)
    driver.wait(AHEAD)
    period = {"since": driver.now - 9, "until": driver.now - 5, "trials": 1}
    log = {"log": "l", "rows": 1, "part": 1, "parts": 1, "tallies": [], "period": period}
    driver.command("learn", history=log)
    driver.command("rollout", share=0.9)
    driver.command("pause", experiment="*", arm="c", seconds=60)
    play(3)
    for _ in range(5):
        driver.wait(1)
    assert stored_ahead(driver)
    assert [each for each in driver.rejections if each.kind == "reward"] == []

    driver.wait(-AHEAD)
    assert stored_ahead(driver) == []


def play(driver, steps, seconds=1):
    """How many requests the better arm had."""
    rng, count = random.Random(driver.now), 0
    for _ in range(steps):
        weights = driver.last["weights"]
        played = rng.choices(list(weights), list(weights.values()), k=20)
        won = [(arm, rng.random() < (0.8 if arm == "a" else 0.3)) for arm in played]
        driver.send("reward", *({"reward": r, "arm": a, "probability": weights[a]} for a, r in won))
        driver.wait(seconds)
        count += played.count("a")
    return count


@pytest.mark.parametrize("jumps", [[60], [2 * DAY], [2 * DAY, 60], [-2 * DAY]])
def test_a_budget_is_not_reopened_and_goes_on_counting(jumps):
    driver = Driver(arms('budgets = [{ arm = "a", most = 300, per = "minute" }]', policy="split"))
    spent = play(driver, 40 - 2 * len(jumps))
    for jump in jumps:
        driver.wait(jump)
        spent += play(driver, 2) * (jump > 0)
        driver.crash()
    driver.wait(-sum(jumps))
    assert spent > 150
    assert spent + play(driver, 20) <= 305
    play(driver, 60)
    assert 270 <= play(driver, 60) == driver.summary()["budgets"][0]["spent"] <= 305


def test_a_verdict_comes_after_the_days_that_truly_passed():
    driver = Driver(arms("verdict = { days = 10 }", policy="split"))
    play(driver, 8 * 6, DAY / 6)
    driver.wait(30 * DAY)
    play(driver, 3)
    driver.wait(-30 * DAY)
    play(driver, 6, DAY / 6)
    assert (driver.summary()["ahead"], driver.summary()["winner"]) == ("a", None)
    play(driver, 2 * 6, DAY / 6)
    assert driver.summary()["winner"] == "a"
    assert driver.ledger.roster.active["e"].split.losses.patience < DAY
