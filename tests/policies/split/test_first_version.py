"""Snapshots that commit 445fde1 took: in an outage, under load, and of 30 arms filtered apart."""

from pathlib import Path

import pytest
from msgspec import msgpack

from stream_agent.policies import Arms, NoOptions
from stream_agent.policies.split import TrafficSplit
from tests.policies.split.world import World

FILE = Path(__file__).parents[1] / "snapshots/split-version-1.msgpack"
STORED = msgpack.decode(FILE.read_bytes())


def opened(name):
    world = World(STORED[name]["arms"])
    space = Arms(tuple(STORED[name]["arms"]))
    world.policy = TrafficSplit(space, NoOptions(), 0, STORED[name]["snapshot"])
    world.restore(space.names)
    return world


@pytest.mark.parametrize("name", STORED)
def test_each_arm_keeps_its_trials_and_its_forecast(name):
    world = opened(name)
    for arm, (pulls, current, down) in STORED[name]["arms"].items():
        assert (world.arm(arm).pulls, world.arm(arm).down) == (pulls, down)
        assert world.arm(arm).current == pytest.approx(current, abs=0.1 if down else 0.025)


def test_an_arm_that_was_down_is_avoided_and_taken_back():
    world = opened("outage")
    assert world.policy.split().weights["b"] > 0.5
    assert world.play(10, a=0.0, b=0.93, c=0.9)["a"] < 0.02
    world.play(15, a=0.98, b=0.93, c=0.9)
    assert world.policy.split().weights["a"] > 0.9


def test_load_stays_balanced():
    world = opened("load")
    for _ in range(40):
        shares = world.play(1, **dict.fromkeys("abc", lambda weight: 0.9 - 0.3 * weight))
        assert max(shares.values()) < 0.45
