"""Arms that suffer from their traffic, where requests have a context."""

import random
from statistics import fmean, pstdev

from stream_agent.embedded import Agent

TABLE = {"arms": ["a", "b"], "context": {"country": "category"}}
CHANCES = {"DE": {"a": 0.95, "b": 0.9}, "FR": {"a": 0.95, "b": 0.85}, "BR": {"a": 0.5, "b": 0.9}}


def play(steps, chance_of):
    """Gives each step's share of a. `chance_of` is told the step, and that share."""
    rng, now, shares = random.Random(0), [1.8e9], []
    with Agent({"experiments": {"e": TABLE}}, clock=lambda: now[0], seed=0) as agent:
        for step in range(steps):
            now[0] += 1
            countries = rng.choices(list(CHANCES), k=150)
            drawn = [agent.decision("e", "a", context={"country": each}) for each in countries]
            shares.append(fmean(each.arm == "a" for each in drawn))
            for decision, country in zip(drawn, countries, strict=True):
                chance = CHANCES[country][decision.arm]
                chance *= chance_of(step, shares[-1]) if decision.arm == "a" else 1
                agent.reward(decision, rng.random() < chance)
    return shares


def test_an_arm_that_slows_down_under_load_keeps_the_requests_where_it_leads_most():
    # One more request from FR pays as well on either arm when a has 13% of the traffic.
    shares = play(320, lambda step, share: 1 - 0.4 * share)[250:]
    assert 0.06 < fmean(shares) < 0.2
    assert max(shares) < 0.35
    assert pstdev(shares) < 0.075


def test_an_arm_that_returns_is_ramped_up():
    shares = play(110, lambda step, share: not 60 <= step < 80)
    assert min(shares[50:60]) > 0.4
    back = next(step for step in range(80, 110) if shares[step] > 0.02)
    assert shares[back] < 0.15
    assert min(shares[-5:]) > 0.4
