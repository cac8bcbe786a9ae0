import json

import pytest

from stream_agent.engine.events import Order, Request, Reward
from stream_agent.store.export_file import read_backup
from tests.admin.support import (
    assert_steps_grow,
    ends,
    export_of,
    learned,
    messages,
    roster_after,
    status,
    stop,
    summary,
    teach,
    wait_for,
)
from tests.support import topics
from tests.support.deployment import Deployment, wait_until
from tests.support.program import fail, succeed

EXPERIMENTS = """
[experiments.gateway]
arms = ["a", "b", "c"]
policy = "remix-auto"
[experiments."price.*"]
parameters = { price = { min = 1, max = 20 } }
[experiments.asked]
arms = ["a", "b"]
policy = "remix-auto"
step = { on_request = true, grace_seconds = 3600 }
"""
PRICES = [f"price.{n}" for n in range(5)]


@pytest.fixture
def target(kafka, tmp_path):
    (tmp_path / "target").mkdir()
    with Deployment(kafka.bootstrap_servers, tmp_path / "target") as deployment:
        yield deployment


@pytest.fixture
def foreign(tmp_path):
    """An export with `gateway` at step 4, a pinned price, and one request still open."""
    events = [
        *(Reward("gateway", 1.0, 1000, step) for step in (1, 2, 3)),
        Order("price.eu", "pin", {"price": 7.5}),
        Request("asked", "pay-1", ["a"]),
    ]
    return export_of(roster_after(EXPERIMENTS, events), tmp_path / "foreign.export")


def test_a_move_to_more_partitions_counts_each_reward_once_and_for_its_own_step(
    app, target, tmp_path
):
    file, shared = tmp_path / "export", app.topic("shared")
    topics.create(app.admin(), shared, 1)
    app.configure(EXPERIMENTS, partitions=1, reward_topics=[shared])
    target.configure(EXPERIMENTS, partitions=3, reward_topics=[shared])
    source = app.start()
    for name in PRICES:
        teach(app, name, [0.2, 0.9])
    succeed("pin", app.config_path, "gateway", "b", "--by", "ana")
    # With an arm but neither step nor id, only its offset keeps a reward from counting again.
    app.send("shared", *[{"experiment": "gateway", "arm": "b", "reward": 1}] * 10)
    app.send("requests", {"experiment": "asked", "request_id": "pay-1", "eligible": ["b"]})
    wait_for(app, "gateway", rewards=10, step=12)
    wait_for(app, "asked", open_steps=1)
    before = status(app)["experiments"]

    assert "Exported 7 experiments" in succeed("state", "export", app.config_path, file)
    assert source.metric("partition_failures_total") == 0
    assert "stop them first" in fail("state", "import", app.config_path, file, "--replace")
    assert f"reads {shared} too" in fail("state", "import", target.config_path, file)
    teach(app, "gateway", [0] * 5, first_step=12)
    teach(app, "price.late", [0.5])
    stop(app, source)
    app.send("shared", {"experiment": "asked", "request_id": "pay-1", "reward": 1})

    assert "which has 3 partitions" in succeed("state", "import", target.config_path, file)
    imported = status(target)["experiments"]
    assert {n: learned(s) for n, s in imported.items()} == {
        n: learned(s) for n, s in before.items()
    }
    assert imported["gateway"]["pin"] == before["gateway"]["pin"]
    assert imported["gateway"]["step"] == 18

    target.start()
    target.send(
        "rewards",
        {"experiment": "gateway", "step": 13, "reward": 1},
        {"experiment": "gateway", "step": 18, "reward": 1, "id": "new"},
        {"experiment": "price.0", "step": 4, "reward": 1, "id": 2},
        {"experiment": "price.late", "step": 2, "reward": 1},
    )
    assert wait_for(target, "asked", rewards=1)["arms"]["b"]["rewards"] == 1
    wait_for(target, "gateway", rewards=11, late=1, step=19)
    wait_for(target, "price.0", rewards=2, duplicates=1)
    wait_for(target, "price.late", rewards=0, late=1, step=3)
    assert_steps_grow(messages(app, "decisions") + messages(target, "decisions"))


def test_a_restore_over_the_same_app_goes_back_in_learning_but_not_in_steps(app, tmp_path):
    file = tmp_path / "export"
    app.configure(EXPERIMENTS, partitions=2)
    worker = app.start()
    before = teach(app, "gateway", [1, 0, 1])
    succeed("state", "export", app.config_path, file)
    teach(app, "gateway", [0] * 20, first_step=4)
    newer = teach(app, "price.newer", [0.5])
    stop(app, worker)
    app.send("rewards", {"experiment": "price.newer", "step": 2, "reward": 1})
    app.send("rewards", {"experiment": "gateway", "step": 24, "reward": 1})
    written = ends(app, "state", "journal", "decisions")

    assert "--replace" in fail("state", "import", app.config_path, file)
    assert ends(app, "state", "journal", "decisions") == written
    assert "skip" not in succeed("state", "import", app.config_path, file, "--replace")
    assert summary(app, "price.newer") == newer

    app.spawn()
    wait_for(app, "price.newer", rewards=2)
    assert learned(wait_for(app, "gateway", late=1, step=25)) == learned(before)
    assert_steps_grow(messages(app, "decisions"))


