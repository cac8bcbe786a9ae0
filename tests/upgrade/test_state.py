"""What each release stored, in its topics or in an export, opens whole and goes on."""

import json
import signal
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from tests.support.deployment import Deployment, wait_until
from tests.support.programs import run
from tests.upgrade.release import FIRST
from tests.upgrade.shop import (
    ARMS,
    FIXED,
    POLICIES,
    SPLIT,
    SPLIT_TRIALS,
    Shop,
    is_tallied,
    policy_of,
    tables_of,
)

pytestmark = [pytest.mark.broker, pytest.mark.slow]

OTHERS = f"""
[experiments.half]
{ARMS}
policy = "remix-ucb"
step = {{ rewards = 2 }}
[experiments."steered.*"]
{ARMS}
"""
COUNTS = ["policy", "rewards", "mean_reward", "late", "duplicates", "pin", "paused"]
STEPS_BEFORE, STEPS_AFTER = 60, 5

REPEATABLE = POLICIES.keys() - SPLIT - {"tracker"}
"""Given the same snapshot and the same calls, their next choices can be worked out."""

NO_SNAPSHOTS = """
    import stream_agent.{}.ledger as ledger
    ledger._SNAPSHOT_AGE_MILLIS = 10**9
"""
# Otherwise its journal would hold a snapshot of a policy that is small.
ONLY_LESSONS = """
    import stream_agent.engine.learner as learner
    learner._SLACK_BYTES = 10**9
"""
EVERY_POLICY = """
    from stream_agent.policies.registry import policy_class, policy_names
    policies = [policy_class(name) for name in policy_names()]
"""
IGNORE_SNAPSHOTS = """
    for kind in policies:
        def afresh(policy, space, options, seed, state, start=kind.__init__):
            start(policy, space, options, seed, None)
        kind.__init__ = afresh
        kind.learn = kind.learn_many = kind.abandon = lambda *_: None
"""
ABANDON_THE_TAIL = """
    for kind in policies:
        kind.learn = kind.learn_many = lambda policy, choice, *_: policy.abandon(choice)
        kind.observe = lambda *_: None
    import stream_agent.store.migrations.format2
    stream_agent.store.migrations.format2._observed = lambda lessons: ()
"""


class Upgrade:
    """An app that the release ran until the signal `how`, and the present code then took over.

    After SIGKILL, the last steps are in the journal alone, on top of snapshots.
    """

    def __init__(self, app, commit, old, new, how):
        self.tables = tables_of(commit)
        self.config = OTHERS + "".join(
            f'[experiments."{n}"]\n{t}\n' for n, t in self.tables.items()
        )
        self.app, self.export = app, app.directory / "before.export"
        self._run_the_release(commit, old, how)
        self.open_decisions = dict(self.shop.newest)
        sabotage = ABANDON_THE_TAIL if how == signal.SIGKILL else IGNORE_SNAPSHOTS
        self.sabotaged = status(new, app, EVERY_POLICY, sabotage)

        worker = app.spawn(new.program()).wait_ready()
        self.opened = self.shop.summaries(worker)
        self.shop.calls.clear()
        self.shop.play(STEPS_AFTER, worker)
        self.played = self.shop.summaries(worker)
        self._repeat_and_finish(worker)
        assert worker.stop() == 0
        self.stored_again = status(new, app)

    def _run_the_release(self, commit, old, how):
        app = self.app
        app.configure(self.config, partitions=2)
        worker = app.spawn(old.program()).wait_ready()
        self.shop = Shop(app, self.tables)
        self.shop.open()
        self.shop.play(STEPS_BEFORE - 20)
        if how == signal.SIGKILL:
            assert worker.stop() == 0
            patches = (
                [NO_SNAPSHOTS.format("wire")]
                if commit == FIRST
                else [NO_SNAPSHOTS.format("store"), ONLY_LESSONS]
            )
            worker = app.spawn(old.program(*patches)).wait_ready()
        self.shop.play(20)
        self.shop.summaries(worker)
        app.send("rewards", {"experiment": "half", "step": 1, "reward": 0.25})
        order = {"experiment": "steered.1", "by": "ops", "why": "an outage"}
        orders = [{"command": "pause", "arm": "a"}, {"command": "pin", "arm": "c"}]
        app.send("control", *(order | each for each in orders))

        def committed():
            found = status(old, app)
            everything = found["half"]["rewards"] and found.get("steered.1", {}).get("pin")
            return everything and all(found[n]["open_steps"] == 1 for n in self.tables) and found

        self.before = wait_until(committed, "the last commit")
        worker.stop(how)
        old.command("state", "export", app.config_path, self.export)
        reader = Path(__file__).with_name("exported.py")
        self.exported = json.loads(run(*old.python, reader, self.export))

    def _repeat_and_finish(self, worker):
        """Send again a reward and a request that the release had, and end its half-done step."""
        name, decisions = "tracker.requested", self.app.read("decisions")
        self.app.send("rewards", {"experiment": name, "step": 3, "reward": 1, "id": 3})
        self.app.send("rewards", {"experiment": "half", "step": 1, "reward": 0.75})
        self.app.send("requests", {"experiment": name, "request_id": "after-2"})

        def done():
            asked = [each for each in decisions.values() if each.get("request_id") == "after-2"]
            self.answers = [each for each in asked if each["experiment"] == name]
            self.last = worker.summaries()
            counted = self.last[name]["duplicates"] or self.last[name]["late"]
            return len(self.answers) == 2 and counted and self.last["half"]["rewards"] == 2

        wait_until(done, "the repeated reward and request")


