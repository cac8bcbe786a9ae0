"""Servers and workers are upgraded at different times, in either order."""

import json
from collections import Counter
from pathlib import Path

from tests.support import topics
from tests.support.deployment import wait_until
from tests.support.programs import run
from tests.upgrade.release import FIRST, LATEST
from tests.upgrade.server import ROUNDS
from tests.upgrade.shop import ARMS, PRICE

SERVER = Path(__file__).with_name("server.py")
ONE_ARM = f'{ARMS}\npolicy = "remix-auto"'
EXPERIMENTS = f"""
[experiments.loop]
{ONE_ARM}
[experiments.price]
{PRICE}
[experiments.asked]
{ONE_ARM}
step = {{ on_request = true }}
[experiments.hourly]
{ONE_ARM}
step = {{ seconds = 3600 }}
[experiments.hourly-price]
{PRICE}
step = {{ seconds = 3600 }}
"""
SPLIT = f"""
[experiments.split]
{ARMS}
policy = "split"
context = {{ device = "category" }}
"""


def serve(code, app, runs, has_split):
    """Add a run, which rewards the tokens that the one before has left."""
    server = ["env", f"HAS_SPLIT={'yes' * has_split}", *code.python, SERVER]
    tokens = runs[-1]["tokens"].values() if runs else ()
    runs.append(json.loads(run(*server, app.bootstrap_servers, app.app_id, *tokens)))


def assert_counted(app, worker, runs):
    played = Counter(name for each in runs for name, _ in each["played"])
    assert played == dict.fromkeys(["loop", "price", "asked", "hourly"], ROUNDS * len(runs))
    redeemed = Counter(name for each in runs[:-1] for name in each["tokens"])

    def totals():
        found = worker.summaries()
        counts = Counter({name: each["rewards"] for name, each in found.items()})
        return counts == played + redeemed and found

    summaries = wait_until(totals, "every reward")
    for name, summary in summaries.items():
        total = summary["rewards"] * (summary["mean_reward"] or 0)
        assert round(total, 6) == played[name] + redeemed[name] / 4, name
        assert summary["late"] == summary["duplicates"] == 0, name
    arms = Counter(arm for each in runs for name, arm in each["played"] if name == "loop")
    assert Counter({arm: x["rewards"] for arm, x in summaries["loop"]["arms"].items()}) == arms
    assert not list(topics.read_to_end(app.settings, app.topic("rejected")))


def test_clients_and_their_tokens_outlast_an_upgrade(app, commit, old, new):
    runs, has_split = [], commit != FIRST
    app.configure(EXPERIMENTS + SPLIT * has_split)
    worker = app.spawn(old.program()).wait_ready()
    for code in [new, old] if commit == LATEST else [old]:
        serve(code, app, runs, has_split)
    assert_counted(app, worker, runs)

    assert worker.stop() == 0
    worker = app.spawn(new.program()).wait_ready()
    for code in new, old, new:
        serve(code, app, runs, has_split)
    assert_counted(app, worker, runs)


def test_the_releases_example_plug_in_passes_the_present_conformance_suite(new):
    check = """
import epsilon_greedy
from stream_agent.policies.conformance import check_policy

check_policy(epsilon_greedy.EpsilonGreedy, {"epsilon": 0.2})
print(epsilon_greedy.__file__)
"""
    assert run(*new.python, "-c", check).strip() == str(new.plugins / "epsilon_greedy.py")
