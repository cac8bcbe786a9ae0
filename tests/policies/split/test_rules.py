"""Every rule of `split` has a world that is won with it, and lost when it is switched off."""

import importlib
import math
from collections import defaultdict
from statistics import fmean

import numpy as np
import pytest

from stream_agent.policies import Arms, NoOptions, Trials
from stream_agent.policies.split import TrafficSplit
from tests.policies.split.world import World

RULES = {}


def rule(name, bar, **switches):
    """`switches` turn the rule off. Each key is a module and a constant, joined by `__`."""

    def register(world):
        RULES[name] = world, bar, switches
        return world

    return register


def seeds(world, count=3):
    return fmean(world(seed) for seed in range(count))


def graded(world, steps, reward_of, count=1):
    """Gives the mean weights. `reward_of` takes an arm."""
    weights = []
    for _ in range(steps):
        weights.append(split := world.policy.split().weights)
        for arm in world.rng.choice(list(split), count, p=list(split.values())).tolist():
            reward = reward_of(arm)
            world.policy.observe([Trials(arm, 1, reward, reward * reward, split[arm])])
        world.policy.advance(1.0)
    return {arm: fmean(each[arm] for each in weights) for arm in weights[0]}


@rule("a shift", 0.5, model__changes___SHIFT_EVERY=1e200)
def a_poor_arm_becomes_the_best(seed):
    world = World(seed=seed)
    world.play(400, a=0.95, b=0.9, c=0.5)
    return world.play(100, a=0.95, b=0.9, c=0.99)["c"]


@rule("a close rival may overtake", 0.4, model__model___OVERTAKES_EVERY=1e200)
def a_slightly_worse_arm_becomes_slightly_better(seed):
    world = World("ab", seed)
    world.play(3000, a=0.95, b=0.93)
    return world.play(400, a=0.95, b=0.97)["b"]


@rule("all probes together are bounded", 0.57, allocation___ALL_PROBES=1e9)
def arms_are_many_and_trials_few(seed):
    """Gives the mean reward. An even split gets 0.5."""
    names = [f"arm {number}" for number in range(60)]
    world, chances = World(names, seed), dict(zip(names, np.linspace(0.2, 0.8, 60), strict=True))
    splits = (world.play(1, 4, **chances) for _ in range(200))
    return fmean(sum(chances[arm] * each for arm, each in split.items()) for split in splits)


@rule("shifts pass into the course", 0.78, model__arm___SETTLE_POWER=1e12)
def a_new_level_outlasts_an_outage(seed):
    world = World("ab", seed)
    world.play(200, a=0.5, b=0.85)
    world.play(200, a=0.99, b=0.85)
    world.play(20, a=0.0, b=0.85)
    return world.play(30, a=0.99, b=0.85)["a"]


@rule("a spell", 0.6, model__arm___MILD=0.0)
def the_leader_returns(seed):
    world = World(seed=seed)
    world.play(100, a=0.98, b=0.93, c=0.9)
    world.play(30, a=0.0, b=0.93, c=0.9)
    return world.play(12, a=0.98, b=0.93, c=0.9)["a"]


@rule("a failed arm must be seen to be back", -0.06, model__forecast___FAILED_SHARE=1.0)
def a_leader_hangs(seed):
    """Gives its share, negated. A step has one trial, and a failure is known after 50."""
    world, due, shares = World("ab", seed), defaultdict(list), []
    world.play(300, 1, a=0.98, b=0.6)
    for step in range(400):
        shares.append(world.policy.split().weights["a"])
        (trial,) = world.draw({"a": 0.0, "b": 0.6}, 1)
        age = 50 if trial.arm == "a" else 5
        due[step + age].append(Trials(trial.arm, 1, trial.total, trial.total, None, age))
        world.policy.observe(due.pop(step, []))
        world.policy.advance(1.0)
    return -fmean(shares[100:])


@rule("an arm's own spells", 0.95, model__forecast___ONSET=0, model__changes___OWN_SPELLS=1e9)
def a_flaky_arm_pays_more_between_its_failures(seed):
    world = World("ab", seed)

    def reward_of(arm):
        noise = world.rng.normal(0, 0.01)
        return 0.86 + noise if arm == "b" else (0.9 + noise) * (world.rng.random() > 0.1)

    graded(world, 300, reward_of, 2)
    return graded(world, 500, reward_of, 2)["b"]


