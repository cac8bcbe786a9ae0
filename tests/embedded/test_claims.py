"""What a live experiment claims, in worlds whose truth is known."""

import random

import numpy as np
import pytest

from stream_agent.embedded import Agent
from tests.embedded.support import Clock


class Live:
    def __init__(self, seed=0, arms="ab", state=None, **table):
        self.clock, self.rng = Clock(), np.random.default_rng(seed)
        self.seconds = table.get("step", {}).get("seconds", 1)
        tables = {"experiments": {"e": {"arms": list(arms), **table}}}
        self.agent = Agent(tables, clock=self.clock, seed=seed, state=state)

    def play(self, steps, rates, trials=200, pays=1.0, silent=None):
        """`silent` has, for some arms, the share of their failures that is never reported."""
        for _ in range(steps):
            self.clock.now += self.seconds
            weights = self.agent.decision("e", "a").weights
            shares = np.array(list(weights.values())) / sum(weights.values())
            for arm, count in zip(weights, self.rng.multinomial(trials, shares), strict=True):
                won = self.rng.binomial(count, rates[arm])
                count -= self.rng.binomial(count - won, (silent or {}).get(arm, 0))
                if count:
                    played = self.agent.played("e", arm, probability=weights[arm])
                    self.agent.tally(played, int(count), won * pays, won * pays**2)
        return self.agent.summary("e")


def holds(found, truth, width):
    return found["low"] <= truth <= found["high"] < found["low"] + width


@pytest.mark.parametrize("by_token", [False, True])
def test_users_who_return_count_as_few(by_token):
    """40 users, each of whom always buys or never does, make 8,000 visits."""
    widths = {}
    for is_keyed in True, False:
        live, luck = Live(rollout=0), random.Random(0)
        for _ in range(8000):
            live.clock.now += 0.005
            user = luck.randrange(40)
            decision = live.agent.decision("e", "a", key=user if is_keyed else None)
            live.agent.reward(decision.token if by_token else decision, user % 2)
        arm = live.agent.summary("e")["arms"]["a"]
        assert arm["low"] < 0.5 < arm["high"]
        widths[is_keyed] = arm["high"] - arm["low"]
    assert widths[True] > 7 * widths[False]
