from itertools import islice

import numpy as np
import pytest

from stream_agent.offline.simulate.scenarios.arms import DrawnArms, sticky
from stream_agent.policies.conformance import check_policy
from stream_agent.policies.papers import remix_schedule as schedule
from stream_agent.policies.papers.remix_ucb import RemixUcb
from stream_agent.policies.registry import build_policy
from stream_agent.policies.spaces import Arms


def remix(names, state=None, **options):
    return build_policy(RemixUcb, Arms(tuple(names)), options, 0, state)


def play(policy, steps, means, eligible=None):
    choices = []
    for _ in range(steps):
        choices.append(policy.choose(eligible))
        policy.learn(choices[-1], means[choices[-1].arm])
    return choices


def probes(choices, arm):
    return [t for t, c in enumerate(choices, start=1) if (c.arm, c.reason) == (arm, "explore")]


def dependence(policy, arm):
    return policy._state.arms[arm].dependence


EQUAL = dict.fromkeys("abcde", 0.5)


@pytest.mark.parametrize(
    ("alpha", "early", "later"),
    [
        (0.5, [1, 4, 9, 16, 25, 36, 49, 64, 81, 100, 121, 144], [676, 729, 784, 841, 900, 961]),
        (0.75, [1, 4, 7, 10, 13, 16, 19, 22, 25, 28, 31, 34], [78, 81, 86, 90, 94, 98]),
    ],
)
def test_rounds_start_at_the_golden_steps(alpha, early, later):
    choices = play(remix("abc", alpha=alpha), 1000, EQUAL)
    starts = probes(choices, "a")
    assert (starts[:12], starts[25:31]) == (early, later)
    assert probes(choices, "c")[:31] == [start + 2 for start in starts[:31]]


def test_whole_powers_are_not_rounded_up():
    assert [schedule.earliest_start(n, 0.6) for n in (8, 9, 27, 64)] == [32, 39, 243, 1024]


@pytest.mark.parametrize(
    ("alpha", "golden"),
    [
        (0.5, {2: 2.154701, 3: 2.861807, 12: 5.439603, 100: 9.611090, 1000: 14.207326}),
        (0.75, {2: 1.877383, 3: 2.399078, 12: 4.443899, 100: 8.536279, 1000: 13.133635}),
    ],
)
def test_dependence_has_the_golden_values(alpha, golden):
    policy, found = remix("abc", alpha=alpha), []
    while len(found) < 1000:
        choice = policy.choose()
        if choice.reason == "explore" and choice.arm == "a":
            found.append(dependence(policy, "a"))
    assert {n: found[n - 1] for n in golden} == pytest.approx(golden, abs=1e-6)


@pytest.mark.parametrize(
    ("options", "ends"),
    [
        ({"phi0": 0}, [500, 1770, 6185, 21175]),
        ({"alpha": 2}, [640, 2265, 7915, 27115]),
        ({"alpha": 1}, [8870, 41380]),
    ],
)
def test_epochs_end_at_the_golden_steps(options, ends):
    policy, played = remix("abcde", **options), 0
    for epoch, end in enumerate(ends, start=1):
        play(policy, end - played, EQUAL)
        assert policy.report().epoch == epoch
        play(policy, 1, EQUAL)
        assert policy.report().epoch == epoch + 1
        played = end + 1


@pytest.mark.parametrize(
    ("alpha", "ends"),
    [(1, [8870, 41380, 182410, 763570]), (0.75, [1031039, 8628643]), (0.5, [2125763240])],
)
def test_distant_epoch_ends_are_forecast_exactly(alpha, ends):
    forecast = schedule.epoch_ends(5, alpha, alpha, 1.0, 10**6)
    assert [end.step for end in islice(forecast, len(ends))] == ends


def test_a_forecast_in_strides_is_close_to_the_exact_one(monkeypatch):
    monkeypatch.setattr(schedule, "EXACT_ROUNDS", 2000)
    *_, fourth = islice(schedule.epoch_ends(5, 1, 1, 1.0, 10**6), 4)
    assert (fourth.step, fourth.exact) == (pytest.approx(763570, rel=2e-3), False)


def test_describe_says_when_no_arm_can_be_dropped_in_time():
    text = " ".join(remix("abcde").describe())
    assert "step 2,125,763,240" in text
    assert "past the horizon" in text


def test_only_significant_pulls_make_a_mean():
    policy = remix("ab")
    for _ in range(99):
        choice = policy.choose()
        policy.learn(choice, 0.25 if choice.reason == "explore" else 1.0)
    arms = policy.report().arms
    assert (arms["a"].pulls, arms["a"].effective_samples, arms["a"].mean) == (90, 9, 0.25)
    assert (arms["b"].pulls, arms["b"].effective_samples) == (9, 9)


@pytest.mark.parametrize(("waiting", "arm"), [("round", "b"), ("epoch", "a")])
def test_the_waiting_arm_is_chosen_each_round_or_each_epoch(waiting, arm):
    choices = play(remix("ab", waiting=waiting), 1000, {"a": 0.1, "b": 0.9})
    assert {choice.arm for choice in choices if choice.reason == "waiting"} == {arm}


def test_the_printed_rule_changes_the_waiting_arm_when_an_epoch_ends():
    policy = remix("ab", alpha=0.8, phi0=0.01, waiting="epoch")
    play(policy, 1000, {"a": 0.4, "b": 0.6})
    assert (policy.report().epoch, policy.report().waiting_arm) == (2, "b")


