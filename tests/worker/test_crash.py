import json
import random
import signal
from collections import defaultdict

from tests.support.deployment import wait_until

EXPERIMENTS = """
[experiments.paper]
arms = ["a", "b", "c"]
policy = "remix-ucb"
[experiments.tree]
parameters = { x = { min = 0, max = 1 } }
policy = "hct"
[experiments."route.*"]
arms = ["a", "b", "c"]
policy = "remix-auto"
[experiments."price.*"]
parameters = { price = { min = 1, max = 20 } }
"""
NAMES = ["paper", "tree", *(f"route.{n}" for n in range(5)), *(f"price.{n}" for n in range(3))]
STEPS = 3000


def by_experiment(decisions):
    grouped = defaultdict(list)
    for decision in decisions:
        grouped[decision["experiment"]].append(decision | {"time": None})
    return grouped


def test_a_worker_killed_in_mid_stream_publishes_what_pipe_does(app):
    app.configure(EXPERIMENTS)
    draw = random.Random(0).random
    rewards = [
        {"experiment": name, "step": step, "reward": draw(), "id": f"{name}-{step}"}
        for step in range(1, STEPS + 1)
        for name in NAMES
    ]
    first = app.start()
    decisions = app.read("decisions")

    third = len(rewards) // 3
    app.send("rewards", *rewards[:third])
    decisions.wait_for(third)
    app.send("rewards", *rewards[third : 2 * third])
    first.stop(signal.SIGKILL)
    assert first.process.returncode == -signal.SIGKILL
    app.send("rewards", *rewards[2 * third :])
    second = app.start()
    decisions.wait_for(len(rewards) + len(NAMES))
    wait_until(lambda: second.metric("lag_records") == 0, "the backlog to drain")
    accepted = {name: summary["rewards"] for name, summary in second.summaries().items()}
    assert second.metric("forwarded_total") > 0
    assert second.stop() == 0

    piped = app.command("pipe", "CONFIG", input="\n".join(map(json.dumps, rewards)))
    assert piped.stderr == ""
    expected = by_experiment(map(json.loads, piped.stdout.splitlines()))
    assert by_experiment(decisions.values()) == expected
    assert accepted == dict.fromkeys(NAMES, STEPS)
