import random
import time

from stream_agent.client import Client

with Client() as agent:
    for _ in range(200):
        decision = agent.decision("gateway", default="adyen")  # From memory: it never waits.
        time.sleep(0.01)  # Charge a card through decision.arm, and report whether that worked.
        agent.reward(decision, random.random() < (0.9 if decision.arm == "stripe" else 0.5))
