"""remix-auto as its users meet it. The conformance suite holds what every policy must do."""

from collections import Counter
from functools import partial
from itertools import pairwise
from statistics import fmean

import numpy as np
import pytest

from stream_agent.offline.simulate.scenarios.arms import (
    DrawnArms,
    cycling,
    independent,
    sticky,
    swinging,
)
from stream_agent.policies.registry import build_policy
from stream_agent.policies.remix_auto import RemixAuto
from stream_agent.policies.spaces import Arms


def remix(names, seed=0, state=None):
    return build_policy(RemixAuto, Arms(tuple(names)), {}, seed, state)


def play(policy, reward, steps, eligible=lambda step: None):
    """`reward` takes the step and the arm, and returns None for a lost reward."""
    choices = []
    for step in range(steps):
        choice = policy.choose(eligible(step))
        value = reward(step, choice.arm)
        if value is None:
            policy.abandon(choice)
        else:
            policy.learn(choice, value)
        choices.append(choice)
    return choices


def coins(seed=0, **means):
    rng = np.random.default_rng(seed)
    return lambda step, arm: float(rng.random() < means[arm])


def share(choices, arm):
    return fmean(choice.arm == arm for choice in choices)


def runs(process, means, steps, seeds):
    for seed in range(seeds):
        world = DrawnArms([(mean, process) for mean in means], seed, steps)
        policy = remix(world.space.names, seed)
        yield world, policy, play(policy, world.pull, steps)


@pytest.mark.parametrize("arms", [1, 2, 5, 100, 1000])
def test_first_round_tries_every_arm_once(arms):
    policy = remix(map(str, range(arms)))
    choices = [policy.choose() for _ in range(arms)]
    assert len({choice.arm for choice in choices}) == arms
    assert {choice.probability for choice in choices} == {1 / arms}


def test_easy_problem_is_solved_within_a_hundred_steps():
    late = [play(remix("abc", s), coins(s, a=0.2, b=0.5, c=0.8), 100)[50:] for s in range(40)]
    assert fmean(share(choices, "c") for choices in late) > 0.8


@pytest.mark.parametrize(("low", "width"), [(0.97, 0.02), (0.0, 1e-6), (1 - 1e-6, 1e-6)])
def test_rewards_in_a_sliver_of_the_range_give_the_same_choices(low, width):
    noise = np.random.default_rng(0).uniform(0, 0.8, 1500).tolist()

    def reward(step, arm):
        return noise[step] + 0.1 * "abc".index(arm)

    wide = play(remix("abc"), reward, 1500)
    narrow = play(remix("abc"), lambda step, arm: low + width * reward(step, arm), 1500)
    assert [choice.arm for choice in narrow] == [choice.arm for choice in wide]
    assert share(narrow, "c") > 0.7


def test_rare_conversions_are_learned():
    found = [share(c, w.best_arm) for w, _, c in runs(independent, (0.02, 0.005), 5000, 10)]
    assert fmean(found) > 0.8


def test_one_best_arm_among_a_thousand_is_found():
    policy = remix(map(str, range(1000)))
    choices = play(policy, lambda step, arm: 0.9 if arm == "617" else int(arm) / 2000, 15_000)
    assert policy.best() == "617"
    assert share(choices[-3000:], "617") > 0.7


def test_probes_are_evenly_spaced_and_named():
    policy = remix("ab")
    play(policy, coins(a=0.6, b=0.5), 300)
    choices = [policy.choose() for _ in range(5000)]
    probes = [step for step, choice in enumerate(choices) if choice.arm != policy.best()]
    gaps = {later - earlier for earlier, later in pairwise(probes)}
    assert len(gaps) <= 3
    assert max(gaps) <= 3 * min(gaps)
    reasons = {(choice.arm == policy.best(), choice.reason) for choice in choices}
    assert reasons == {(True, "waiting"), (False, "explore")}


@pytest.mark.parametrize("eligible", [None, {"a", "b"}, {"b", "c", "d"}, {"d"}])
def test_probabilities_are_the_frequencies(eligible):
    policy = remix("abcd")
    play(policy, coins(a=0.6, b=0.55, c=0.5, d=0.45), 200)
    choices = [policy.choose(eligible) for _ in range(5000)]
    stated = {choice.arm: choice.probability for choice in choices}
    assert stated.keys() == (eligible or set("abcd"))
    assert {arm: share(choices, arm) for arm in stated} == pytest.approx(stated, abs=0.002)


def test_inverse_probabilities_are_unbiased_when_each_request_has_its_own_arms():
    rng = np.random.default_rng(0)
    offers = [set(rng.choice(list("abcdefgh"), 3, replace=False).tolist()) for _ in range(6000)]
    choices = play(remix("abcdefgh"), lambda step, arm: rng.random(), 6000, offers.__getitem__)
    assert all(choice.arm in offer for choice, offer in zip(choices, offers, strict=True))
    assert fmean(1 / choice.probability for choice in choices) == pytest.approx(3, rel=0.1)


def test_second_best_takes_over_while_the_leader_is_not_eligible():
    policy, reward = remix("abcd"), coins(a=0.9, b=0.3, c=0.5, d=0.2)
    play(policy, reward, 3000)
    paused = play(policy, reward, 6000, lambda step: {"b", "c", "d"})
    assert share(paused, "c") > 0.9
    assert (paused[-1].arm, paused[-1].reason, policy.best()) == ("c", "waiting", "a")


