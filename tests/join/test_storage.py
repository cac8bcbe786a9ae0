"""The join through crashes and backlogs, against a plain one that sees all events at once."""

import random
from collections import defaultdict

import pytest

from stream_agent.protocol import limits
from stream_agent.store.envelope import encode
from tests.support.driver import START, Driver, arms

TABLE = arms(
    'maximize = "revenue"\nmetrics.revenue.window = "10m"\nmetrics.errors.window = "1m"',
    policy="split",
)
WINDOWS = {"revenue": 600_000, "errors": 60_000}


def traffic(seed, count=2500):
    luck, events = random.Random(seed), []
    for time in sorted(luck.sample(range(START, START + 3_000_000), count)):
        message = {"key": luck.randrange(count // 4)}
        if luck.random() < 0.6:
            message |= {"expose": True, "arm": luck.choice("abc")}
        else:
            message["metrics"] = {luck.choice([*WINDOWS]): luck.randint(-5, 50)}
        events.append((time, message))
    return events


def plainly(events):
    """Each arm's count and sums."""
    trials, sums = defaultdict(list), {arm: defaultdict(int) for arm in "abc"}
    for time, each in events:
        earlier = trials[each["key"]]
        if "arm" in each and not (earlier and time < earlier[-1][0] + WINDOWS["revenue"]):
            earlier.append((time, each["arm"]))
            sums[each["arm"]]["trials"] += 1
    for time, each in events:
        for name, amount in each.get("metrics", {}).items():
            for start, arm in trials[each["key"]]:
                if -60_000 <= time - start < WINDOWS["revenue"]:
                    sums[arm][name] += amount * (time - start < WINDOWS[name])
                    break
    return sums


def closed(driver):
    driver.wait(1)
    driver.wait(3600)
    evidence = driver.ledger.roster.active["e"].split.metrics
    assert driver.incidents == driver.rejections == []
    return {
        arm: {name: each.rewards[arm].total for name, each in evidence.items()}
        | {"trials": evidence["revenue"].rewards[arm].pulls}
        for arm in "abc"
    }


def stored(ledger):
    return encode(ledger.roster.active["e"].join)


@pytest.mark.slow
def test_live_traffic_counts_once_through_crashes_and_changes_of_the_table():
    driver, events = Driver(TABLE), traffic(1, 2000)
    for place, (time, message) in enumerate(events):
        driver.now = time
        driver.send("reward", message, watermark=time - 2000)
        if place % 170 == 0:
            assert stored(driver.recovered()) == stored(driver.ledger)
            driver.crash(TABLE + f"rollout = {0.5 + place % 340 / 340}")

    assert closed(driver) == plainly(events)


@pytest.mark.slow
@pytest.mark.parametrize("room", [limits.WAITING_EVENTS, 1500])
def test_a_backlog_gives_the_same_sums_whichever_topic_is_read_first(room, monkeypatch):
    monkeypatch.setattr(limits, "WAITING_EVENTS", room)
    driver, events = Driver(TABLE), traffic(2)
    driver.now += 86_400_000
    order = sorted(events, key=lambda each: "arm" in each[1])
    if room > len(events):
        random.Random(2).shuffle(order)
    for place, (time, message) in enumerate(order):
        driver.send("reward", message, time=time, watermark=START - 1)
        assert driver.ledger.roster.active["e"].join.unapplied <= room + 1
        if place % 700 == 0:
            driver.crash()

    assert closed(driver) == plainly(events)


def test_what_is_written_follows_what_has_changed_and_not_the_open_trials():
    driver = Driver(TABLE)
    driver.send("reward", *({"key": n, "expose": True, "arm": "a"} for n in range(20_000)))
    for _ in range(2):
        driver.wait(6)
    before = driver.written
    driver.send("reward", {"key": 7, "metrics": {"revenue": 1}})
    driver.crash(TABLE + "rollout = 0.5")
    driver.command("add", arm="d")
    driver.wait(6)

    assert driver.written - before < 20_000 * 4
    assert stored(driver.recovered()) == stored(driver.ledger)
    driver.command("reset")
    driver.crash()
    assert driver.summary()["join"]["open"] == 0
