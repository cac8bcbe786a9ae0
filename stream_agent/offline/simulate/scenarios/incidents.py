"""Arms whose ranking changes as time goes on: outages, drift, and streaks under a common cycle."""

import numpy as np
from numpy.typing import NDArray

from stream_agent.offline.simulate.scenarios.base import ArmsWorld, Scenario
from stream_agent.policies.spaces import Arms

ARMS = Arms(("a", "b", "c", "d", "e"))
HOURS_A_WEEK = 168


def _spells(
    rng: np.random.Generator, steps: int, mean_on: float, mean_off: float
) -> NDArray[np.bool_]:
    """A two-state Markov chain, stationary from its first step."""
    states = np.empty(steps, dtype=np.bool_)
    start, on = 0, rng.random() < mean_on / (mean_on + mean_off)
    while start < steps:
        end = start + int(rng.geometric(1 / (mean_on if on else mean_off)))
        states[start:end] = on
        start, on = end, not on
    return states


def _outages(seed: int, steps: int) -> ArmsWorld:
    rng = np.random.default_rng(seed)
    uptime, downtime, failing = 2000, 200, 0.05
    healthy = rng.permutation(np.linspace(0.88, 0.95, len(ARMS.names)))
    up = np.column_stack([_spells(rng, steps, uptime, downtime) for _ in healthy])
    rates = np.where(up, healthy, failing)
    rewards = rng.random(up.shape) < rates
    means = (uptime * healthy + downtime * failing) / (uptime + downtime)
    return ArmsWorld(ARMS, rewards.T.astype(np.float64), rates.T, means)


def _drift(seed: int, steps: int) -> ArmsWorld:
    rng = np.random.default_rng(seed)
    means = rng.permutation(np.linspace(0.45, 0.55, len(ARMS.names)))
    periods = rng.uniform(5_000, 20_000, means.size)
    turns = np.arange(steps)[:, None] / periods + rng.random(means.size)
    rates = means + 0.2 * np.sin(2 * np.pi * turns)
    rewards = rng.random(turns.shape) < rates
    return ArmsWorld(ARMS, rewards.T.astype(np.float64), rates.T, means)


def _weekly(seed: int, steps: int) -> ArmsWorld:
    rng = np.random.default_rng(seed)
    hold, trials = 100, 200
    good_shares = rng.permutation(np.linspace(0.3, 0.7, len(ARMS.names)))
    # Drawing afresh every `hold` steps on average, an arm keeps each state for this long.
    good = np.column_stack([_spells(rng, steps, hold / (1 - p), hold / p) for p in good_shares])
    cycle = np.sin(2 * np.pi * (np.arange(steps) / HOURS_A_WEEK + rng.random()))
    rates = 0.45 + 0.1 * good + 0.35 * cycle[:, None]
    return ArmsWorld(
        ARMS, rng.binomial(trials, rates).T / trials, rates.T, 0.45 + 0.1 * good_shares
    )


SCENARIOS: dict[str, Scenario] = {
    "outages": Scenario(
        "Five gateways succeed at 0.88 to 0.95, and at 0.05 in outages of about 200 steps"
        " every 2,000",
        _outages,
    ),
    "drift": Scenario(
        "Five success rates swing by 0.2 either way, each over its own 5,000 to 20,000 steps",
        _drift,
    ),
    "weekly": Scenario(
        "Hourly success rates of five sticky arms, under a common weekly cycle seven times as"
        " large as their streaks",
        _weekly,
    ),
}
