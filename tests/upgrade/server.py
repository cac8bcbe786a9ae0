"""A user's server, which runs under any version.

    HAS_SPLIT=[yes] python server.py BOOTSTRAP_SERVERS APP_ID [TOKEN ...]

It rewards each token, plays ROUNDS steps of each experiment, and prints the arms that it played,
and the tokens of decisions that it has left for a later process to reward.
"""

import asyncio
import json
import os
import sys

from stream_agent.client import AsyncClient, Client

ROUNDS = 3
PATIENCE = 90
DEFAULTS = {"loop": "a", "price": {"price": 5}}


def play(agent, tokens):
    for token in tokens:
        agent.reward(token, 0.25)
    for name, default in DEFAULTS.items():
        decision = None
        for _ in range(ROUNDS):
            decision = agent.next_decision(name, default, after=decision, timeout=PATIENCE)
            agent.reward(decision, 1)
            yield decision
        agent.next_decision(name, default, after=decision, timeout=PATIENCE)
    for _ in range(ROUNDS):
        agent.reward(decision := agent.decision("hourly", "a"), 1)
        yield decision


async def ask(servers, app_id):
    async with AsyncClient(servers, app_id=app_id) as agent:
        await agent.next_decision("hourly", "a", timeout=PATIENCE)
        decisions = [
            await agent.request("asked", "b", eligible=["b", "c"], timeout=PATIENCE)
            for _ in range(ROUNDS + 1)
        ]
        for decision in decisions[:-1]:
            agent.reward(decision, 1)
        assert await agent.flush(PATIENCE)
    return decisions


def main(servers, app_id, *tokens):
    *played, unanswered = asyncio.run(ask(servers, app_id))
    with Client(servers, app_id=app_id) as agent:
        left = [unanswered, agent.next_decision("hourly", "a", timeout=PATIENCE)]
        left.append(agent.next_decision("hourly-price", {"price": 5}, timeout=PATIENCE))
        if os.environ["HAS_SPLIT"]:
            agent.next_decision("split", "a", timeout=PATIENCE)
            left.append(agent.decision("split", "b", eligible=["b", "c"], context={"device": "tv"}))
        played += play(agent, tokens)
        assert agent.flush(PATIENCE)
        assert agent.health().rewards_dropped == 0
    assert not any(decision.is_default for decision in played + left)
    arms = [[decision.experiment, decision.arm] for decision in played]
    print(json.dumps({"played": arms, "tokens": {each.experiment: each.token for each in left}}))


if __name__ == "__main__":
    main(*sys.argv[1:])