@rule("wild errors", -0.1, model__model___WILD=1e300)
def one_arms_fall_is_not_taken_for_a_fall_of_all(seed):
    """Gives the error in what is then expected of the other arm, negated."""
    world = World("ab", seed)
    for step in range(201):
        level = 0.6 + 0.05 * math.sin(step * math.pi / 10)
        totals = world.rng.binomial(5000, [level * (step < 200), level]).tolist()
        world.policy.observe([Trials(a, 5000, t, t) for a, t in zip("ab", totals, strict=True)])
        world.policy.advance(1.0)
    return -abs(world.arm("b").current - 0.6)


@rule("a spell that has risen is a shift", 0.6, model__arm___MILD=1e9)
def an_arm_recovers_by_degrees_and_goes_on_rising(seed):
    world = World("ab", seed)
    world.play(100, 2000, a=0.5, b=0.6)
    for level in np.linspace(0.05, 0.7, 300).tolist():
        world.play(1, 2000, a=level, b=0.6)
    return world.play(30, 2000, a=0.7, b=0.6)["a"]


@rule("noise that has not been seen", 0.9, model__arm___UNSEEN=0)
def an_arm_that_has_never_failed_begins_to(seed):
    world = World("ab", seed)
    world.play(150, a=1.0, b=0.99)
    return world.play(30, a=0.97, b=0.99)["b"]


@rule("rare events swing little", 0.95, model__model___RARITY=0)
def conversions_differ_a_little(seed):
    return World("ab", seed).play(100, 50_000, a=0.001, b=0.0013)["b"]


@rule("the common course", 0.95, model__model___WILD=1e-300)
def all_swing_together(seed):
    world, shares = World(seed=seed), []
    for step in range(300):
        level = 0.5 + 0.25 * math.sin(step / 5)
        shares.append(world.play(1, a=level + 0.08, b=level, c=level)["a"])
    return fmean(shares[100:])


@rule("errors along a slope come in streaks", 0.93, model__slope___STREAK=0)
def a_swing_of_all_is_no_slope(seed):
    world, shares = World(seed=seed), []
    for step in range(300):
        level = 0.5 + 0.25 * math.sin(step / 8)
        shares.append(world.play(1, 500, a=level + 0.04, b=level, c=level)["a"])
    return fmean(shares[100:])


@rule("cycles", 0.7, model__cycles___SURE=1e9)
@rule("weights follow a cycle at once", 0.7, allocation___CALM=0)
def another_arm_is_best_at_weekends(seed):
    world, shares = World("ab", seed), []
    for day in range(700):
        best = "b" if day % 7 > 4 else "a"
        split = world.policy.split().weights
        shares += [split[best]] * (day > 400 and best == "b")
        world.play(1, 500, **{arm: 0.6 + 0.025 * (arm == best) for arm in "ab"})
    return fmean(shares)


@rule("the ramp", 0.8, model__limit___FIRST_SHARE=1.0)
def no_stampede(seed):
    """Gives what the first step after a return leaves to the other arm."""
    world = World("ab", seed)
    world.play(60, a=0.99, b=0.9)
    world.play(30, a=0.0, b=0.9)
    while (share := world.play(1, a=0.99, b=0.9)["a"]) < 0.03:
        pass
    return 1 - share


@rule("the limit", 0.955, model__limit___MOST_RISK=0)
@rule("patience after relapses", 0.967, model__limit___PATIENCE=0)
def quotas_are_hidden(seed):
    world, earned = World(seed=seed), []
    levels = {"a": 0.99, "b": 0.97, "c": 0.95}
    for step in range(600):
        if step % 30 == 0:
            left = dict.fromkeys(levels, 2400)
        trials = []
        for each in world.draw(levels, 200):
            served = min(each.count, left[each.arm])
            left[each.arm] -= served
            total = float(round(each.total * served / each.count))
            trials.append(Trials(each.arm, each.count, total, total, each.probability))
        earned.append(sum(each.total for each in trials) / 200)
        world.policy.observe(trials)
        world.policy.advance(1.0)
    return fmean(earned[200:])


