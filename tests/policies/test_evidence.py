"""The long-run means, the verdict and the gain, under traffic that misleads a plain average."""

import numpy as np
import pytest
from msgspec import msgpack

from stream_agent.engine.split.gain import Gain
from stream_agent.policies import Trials
from stream_agent.policies.split.long_run import LEAST_STEPS, LEAST_STEPS_WITH_STREAKS, LongRun

EVEN = {"a": 0.5, "b": 0.5}


def draw(rng, count, weights, chances, known=True):
    counts = rng.multinomial(count, [*weights.values()]).tolist()
    for (arm, weight), each in zip(weights.items(), counts, strict=True):
        if each:
            total = float(rng.binomial(each, chances[arm]))
            yield Trials(arm, each, total, total, weight if known else None)


def evidence(steps, seed=0, known=True):
    rng, run = np.random.default_rng(seed), LongRun()
    for step in steps:
        run.add(list(draw(rng, *step, known)), EVEN)
        run.end_step()
    return run


@pytest.mark.parametrize("known", [True, False])
def test_an_arm_that_is_played_while_it_is_good_is_not_flattered(known):
    good = 2000, {"a": 0.9, "b": 0.1}, {"a": 0.8, "b": 0.6}
    bad = 2000, {"a": 0.1, "b": 0.9}, {"a": 0.2, "b": 0.6}
    run = evidence([good, bad] * 150, known=known)
    assert run.average("a") > 0.7
    assert run.estimates("ab")["a"].mean == pytest.approx(0.5, abs=0.06)
    assert run.winner("ab") == "b"


def test_means_are_per_request():
    run = evidence([(100, EVEN, {"a": 0.9, "b": 0.8}), (1, EVEN, {"a": 0.5, "b": 0.8})] * 400)
    assert run.estimates("ab")["a"].mean == pytest.approx(0.896, abs=0.01)
    assert run.winner("ab") == "a"


def test_a_verdict_waits_for_enough_steps_and_for_every_arm():
    step = 1000, EVEN, {"a": 0.6, "b": 0.5}
    assert evidence([step] * (LEAST_STEPS - 1)).winner("ab") is None
    run = evidence([step] * LEAST_STEPS)
    assert (run.winner("ab"), run.winner("abc")) == ("a", None)


def test_a_verdict_waits_longer_once_an_arm_has_had_a_streak():
    streak = [(100, EVEN, {"a": 0.0, "b": 0.0})] * 5
    steps = streak + [(100, EVEN, {"a": 1.0, "b": 0.0})] * (LEAST_STEPS_WITH_STREAKS - 5)
    assert (evidence(steps[:-1]).winner("ab"), evidence(steps).winner("ab")) == (None, "a")


@pytest.mark.parametrize(("rival_swings", "winner"), [(False, None), (True, "a")])
def test_a_leaders_swings_delay_the_verdict_unless_its_rival_shares_them(rival_swings, winner):
    # A rival that is seldom played has too much noise for the gap to show them.
    weights = EVEN if rival_swings else {"a": 0.995, "b": 0.005}
    swings = np.random.default_rng(0).choice([-0.04, 0.04], 24).repeat(16).tolist()
    steps = [(200, weights, {"a": 0.8 + s, "b": 0.4 + rival_swings * s}) for s in swings]
    assert evidence(steps[:-1]).winner("ab") == winner


def test_streaks_widen_the_intervals_and_name_no_winner():
    covered = winners = 0
    for seed in range(20):
        chances = np.random.default_rng(seed).choice([0.3, 0.7], (20, 2)).repeat(20, axis=0)
        run = evidence([(1000, EVEN, {"a": a, "b": b}) for a, b in chances], seed)
        covered += sum(each.low < 0.5 < each.high for each in run.estimates("ab").values())
        winners += run.winner("ab") is not None
    assert (covered >= 36, winners) == (True, 0)


def gain_of(weights, baseline, proposed, known=True):
    rng, gain = np.random.default_rng(0), Gain()
    for _ in range(200):
        for trials in draw(rng, 500, weights, {"a": 0.7, "b": 0.5}, known):
            gain.add([trials], baseline, proposed, {})
        gain = msgpack.decode(msgpack.encode(gain), type=Gain)
        gain.end_step()
    return gain


@pytest.mark.parametrize("known", [True, False])
def test_the_gain_is_what_was_earned_and_what_full_rollout_would_earn(known):
    gain = gain_of({"a": 0.25, "b": 0.75}, {"b": 1}, {"a": 1}, known)
    for (_, low, high), truth in ((gain.earned(), 0.05), (gain.projected(), 0.2)):
        assert truth - 0.02 < low < truth < high < truth + 0.02


def test_there_is_no_gain_over_an_arm_that_is_never_played():
    gain = gain_of({"a": 1.0}, {"b": 1}, {"a": 1})
    assert (gain.earned(), gain.projected(), Gain().earned()) == (None, None, None)


def test_the_baseline_is_scaled_to_the_eligible_arms():
    gain = Gain()
    for _ in range(50):
        gain.add([Trials("a", 100, 70, 70, 1.0, 0, ("a",))], EVEN, EVEN, {"a": 0.6, "b": 0.1})
        gain.end_step()
    assert gain.earned() == pytest.approx((0, 0, 0))