def status(code, app, *snippets):
    printed = run(*code.program(*snippets), "status", app.config_path, "--json")
    return json.loads(printed)["experiments"]


def losses(before, after):
    """By experiment, what it knew before and no longer knows."""
    lost = defaultdict(list)
    for name, summary in before.items():
        known = dict(knowledge(after[name], fixed=policy_of(name) in FIXED))
        for what, value in knowledge(summary, fixed=policy_of(name) in FIXED):
            # A policy that has improved may draw a slightly different estimate from the same past.
            close = what.startswith("estimate") and value == pytest.approx(
                known.get(what), abs=0.05
            )
            if value != known.get(what) and not close:
                lost[name].append(f"{what} was {value}, and is {known.get(what)}")
    return dict(lost)


def knowledge(summary, fixed):
    yield from ((key, summary[key]) for key in COUNTS)
    for arm, each in summary.get("arms", {}).items():
        yield from ((f"{key} of {arm}", each[key]) for key in ("pulls", "rewards", "mean_reward"))
        yield f"{'mean' if fixed else 'estimate'} of {arm}", each["mean"]
    if summary["policy"] in ("split", "tracker"):
        yield "the leader", summary["best"]
    for feature, each in (summary.get("context") or {}).get("features", {}).items():
        yield f"whether {feature} matters", each["matters"]
    if "leaves" in summary:
        yield "pulls", sum(leaf["pulls"] for leaf in summary["leaves"])
        yield "estimate of the best price", summary["best"]["price"] / 20
    if fixed:
        yield "best", summary["best"]
        yield "leaves", [(x["arm"], x["pulls"], x["mean"]) for x in summary.get("leaves", ())]


def assert_chose_as(code, exported, shop, policies):
    """The worker's decisions are those of `code`'s policies, opened from the release's export."""
    calls = {name: each for name, each in shop.calls.items() if policy_of(name) in policies}
    oracle = Path(__file__).with_name("oracle.py")
    asked = {name: exported[name] | {"calls": each} for name, each in calls.items()}
    expected = json.loads(run(*code.python, oracle, input=json.dumps(asked)))
    assert {policy_of(name) for name in expected} == set(policies)
    for name, each in calls.items():
        chosen = [shop.arms[name][step] for call, step, *_ in each if call == "choose"]
        assert chosen == expected[name], name


