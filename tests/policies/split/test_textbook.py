"""Each part of the model against a textbook or brute-force version of it."""

import itertools
import math

import numpy as np
import pytest

from stream_agent.policies.split.allocation import plan
from stream_agent.policies.split.delays import Delays
from stream_agent.policies.split.model.changes import Changes, Hazards, Hypothesis, weigh
from stream_agent.policies.split.model.course import Course
from stream_agent.policies.split.model.fit import SwingFit
from stream_agent.policies.split.model.forecast import Prospect
from stream_agent.policies.split.model.model import LevelModel
from stream_agent.policies.split.model.scale import Reading, Span


def parts(course):
    c = course
    covariance = [[c.ll, c.ls, c.lq], [c.ls, c.ss, c.sq], [c.lq, c.sq, c.qq]]
    return np.array([c.lasting, c.slow, c.quick]), np.array(covariance)


def kalman(mean, covariance, reader, value, noise):
    gain = covariance @ reader / (reader @ covariance @ reader + noise)
    return mean + gain * (value - reader @ mean), covariance - np.outer(gain, reader @ covariance)


def test_a_course_is_a_kalman_filter():
    rng, course, fading = np.random.default_rng(0), Course(0.4, ll=2.0), np.array([1, 0.9, 0.5])
    mean, covariance = parts(course)
    for step in range(200):
        value, noise = rng.normal(), rng.uniform(0.1, 3)
        if step % 50 == 49:
            course.anchor(value, noise)
            mean, covariance = kalman(mean, covariance, np.array([1.0, 0, 0]), value, noise)
        else:
            course.take(value - course.level, noise, 1.0, 1.0, 0.0)
            mean, covariance = kalman(mean, covariance, np.ones(3), value, noise)
        course.pass_time(0.9, 0.5, 0.01, 0.2, 0.3)
        added = np.diag([0.01, 0.2 * (1 - 0.9**2), 0.3 * (1 - 0.5**2)])
        mean, covariance = fading * mean, np.outer(fading, fading) * covariance + added
        assert parts(course)[0] == pytest.approx(mean)
        assert parts(course)[1] == pytest.approx(covariance)


def test_a_new_slope_gives_the_course_that_filtering_again_would():
    rng, plain, tilted = np.random.default_rng(1), Course(ll=1.0), Course(ll=1.0)
    for value, share in rng.random((80, 2)):
        for course, slope in (plain, 0.0), (tilted, 0.3):
            course.take(value + slope * share - course.level, 0.5, 1.0, 1.0, share)
            course.pass_time(0.9, 0.5, 0.01, 0.2, 0.3)
    plain.add(0.3, plain.by_load)
    assert parts(plain)[0] == pytest.approx(parts(tilted)[0])


def test_the_fit_finds_the_variances_that_made_the_data():
    rng, course, fit, swing = np.random.default_rng(2), Course(ll=1.0), SwingFit(), 0.0
    for step in range(1, 6001):
        swing = 0.95 * swing + rng.normal(0, math.sqrt(0.04 * (1 - 0.95**2)))
        error = swing + rng.normal(0, math.sqrt(0.01 + 0.005)) - course.level
        drift, slow, quick, flicker = fit.variances()
        fit.study(course, error, 0.005 + flicker, flicker, 1.0)
        course.take(error, 0.005 + flicker, 1.0, 1.0, 0.0)
        course.pass_time(0.95, 0.3, drift, slow, quick)
        if step % 16 == 0:
            fit.refit(16)
    assert (slow, quick + flicker) == pytest.approx((0.04, 0.01), rel=0.35)


def test_the_arms_share_a_reading_as_one_filter_over_them_all_would():
    model, names = LevelModel(Span(0.0, 0.0, 1.0)), "abc"
    shares = dict.fromkeys(names, 1 / 3)
    for _ in range(3):
        model.step({name: Reading(400, 200, 200) for name in names}, shares, 1.0, 0.0)
    # No change is thought possible, and nothing fades, so that only the update is left.
    model.common.ll, model.hazards = 0.004, Hazards(watched=1e18, every=1e18)
    for arm in model.arms.values():
        arm.changes = Changes(watched=1e18)
    model.readings, counts, means = 1001, np.array([900, 60, 15]), np.array([0.53, 0.45, 0.6])
    before = np.array([model.arms[name].course.lasting for name in names])
    levels = np.array([model.arms[name].level for name in names])
    own = np.array([model.arms[name].course.variance for name in names])
    own_links = np.array([model.arms[name].course.links()[0] for name in names])
    common, common_link = model.common.variance + model.variances[7], model.common.links()[0]
    spread = np.diag(own + model.variances[3] + 1 / counts) + common
    expected = (np.diag(own_links) + common_link) @ np.linalg.solve(spread, means - levels)

    readings = {n: Reading(c, c * m, c * m) for n, c, m in zip(names, counts, means, strict=True)}
    model.step(readings, shares, 1.0, 0.0)
    after = np.array([model.arms[name].course.lasting for name in names])
    assert after - before == pytest.approx(expected, rel=0.01)


