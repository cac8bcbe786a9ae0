import math

import numpy as np
import pytest

from stream_agent.engine.spec import RewardSpec
from stream_agent.offline.read.table import Table
from stream_agent.offline.simulate.baselines import Thompson, Uniform, grid
from stream_agent.offline.simulate.contenders import Contender, line_up
from stream_agent.offline.simulate.runner import Conditions, play
from stream_agent.offline.simulate.scenarios.base import ArmsWorld
from stream_agent.policies.conformance import checks
from stream_agent.policies.spaces import Box, Parameter


def run(contender, rows, reward=None, delay=0):
    reward, shares = reward or RewardSpec(), []
    world = ArmsWorld.of_table(Table(("a", "b"), np.array(rows, dtype=float)), reward)
    if isinstance(contender, str):
        [contender] = line_up([contender], world)
    steps = len(rows)
    done = play(contender, world, reward, steps, Conditions(delay=delay), shares.append)
    assert shares[-1] == 1
    return done


def calls_to_the_policy(rows, **settings):
    calls = []

    class Spy(Uniform):
        def choose(self, eligible=None):
            calls.append("choose")
            return super().choose(eligible)

        def learn(self, choice, reward):
            calls.append(reward)

        def abandon(self, choice):
            calls.append("abandon")

    run(Contender("spy", Spy, {}), rows, **settings)
    return calls


@pytest.mark.parametrize("delay", [0, 1, 3])
def test_a_reward_is_learned_after_exactly_delay_further_choices(delay):
    calls = calls_to_the_policy([[step / 8] * 2 for step in range(8)], delay=delay)
    assert [call for call in calls if call != "choose"] == [step / 8 for step in range(8)]
    assert calls[: calls.index(2 / 8)].count("choose") == 3 + delay


def test_costs_reach_the_policy_as_unit_rewards_and_an_empty_cell_is_abandoned():
    rows = [[100, 100], [math.nan, math.nan], [300, 300]]
    calls = calls_to_the_policy(rows, reward=RewardSpec(100, 300, "minimize"))
    assert [call for call in calls if call != "choose"] == [1.0, "abandon", 0.0]


@pytest.mark.parametrize(
    ("name", "least", "most"),
    [
        ("uniform", 900, 1100),
        ("ucb1", 1850, 1990),
        ("thompson", 1950, 2000),
        ("best-fixed", 2000, 2000),
    ],
)
def test_baselines_favour_the_better_arm_as_their_theory_says(name, least, most):
    rows = np.random.default_rng(0).random((2000, 2)) < [0.3, 0.7]
    assert least <= run(name, rows).pulls[1] <= most


def test_ucb1_does_not_stick_to_an_arm_that_loses_its_rewards():
    assert run("ucb1", [[0.5, 0.9]] + [[math.nan, 0.9]] * 999).pulls[1] > 900


@pytest.mark.parametrize(
    "check", ["open_choices_survive_a_restore", "only_eligible_arms_are_played"]
)
def test_a_baseline_keeps_the_policy_contract(check):
    checks(Thompson)[check]()


def test_the_grid_has_about_twenty_distinct_settings():
    def size(count, **step):
        return len(grid(Box({f"p{n}": Parameter(0, 2, **step) for n in range(count)})))

    assert [size(count) for count in range(1, 6)] == [20, 16, 27, 16, 32]
    assert size(1, step=1) == 3
