from tests.admin.support import assert_steps_grow, ends, learned, status, teach, wait_for
from tests.support.deployment import wait_until

ROUTES = [f"route.{n}" for n in range(4)]
OLD = """
[experiments."route.*"]
arms = ["dropped", "b", "c"]
policy = "remix-auto"
[experiments.legacy]
arms = ["a", "b"]
policy = "remix-auto"
"""
NEW = """
[experiments."route.*"]
arms = ["b", "c", "added"]
policy = "remix-auto"
step = { rewards = 2 }
[experiments."visit.*"]
arms = ["a", "b"]
policy = "remix-auto"
idle_seconds = 0.5
"""


def test_a_rolling_restart_with_a_changed_file_keeps_what_was_learned(app):
    keys = {"partitions": 2, "session_timeout_seconds": 30}
    app.configure(OLD, **keys)
    old = app.start()
    before = {name: teach(app, name, [1, 0, 1] * 20) for name in [*ROUTES, "legacy"]}

    app.configure(NEW, **keys)
    new = app.spawn()
    wait_until(lambda: all(w.is_ready() and len(w.partitions()) == 1 for w in (old, new)), "both")
    for worker, arm in (old, "dropped"), (new, "added"):
        routes = [each for name, each in worker.summaries().items() if name in ROUTES]
        assert routes
        assert all(arm in each["arms"] for each in routes)
    during = status(app)["experiments"]
    app.send(
        "rewards", *({"experiment": n, "step": during[n]["step"], "reward": 1} for n in ROUTES)
    )
    for name in ROUTES:
        wait_for(app, name, rewards=61)

    assert old.stop() == 0
    wait_until(lambda: new.is_ready() and len(new.partitions()) == 2, "the handover")
    after = status(app)["experiments"]
    for name in ROUTES:
        assert list(after[name]["arms"]) == ["b", "c", "added"]
        assert after[name]["rewards"] == 61
        for arm in "bc":
            assert after[name]["arms"][arm]["pulls"] >= before[name]["arms"][arm]["pulls"] > 0
    assert after["legacy"]["retired"]
    assert learned(after["legacy"]) == learned(before["legacy"])

    decisions = app.read("decisions")
    visit = {"experiment": "visit.1", "command": "unpin"}
    app.send("control", visit)
    app.read("audit").wait_for(1)
    wait_until(lambda: "visit.1" not in status(app)["experiments"], "the idle one to expire")
    app.send("control", visit)
    wait_until(
        lambda: [d["step"] for d in decisions.values() if d["experiment"] == "visit.1"] == [1, 2],
        "it to come back under a new step number",
    )
    assert_steps_grow(decisions.values())


def test_a_change_of_goal_is_refused_with_nothing_overwritten_until_the_revision_rises(app):
    app.configure(OLD, partitions=1)
    worker = app.start()
    before = teach(app, "legacy", [1, 0, 1])
    assert worker.stop() == 0
    written = ends(app, "state", "journal", "decisions")

    changed = OLD + 'reward = { goal = "minimize" }\n'
    app.configure(changed, partitions=1)
    refused = app.spawn()

    assert refused.process.wait(90) == 1
    assert "Traceback" not in refused.log
    message = refused.log.splitlines()[-1]
    assert "'legacy': `reward.goal` has changed" in message
    assert "set revision = 2" in message
    assert ends(app, "state", "journal", "decisions") == written
    assert status(app)["experiments"]["legacy"] == before

    app.configure(changed + "revision = 2\n", partitions=1)
    app.spawn()
    wait_for(app, "legacy", goal="minimize", rewards=0, step=before["step"] + 1)
