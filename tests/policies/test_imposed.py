"""After a crash a policy is told of choices that were published, whatever it would now choose."""

import pytest

from stream_agent.policies.hct_auto import HctAuto
from stream_agent.policies.papers.hct import Hct
from stream_agent.policies.papers.remix_ucb import RemixUcb
from stream_agent.policies.registry import build_policy
from stream_agent.policies.remix_auto import RemixAuto
from stream_agent.policies.spaces import Arms, Box, Parameter
from stream_agent.policies.tracker import Tracker

BOX = Box({"x": Parameter(min=0, max=1), "y": Parameter(min=1, max=99, scale="log", step=1)})


@pytest.mark.parametrize("kind", [Hct, HctAuto])
@pytest.mark.parametrize("setting", [{"x": 0.9, "y": 3}, {"x": 0, "y": 99}, {"x": 7, "y": 0}])
def test_an_imposed_setting_counts_in_a_leaf_near_it(kind, setting):
    policy = build_policy(kind, BOX, {}, 0)
    choices = [policy.impose(setting) for _ in range(4)]
    assert {choice.arm == setting for choice in choices} == {True}
    policy = build_policy(kind, BOX, {}, 0, policy.snapshot())
    policy.abandon(choices.pop())
    for choice in choices:
        policy.learn(choice, 0.25)
    [leaf] = [leaf for leaf in policy.report().leaves if leaf.pulls]
    assert (leaf.pulls, leaf.mean) == (3, 0.25)
    assert (leaf.cell["x"][0] + leaf.cell["x"][1] > 1) == (setting["x"] > 0.5)


@pytest.mark.parametrize("kind", [RemixAuto, Tracker, RemixUcb])
def test_a_choice_from_one_arm_counts_a_pull_of_it(kind):
    policy = build_policy(kind, Arms(("a", "b", "c")), {}, 0)
    for arm in "abcccb" * 200:
        choice = policy.choose({arm})
        assert choice.arm == arm
        policy.learn(choice, 0.9 if arm == "a" else 0.1)
    pulls = {name: arm.pulls for name, arm in policy.report().arms.items()}
    assert pulls == {"a": 200, "b": 400, "c": 600}