@rule("the slope", 0.68, model__slope___LEAST_SLOPE=1e9)
def servers_slow_down(seed):
    world, sizes = World(seed=seed), {"a": 0.9, "b": 0.7, "c": 0.6}
    chances = {arm: lambda weight, k=k: 0.95 - k * weight for arm, k in sizes.items()}
    world.play(150, 4, **chances)
    earned = []
    for _ in range(100):
        earned.append(sum(w * chances[arm](w) for arm, w in world.play(1, 4, **chances).items()))
    return fmean(earned)


@rule("probes along a slope", -0.35, allocation___SLOPE_PROBE=1e9)
def one_server_is_small(seed):
    """Gives its share, negated. It earns the most with 8%."""
    world, chances = World("ab", seed), {"a": lambda weight: 0.95 - 0.9 * weight, "b": 0.8}
    world.play(800, 10, **chances)
    return -world.play(100, 10, **chances)["a"]


@rule("weights stay put", -0.5, allocation___PLAIN_GAP=1e-9)
def arms_are_equal(seed):
    """Gives how far the weights travel, negated."""
    travels = []
    for luck in range(3):
        world = World("ab", seed + 3 * luck)
        world.play(60, a=0.9, b=0.9)
        shares = [world.play(1, a=0.9, b=0.9)["a"] for _ in range(200)]
        travels.append(abs(np.diff(shares)).sum())
    return -fmean(travels)


@rule("few trials are pooled", -0.2, model__pooling___LEAST_SPREAD=1e9)
def many_arms_are_equal_and_rarely_pay(seed):
    """Gives the greatest weight, negated. All of it would go to waste under a quota."""
    names = "abcdefghijklmnop"
    world, chances = World(names, seed), dict.fromkeys(names, 0.02)
    return -fmean(max(world.play(1, 8, **chances).values()) for _ in range(400))


@rule("unlike requests count for less", 0.8, strata___UNLIKE=0)
def a_better_arm_joins_while_hopeless_cards_are_retried(seed):
    world, chances, shares = World("ab", seed), {"a": 0.97, "b": 0.93, "c": 0.985}, []
    for step in range(150):
        if step == 60:
            world.restore("abc")
        first = world.draw({arm: 0.92 * each for arm, each in chances.items()}, 400)
        world.policy.observe(first)
        for each in first:
            others = tuple(sorted(world.policy.split().weights.keys() - {each.arm}))
            honest = 1 - 0.08 / (1 - 0.92 * chances[each.arm])
            retried = {arm: honest * chances[arm] for arm in others}
            world.policy.observe(world.draw(retried, each.count - int(each.total), others))
        world.policy.advance(1.0)
        shares.append(world.policy.split().weights.get("c", 0.0))
    return fmean(shares[100:])


@rule("the floor", 0.001, allocation___FLOOR=0, allocation___EARLY=0)
def a_hopeless_arm_is_still_measured(seed):
    world = World("ab", seed)
    world.play(100, a=0.99, b=0.5)
    return world.play(20, a=0.99, b=0.5)["b"]


@rule("unripe arms", 0.3, delays___UNRIPE=0)
def the_better_arm_converts_late(seed):
    world, due, shares = World("ab", seed), defaultdict(list), []
    for step in range(100):
        for each in world.draw({"a": 0.05, "b": 0.07}, 400):
            due[step].append(Trials(each.arm, each.count, 0.0, 0.0, each.probability))
            ages = world.rng.exponential(2 if each.arm == "a" else 150, int(each.total))
            for age in ages.round().tolist():
                due[step + age].append(Trials(each.arm, 0, 1.0, 1.0, None, age))
        world.policy.observe(due.pop(step))
        world.policy.advance(1.0)
        shares.append(world.policy.split().weights["b"])
    return fmean(shares[10:])


@rule("early trials wait", -0.02, cohorts___PLAIN_GAP=1e9)
def zeros_come_long_after_the_successes(seed):
    """Gives the greatest error of a forecast, negated."""
    world, due, errors = World("ab", seed), defaultdict(list), []
    for step in range(250):
        for each in world.draw({"a": 0.03, "b": 0.04}, 4000):
            good, age = int(each.total), 2 if each.arm == "a" else 9
            due[step + age].append(Trials(each.arm, good, good, good, each.probability, age))
            due[step + 30].append(Trials(each.arm, each.count - good, 0, 0, each.probability, 30))
        world.policy.observe(due.pop(step, []))
        world.policy.advance(1.0)
        if step > 80:
            errors += [abs(world.arm("a").current - 0.03), abs(world.arm("b").current - 0.04)]
    return -max(errors)


