"""No sequence of valid trials breaks `split`, and no unit or declared range changes it."""

import math
import random

import numpy as np
import pytest

from stream_agent.policies import Arms, NoOptions, Trials
from stream_agent.policies.split import TrafficSplit


def build(names, state=None, **space):
    return TrafficSplit(Arms(tuple(names), **space), NoOptions(), 0, state)


def wild_trials(rng, arm, values):
    value, other = rng.choice(values), rng.choice(values)
    age = rng.choice([0.0, 0.0, 0.0, 0.0, 2.0, 40.5, 1e6, None])
    if age is not None and rng.random() < 0.02:
        return Trials(arm, 0, value - other, value * value - other * other, None, age)
    count = rng.choice([1, 1, 2, 30, 10**4, 10**12])
    some = rng.choice([0, count, rng.randint(0, count)])
    total = some * value + (count - some) * other
    squares = some * value * value + (count - some) * other * other
    eligible = (arm,) if rng.random() < 0.05 else None
    return Trials(arm, count, total, squares, rng.choice([None, 1e-6, 0.5, 1.0]), age, eligible)


@pytest.mark.parametrize("seed", range(60))
def test_wild_trials_give_sound_weights_and_a_restored_policy_agrees(seed):
    rng, names = random.Random(seed), "abcd"[: 1 + seed % 4]
    bounded = seed % 3 > 0
    zero = rng.choice([0.0, 1.0, 0.5, -3.0]) if bounded else 0.0
    values = (
        [0.0, 1.0, 1e-9, 0.5, 0.500001, 1 - 1e-12] if bounded else [0.0, -7.0, 1e-12, 3e15, 2.0]
    )
    values = rng.sample(values, rng.randint(1, 4))
    space = {"zero": zero, "bounded": bounded, "step_seconds": rng.choice([None, 1.0, 3600.0])}
    policy = build(names, **space)
    for _ in range(150):
        policy.observe([wild_trials(rng, arm, values) for arm in names if rng.random() < 0.6])
        policy.jumped(names[0], 20, 20 * values[0])
        policy.advance(rng.choice([1.0, 1.0, 1.0, 0.0, 0.01, 1e5]))
        split = policy.split()
        assert min(split.weights.values()) > 0
        assert sum(split.weights.values()) == pytest.approx(1)
        assert all(math.isfinite(each) for each in split.expected.values())
        for each in (*split.standings.values(), split.newcomer):
            assert math.isfinite(each.score)
            assert 0 <= each.doubt < math.inf
        if rng.random() < 0.2:
            restored = build(names, policy.snapshot(), **space)
            assert (restored.split(), restored.snapshot()) == (split, policy.snapshot())


def weights_of_amounts(start, factor, **space):
    """Purchases of about 40, as the policy sees them: start + factor × the amount."""
    rng, policy = np.random.default_rng(5), build("ab", zero=start, **space)
    for _ in range(40):
        for arm, chance in ("a", 0.03), ("b", 0.06):
            rewards = start + factor * rng.exponential(40, 200) * (rng.random(200) < chance)
            policy.observe([Trials(arm, 200, rewards.sum(), rewards.dot(rewards))])
        policy.advance(1.0)
    return policy.split().weights


@pytest.mark.parametrize(
    ("start", "factor", "bounded"), [(0.0, 1e-6, True), (0.5, 1e-4, True), (0.0, 1e3, False)]
)
def test_the_declared_range_changes_no_weight(start, factor, bounded):
    usual = weights_of_amounts(0.0, 1e-3)
    assert usual["b"] > 0.8
    assert weights_of_amounts(start, factor, bounded=bounded) == pytest.approx(usual, rel=1e-3)


@pytest.mark.parametrize(("zero", "good"), [(0.0, 0.9), (0.5, 0.95), (0.0, 1e-5)])
def test_an_arm_that_always_fails_is_down_in_any_range(zero, good):
    policy = build("ab", zero=zero)
    for _ in range(30):
        a, b = (Trials(arm, 50, 50 * r, 50 * r * r) for arm, r in (("a", good), ("b", zero)))
        policy.observe([a, b])
        policy.advance(1.0)
    assert [each.down for each in policy.report().arms.values()] == [False, True]