@pytest.mark.parametrize(("mean", "least", "most"), [(0.99, 0.8, 1.0), (0.01, 0.005, 0.1)])
def test_added_arm_is_judged_within_a_few_hundred_steps(mean, least, most):
    policy, reward = remix("ab"), coins(a=0.5, b=0.5, n=mean)
    play(policy, reward, 10_000)
    policy = remix("anb", state=policy.snapshot())
    assert least <= share(play(policy, reward, 300), "n") <= most


def test_added_arm_is_tried_at_once_where_streaks_are_long():
    [(world, policy, _)] = runs(sticky(1000), (0.5, 0.5), 20_000, 1)
    policy = remix([*world.space.names, "new"], state=policy.snapshot())
    choices = play(policy, lambda step, arm: float(arm == "new"), 100)
    assert share(choices, "new") > 0.5


def test_arm_added_in_good_times_gets_no_credit_for_them():
    policy = remix("ab")
    play(policy, coins(a=0.4, b=0.2), 5000)
    policy = remix("abn", state=policy.snapshot())
    play(policy, coins(a=0.9, b=0.7, n=0.7), 5000)
    assert policy.best() == "a"


def test_replacing_every_arm_again_and_again_keeps_the_state_small():
    policy = remix("ab")
    for turn in range(100):
        policy = remix([f"a{turn}", f"b{turn}"], state=policy.snapshot())
        play(policy, lambda step, arm: float(arm[0] == "b"), 20)
        assert policy.best() == f"b{turn}"
    assert len(policy.snapshot()) < 2000


def test_arm_whose_rewards_are_all_lost_stops_taking_traffic():
    reward = coins(a=0.7, b=0.5)
    policy = remix("abc")
    choices = play(policy, lambda step, arm: None if arm == "c" else reward(step, arm), 5000)
    assert share(choices[-2000:], "c") < 0.05
    assert policy.report().arms["c"].mean is None


def test_backlog_of_rewards_moves_the_waiting_arm_without_another_choice():
    policy = remix("abc")
    for choice in reversed([policy.choose() for _ in range(5000)]):
        policy.learn(choice, 0.6 if choice.arm == "c" else 0.5)
    assert policy.best() == policy.report().winner == "c"


@pytest.mark.parametrize("seed", range(4))
def test_leader_that_falls_for_good_is_replaced(seed):
    policy = remix("ab", seed)
    play(policy, coins(seed, a=0.8, b=0.3), 3000)
    play(policy, coins(seed, a=0.3, b=0.8), 6000)
    assert policy.best() == "b"


def test_common_cycle_does_not_mislead():
    played = runs(cycling(0.35, 4000), (0.6, 0.5, 0.45), 10_000, 8)
    assert min(share(choices[5000:], world.best_arm) for world, _, choices in played) > 0.8


def test_streaks_make_probes_sparse_even_between_equal_arms():
    def probes(process):
        played = runs(process, (0.5, 0.5), 10_000, 6)
        return fmean(c.reason == "explore" for _, _, choices in played for c in choices[5000:])

    assert probes(sticky(100)) < probes(independent) / 3


@pytest.mark.parametrize("process", [independent, sticky(30), swinging(0.2, 100)])
@pytest.mark.slow
def test_intervals_cover_and_equal_arms_get_no_winner(process):
    reports = [policy.report() for _, policy, _ in runs(process, (0.5, 0.5, 0.5), 5000, 30)]
    estimates = [estimate for report in reports for estimate in report.arms.values()]
    assert fmean(each.low <= 0.5 <= each.high for each in estimates) >= 0.93
    leaders = [report.arms[report.waiting_arm] for report in reports]
    assert fmean(each.high - each.low for each in leaders) < 0.45
    assert Counter(report.winner for report in reports)[None] >= 29


def test_effective_samples_count_streaks_rather_than_pulls():
    # A streak of mean length τ makes 2τ pulls worth one independent reward.
    found = [p.report().arms["arm-1"] for _, p, _ in runs(sticky(20), (0.5,), 20_000, 6)]
    assert 0.5 < fmean(each.effective_samples for each in found) / (20_000 / 40) < 1.5


def test_independent_rewards_are_reported_as_plain_averages():
    [(world, policy, choices)] = runs(independent, (0.6, 0.5), 5000, 1)
    for arm, estimate in policy.report().arms.items():
        rewards = [world.pull(step, arm) for step, c in enumerate(choices) if c.arm == arm]
        assert estimate.mean == pytest.approx(fmean(rewards))
        assert estimate.pulls == estimate.effective_samples == len(rewards)


def test_no_conversion_yet_is_no_proof_of_none():
    policy = remix("ab")
    play(policy, lambda step, arm: 0.0, 200)
    assert all(0.02 < estimate.high < 0.06 for estimate in policy.report().arms.values())


def test_clear_winner_is_named_within_a_thousand_steps():
    played = runs(independent, (0.8, 0.5, 0.2), 1000, 20)
    assert fmean(policy.report().winner == world.best_arm for world, policy, _ in played) >= 0.85


def test_constant_rewards_might_be_a_streak_so_the_verdict_waits():
    policy = remix("ab")
    advance = partial(play, policy, lambda step, arm: float(arm == "b"))
    advance(900)
    assert (policy.best(), policy.report().winner) == ("b", None)
    advance(300)
    assert policy.report().winner == "b"


def test_no_winner_while_an_arm_is_untried():
    policy = remix("abc")
    play(policy, coins(a=0.9, b=0.1), 2000, lambda step: {"a", "b"})
    assert (policy.best(), policy.report().winner) == ("a", None)


def test_state_of_five_arms_is_a_few_kilobytes():
    [(_, policy, _)] = runs(sticky(10), (0.5,) * 5, 50_000, 1)
    assert len(policy.snapshot()) < 3500
