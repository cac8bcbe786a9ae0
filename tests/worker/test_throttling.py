"""How the process answers Kafka's throttles, on a clock that the test moves."""

import asyncio
from types import SimpleNamespace

import pytest

from stream_agent.kafka import quota


@pytest.fixture
def clock(monkeypatch):
    async def sleep(seconds):
        clock.now += seconds

    clock = SimpleNamespace(now=0.0, monotonic=lambda: clock.now)
    monkeypatch.setattr(quota, "time", clock)
    monkeypatch.setattr(quota, "asyncio", SimpleNamespace(sleep=sleep))
    return clock


def test_fetches_shrink_after_a_throttle_and_grow_back(clock):
    throttling, sizes = quota.Throttling(), []
    assert throttling.allowance(2**23) == 2**23

    throttling.note(5, carries_records=True)
    for clock.now in 0, 5, 9, 60:
        sizes.append(throttling.allowance(2**23))

    assert sizes == [2**15, 2**15, 2**17, 2**23]


def test_throttles_that_overlap_count_once(clock):
    throttling = quota.Throttling()
    for clock.now, seconds in (0, 4), (1, 1), (2, 4), (10, 1):
        throttling.note(seconds, carries_records=True)

    assert throttling.seconds == 7


@pytest.mark.parametrize("allowed", [5, 100])
def test_requests_slow_down_until_most_are_within_their_quota(clock, allowed):
    """The broker allows so many a second, on average over 10 s."""
    throttling, times, throttled = quota.Throttling(), [], []

    async def ask():
        while clock.now < 120:
            await throttling.wait_for_turn()
            clock.now += 0.001
            times.append(clock.now)
            throttled.append(len(times) > 10 * allowed and times[-10 * allowed] > clock.now - 10)
            throttling.note(float(throttled[-1]), carries_records=False)

    asyncio.run(ask())

    assert sum(throttled) < len(times) / 2
    assert len(times) > 120 * allowed / 2
