"""What `tracker` does beyond the conformance suite: incidents, scales, delays and many arms."""

import doctest
import math

import numpy as np
import pytest

from stream_agent.offline.simulate.scenarios import arms, incidents
from stream_agent.policies import tracker
from stream_agent.policies.base import NoOptions
from stream_agent.policies.spaces import Arms
from stream_agent.policies.tracker import Tracker


def named(count):
    return Arms(tuple(map(str, range(count))))


def start(count, state=None):
    return Tracker(named(count), NoOptions(), 0, state)


def play(policy, rewards, delay=lambda: 0):
    """Play a row of `rewards` a step, abandoning nan. Returns the column played at each step."""
    due, played = {}, []
    for step, row in enumerate(rewards.tolist()):
        choice = policy.choose()
        played.append(int(choice.arm))
        due.setdefault(step + delay(), []).append((choice, row[played[-1]]))
        for choice, reward in due.pop(step, ()):
            if math.isnan(reward):
                policy.abandon(choice)
            else:
                policy.learn(choice, reward)
    return np.array(played)


def earned(rewards, played):
    return rewards[np.arange(len(played)), played].mean()


def successes(rates, trials=1, seed=0):
    return np.random.default_rng(seed).binomial(trials, rates) / trials


def steady(steps, *rates):
    return np.tile(rates, (steps, 1))


def drawn(scenario, steps, seed=0):
    world = scenario.build(seed, steps)
    names = world.space.names
    rewards = np.array([[world.pull(step, arm) for arm in names] for step in range(steps)])
    return rewards, [world.mean(arm) for arm in names]


def test_the_example_runs():
    failed, attempted = doctest.testmod(tracker.policy)
    assert attempted and not failed


@pytest.mark.parametrize(("trials", "patience"), [(1, 5), (100, 2)])
def test_leaves_a_gateway_in_its_first_outage_and_comes_back(trials, patience):
    rates = steady(4300, 0.98, 0.8, 0.7)
    rates[3000:3300, 0] = 0.0
    on_main = play(start(3), successes(rates, trials)) == 0
    assert on_main[2500:3000].mean() > 0.95
    assert not on_main[3000 : 3001 + patience].all()
    assert on_main[3000:3300].sum() < 20
    assert on_main[3600:].mean() > 0.95


def test_finds_that_an_arm_dead_from_the_start_has_come_to_life():
    rates = steady(4000, 0.98, 0.7)
    rates[:2000, 0] = 0.0
    on_revived = play(start(2), successes(rates)) == 0
    assert on_revived[:2000].mean() < 0.02
    assert on_revived[3200:].mean() > 0.95


def lead_over_best_arm(name, delay=lambda: 0):
    """Over three runs, against what the arm with the best long-run mean earned in them."""
    leads = []
    for seed in range(3):
        rewards, means = drawn(incidents.SCENARIOS[name], 10_000, seed)
        best = rewards[:, np.argmax(means)].mean()
        leads.append(earned(rewards, play(start(5), rewards, delay)) - best)
    return np.mean(leads)


@pytest.mark.parametrize(("name", "lead"), [("outages", 0.02), ("drift", 0.02), ("weekly", 0.005)])
@pytest.mark.slow
def test_earns_more_than_the_best_arm(name, lead):
    assert lead_over_best_arm(name) > lead


def test_stays_with_the_best_arm_through_a_common_cycle():
    cycle = 0.35 * np.sin(np.arange(6000) / 50)[:, None]
    played = play(start(3), successes(steady(6000, 0.45, 0.55, 0.47) + cycle, trials=200))
    assert (played[1000:] == 1).mean() > 0.9


def test_settles_on_the_best_of_independent_arms():
    played = play(start(3), successes(steady(10_000, 0.45, 0.55, 0.45)))
    assert (played[5000:] == 1).mean() > 0.9


@pytest.mark.slow
def test_rides_out_outages_when_rewards_come_late_and_out_of_order():
    rng = np.random.default_rng(0)
    assert lead_over_best_arm("outages", lambda: int(rng.exponential(20))) > 0.01


@pytest.mark.parametrize("offset", [0.0, 0.999])
def test_rewards_in_a_millionth_of_the_range_give_the_same_choices(offset):
    rewards, _ = drawn(incidents.SCENARIOS["weekly"], 300)
    assert (play(start(5), rewards) == play(start(5), offset + rewards * 1e-6)).all()


def latencies(steps, *milliseconds):
    noise = np.random.default_rng(0).lognormal(0, 0.2, (steps, len(milliseconds)))
    return 1 - noise * milliseconds / 10_000


