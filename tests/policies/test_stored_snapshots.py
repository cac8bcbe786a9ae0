"""Snapshots that commit 863608e took after 1,000 steps, each with 20 choices still open."""

from pathlib import Path

import pytest
from msgspec import convert, msgpack

from stream_agent.policies.base import Choice
from stream_agent.policies.registry import build_policy, policy_class
from stream_agent.policies.spaces import Arms, Box, Parameter

STORED = msgpack.decode((Path(__file__).parent / "snapshots/version-1.msgpack").read_bytes())


def reward(arm):
    if isinstance(arm, str):
        return {"a": 0.3, "b": 0.7, "c": 0.5}[arm]
    return 0.8 - (arm["x"] - 7) ** 2 / 100


def estimates(policy):
    report = policy.report()
    found = report.leaves if hasattr(report, "leaves") else report.arms.values()
    return [(each.pulls, each.mean) for each in found]


@pytest.mark.parametrize("name", STORED)
def test_all_that_was_learned_opens_and_goes_on(name):
    stored, kind = STORED[name], policy_class(name)
    space = Arms(("a", "b", "c")) if kind.space_type is Arms else Box({"x": Parameter(0, 10)})
    policy = build_policy(kind, space, {}, 5, stored["snapshot"])
    assert policy.best() == stored["best"]
    assert estimates(policy) == [pytest.approx(tuple(each)) for each in stored["estimates"]]

    policy = build_policy(kind, space, {}, 5, policy.snapshot())
    for choice in convert(stored["open"], list[Choice]):
        policy.learn_many(choice, reward(choice.arm), 50)
    assert sum(pulls for pulls, _ in estimates(policy)) == 1000

    # A policy that had lost its evidence would have to try the poor arms all over again.
    regret = 0
    for _ in range(300):
        choice = policy.choose()
        policy.learn_many(choice, reward(choice.arm), 50)
        regret += reward(stored["best"]) - reward(choice.arm)
    assert regret < 3
