"""Plays the two papers' policies, one reward a step, against a worker that runs papers.toml."""

import random

from stream_agent.client import Client

SUCCESS = {"north": 0.3, "south": 0.8, "east": 0.4}


def play(agent, steps=400):
    """Each route's luck comes in streaks, and the throttle still feels its last opening."""
    is_well, flow = dict.fromkeys(SUCCESS, True), 0.0
    route = throttle = None
    for _ in range(steps):
        for name, chance in SUCCESS.items():
            if random.random() < 0.3:
                is_well[name] = random.random() < chance
        route = agent.next_decision("route", "north", after=route)
        agent.reward(route, is_well[route.arm])

        throttle = agent.next_decision("throttle", {"opening": 0.5}, after=throttle)
        flow = 0.2 * flow + 0.8 * throttle.arm["opening"]
        agent.reward(throttle, 1 - abs(flow - 0.7))
    return route.best, throttle.best


if __name__ == "__main__":
    with Client(app_id="papers") as agent:
        print(*play(agent))