def test_one_timeout_does_not_cost_the_fastest_arm_its_traffic():
    rewards = latencies(1500, 100, 150, 200)
    rewards[1000, 0] = 0.0
    played = play(start(3), rewards)
    assert played[1000] == 0
    assert (played[1000:] == 0).mean() > 0.9


def test_regular_timeouts_count_against_an_arm_that_is_usually_fastest():
    rewards = latencies(4000, 100, 150)
    rewards[np.random.default_rng(1).random(4000) < 0.02, 0] = 0.0
    policy = start(2)
    assert (play(policy, rewards)[2000:] == 1).mean() > 0.9
    report = policy.report().arms
    assert report["0"].mean < report["1"].mean


def test_an_arm_whose_rewards_never_come_gets_little_traffic():
    rewards = successes(steady(3000, 0.5, 0.5, 0.5))
    rewards[:, 0] = math.nan
    assert 3 < (play(start(3), rewards) == 0).sum() < 30


def test_a_burst_of_requests_sends_few_to_a_worse_arm():
    policy = start(3)
    play(policy, successes(steady(1000, 0.9, 0.5, 0.5)))
    assert [policy.choose().arm for _ in range(2000)].count("0") > 1900


def test_the_reason_is_exploit_only_for_the_best_forecast():
    rewards, _ = drawn(incidents.SCENARIOS["drift"], 1000)
    policy, reasons = start(5), []
    assert policy.choose().reason == "explore"
    play(policy, rewards[:50])
    for row in rewards[50:]:
        choice = policy.choose()
        assert (choice.reason == "exploit") == (choice.arm == policy.best())
        reasons.append(choice.reason)
        policy.learn(choice, row[int(choice.arm)])
    assert set(reasons) == {"exploit", "explore"}
    assert policy.choose({str((int(policy.best()) + 1) % 5)}).reason == "exploit"


def test_best_follows_rewards_that_come_after_the_last_choice():
    policy = start(3)
    for choice in [policy.choose() for _ in range(30)]:
        policy.learn(choice, 0.9 if choice.arm == "2" else 0.1)
    assert policy.best() == "2"


def test_riding_streaks_does_not_flatter_the_long_run_means():
    rewards, means = drawn(arms.SCENARIOS["sticky-100"], 15_000)
    policy = start(5)
    assert earned(rewards, play(policy, rewards)) > 0.85
    report = policy.report()
    estimates = report.arms.values()
    assert np.mean([each.mean for each in estimates]) == pytest.approx(np.mean(means), abs=0.12)
    covered = [each.low < mean < each.high for each, mean in zip(estimates, means, strict=True)]
    assert sum(covered) >= 4
    assert report.winner is None


def test_the_interval_of_a_steady_arm_is_narrow_but_allows_for_unseen_failures():
    policy = start(1)
    play(policy, np.ones((300, 1)))
    estimate = policy.report().arms["0"]
    assert (estimate.low, estimate.mean, estimate.high) == pytest.approx((0.99, 1, 1))


def test_five_arms_take_a_few_kilobytes():
    policy = start(5)
    play(policy, successes(steady(2000, 0.5, 0.5, 0.5, 0.5, 0.5)))
    assert len(policy.snapshot()) < 12_000


@pytest.mark.slow
def test_a_thousand_arms_are_each_tried_and_restored():
    rewards = steady(1040, *np.linspace(0.1, 0.9, 1000))
    policy = start(1000)
    assert len(set(play(policy, rewards[:1000]))) == 1000
    state = policy.snapshot()
    assert len(state) < 250_000
    assert policy.best() == "999"
    assert (play(start(1000, state), rewards[1000:]) == play(policy, rewards[1000:])).all()


@pytest.mark.parametrize(("before", "after"), [(3, 70), (70, 3)])
def test_arms_keep_their_means_when_many_are_added_or_removed(before, after):
    rates = steady(400, 0.2, 0.9, 0.4, *[0.3] * 67)
    policy = start(before)
    play(policy, successes(rates, trials=100))
    restored = start(after, policy.snapshot())
    assert restored.report().arms["1"].mean == policy.report().arms["1"].mean
    assert (play(restored, successes(rates, trials=100, seed=1))[200:] == 1).mean() > 0.9


def test_removing_the_arm_in_play_moves_to_the_next_best_at_once():
    policy = start(3)
    play(policy, successes(steady(500, 0.2, 0.6, 0.9), trials=100))
    assert policy.best() == "2"
    assert start(2, policy.snapshot()).best() == "1"
