import random
from collections import Counter

from stream_agent.embedded import Agent

TABLES = {"experiments": {"gateway": {"arms": ["adyen", "stripe"]}}}


def checkout(agent, charge):
    """The code under test. In production, `agent` is a Client."""
    decision = agent.decision("gateway", default="adyen")
    agent.reward(decision, charge(decision.arm))
    return decision.arm


def test_payments_leave_a_gateway_that_is_down():
    now, luck = 1_767_225_600.0, random.Random(1)
    success = {"adyen": 0.7, "stripe": 0.95}

    def a_minute():
        nonlocal now
        played = Counter()
        for _ in range(1200):
            now += 0.05
            played[checkout(agent, lambda arm: luck.random() < success[arm])] += 1
        return played

    with Agent(TABLES, clock=lambda: now) as agent:
        assert a_minute()["stripe"] > 900
        success["stripe"] = 0.0
        assert a_minute()["stripe"] < 200
        assert agent.health().rewards_rejected == 0
