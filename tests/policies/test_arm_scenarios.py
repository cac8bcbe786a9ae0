"""The scenarios for named arms have the means and the dependence that they claim."""

import math

import numpy as np
import pytest

from stream_agent.offline.simulate.scenarios.arms import SCENARIOS


@pytest.mark.parametrize("name", SCENARIOS)
def test_rewards_average_to_the_stated_means(name):
    worlds = [SCENARIOS[name].build(seed, 100_000) for seed in range(8)]
    misses = [w.series(arm).mean() - w.mean(arm) for w in worlds for arm in w.space.names]
    assert abs(np.mean(misses)) < 3 * np.std(misses) / math.sqrt(len(misses))
    assert len({world.best_arm for world in worlds}) > 1


@pytest.mark.parametrize("name", SCENARIOS)
def test_longer_run_extends_a_shorter_one(name):
    short, long = SCENARIOS[name].build(3, 500), SCENARIOS[name].build(3, 5000)
    for arm in short.space.names:
        assert [short.pull(step, arm) for step in range(500)] == long.series(arm)[:500].tolist()


@pytest.mark.parametrize(
    ("name", "lag", "expected"),
    [("iid", 1, 0), ("sticky-100", 100, 1 / math.e), ("ar", 500, 1 / math.e)],
)
def test_correlation_fades_at_the_stated_pace(name, lag, expected):
    world = SCENARIOS[name].build(0, 400_000)
    series = [world.series(arm) for arm in world.space.names]
    found = np.mean([np.corrcoef(each[:-lag], each[lag:])[0, 1] for each in series])
    assert found == pytest.approx(expected, abs=0.04)
