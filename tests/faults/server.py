"""A server that plays through the Python client, and keeps its own book of what it reported."""

import random
from collections import defaultdict

from stream_agent.client import Client
from tests.faults.experiments import ARMS, CLIENT

_REWARDS_PER_TICK = 150


class Server:
    """`book` has the count and the sum of the rewards, by experiment and arm."""

    def __init__(self, servers, app_id, seed):
        self.book = {name: defaultdict(lambda: [0, 0.0]) for name in CLIENT}
        self.client = Client(servers, app_id=app_id, experiments=CLIENT, max_buffered=10**6)
        self._random = random.Random(seed)

    def tick(self):
        for name in CLIENT * _REWARDS_PER_TICK:
            decision = self.client.decision(name, ARMS[0])
            if not decision.is_default:
                # So few values that the client can fold many into tallies.
                value = self._random.randrange(17) / 16
                self.client.reward(decision, value)
                self.book[name][decision.arm][0] += 1
                self.book[name][decision.arm][1] += value

    def finish(self):
        assert self.client.flush(120), self.client.health()
        assert self.client.health().rewards_dropped == 0
