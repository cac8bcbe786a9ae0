"""The worker's clock, on a wall clock that jumps."""

from types import SimpleNamespace

import pytest

from stream_agent import clock
from stream_agent.worker.watermark import Watermark

HALF_AN_HOUR = 1_800_000


@pytest.fixture
def world(monkeypatch):
    """Milliseconds that have passed, and by how many the wall clock is off."""
    world = SimpleNamespace(passed=10**9, off=0)
    monkeypatch.setattr(clock, "_monotonic", lambda: world.passed)
    monkeypatch.setattr(clock, "wall_clock", lambda: world.passed + world.off)
    return world


def test_a_jump_ahead_is_believed_only_once_it_has_lasted_a_minute(world):
    steady = clock.SteadyClock()
    for off, wait, believed in [
        (HALF_AN_HOUR, 0, 0),
        (HALF_AN_HOUR, 59_000, 0),
        (0, 1000, 0),
        (HALF_AN_HOUR, 1000, 0),
        (HALF_AN_HOUR, 59_000, 0),
        (HALF_AN_HOUR, 1000, HALF_AN_HOUR),
    ]:
        world.off, world.passed = off, world.passed + wait
        assert steady.now() == world.passed + believed
    assert (steady.jumps, steady.setbacks) == (2, 0)


def test_small_corrections_are_followed_and_are_no_jumps(world):
    steady = clock.SteadyClock()
    for step in [1500] * 10 + [-1500] * 20:
        world.off += step
        assert steady.now() == world.passed + world.off
    assert steady.jumps == 0


def test_a_jump_back_is_taken_at_once_and_voids_the_watermark(world):
    steady = clock.SteadyClock()
    watermark = Watermark(None, steady)
    watermark._time = steady.now()
    assert watermark.time == world.passed

    world.off = -HALF_AN_HOUR

    assert steady.now() == world.passed - HALF_AN_HOUR
    assert watermark.time == 0