@pytest.mark.parametrize(("count", "mean"), [(1, 1.0), (1, 0.0), (40, 0.75), (3000, 0.31)])
def test_regimes_are_weighed_by_bayes_rule(count, mean):
    priors = [(0.9, 30, 10), (0.07, 2, 2), (0.03, 2, 20)]
    hypotheses = [
        Hypothesis(chance, a / (a + b), a * b / (a + b) ** 2 / (a + b + 1))
        for chance, a, b in priors
    ]
    weigh(hypotheses, count, mean, 0.0)

    grid = (np.arange(200_000) + 0.5) / 200_000
    logs = count * (mean * np.log(grid) + (1 - mean) * np.log1p(-grid))
    joints = []
    for chance, a, b in priors:
        prior = grid ** (a - 1) * (1 - grid) ** (b - 1)
        joints.append(chance * prior / prior.sum() * np.exp(logs - logs.max()))
    for each, joint in zip(hypotheses, joints, strict=True):
        level = np.average(grid, weights=joint)
        variance = np.average((grid - level) ** 2, weights=joint)
        exact = joint.sum() / np.sum(joints), level, variance
        assert (each.chance, each.mean, each.variance) == pytest.approx(exact, rel=1e-4)


def test_the_record_of_spells_is_the_mean_over_every_path_of_the_chain():
    begins, hazards, changes = 0.05, Hazards(lasts=3.0), Changes()
    odds = [0.2, 30.0, 8.0, 0.5, 0.01, 4.0, 0.1, 50.0]
    for each in odds:
        was_up, old = 1 - changes.spell.chance, changes.spell.chance
        whole = was_up * (1 - begins) + (old + was_up * begins) * each
        changes.spell.chance = old * each / whole
        changes.begin(Hypothesis(was_up * begins * each / whole, 0.1, 0.01), 1.0)
        changes.pass_time(1.0, hazards)

    whole = spells = steps = 0.0
    for path in itertools.product([False, True], repeat=len(odds)):
        chance, begun, before = 1.0, 0.0, False
        for is_down, each in zip(path, odds, strict=True):
            # A spell may end after a step, and another begin before the next.
            again = (0.25 if before else 1.0) * begins
            down = again + 0.75 * before
            chance *= down * each if is_down else 1 - down
            begun, before = begun + is_down * again / down, is_down
        whole, spells, steps = whole + chance, spells + chance * begun, steps + chance * sum(path)
    chance = changes.spell.chance
    assert changes.spells + chance * changes.more_spells == pytest.approx(spells / whole)
    assert changes.steps + chance * changes.more_steps == pytest.approx(steps / whole)


@pytest.mark.parametrize("seed", range(20))
def test_the_shares_earn_as_much_as_the_best_on_a_grid(seed):
    rng, model = np.random.default_rng(seed), LevelModel(Span(0.0, 0.0, 1.0))
    means, limits, risks = rng.uniform(0.6, 0.9, 3), rng.uniform(0.1, 1.5, 3), rng.random(3) / 4
    slopes = rng.random(3) / 3 * (rng.random(3) < 0.6)
    arms = [
        Prospect(model.newcomer(), mean, 1e-20, 1e-30, mean, 1e-30, slope, 1.0, limit, risk)
        for mean, slope, limit, risk in zip(means, slopes, limits, risks, strict=True)
    ]

    def earned(shares):
        return (shares * (means - slopes * shares) - risks * (shares - limits).clip(0)).sum(-1)

    grid = np.array([(a, b, 200 - a - b) for a in range(201) for b in range(201 - a)]) / 200
    assert earned(np.array(plan(arms, 1e14, 1e16).weights)) >= earned(grid).max() - 1e-6


def test_readings_of_late_results_have_the_mean_that_trials_are_worth_in_the_end():
    """The traffic jumps about, and a trial earns 0.01 at each age from 20 to 39."""
    rng, delays, played = np.random.default_rng(3), Delays([-1.0, 0.0], 0.0), []
    delays.begin("a", Reading(), 0.0)
    for step in range(600):
        played.append(1000.0 if step // 70 % 2 else rng.uniform(10, 100))
        delays.add("a", None, Reading(played[-1]), step)
        for age in range(20, min(40, step + 1)):
            delays.add("a", age, Reading(0.0, *[0.01 * played[step - age]] * 2), step)
        for each in delays.take(step + 1.0, Span(0.0, 0.0, 1.0)).values():
            if step > 150:
                assert each.reading.total / each.reading.count == pytest.approx(0.2, rel=0.1)
                assert each.unripe == 0
    assert len(delays.marks) < 100
