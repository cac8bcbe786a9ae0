import random

from stream_agent.embedded import Agent

success = {"adyen": 0.5, "stripe": 0.9, "worldpay": 0.6}
now = 0.0  # A simulated clock. In a service, leave `clock` out.

with Agent({"experiments": {"gateway": {"arms": list(success)}}}, clock=lambda: now) as agent:
    for _ in range(3000):
        now += 0.01
        decision = agent.decision("gateway", default="adyen")
        agent.reward(decision, random.random() < success[decision.arm])
    print(agent.summary("gateway")["weights"])  # Nearly all of the traffic goes to stripe.