def assert_learned_every_step(summaries, names):
    for name in names:
        summary = summaries[name]
        pulls = sum(each["pulls"] for each in summary.get("arms", {}).values())
        trials = (STEPS_BEFORE + STEPS_AFTER) * (SPLIT_TRIALS if is_tallied(name) else 1)
        assert (summary["rewards"], summary["late"]) == (trials, 0), name
        assert pulls == summary["rewards"] or "leaves" in summary, name


@pytest.fixture(scope="module")
def upgrades(kafka, commit, old, new, tmp_path_factory):
    def upgrade(how):
        with Deployment(kafka.bootstrap_servers, tmp_path_factory.mktemp(how.name)) as app:
            return Upgrade(app, commit, old, new, how)

    # Side by side, as they mostly wait.
    with ThreadPoolExecutor() as pool:
        return list(pool.map(upgrade, [signal.SIGTERM, signal.SIGKILL]))


@pytest.fixture
def terminated(upgrades):
    return upgrades[0]


@pytest.fixture(params=[0, 1], ids=["terminated", "killed"])
def upgrade(upgrades, request):
    return upgrades[request.param]


def test_every_experiment_opens_with_all_that_it_had_learned(upgrade):
    assert losses(upgrade.before, upgrade.opened) == {}
    for name, summary in upgrade.before.items():
        for key in "step", "playing", "decisions", "open_steps":
            assert upgrade.opened[name][key] == summary[key], (name, key)


def test_that_comparison_fails_for_each_experiment_whose_learning_is_lost(upgrade):
    assert losses(upgrade.before, upgrade.sabotaged).keys() == upgrade.tables.keys()


def test_a_stored_experiment_with_no_policy_keeps_the_one_that_it_had(upgrade):
    for name in "unnamed.counted", "unnamed.timed", "unnamed.requested", "steered.1":
        assert upgrade.stored_again[name]["policy"] == "remix-auto", name
    # Each reward has ended one step, and nothing else has.
    assert upgrade.stored_again["unnamed.counted"]["step"] == STEPS_BEFORE + STEPS_AFTER + 1
    assert upgrade.stored_again["steered.1"]["step"] == upgrade.before["steered.1"]["step"]


def test_the_fixed_algorithms_go_on_to_choose_what_the_release_would_have(upgrade, old):
    assert_chose_as(old, upgrade.exported, upgrade.shop, FIXED)


def test_every_policy_goes_on_from_its_last_snapshot(terminated, new):
    assert_chose_as(new, terminated.exported, terminated.shop, REPEATABLE)


def test_the_open_steps_and_the_next_are_learned(upgrade):
    assert_learned_every_step(upgrade.played, upgrade.tables)
    (arm,) = (each for each in upgrade.last["half"]["arms"].values() if each["rewards"])
    assert (arm["pulls"], arm["mean"]) == (1, 0.5)


def test_reward_ids_and_answers_are_remembered(upgrade):
    summary = upgrade.last["tracker.requested"]
    assert (summary["duplicates"], summary["late"]) == (1, 0)
    assert upgrade.answers[0] == upgrade.answers[1]


def test_an_export_from_before_the_upgrade_goes_on_under_a_new_app_id(terminated, app, new):
    app.configure(terminated.config, partitions=3)

    new.command("state", "import", app.config_path, terminated.export)

    worker = app.spawn(new.program()).wait_ready()
    shop = Shop(app, terminated.tables, terminated.open_decisions)
    shop.follow_an_import()
    lost = losses(terminated.before, shop.summaries(worker))
    # An import settles a step with the rewards that it has.
    assert lost.keys() == {"half"}, lost
    shop.play(STEPS_AFTER, worker)
    assert_learned_every_step(shop.summaries(worker), shop.names)
    assert_chose_as(new, terminated.exported, shop, REPEATABLE)
    for name in shop.names:
        assert min(shop.arms[name]) > max(terminated.shop.arms[name]), name
