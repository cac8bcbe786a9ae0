import numpy as np
import pytest

from stream_agent.offline.simulate.scenarios.curves import SCENARIOS


@pytest.mark.parametrize("name", SCENARIOS)
def test_no_setting_beats_the_declared_best(name):
    world = SCENARIOS[name].build(3, 1)
    points = np.random.default_rng(0).random((2000, len(world.space.parameters)))
    found = max(world.mean(world.space.at(point)) for point in points)
    assert found <= world.mean(world.best_arm) + 1e-9


@pytest.mark.parametrize("name", SCENARIOS)
def test_rewards_average_to_the_mean_and_stay_in_range(name):
    steps = 7200
    world = SCENARIOS[name].build(3, steps)
    rewards = [world.pull(index, world.best_arm) for index in range(steps)]
    low, high = world.reward_range
    assert low <= min(rewards) < max(rewards) <= high
    tolerance = 0.07 if name.endswith("-ar") else 0.01
    assert np.mean(rewards) == pytest.approx(world.mean(world.best_arm), abs=tolerance)


def test_a_change_takes_time_to_act_under_carry_over():
    slow, instant = (SCENARIOS[name].build(1, 200) for name in ("carry-over-0.2", "garland"))
    arms = [{"x": 0.1}] + [{"x": 0.5}] * 199
    gaps = [instant.pull(index, arm) - slow.pull(index, arm) for index, arm in enumerate(arms)]
    assert gaps[1] > 0.2
    assert gaps[-1] == pytest.approx(0, abs=1e-6)
