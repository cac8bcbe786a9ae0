import random

TABLES = """
[experiments.gateway]
arms = ["adyen", "stripe", "worldpay"]

[experiments.batch]
arms = ["a", "b"]
policy = "remix-auto"

[experiments."ask.*"]
arms = ["a", "b"]
step = { on_request = true }
"""
RATES = {"adyen": 0.5, "stripe": 0.9, "worldpay": 0.6}


class Clock:
    def __init__(self, now=1_767_225_600.0):
        self.now = now

    def __call__(self):
        return self.now


def play(agent, clock, requests, gap=0.01, experiment="gateway", **options):
    """The decisions of so many payments, each with its reward."""
    luck, decisions = random.Random(1), []
    for _ in range(requests):
        clock.now += gap
        decisions.append(decision := agent.decision(experiment, "adyen", **options))
        agent.reward(decision, luck.random() < RATES[decision.arm])
    return decisions
