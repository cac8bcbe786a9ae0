"""A short-lived program that reports through the Python client, with its default settings.

    python job.py HOW SERVERS APP_ID SEED

Each of its processes prints its own book of what it reported: the count and the sum by arm.

cold   It never starts the client. It reports, and closes.
early  It reports, and exits without closing.
fork   Children of `multiprocessing` report, and end without closing. One is forked before its
       parent has used the client, and the others while the parent has rewards in its buffer.
"""

import json
import multiprocessing
import os
import random
import sys

from stream_agent.client import Client

ARMS = ["a", "b", "c"]
REWARDS = 1000


def report(agent, experiment, seed):
    chance, book = random.Random(seed), {arm: [0, 0.0] for arm in ARMS}
    for _ in range(REWARDS):
        # A cold client gives the default, whose reward counts like any other.
        decision = chance.choice([agent.played, agent.decision])(experiment, chance.choice(ARMS))
        agent.reward(decision, value := chance.randrange(2**10) / 2**10)
        book[decision.arm][0] += 1
        book[decision.arm][1] += value
    os.write(sys.stdout.fileno(), f"{json.dumps(book)}\n".encode())


def main(how, servers, app_id, seed):
    agent, experiment = Client(servers, app_id=app_id), f"client.{how}"

    def fork(number):
        arguments = agent, experiment, f"{seed} {number}"
        child = multiprocessing.get_context("fork").Process(target=report, args=arguments)
        child.start()
        return child

    children = [fork(0)] if how == "fork" else []
    report(agent, experiment, seed)
    children += [fork(1), fork(2)] if how == "fork" else []
    for child in children:
        child.join()
        assert child.exitcode == 0
    if how != "early":
        agent.close()


if __name__ == "__main__":
    main(*sys.argv[1:])
