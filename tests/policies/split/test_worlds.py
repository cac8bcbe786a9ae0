"""What `split` does in small seeded worlds. How much it earns is measured in benchmarks/."""

from collections import defaultdict
from statistics import fmean

import pytest

from stream_agent.policies import Trials
from tests.policies.split.world import World


def test_a_leader_that_dies_within_a_step_is_left_flagged_and_taken_back():
    world = World()
    world.play(120, a=0.98, b=0.93, c=0.9)
    assert not world.policy.jumped("a", 20, 18)
    assert world.policy.jumped("a", 20, 10)
    world.play(1, a=0.85, b=0.93, c=0.9)
    assert world.play(100, a=0.0, b=0.93, c=0.9)["a"] < 0.03
    assert (world.arm("a").down, world.arm("b").down) == (True, False)
    assert world.arm("a").current < 0.2
    world.play(8, a=0.98, b=0.93, c=0.9)
    assert world.policy.best() == "a"
    assert not world.arm("a").down


def test_an_arm_that_began_in_an_outage_is_found_but_was_never_called_down():
    world = World()
    world.play(150, a=0.05, b=0.9, c=0.88)
    assert not world.arm("a").down
    world.play(100, a=0.97, b=0.9, c=0.88)
    assert world.play(50, a=0.97, b=0.9, c=0.88)["a"] > 0.9


def test_arms_that_have_all_fallen_are_down_and_still_told_apart():
    world = World()
    world.play(150, a=0.95, b=0.9, c=0.9)
    world.play(100, a=0.1, b=0.1, c=0.3)
    assert world.policy.best() == "c"
    assert world.arm("a").down


def test_a_poor_arm_is_probed_sparingly_when_a_step_has_one_trial():
    world = World()
    world.play(200, 1, a=1.0, b=0.5, c=0.5)
    assert world.play(200, 1, a=1.0, b=0.5, c=0.5)["a"] > 0.95


def test_arms_that_slow_down_under_load_share_it():
    chances = dict.fromkeys("abc", lambda weight: 0.9 - 0.3 * weight)
    world = World()
    world.play(100, **chances)
    for _ in range(20):
        assert max(world.play(1, **chances).values()) < 0.5


def test_an_arm_for_hard_requests_is_not_blamed_for_them():
    world = World()
    for _ in range(300):
        world.policy.observe(world.draw({"a": 0.9, "b": 0.8}, 100, ("a", "b")))
        world.policy.observe(world.draw({"a": 0.5, "b": 0.4, "c": 0.6}, 100))
        world.policy.advance(1.0)
    assert world.policy.split().weights["c"] > 0.8


def test_late_clicks_do_not_count_against_the_newest_leader():
    world, due, shares = World(), defaultdict(list), []
    for step in range(300):
        for each in world.draw({"a": 0.04, "b": 0.025, "c": 0.02}, 2000):
            due[step].append(Trials(each.arm, each.count, 0, 0, each.probability))
            due[step + 10].append(Trials(each.arm, 0, each.total, each.total, each.probability, 10))
        world.policy.observe(due.pop(step))
        world.policy.advance(1.0)
        shares.append(world.policy.split().weights["a"])
    assert fmean(shares[150:]) > 0.9


def test_rare_refunds_count_but_delay_no_news():
    world = World("ab")
    for _ in range(150):
        trials = world.draw({"a": 0.95, "b": 0.92}, 1000)
        refunds = [Trials("a", 0, -0.07 * t.count, 0, t.probability, 50) for t in trials[:1]]
        world.policy.observe(trials + [each for each in refunds if trials[0].arm == "a"])
        world.policy.advance(1.0)
    assert world.policy.best() == "b"
    world.play(1, a=0.95, b=0.0)
    assert world.policy.best() == "a"


def test_history_does_not_blind_it_to_an_outage():
    world = World("ab")
    world.policy.observe([Trials(a, 10**6, p, p, age=None) for a, p in (("a", 98e4), ("b", 9e5))])
    world.policy.advance(1.0)
    assert world.policy.split().weights["a"] > 0.5
    assert world.policy.jumped("a", 20, 0)
    world.play(1, a=0.0, b=0.9)
    assert world.policy.best() == "b"


def test_news_of_an_outage_long_past_does_not_move_the_traffic():
    world = World("ab")
    world.play(60, a=0.98, b=0.9)
    world.policy.observe([Trials("a", 2000, 0, 0, 0.9, age=5000)])
    assert world.play(1, a=0.98, b=0.9)["a"] > 0.9


