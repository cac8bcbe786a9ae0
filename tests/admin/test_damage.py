import pytest
from confluent_kafka import OFFSET_END, TopicPartition

from stream_agent.engine.events import Reward
from tests.admin.support import ends, export_of, roster_after, summary
from tests.support.program import fail, succeed

EXPERIMENTS = '[experiments.gateway]\narms = ["a", "b"]\npolicy = "remix-auto"'
KEY = b"0 experiment gateway"


def rewrite_snapshot(app, change):
    (snapshot,) = [record for record in app.read("state").wait_for(2) if record.key() == KEY]
    app.send("state", change(snapshot.value()), key=KEY)


def newer_version(app):
    rewrite_snapshot(app, lambda value: value[:4] + b"\x01\x00" + value[6:])


def flipped_bit(app):
    rewrite_snapshot(app, lambda value: value[:-1] + bytes([value[-1] ^ 1]))


def lost_snapshot(app):
    rewrite_snapshot(app, lambda _: None)


def lost_journal_tail(app):
    app.read("journal").wait_for(1)
    admin = app.admin()
    (deletion,) = admin.delete_records(
        [TopicPartition(app.topic("journal"), 0, OFFSET_END)]
    ).values()
    deletion.result(60)


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (newer_version, "has format version 256, from a newer release"),
        (flipped_bit, "is damaged: its checksum is wrong"),
        (lost_snapshot, "is damaged: it has 0 snapshots, not 1"),
        (lost_journal_tail, "is damaged: entry 1 is missing"),
    ],
)
def test_state_that_cannot_be_read_stops_the_worker_and_is_left_as_it_is(
    app, tmp_path, monkeypatch, spoil, cause
):
    monkeypatch.setattr("stream_agent.admin.committed._RETRY_PAUSES", [0])
    app.configure(EXPERIMENTS, partitions=1)
    roster = roster_after(EXPERIMENTS, [Reward("gateway", 1.0, 1000, 1)])
    file = export_of(roster, tmp_path / "export")
    succeed("state", "import", app.config_path, file)
    spoil(app)
    app.send("rewards", {"experiment": "gateway", "reward": 1})
    written = ends(app, "state", "journal", "decisions")

    worker = app.spawn()

    assert worker.process.wait(90) == 1
    *before, message = worker.log.splitlines()
    assert cause in message
    assert "Nothing was overwritten" in message
    assert all(" INFO " in line for line in before), before
    assert cause in fail("status", app.config_path)
    assert cause in fail("state", "export", app.config_path, file)
    assert cause in fail("state", "import", app.config_path, file, "--replace")
    assert ends(app, "state", "journal", "decisions") == written

    app.configure(EXPERIMENTS, partitions=1, app_id=f"{app.app_id}-2")
    succeed("state", "import", app.config_path, file)
    assert summary(app, "gateway")["rewards"] == 1
