"""Servers and workers are upgraded at different times, in either order."""

import json
from collections import Counter
from pathlib import Path

from tests.support import topics
from tests.support.deployment import wait_until
from tests.support.programs import run
from tests.upgrade.server import ROUNDS
from tests.upgrade.shop import ARMS, PRICE

EXPERIMENTS = f"""
[experiments.loop]
{ARMS}
[experiments.price]
{PRICE}
[experiments.asked]
{ARMS}
step = {{ on_request = true }}
[experiments.hourly]
{ARMS}
step = {{ seconds = 3600 }}
[experiments.hourly-price]
{PRICE}
step = {{ seconds = 3600 }}
"""


def serve(code, app, tokens=()):
    server = Path(__file__).with_name("server.py")
    return json.loads(run(*code.python, server, app.bootstrap_servers, app.app_id, *tokens))


def assert_counted(app, worker, runs):
    """Each run has rewarded the three tokens of the one before."""
    played = Counter(name for each in runs for name, _ in each["played"])
    assert played == dict.fromkeys(["loop", "price", "asked", "hourly"], ROUNDS * len(runs))
    redeemed = Counter(dict.fromkeys(["asked", "hourly", "hourly-price"], len(runs) - 1))

    def totals():
        found = worker.summaries()
        counts = Counter({name: each["rewards"] for name, each in found.items()})
        return counts == played + redeemed and found

    summaries = wait_until(totals, "every reward")
    for name, summary in summaries.items():
        total = summary["rewards"] * summary["mean_reward"]
        assert round(total, 6) == played[name] + redeemed[name] / 4, name
        assert summary["late"] == summary["duplicates"] == 0, name
    arms = Counter(arm for each in runs for name, arm in each["played"] if name == "loop")
    assert Counter({arm: x["rewards"] for arm, x in summaries["loop"]["arms"].items()}) == arms
    assert not list(topics.read_to_end(app.settings, app.topic("rejected")))


def test_either_client_works_with_either_worker_and_takes_the_releases_tokens(app, old, new):
    app.configure(EXPERIMENTS)
    worker = app.spawn(old.program()).wait_ready()
    runs = [serve(old, app)]
    runs.append(serve(new, app, runs[-1]["tokens"]))
    runs.append(serve(old, app, runs[-1]["tokens"]))
    assert_counted(app, worker, runs)

    assert worker.stop() == 0
    worker = app.spawn(new.program()).wait_ready()
    runs.append(serve(old, app, runs[-1]["tokens"]))
    runs.append(serve(new, app, runs[-1]["tokens"]))
    assert_counted(app, worker, runs)


def test_the_releases_example_plug_in_passes_the_present_conformance_suite(new):
    check = """
from stream_agent.policies.conformance import check_policy
from stream_agent.policies.registry import policy_class

check_policy(policy_class("epsilon-greedy"), {"epsilon": 0.2})
print(__import__("epsilon_greedy").__file__)
"""
    assert run(*new.python, "-c", check).strip() == str(new.plugins / "epsilon_greedy.py")