@rule("bad news does not wait", 0.9, cohorts___DIRE=1e9)
@rule("calls from before a failure are no news", 0.9, inbox___IN_FLIGHT=1e9)
def slow_calls_begin_to_fail_at_once(seed):
    """The reward falls with the time that a call takes. Gives the other arm's share."""
    world, due, shares = World("ab", seed), defaultdict(list), []
    for step in range(215):
        for arm, weight in world.policy.split().weights.items():
            for _ in range(world.rng.binomial(30, weight)):
                age = int(world.rng.uniform(10, 20) + 5 * (arm == "b"))
                age, reward = (0, 0.0) if step >= 200 and arm == "a" else (age, 1 - age / 50)
                due[step + age].append(Trials(arm, 1, reward, reward * reward, weight, age))
        world.policy.observe(due.pop(step, []))
        world.policy.advance(1.0)
        shares.append(world.policy.split().weights["b"])
    return fmean(shares[200:])


def timing_out(seed, *phases):
    """Gives each step's share of a. b succeeds at 0.9, and a timeout is known after 30 steps.

    A phase is its steps, and a's chances of a success and of a timeout.
    """
    world, due, shares = World("ab", seed), defaultdict(list), []
    for step, chances in enumerate(each for steps, *each in phases for _ in range(steps)):
        weights = world.policy.split().weights
        for arm, (good, late) in {"a": chances, "b": (0.9, 0.0)}.items():
            trials = world.rng.binomial(200, weights[arm])
            good, late, bad = world.rng.multinomial(trials, [good, late, 0]).tolist()
            for age, count, total in (0, good + bad, good), (30, late, 0):
                due[step + age] += [Trials(arm, count, total, total, weights[arm], age)] * (
                    count > 0
                )
        world.policy.observe(due.pop(step, []))
        world.policy.advance(1.0)
        shares.append(weights["a"])
    return shares


@rule("an arm waits for its stragglers", -0.1, stragglers___LEAST_BIAS=1e9)
def the_worse_arms_failures_are_timeouts(seed):
    """Gives its share, negated."""
    return -fmean(timing_out(seed, (400, 0.85, 0.15))[150:])


@rule("prompt failures do not wait for stragglers", -0.1, stragglers___TROUBLE_Z=1e9)
def an_arm_with_some_timeouts_dies(seed):
    """Gives its share, negated."""
    return -fmean(timing_out(seed, (200, 0.97, 0.03), (25, 0.0, 0.0))[200:])


@rule("a dead arm's return does not wait", 0.5, stragglers___DEAD=-1e9)
def an_arm_that_hung_returns(seed):
    return fmean(timing_out(seed, (300, 0.97, 0.03), (90, 0.0, 1.0), (40, 0.97, 0.03))[390:])


@rule("the range grows by degrees", 0.8, model__scale___WIDENING=1e12)
def one_call_times_out(seed):
    world, seconds = World(seed=seed), {"a": 0.1, "b": 0.15, "c": 0.3}
    world.policy = TrafficSplit(Arms(("a", "b", "c"), zero=1.0), NoOptions(), 0, None)

    def reward_of(arm):
        return 1 - seconds[arm] * world.rng.lognormal(0, 0.3) / 30

    graded(world, 300, reward_of)
    world.policy.observe([Trials("a", 1, 0.0, 0.0, 0.9)])
    return graded(world, 300, reward_of)["a"]


def switch_off(monkeypatch, switches):
    for key, value in switches.items():
        module, _, constant = key.partition("___")
        found = importlib.import_module("stream_agent.policies.split." + module.replace("__", "."))
        monkeypatch.setattr(found, "_" + constant, value)


@pytest.mark.parametrize("name", RULES)
def test_the_rule_earns_its_place(name, monkeypatch):
    world, bar, switches = RULES[name]
    with_it = seeds(world)
    switch_off(monkeypatch, switches)
    assert with_it > bar > seeds(world)
