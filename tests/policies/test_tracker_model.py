"""`tracker`'s packed filter against a textbook one, and its fit against known variances."""

import numpy as np
import pytest

from stream_agent.offline.simulate.scenarios.arms import autoregression
from stream_agent.policies.tracker.fit import Fit
from stream_agent.policies.tracker.kalman import TIME_SCALES, Filter


def textbook(pulls, arms, variances):
    """Each reward's forecast and variance, from full matrices cut loose at every change of arm."""
    own, common, noise = variances[:3], variances[3:6], variances[6]
    decay = np.concatenate([[1, *np.exp(-1 / TIME_SCALES)]] * arms + [np.exp(-1 / TIME_SCALES)])
    stationary = np.concatenate([[0, *own]] * arms + [common])
    owner = np.arange(decay.size) // 4
    state, covariance = np.zeros(decay.size), np.diag(np.where(decay == 1, 1e6, stationary))
    clock = active = 0
    for step, arm, reward in pulls:
        kept = decay ** (step - clock)
        state = kept * state
        covariance = np.outer(kept, kept) * covariance + np.diag(stationary * (1 - kept**2))
        if arm != active:
            covariance *= owner[:, None] == owner
        clock, active = step, arm
        seen = (owner == arm) | (owner == arms)
        forecast, variance = seen @ state, seen @ covariance @ seen + noise
        yield forecast, variance
        gain = covariance @ seen / variance
        state = state + gain * (reward - forecast)
        covariance = covariance - np.outer(gain, gain) * variance


def test_every_candidate_is_a_kalman_filter():
    rng = np.random.default_rng(0)
    variances = rng.uniform(0.1, 2, (7, 7))
    steps = np.cumsum(rng.choice([1, 1, 1, 2, 40], 200)).tolist()
    arms = rng.integers(3, size=50).repeat(4).tolist()
    pulls = list(zip(steps, arms, rng.random(200).tolist(), strict=True))
    wanted = np.array([list(textbook(pulls, 3, column)) for column in variances.T])
    belief = Filter(3, variances)
    for index, (step, arm, reward) in enumerate(pulls):
        assert belief.expect(arm, step) == pytest.approx(wanted[0, index], abs=1e-6)
        assert belief.update(reward) + reward == pytest.approx(wanted[:, index, 0], abs=1e-6)


def test_a_reward_counts_for_less_the_further_it_was_overtaken():
    belief = Filter(1, Fit(None).variances())
    for step in range(1, 200):
        belief.expect(0, step)
        belief.update(0.5)
    now, recent, old = (belief.expect(0, step)[1] for step in (199, 197, 100))
    assert now < recent < old


@pytest.mark.parametrize("shared", [True, False])
def test_the_fit_tells_common_swings_from_each_arms_own(shared):
    rng, steps = np.random.default_rng(0), 8000
    swings = [0.1 * autoregression(rng, 60, steps) for _ in range(2)]
    fit = Fit(None)
    belief = Filter(2, fit.variances())
    for step in range(1, steps):
        arm = step // 5 % 2
        reward = swings[0 if shared else arm][step] + 0.05 * rng.standard_normal()
        _, variance = belief.expect(arm, step)
        if fit.add(belief.update(reward), variance):
            belief.tune(fit.variances())
    fitted = fit.variances()[:, 0] * fit.scale
    present, absent = (fitted[3:6], fitted[:3]) if shared else (fitted[:3], fitted[3:6])
    assert present.sum() == pytest.approx(0.1**2, rel=0.5)
    assert absent.sum() < present.sum() / 4
    assert fitted[6] == pytest.approx(0.05**2, rel=0.25)