def test_an_export_from_another_cluster_skips_steps_and_input_that_it_may_have_used(app, foreign):
    app.configure(EXPERIMENTS, partitions=1)
    app.send("control", {"experiment": "gateway", "command": "reset"})
    app.send("rewards", *({"experiment": "gateway", "arm": arm, "reward": 0} for arm in "abc"))

    assert "Step numbers skip 1,000,000" in succeed("state", "import", app.config_path, foreign)

    app.spawn()
    app.send("rewards", {"experiment": "gateway", "step": 1_000_005, "reward": 1})
    after = wait_for(app, "gateway", step=1_000_006)
    assert (after["rewards"], after["mean_reward"], after["late"]) == (4, 1, 0)


def test_an_open_request_is_closed_where_the_target_has_decided_under_its_number(
    app, foreign, tmp_path
):
    app.configure(EXPERIMENTS, partitions=1)
    own = export_of(roster_after(EXPERIMENTS, [Request("asked", "pay-7", ["b"])]), tmp_path / "own")
    succeed("state", "import", app.config_path, own, "--skip-steps", 0)
    assert summary(app, "asked")["open_steps"] == 1

    succeed("state", "import", app.config_path, foreign, "--skip-steps", 0, "--replace")

    succeed("state", "export", app.config_path, own)
    (asked,) = [each.image for each in read_backup(own).experiments if each.name == "asked"]
    assert (asked.state.step, asked.steps, asked.answered) == (1, [], {})


def test_steps_stay_above_the_decisions_topic_when_the_targets_state_is_gone(app, foreign):
    app.configure(EXPERIMENTS, partitions=1)
    app.send("decisions", {"experiment": "gateway", "step": 70}, b"not a decision")

    succeed("state", "import", app.config_path, foreign, "--skip-steps", 0)

    assert summary(app, "gateway")["step"] == 71


def test_an_import_follows_the_targets_file_and_says_what_that_costs(app, foreign):
    tables = """
    [experiments.gateway]
    arms = ["d"]
    policy = "remix-auto"
    [experiments.asked]
    arms = ["a", "b"]
    policy = "remix-auto"
    revision = 2
    """
    app.configure(tables, partitions=1)

    said = succeed("state", "import", app.config_path, foreign)

    assert "does not configure them: 1." in said
    assert "a higher revision: 1." in said
    assert summary(app, "price.eu")["retired"]
    decisions = app.read("decisions")
    wait_until(lambda: len(decisions.poll()) == 3, "a decision for each")
    assert [d["arm"] for d in decisions.values() if d["experiment"] == "gateway"] == ["d"]


@pytest.mark.parametrize(
    ("tables", "cause"),
    [
        (EXPERIMENTS + "reward = { max = 5 }", "'asked': `reward.max` has changed"),
        (EXPERIMENTS + "[limits]\nexperiments = 1", "limits.experiments is 1"),
    ],
    ids=["another range", "too many"],
)
def test_an_import_that_one_partition_refuses_writes_to_none(app, foreign, tables, cause):
    app.configure(tables, partitions=2)

    assert cause in fail("state", "import", app.config_path, foreign)
    assert not any(ends(app, "state", "journal", "decisions").values())


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda data: data[:-1], "its length is wrong"),
        (lambda data: data[:-1] + bytes([data[-1] ^ 1]), "its checksum is wrong"),
        (lambda data: data[:4] + b"\xff\xff" + data[6:], "from a newer release"),
        (lambda data: json.dumps({"experiments": []}).encode(), "is not a file that"),
        (lambda data: b"", "is not a file that"),
    ],
)
def test_a_spoilt_file_is_refused(app, foreign, spoil, cause):
    app.configure(EXPERIMENTS)
    foreign.write_bytes(spoil(foreign.read_bytes()))

    assert cause in fail("state", "import", app.config_path, foreign)


def test_a_failed_export_leaves_the_earlier_file_and_none_replaces_another_kind(
    app, foreign, monkeypatch
):
    app.configure(EXPERIMENTS, partitions=1)
    succeed("state", "import", app.config_path, foreign)
    earlier, listing = foreign.read_bytes(), sorted(foreign.parent.iterdir())

    def disk_is_full(_):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr("os.fsync", disk_is_full)
    assert "No space left" in fail("state", "export", app.config_path, foreign)
    assert (foreign.read_bytes(), sorted(foreign.parent.iterdir())) == (earlier, listing)
    assert "not an export file" in fail("state", "export", app.config_path, app.config_path)
