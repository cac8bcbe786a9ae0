"""hct-auto on a system that changes, has a cliff, or must not be moved far."""

import math

import numpy as np
import pytest

from stream_agent.offline.simulate.scenarios.curves import revenue
from stream_agent.policies.base import Measured
from stream_agent.policies.spaces import Box, Parameter
from tests.policies.test_hct_auto import play, start

LIMITS = Box({"limit": Parameter(min=1, max=500, scale="log", step=1)})


def peak_at(centre, x):
    return 0.3 + 0.4 * math.exp(-(((x - centre) / 0.2) ** 2))


def goodput(capacity, limit):
    return 0.2 + 0.6 * (limit / capacity if limit <= capacity else 0.1)


@pytest.mark.parametrize("delay", [0, 20])
@pytest.mark.parametrize(("before", "after"), [(200, 40), (40, 200)])
def test_a_change_of_capacity_is_followed(before, after, delay):
    def curve(step, limit):
        return goodput(before if step < 3000 else after, limit)

    agent = start(LIMITS)
    play(agent, curve, 3300 + 20 * delay, noise=0.03, delay=delay)
    assert 0.85 * after <= agent.best()["limit"] <= after


@pytest.mark.parametrize("seed", range(3))
def test_a_capacity_that_returns_unseen_is_found_and_only_measured_limits_lead(seed):
    agent, rng = start(LIMITS, seed), np.random.default_rng(seed)
    latest, times = {agent.best()["limit"]: None}, []
    for capacity in [10] * 400 + [1] * 600 + [10] * 200:
        earlier, choice = agent.best()["limit"], agent.choose()
        if (best := agent.best()["limit"]) != earlier:
            assert latest[best] < 1.15 * latest[earlier]
        busy = min(choice.arm["limit"], 30)
        times.append(min(1, 0.5 / busy * max(1, busy / capacity) ** 2 * rng.normal(1, 0.03)))
        latest[choice.arm["limit"]] = times[-1]
        agent.learn(choice, 1 - times[-1])
    # A limit of 1 takes 0.5 under either capacity, and the best one 0.05.
    assert np.median(times[800:1000]) == pytest.approx(0.5, rel=0.05)
    assert np.mean(times[1000:]) < 0.11


def test_rare_sales_do_not_pass_for_a_change():
    agent, rng = start(), np.random.default_rng(0)
    play(agent, lambda step, x: float(rng.random() < 0.07 - abs(x - 0.4) / 10), 15_000)
    assert agent._known.watch.false_alarms == 0


def test_a_shock_spoils_no_round_that_began_after_it():
    agent = start()
    play(agent, lambda step, x: peak_at(0.3, x) - 0.2 * (step >= 2000), 3700, 0.02, delay=600)
    findings = agent._known.memory.findings
    # An alarm is dated by the step that raised it, which was heard of 600 steps later.
    (alarm,) = (each.step for each in findings if each.step >= 2000 and not each.comparisons.count)
    assert any(alarm + 100 < each.step < alarm + 600 for each in findings)


def test_a_late_move_is_followed_as_fast_as_an_early_one():
    agent = start()
    play(agent, lambda step, x: peak_at(0.3 if step < 30_000 else 0.7, x), 30_300, noise=0.04)
    assert agent.best()["x"] == pytest.approx(0.7, abs=0.06)


@pytest.mark.slow
def test_a_slow_drift_is_followed_and_a_restore_changes_no_choice():
    def curve(step, x):
        return peak_at(0.2 + step / 8000, x)

    agent = start()
    choices = play(agent, curve, 4000, noise=0.04)
    assert np.mean([curve(step, **each.arm) for step, each in enumerate(choices)][1500:]) > 0.675
    assert len(agent.snapshot()) < 40_000
    restored = start(state=agent.snapshot())
    assert play(restored, curve, 300, noise=0.04) == play(agent, curve, 300, noise=0.04)


@pytest.mark.slow
def test_a_drift_that_has_ended_is_no_longer_believed():
    agent = start()
    play(agent, lambda step, x: peak_at(0.2 + step / 8000, x), 2000, noise=0.04)
    assert agent._known.memory.is_drifting
    play(agent, lambda step, x: peak_at(0.45, x), 40_000, noise=0.04)
    assert not agent._known.memory.pace


