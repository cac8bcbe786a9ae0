import doctest
import math
from itertools import pairwise

import numpy as np
import pytest

from stream_agent.offline.simulate.scenarios.curves import SCENARIOS, parabola
from stream_agent.policies.base import NoOptions
from stream_agent.policies.conformance import checks
from stream_agent.policies.hct_auto import HctAuto, policy
from stream_agent.policies.spaces import Box, Parameter

UNIT = Box({"x": Parameter(min=0, max=1)})


def start(space=UNIT, seed=0, state=None):
    return HctAuto(space, NoOptions(), seed, state)


def play(agent, reward, steps, noise=0.0, delay=0):
    """`reward` takes the step and the parameters."""
    luck = np.random.default_rng(1).normal(0, noise, steps).tolist()
    choices, rewards = [], []
    for step in range(steps):
        choices.append(agent.choose())
        rewards.append(reward(step, **choices[-1].arm) + luck[step])
        if step >= delay:
            agent.learn(choices[step - delay], rewards[step - delay])
    return choices


def hill(step, x):
    return 0.25 + parabola(x) / 2


def final_gap(name, seed, steps):
    world = SCENARIOS[name].build(seed, steps)
    agent = start(world.space, seed)
    low, high = world.reward_range
    play(agent, lambda step, **arm: (world.pull(step, arm) - low) / (high - low), steps)
    return world.mean(world.best_arm) - world.mean(agent.best())


@pytest.mark.parametrize("name", checks(HctAuto))
def test_conforms(name):
    checks(HctAuto)[name]()


def test_the_example_in_the_docstring_runs():
    outcome = doctest.testmod(policy)
    assert outcome.attempted and not outcome.failed


@pytest.mark.parametrize("delay", [0, 1, 5])
def test_a_quiet_smooth_curve_is_climbed_in_150_steps(delay):
    agent = start()
    play(agent, hill, 150, noise=0.002, delay=delay)
    assert agent.best()["x"] == pytest.approx(0.3, abs=0.03)


def test_rewards_in_a_millionth_of_the_range_give_the_same_choices():
    wide = play(start(), hill, 1000, noise=0.02)
    narrow = play(start(), lambda step, x: 0.9 + hill(step, x) * 1e-6, 1000, noise=0.02e-6)
    assert [choice.arm for choice in narrow] == [choice.arm for choice in wide]


def test_a_cycle_larger_than_the_curve_does_not_mislead():
    agent = start()
    play(agent, lambda step, x: 0.4 + parabola(x) / 10 + math.sin(step / 200) / 4, 3000, 0.002)
    assert agent.best()["x"] == pytest.approx(0.3, abs=0.05)


@pytest.mark.slow
def test_a_narrow_peak_is_found_behind_a_broad_one():
    def curve(step, x):
        return max(0.6 - (x - 0.7) ** 2 / 2, 0.8 * math.exp(-(((x - 0.22) / 0.03) ** 2)))

    agent = start()
    play(agent, curve, 10_000, noise=0.03)
    assert agent.best()["x"] == pytest.approx(0.22, abs=0.01)


@pytest.mark.parametrize(
    ("name", "gap"), [("garland", 0.03), ("carry-over-0.2", 0.04), ("hartmann", 0.01)]
)
@pytest.mark.slow
def test_a_hard_curve_is_solved_on_most_seeds(name, gap):
    assert np.median([final_gap(name, seed, 20_000) for seed in range(3)]) < gap


@pytest.mark.slow
def test_a_slow_system_is_given_time_to_settle():
    def shortest_late_probe(response, seed):
        state = 0.5

        def lagging(step, x):
            nonlocal state
            state += response * (x - state)
            return hill(step, state)

        choices = play(start(seed=seed), lagging, 10_000, noise=0.005)[6000:]
        switches = [step for step, (a, b) in enumerate(pairwise(choices)) if a.arm != b.arm]
        return min(late - early for early, late in pairwise(switches))

    for seed in range(3):
        assert shortest_late_probe(0.05, seed) > 2 * shortest_late_probe(1, seed)


