"""Traffic that is valid but wild: floods, perfect and hopeless arms, stray clicks, odd numbers."""

import json
import random

import pytest

from stream_agent.protocol.rule import Model
from tests.support.driver import Driver, arms

pytestmark = pytest.mark.filterwarnings("error")

CHANCES = [0, 0, 1e-4, 0.02, 0.3, 0.5, 0.9, 0.999, 1, 1]
VOLUMES = [1, 1, 3, 50, 5000, 10**6, 10**9]
SIZES = [0, -1, 1, 2.5, 1e-300, 1e300, -1e308, 1e308, 10**30, None]
CORRECTIONS = [1, 1, -1, 0.01, 500, -500]
FEATURES = 'place = "category", size = "number"'
MORE_FEATURES = 'zone = "category", user = "category", age = "number", twin = "number"'
PAUSES = [0.2, 1, 1, 1, 1, 1, 1, 40, 4000, 10**7]


def settings(rng, names):
    low = rng.choice([0, 0, -1e6, 1000])
    keys = [
        rng.choice(
            ["", f"context = {{ {FEATURES} }}", f"context = {{ {FEATURES}, {MORE_FEATURES} }}"]
        ),
        rng.choice(["", "", "rollout = 0", "rollout = 0.3"]),
        rng.choice(["", "", 'baseline = "a"']),
        rng.choice(["", "", "guard.max_share = 0.6", "guard.min_share = 0.05"]),
        rng.choice(["", "", "step.rewards = 20", "step.rest_when_idle = true"]),
    ]
    high = low + rng.choice([1, 1, 1e-3, 1e9])
    keys.append(f"reward = {{ min = {low}, max = {high}, out_of_range = 'clip' }}")
    return arms("\n".join(keys), names, "split"), low, high


def tally(rng, step, names, chances, volume, strays, low, high):
    arm, place = rng.choice(list(chances))
    count = rng.randint(1, volume)
    hits = min(count, int(count * chances[arm, place] + rng.random()))
    size = rng.choice(SIZES) if rng.random() < 0.2 else rng.random()
    message = {"arm": arm, "count": count, "sum": hits * high + (count - hits) * low}
    if rng.random() < strays:
        message |= {"count": 0, "sum": rng.choice(CORRECTIONS) * (high - low)}
    message["context"] = {"place": place, "size": size, "zone": place % 2, "twin": size}
    message["context"] |= {"user": rng.randrange(10**6), "age": rng.randrange(3)}
    if rng.random() < 0.7:
        message["step"] = max(1, step - rng.choice([0, 0, 0, 1, 100]))
    if rng.random() < 0.3:
        message["probability"] = rng.choice([1, 0.5, 1e-3, 1e-200])
    if rng.random() < 0.1:
        message["eligible"] = sorted({arm, rng.choice(names)})
    return message


def storm(seed, steps):
    rng = random.Random(seed)
    names = list("abcdefghijklmno"[: rng.choice([2, 2, 3, 5, 15])])
    toml, low, high = settings(rng, names)
    driver, places = Driver(toml), range(rng.choice([1, 3, 40]))
    chances = {(arm, place): 0.5 for arm in names for place in places}
    volume, strays, trials = rng.choice(VOLUMES), rng.choice([0, 0.02, 0.5]), 0
    for _ in range(steps):
        roll, arm, chance = rng.random(), rng.choice(names), rng.choice(CHANCES)
        if roll < 0.1:
            chances |= {(arm, place): chance for place in places}
        elif roll < 0.2:
            chances[arm, rng.choice(places)] = chance
        elif roll < 0.25:
            volume = rng.choice(VOLUMES)
        elif roll < 0.3:
            driver.command(rng.choice(["pin", "unpin", "unpin", "pause", "resume"]), arm=arm)
        elif roll < 0.32:
            driver.crash()
        step, count = driver.last["step"], rng.choice([0, 1, 10, 60])
        tallies = [
            tally(rng, step, names, chances, volume, strays, low, high) for _ in range(count)
        ]
        driver.send("reward", *tallies)
        trials += sum(each["count"] for each in tallies)
        driver.wait(rng.choice(PAUSES))

        decision, summary = driver.last, driver.summary()
        shares = [decision["weights"]]
        if "model" in decision:
            shares += [Model(decision["model"]).probabilities({"place": at}) for at in places]
        for each in shares:
            assert min(each.values()) >= 0
            assert sum(each.values()) == pytest.approx(1, abs=1e-3)
        assert (driver.incidents, summary.get("report_fault")) == ([], None)
        assert [each for each in driver.rejections if each.cause != "refused"] == []
        assert summary["rewards"] == trials
        json.dumps(summary, allow_nan=False)


def search_settings(rng, names):
    """Ranges, and the keys of a safe search, which may all change under a running experiment."""
    keys, limits = ["[experiments.e]", rng.choice(["", "guard.probe_share = 0.2"])], {}
    for name in names:
        low = rng.choice([1, 2, 0.001, 1e6])
        width = rng.choice([1, 3, 100, 1e7])
        axis = [f"min = {low}", f"max = {low + width}"]
        axis += rng.choice([[], [], ['scale = "log"'], ["step = 1"]])
        axis += rng.choice([[], [f"start = {low}"], [f"start = {low + width}"]])
        reach = rng.choice([None, 1, width])
        axis += [f"max_change = {reach}"] if reach else []
        keys.append(f"parameters.{name} = {{ {', '.join(axis)} }}")
        limits[name] = low, low + width, reach or width
    return "\n".join(keys), limits


def curve(rng):
    """A reward for each place in [0, 1]: flat, minute, a hill, a cliff or a coin."""
    peak, level = rng.random(), rng.choice([0, 0.5, 1])
    return rng.choice(
        [
            lambda at: level,
            lambda at: 0.5 + 1e-13 * at,
            lambda at: 1 - abs(at - peak),
            lambda at: at * (at < peak),
            lambda at: float(rng.random() < at),
            lambda at: float(rng.random() < 0.01),
        ]
    )


def search(seed, steps):
    rng = random.Random(seed)
    names = "xyz"[: rng.choice([1, 1, 2, 3])]
    toml, limits = search_settings(rng, names)
    driver, pays = Driver(toml), curve(rng)
    for _ in range(steps):
        roll = rng.random()
        if roll < 0.01:
            pays = curve(rng)
        elif roll < 0.015:
            toml, limits = search_settings(rng, names)
            driver.crash(toml)
        elif roll < 0.025:
            driver.crash()
        decision = driver.last
        for arm in [decision["arm"], *([decision["probe"]["arm"]] if "probe" in decision else [])]:
            for name, (low, high, reach) in limits.items():
                assert low <= arm[name] <= high
                assert abs(arm[name] - decision["best"][name]) <= reach * (1 + 1e-9)
            low, high, _ = limits["x"]
            result = {"reward": pays((arm["x"] - low) / (high - low))}
            if rng.random() < 0.02:
                result = {"discard": True}
            driver.send("reward", result | {"step": decision["step"], "arm": arm})
        assert (driver.incidents, driver.rejections) == ([], [])
    summary = driver.summary()
    assert summary.get("report_fault") is None
    json.dumps(summary, allow_nan=False)


@pytest.mark.parametrize("seed", range(8))
def test_the_weights_stay_sound_and_every_trial_counts(seed):
    storm(seed, 40)


@pytest.mark.parametrize("seed", range(8))
def test_a_search_keeps_within_its_limits_on_any_curve(seed):
    search(seed, 200)
