"""One-arm policies under uneven traffic, timeouts and calendars, and the checks that hold them."""

from collections import Counter

import numpy as np
import pytest
from msgspec.structs import replace

from stream_agent.policies.base import NoOptions
from stream_agent.policies.conformance.live import live_checks
from stream_agent.policies.conformance.rig import ConformanceError, Subject
from stream_agent.policies.hct_auto import HctAuto
from stream_agent.policies.papers.hct import Hct
from stream_agent.policies.papers.remix_ucb import RemixUcb
from stream_agent.policies.remix_auto import RemixAuto
from stream_agent.policies.spaces import Arms, Box
from stream_agent.policies.tracker import Tracker


def start(kind, names="ab", seed=0, state=None):
    return kind(Arms(tuple(names)), NoOptions(), seed, state)


@pytest.mark.parametrize(
    ("kind", "check"),
    [(k, check) for k in (RemixAuto, Tracker, HctAuto, Hct) for check in live_checks(k, True)],
)
def test_built_in_policies_pass(kind, check):
    check(Subject(kind, {}))


class CountsSteps(RemixAuto):
    def learn_many(self, choice, mean, count):
        super().learn_many(choice, mean, 1)


class BelievesAnyReward(RemixAuto):
    def _begin_slot(self, *arguments, **named):
        self._slots.tamed = lambda: self._slots
        super()._begin_slot(*arguments, **named)


class DropsImposed(Hct):
    def impose(self, arm):
        return replace(super().impose(arm), ticket=-1)


class Leaps(HctAuto):
    def __init__(self, space, *arguments):
        super().__init__(Box({"x": replace(space.parameters["x"], max_change=None)}), *arguments)


class StartsAgain(HctAuto):
    def __init__(self, space, options, seed, state):
        super().__init__(space, options, seed, None)


class IgnoresTheOtherSide(HctAuto):
    def learn_pair(self, choice, probe, best):
        super().learn_pair(choice, probe, replace(best, mean=0.45))


@pytest.mark.parametrize(
    ("kind", "name"),
    [
        (CountsSteps, "_busy_steps_count_for_more"),
        (BelievesAnyReward, "_one_wild_reward_revives_no_poor_arm"),
        (RemixUcb, "_order_of_arms_changes_nothing"),
        (DropsImposed, "_imposed_settings_are_counted"),
        (Leaps, "_search_keeps_near_its_best"),
        (StartsAgain, "_new_ranges_keep_the_best"),
        (IgnoresTheOtherSide, "_pairs_cancel_common_shocks"),
    ],
)
def test_each_check_catches_its_fault(kind, name):
    [check] = [check for check in live_checks(kind, True) if check.__name__ == name]
    with pytest.raises(ConformanceError):
        check(Subject(kind, {}))


@pytest.mark.parametrize("spell", [1, 12])
def test_the_mean_and_the_winner_are_per_reward_and_not_per_step(spell):
    policy, rng = start(RemixAuto), np.random.default_rng(0)
    for step in range(3000):
        choice, count = policy.choose(), 100 if step // spell % 2 else 1
        chance = 0.8 if choice.arm == "b" else 0.9 if count > 1 else 0.5
        policy.learn_many(choice, rng.binomial(count, chance) / count, count)
    report = policy.report()
    assert report.winner == "a"
    assert report.arms["a"].mean == pytest.approx(0.896, abs=0.005)
    assert report.arms["a"].low < 0.896 < report.arms["a"].high


@pytest.mark.parametrize("kind", [RemixAuto, Tracker])
def test_no_arm_is_favoured_by_its_place_or_name(kind):
    def best_of_equals(seed):
        policy = start(kind, "abc", seed)
        for _ in range(10):
            policy.learn(policy.choose(), 1.0)
        return policy.best()

    assert min(Counter(map(best_of_equals, range(150)))[arm] for arm in "abc") > 30


def latencies(policy, steps, times_out):
    rng, played = np.random.default_rng(0), []
    for step in range(steps):
        choice = policy.choose()
        took = {"a": 100, "b": 130}[choice.arm] * rng.uniform(0.8, 1.2)
        policy.learn(choice, 0.0 if times_out(step, choice.arm) else 1 - took / 30_000)
        played.append(choice.arm)
    return played


@pytest.mark.parametrize("steps", [{0}, {1}, {30}, {100, 400}])
def test_a_timeout_or_two_change_no_share_but_count_in_the_mean(steps):
    policy = start(RemixAuto)
    assert latencies(policy, 1500, lambda step, _: step in steps)[500:].count("b") < 50
    assert min(arm.mean for arm in policy.report().arms.values()) < 1 - 115 / 30_000


def test_an_arm_that_keeps_timing_out_loses():
    policy = start(RemixAuto)
    latencies(policy, 3000, lambda step, arm: arm == "a" and step % 20 == 0)
    assert policy.best() == "b"


def week(seed, days, period=7):
    """Arm 0 is ahead by 0.03 on five days in seven, and the common swing is eight times that."""
    rng, day = np.random.default_rng(seed), np.arange(days) + seed
    is_weekend = day % period >= period * 5 / 7
    common = 0.55 - 0.25 * is_weekend + 0.1 * np.sin(day / 58) + rng.normal(0, 0.01, days)
    own = 0.03 * np.column_stack([~is_weekend, is_weekend]) + rng.normal(0, 0.01, (days, 2))
    return common[:, None] + own


def earned(policy, rewards):
    total = 0.0
    for row in rewards.tolist():
        choice = policy.choose()
        total += row["ab".index(choice.arm)]
        policy.learn(choice, row["ab".index(choice.arm)])
    return total


@pytest.mark.parametrize(("period", "days"), [(7, 365), (24, 1500)])
@pytest.mark.parametrize("seed", range(10, 13))
def test_tracker_learns_a_calendar_and_beats_the_best_fixed_arm(period, days, seed):
    rewards, policy = week(seed, days, period), start(Tracker, seed=seed)
    assert earned(policy, rewards) > rewards.sum(axis=0).max()
    for name, truth in zip("ab", rewards.mean(axis=0), strict=True):
        assert policy.report().arms[name].low < truth < policy.report().arms[name].high


def test_a_calendar_survives_a_restore():
    rewards, policy = week(0, 400), start(Tracker)
    earned(policy, rewards[:200])
    restored = start(Tracker, "ba", state=policy.snapshot())
    assert earned(restored, rewards[200:]) == earned(policy, rewards[200:])