def test_the_order_of_the_arms_changes_nothing():
    chances = {"a": 0.5, "b": 0.52, "c": 0.49}
    assert World("abc").play(40, **chances) == World("cab").play(40, **chances)
    assert World().policy.split().weights == pytest.approx(dict.fromkeys("abc", 1 / 3))


def test_what_is_learned_survives_a_change_between_few_arms_and_many():
    world = World()
    world.play(50, a=0.5, b=0.9, c=0.6)
    many = {f"x{n}": 0.4 for n in range(40)} | {"a": 0.5, "b": 0.9}
    world.restore(many)
    assert world.arm("b").current == pytest.approx(0.9, abs=0.03)
    world.play(30, 2000, **many)
    assert world.policy.split().weights["b"] > 0.8
    world.restore("ab")
    assert world.arm("b").current == pytest.approx(0.9, abs=0.03)


def test_a_thousand_arms_are_sorted_out():
    chances = {f"x{n}": 0.3 for n in range(999)} | {"good": 0.6}
    world = World(chances)
    world.play(5, 100_000, **chances)
    assert world.policy.best() == "good"


@pytest.mark.parametrize(("best", "other"), [(0.0015, 0.001), (0.9995, 0.999)])
def test_extreme_rates_are_told_apart(best, other):
    world = World("ab")
    world.play(100, 100_000, a=other, b=best)
    assert world.play(50, 100_000, a=other, b=best)["b"] > 0.9


def test_the_snapshot_of_five_arms_is_small():
    world = World("abcde")
    world.play(47, **dict.fromkeys("abcde", 0.5))
    assert len(world.policy.snapshot()) < 12_000


@pytest.mark.parametrize("seed", range(30))
def test_a_few_rare_successes_make_no_arm_down(seed):
    world = World("abcd", seed)
    for _ in range(80):
        world.play(1, 2, **dict.fromkeys("abcd", 0.03))
        assert not any(world.arm(name).down for name in "abcd")


def test_zeros_that_come_long_after_the_successes_make_no_arm_down_and_erase_no_history():
    world = World("abc")
    world.policy.observe([Trials("c", 10_000, 100, 100, age=None)])
    for step in range(200):
        world.policy.observe([Trials(arm, 3, 3, 3, 0.5, 24.0) for arm in "ab" if step >= 24])
        world.policy.observe([Trials(arm, 97, 0, 0, 0.5, 72.0) for arm in "ab" if step >= 72])
        world.policy.advance(1.0)
        world.restore("abc")
        assert not world.arm("a").down
    assert world.arm("a").current == pytest.approx(0.03, abs=0.002)
    assert world.arm("c").current == pytest.approx(0.01, abs=0.004)


def test_a_slow_arm_that_is_plainly_worse_is_left_before_its_last_results_are_in():
    world, due = World("ab"), defaultdict(list)
    for step in range(150):
        for each in world.draw({"a": 0.1, "b": 0.3}, 300):
            due[step].append(Trials(each.arm, each.count, 0.0, 0.0, each.probability))
            for age in world.rng.exponential(50 if each.arm == "a" else 2, int(each.total)).round():
                due[step + age].append(Trials(each.arm, 0, 1.0, 1.0, None, age))
        world.policy.observe(due.pop(step))
        world.policy.advance(1.0)
    assert world.policy.split().weights["b"] > 0.9


def test_one_refund_does_not_make_old_failures_pass_for_news():
    world = World("ab")
    world.play(100, a=0.95, b=0.9)
    world.policy.observe([Trials("a", 0, -1.0, 0, 0.9, 5)])
    world.play(5, a=0.95, b=0.9)
    world.policy.observe([Trials("a", 5000, 0, 0, 0.9, 3000)])
    assert world.play(1, a=0.95, b=0.9)["a"] > 0.9


def test_refunds_of_trials_from_before_the_start_are_not_charged_to_later_ones():
    world = World("ab")
    for _ in range(30):
        world.policy.observe([Trials("a", 0, -40.0, -40.0, 0.5, 500)])
        world.play(1, a=0.95, b=0.8)
    assert world.arm("a").current == pytest.approx(0.95, abs=0.02)


def test_an_arm_that_dies_while_it_has_only_probes_is_found_down():
    world = World()
    world.play(100, a=0.9, b=0.98, c=0.9)
    world.play(40, a=0.0, b=0.98, c=0.9)
    assert (world.arm("a").down, world.arm("c").down) == (True, False)


def test_long_outages_that_recur_are_not_taken_for_a_limit():
    world = World()
    for calm, outage in (150, 60), (170, 50), (140, 70), (160, 55), (155, 65), (150, 60):
        world.play(calm, a=0.98, b=0.93, c=0.9)
        assert world.policy.split().load_bound == ()
        world.play(outage, a=0.0, b=0.93, c=0.9)