def test_a_shock_to_all_settings_costs_one_check_and_nothing_that_was_learned():
    def curve(step, x):
        return peak_at(0.3, x) - 0.2 * (step >= 3000)

    choices = play(start(), curve, 4000, noise=0.02)
    assert sum(abs(choice.arm["x"] - 0.3) > 0.15 for choice in choices[3000:]) < 25


@pytest.mark.parametrize("noise", [0, 0.02])
def test_only_the_brink_of_a_cliff_is_probed_and_that_shows_when_it_has_gone(noise):
    def curve(step, x):
        return 0.2 + 0.6 * min(x, 0.9) if x < 0.6 or step >= 8000 else 0.1

    agent = start()
    choices = play(agent, curve, 10_000, noise)
    beyond = [choice.arm["x"] for choice in choices[2000:8000] if choice.arm["x"] >= 0.6]
    assert len(beyond) < 40
    assert max(beyond) < 0.62
    assert agent.best()["x"] > 0.85


@pytest.mark.parametrize(
    "parameter",
    [
        Parameter(min=0.05, max=1, start=1, max_change=0.05),
        Parameter(min=0.05, max=1, start=0.05, step=0.05, max_change=0.05),
        Parameter(min=0.01, max=1, start=0.01, scale="log", max_change=0.07),
    ],
)
def test_revenue_is_climbed_from_an_edge_in_small_changes(parameter):
    agent, rng = start(Box({"price": parameter})), np.random.default_rng(0)
    slack = 1e-12 if parameter.step else 0
    for _ in range(3000):
        earlier, choice = agent.best()["price"], agent.choose()
        price = choice.arm["price"]
        for best in earlier, agent.best()["price"]:
            assert abs(price - best) <= parameter.max_change + slack
        agent.learn_many(choice, price * rng.binomial(100, revenue(price) / price) / 100, 100)
    assert revenue(agent.best()["price"]) > 0.97 * revenue(0.401)


def test_imposed_settings_teach_where_the_peak_is():
    agent = start()
    for x in np.random.default_rng(0).choice(np.linspace(0, 1, 21), 300).tolist():
        agent.learn(agent.impose({"x": x}), peak_at(0.85, x))
    for _ in range(30):
        agent.abandon(agent.choose())
    assert agent.best()["x"] == pytest.approx(0.85, abs=0.03)


def random_box(rng, names):
    def parameter():
        low, step = int(rng.integers(1, 40)), [None, 1, 5][rng.integers(3)]
        return Parameter(
            min=low,
            max=low + int(rng.choice([5, 60, 10**6])),
            scale=["linear", "log"][rng.integers(2)],
            step=step,
            start=[None, low][rng.integers(2)],
            max_change=[None, 5, 12.5][rng.integers(3)],
        )

    return Box({name: parameter() for name in names})


@pytest.mark.parametrize("seed", range(6))
def test_no_mix_of_changes_takes_a_setting_out_of_bounds(seed):
    rng = np.random.default_rng(seed)
    names, noise = "xyz"[: 1 + seed % 3], [0, 0.05][seed % 2]
    space = random_box(rng, names)
    agent, opened, edge = start(space, seed), [], 30
    for _ in range(1200):
        luck = rng.random()
        if luck < 0.005:
            space = random_box(rng, names)
            agent = start(space, seed, agent.snapshot())
        elif luck < 0.008:
            agent.pair(not agent.is_paired)
        elif luck < 0.012:
            edge = rng.uniform(1, 80)
        elif luck < 0.05:
            opened.append(agent.impose({name: rng.uniform(-5, 90) for name in names}))
        earlier = agent.best()
        opened.append(choice := agent.choose())
        for name, axis in space.parameters.items():
            assert axis.min <= choice.arm[name] <= axis.max
            for best in earlier, agent.best():
                assert abs(choice.arm[name] - best[name]) <= (axis.max_change or math.inf)
        while len(opened) > 5:
            choice = opened.pop(rng.integers(len(opened)))
            probe, best = (
                Measured(
                    goodput(edge, abs(arm["x"])) + noise * rng.random(), int(rng.choice([1, 99]))
                )
                for arm in (choice.arm, agent.best())
            )
            if agent.is_paired and choice.reason == "explore":
                agent.learn_pair(choice, probe, best)
            else:
                agent.learn_many(choice, probe.mean, probe.count)
    assert all(leaf.low <= leaf.high for leaf in agent.report().leaves)