@pytest.mark.parametrize(
    ("parameter", "sign", "end"),
    [
        (Parameter(min=1, max=1024, scale="log", step=1), 1, 1024),
        (Parameter(min=1, max=1024, scale="log", step=1), -1, 1),
        (Parameter(min=0.5, max=10, step=3), 1, 9.5),
        (Parameter(min=1, max=2, step=1), 1, 2),
        (Parameter(min=185, max=23959), 1, 23959),
    ],
)
def test_the_end_of_a_range_is_reached_exactly(parameter, sign, end):
    agent = start(Box({"x": parameter}))
    play(agent, lambda step, x: 0.5 + sign * math.log(x) / 25, 500)
    assert agent.best() == {"x": end}


def test_no_leaf_is_split_below_a_step():
    agent = start(Box({"x": Parameter(min=0, max=1, step=0.25)}))
    play(agent, hill, 3000, noise=0.02)
    assert [leaf.arm["x"] for leaf in agent.report().leaves] == [0, 0.25, 0.5, 0.75, 1]


@pytest.mark.parametrize(("end", "step"), [(0.3, 0.1), (0.15, 0.05), (0.7, 0.1)])
def test_a_stepped_range_across_zero_plays_exactly_zero(end, step):
    agent = start(Box({"x": Parameter(min=-end, max=end, step=step)}))
    play(agent, lambda step, x: 1 - abs(x), 300)
    assert agent.best() == {"x": 0}


def test_switches_are_few_and_most_steps_exploit_the_best():
    agent = start()
    luck = np.random.default_rng(0).normal(0, 0.05, 50_000).tolist()
    choices = []
    for noise in luck:
        choice = agent.choose()
        assert (choice.reason == "exploit") == (choice.arm == agent.best())
        agent.learn(choice, hill(0, **choice.arm) + noise)
        choices.append(choice)
    assert sum(a.arm != b.arm for a, b in pairwise(choices)) < 1000
    assert sum(choice.reason == "exploit" for choice in choices) > 0.6 * len(choices)


def test_stragglers_on_a_flat_curve_keep_the_state_bounded_and_are_all_counted():
    space = Box({name: Parameter(min=0, max=1) for name in "abcde"})
    agent = start(space)
    for point in np.random.default_rng(1).random((64, 5)).tolist():
        agent.learn(agent.impose(space.at(point)), 0.5)
    stragglers = []
    for step, reward in enumerate(np.random.default_rng(0).random(20_000).tolist()):
        choice = agent.choose()
        if step % 10:
            agent.learn(choice, reward)
        else:
            stragglers.append(choice)
    assert len(agent.snapshot()) < 65_536
    agent = start(space, state=agent.snapshot())
    for choice in stragglers:
        agent.learn(choice, 0.5)
    report = agent.report()
    assert report.nodes == 127
    assert sum(leaf.pulls for leaf in report.leaves) == 20_064


def test_a_restore_at_the_node_cap_changes_no_choice():
    space = Box({"x": Parameter(min=0, max=1), "y": Parameter(min=1, max=99, scale="log", step=1)})

    def curve(step, x, y):
        return 0.5 + math.sin(40 * x) * math.sin(y) / 4

    agent = start(space)
    play(agent, curve, 3000, noise=0.02)
    assert agent.report().nodes == 127
    restored = start(space, state=agent.snapshot())
    assert play(restored, curve, 3000, noise=0.02) == play(agent, curve, 3000, noise=0.02)


def test_leaves_tile_the_space_and_their_intervals_hold_the_curve():
    agent = start()
    play(agent, hill, 5000, noise=0.02)
    leaves = agent.report().leaves
    cells = [leaf.cell["x"] for leaf in leaves]
    assert [low for low, _ in cells] + [1] == [0] + [high for _, high in cells]
    assert all(leaf.cell["x"][0] <= leaf.arm["x"] <= leaf.cell["x"][1] for leaf in leaves)
    assert np.mean([leaf.low <= hill(0, **leaf.arm) <= leaf.high for leaf in leaves]) > 0.85
    assert np.median([leaf.high - leaf.low for leaf in leaves]) < 0.05


@pytest.mark.parametrize("seed", range(3))
def test_a_setting_past_a_cliff_does_not_lead_a_late_round(seed):
    choices = play(start(seed=seed), lambda _, x: 0.8 if x > 0.9 else 0.2, 10_000)
    leaders = {choice.arm["x"] for choice in choices[2000:] if choice.reason == "exploit"}
    assert min(leaders) > 0.9
