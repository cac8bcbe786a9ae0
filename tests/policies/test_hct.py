import math
from itertools import groupby

import pytest

from stream_agent.policies.papers.hct import Hct, optimism, pulls_needed
from stream_agent.policies.registry import build_policy
from stream_agent.policies.rng import Rng
from stream_agent.policies.spaces import Box, Parameter

ROOT_HALF = math.sqrt(0.5)


def hct(names="x", seed=0, **options):
    return build_policy(Hct, Box({name: Parameter(0, 1) for name in names}), options, seed)


def play(policy, steps, reward):
    choices = []
    for _ in range(steps):
        choices.append(policy.choose())
        policy.learn(choices[-1], reward(**choices[-1].arm))
    return choices


def peak(x):
    return 1 - abs(x - 0.3)


def runs(choices):
    return [len(list(run)) for _, run in groupby(choices, key=lambda choice: choice.arm)]


@pytest.mark.parametrize(
    ("rho", "golden"),
    [
        (0.5, [[26], [43, 169], [59, 235, 940], [76, 302, 1206, 4822]]),
        (ROOT_HALF, [[10], [16, 31], [22, 43, 85], [27, 54, 107, 213]]),
    ],
)
def test_pulls_needed_have_the_golden_values(rho, golden):
    found = [[pulls_needed(h, depth, rho) for h in range(1, depth + 1)] for depth in range(1, 5)]
    assert found == golden


@pytest.mark.parametrize(
    ("rho", "golden"),
    [
        (0.5, [4.828427, 2.164214, 1.019607, 0.494178]),
        (ROOT_HALF, [4.828427, 3.207107, 2.164214, 1.478553]),
    ],
)
def test_optimism_has_the_golden_values(rho, golden):
    assert [optimism(h, rho, 1, 1) for h in range(4)] == pytest.approx(golden, abs=1e-6)


def test_leaves_are_played_in_unbroken_runs_and_only_while_they_are_short():
    choices = play(hct(), 26 * 2 + 169 * 4 + 17, lambda x: 0.5)
    # A tie splits the left leaf; the right one is topped up from 26 to 43, then split in its turn.
    assert runs(choices) == [26, 26, 169, 169, 17, 169, 169]


def test_each_setting_lies_in_its_cell_and_axes_take_turns():
    policy = hct("xy")
    play(policy, 5000, lambda x, y: peak(x) * y)
    report = policy.report()
    assert report.depth >= 4
    for leaf in report.leaves:
        assert all(low <= leaf.arm[name] <= high for name, (low, high) in leaf.cell.items())
        widths = [high - low for low, high in leaf.cell.values()]
        assert widths == [0.5 ** ((leaf.depth + 1) // 2), 0.5 ** (leaf.depth // 2)]


@pytest.mark.slow
def test_depth_and_nodes_grow_as_log_n_on_a_benign_function():
    policy, luck, played, sizes = hct(tau=0.25, nu=0.5), Rng(1), 0, []
    for steps in (10**3, 10**4, 10**5, 10**6):
        for _ in range(steps - played):
            choice = policy.choose()
            policy.learn(choice, float(luck.uniform() < peak(**choice.arm)))
        played = steps
        sizes.append(policy.report().nodes)
        assert math.log(steps, 4) - 4 <= policy.report().depth <= math.log(steps, 4)
        assert sizes[-1] <= 2 * math.log2(steps)
    assert sizes == sorted(set(sizes))
    assert policy.best()["x"] == pytest.approx(0.3, abs=0.02)


def test_long_runs_see_past_the_carry_over_of_earlier_settings():
    policy, state = hct(), 1.0

    def sluggish(x):
        nonlocal state
        state += 0.05 * (x - state)
        return peak(state)

    play(policy, 50_000, sluggish)
    assert policy.best()["x"] == pytest.approx(0.3, abs=0.06)
    for leaf in policy.report().leaves:
        assert leaf.low <= peak(**leaf.arm) <= leaf.high


def test_at_the_node_cap_it_plays_the_best_leaf():
    policy = hct(max_nodes=8)
    last = play(policy, 3000, peak)[-1]
    report = policy.report()
    assert report.nodes == 7
    assert last.reason == "exploit"
    assert last.arm == policy.best() == max(report.leaves, key=lambda leaf: leaf.mean).arm


def test_a_narrow_tree_stops_before_its_tickets_outgrow_an_integer():
    policy = hct(rho=0.99, tau=0, nu=0, max_nodes=4095)
    last = play(policy, 20_000, lambda x: 0.5)[-1]
    assert (policy.report().depth, last.reason) == (48, "exploit")


def test_a_phase_waits_for_its_rewards_and_repeats_the_lost_pulls():
    policy = hct()
    choices = [policy.choose() for _ in range(52 + 16)]
    assert {choice.reason for choice in choices[52:]} == {"waiting"}
    for choice in choices[:26] + choices[29:52]:
        policy.learn(choice, 0.5)
    for choice in choices[26:29]:
        policy.abandon(choice)
    assert [choice.arm for choice in play(policy, 3, peak)] == [choices[26].arm] * 3
    assert policy.report().nodes == 3
    policy.choose()
    assert policy.report().nodes == 5


def test_describe_gives_phase_lengths_that_are_out_of_reach():
    assert "(depth 2) takes at least 381 steps" in hct().describe()[1]
    assert f"lasts {2 * pulls_needed(30, 30, 0.5):,}" in hct("vwxyz", rho=0.5).describe()[3]


@pytest.mark.parametrize("options", [{"rho": 1}, {"tau": -1}, {"nu": math.inf}, {"max_nodes": 2}])
def test_bad_options_are_named(options):
    with pytest.raises(ValueError, match=next(iter(options))):
        hct(**options)