def test_arms_are_dropped_in_the_epoch_that_their_gap_allows():
    policy, means = remix("abc", phi0=0), {"a": 0.2, "b": 0.9, "c": 0.6}
    choices = play(policy, 5000, means)
    # 354 rounds end epoch 2, which drops gaps over 1/2; 1,237 end epoch 3, for gaps over 1/4.
    assert (len(probes(choices, "a")), len(probes(choices, "c"))) == (354, 1237)
    assert (choices[-1].arm, choices[-1].reason, policy.report().winner) == ("b", "exploit", "b")


@pytest.mark.slow
def test_the_best_arm_survives_slow_mixing_that_misleads_the_independent_schedule():
    def drops_the_best(seed, **options):
        world = DrawnArms([(0.6, sticky(500)), (0.4, sticky(500))], seed, 8000)
        policy = remix(world.space.names, **options)
        for index in range(8000):
            choice = policy.choose()
            policy.learn(choice, world.pull(index, choice.arm))
        return policy.report().arms[world.best_arm].eliminated

    assert sum(drops_the_best(seed, phi0=0) for seed in range(20)) >= 2
    assert not any(drops_the_best(seed, alpha=0.5) for seed in range(20))


def test_spaced_pulls_find_the_best_of_sticky_arms():
    world = DrawnArms([(mean, sticky(100)) for mean in (0.7, 0.5, 0.3)], 1, 100_000)
    policy, on_best = remix(world.space.names), 0
    for index in range(100_000):
        choice = policy.choose()
        policy.learn(choice, world.pull(index, choice.arm))
        on_best += choice.arm == world.best_arm
    assert policy.best() == world.best_arm
    assert on_best > 85_000


@pytest.mark.parametrize("alpha", [[0.75, 2, 2], {"c": 2, "b": 2, "a": 0.75}])
def test_the_slowest_remaining_arm_sets_the_pace(alpha):
    policy = remix("abc", alpha=alpha, phi0=0.01)
    means = {"a": 0.0, "b": 0.9, "c": 0.9}
    assert probes(play(policy, 5000, means), "b")[255] == 1626 + 1  # ⌈256^(4/3)⌉
    assert policy.report().arms["a"].eliminated
    assert dependence(policy, "a") > dependence(policy, "b")
    assert {choice.reason for choice in play(policy, 20_000, means)} == {"explore"}


def test_dependence_stays_an_upper_bound_when_gaps_shrink():
    policy = remix("abcd", alpha=[0.7, 1, 1, 1], phi0=0.01)
    choices = play(policy, 9000, {"a": 0.0, "b": 0.1, "c": 0.9, "d": 0.9})
    times = np.array(probes(choices, "d"), dtype=float)
    assert np.diff(times).max() > 15
    assert np.diff(times)[-1] == 2
    exact = max(1 + 0.02 * (1 / (times[j + 1 :] - times[j])).sum() for j in range(len(times)))
    assert exact <= dependence(policy, "d") <= exact + 0.05


def test_a_lost_significant_pull_does_not_count_towards_the_epoch():
    policy = remix("ab", phi0=0)
    policy.abandon(policy.choose())
    play(policy, 201, EQUAL)
    assert (policy.report().epoch, policy.report().arms["a"].effective_samples) == (1, 100)
    play(policy, 1, EQUAL)
    assert policy.report().epoch == 2


def test_an_arm_paused_throughout_the_trial_is_measured_when_resumed():
    policy, means = remix("abc", phi0=0), {"a": 0.9, "b": 0.6, "c": 0.0}
    play(policy, 3000, means, eligible={"b", "c"})
    assert [arm.eliminated for arm in policy.report().arms.values()] == [False, False, True]
    play(policy, 10_000, means)
    assert policy.report().winner == "a"


def test_with_the_winner_paused_the_best_dropped_arm_is_played():
    policy, means = remix("abc", phi0=0), {"a": 0.1, "b": 0.9, "c": 0.3}
    play(policy, 2000, means)
    assert {choice.arm for choice in play(policy, 50, means, eligible={"a", "c"})} == {"c"}
    assert {choice.arm for choice in play(policy, 50, means)} == {"b"}


def test_an_arm_added_past_the_horizon_starts_a_new_trial():
    policy, means = remix("ab", horizon=500), {"a": 0.2, "b": 0.5, "c": 0.9}
    assert play(policy, 501, means)[-1].reason == "exploit"
    policy = remix("abc", policy.snapshot(), horizon=500)
    assert play(policy, 600, means)[-1].arm == "c"


def test_removing_a_dropped_arm_leaves_the_verdict_and_removing_the_winner_reopens_it():
    policy = remix("abc", phi0=0)
    play(policy, 2000, {"a": 0.1, "b": 0.9, "c": 0.3})
    assert remix("bc", policy.snapshot(), phi0=0).report().winner == "b"
    reopened = remix("ac", policy.snapshot(), phi0=0)
    assert not any(arm.eliminated for arm in reopened.report().arms.values())
    assert reopened.best() == "c"


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"alpha": [1]}, "1 values for 2 arms"),
        ({"alpha": {"a": 1, "z": 1}}, "exactly these arms: a, b"),
        ({"alpha": 0}, "alpha"),
        ({"alpha": float("nan")}, "alpha"),
        ({"horizon": 5}, "horizon"),
        ({"waiting": "never"}, "waiting"),
    ],
)
def test_bad_options_are_named(options, message):
    with pytest.raises(ValueError, match=message):
        remix("ab", **options)


@pytest.mark.slow
def test_it_conforms_when_epochs_are_short_enough_to_drop_arms():
    check_policy(RemixUcb, {"alpha": 2, "waiting": "epoch"})
