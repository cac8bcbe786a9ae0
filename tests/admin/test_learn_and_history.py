"""`learn` and `history` beside a running worker."""

from datetime import datetime

import numpy as np
import pytest
from typer.testing import CliRunner

from stream_agent.admin import learning
from stream_agent.cli.main import app as program
from stream_agent.clock import wall_clock
from stream_agent.errors import UserError
from stream_agent.offline.learn import plan
from stream_agent.protocol.messages import iso_time
from tests.admin.support import messages
from tests.offline.support import command, figures
from tests.support.deployment import Deployment, wait_until

EXPERIMENTS = """
[experiments."pay.*"]
arms = ["a", "b"]
policy = "split"
step = { seconds = 3600 }
[experiments.sized]
arms = ["a", "b"]
policy = "split"
context = { size = "number" }
step = { seconds = 3600 }
[experiments.plain]
arms = ["a", "b"]
policy = "remix-auto"
"""


@pytest.fixture(scope="module")
def live(kafka, tmp_path_factory):
    """One running worker. Each test has an experiment of its own."""
    with Deployment(kafka.bootstrap_servers, tmp_path_factory.mktemp("live")) as app:
        app.configure(EXPERIMENTS, partitions=2)
        app.start()
        yield app


def write_log(path, rows):
    """a is the better arm at 0.7, but was favoured in bad hours. A longer log extends a shorter."""
    luck, bad = np.random.default_rng(0).random((rows, 3)), np.arange(rows) // 500 % 2
    picks = (luck[:, 0] >= np.where(bad, 0.85, 0.15)).astype(int)
    rewards = (luck[:, 1] < 0.9 - 0.4 * bad - 0.1 * picks).astype(int)
    lines = (
        f"{'ab'[p]},{r},{size:.6f},{1_700_000_000 + row}"
        for row, (p, r, size) in enumerate(zip(picks, rewards, luck[:, 2], strict=True))
    )
    path.write_text("\n".join(["psp,ok,size,sent_at", "retired,1,0,1700000000", *lines]))
    return path


def learn(app, name, path, *flags):
    return command("learn", app.config_path, name, path, "--arm", "psp", "--reward", "ok", *flags)


def summary(app, name):
    return figures("status", app.config_path, name)["experiments"][name]


def test_a_log_is_learned_once_and_of_a_grown_one_only_the_new_rows(live, tmp_path):
    path = write_log(tmp_path / "log.csv", 8000)
    text = learn(live, "pay.eu", path)
    assert "has learned from 8,000 trials" in text and "no such arms: retired." in text
    first = summary(live, "pay.eu")
    assert (first["best"], first["arms"]["a"]["mean"]) == ("a", pytest.approx(0.7, abs=0.03))
    assert 2000 < first["history_trials"] < 8000

    assert "has learned this log already" in learn(live, "pay.eu", path)
    assert summary(live, "pay.eu")["arms"] == first["arms"]

    assert "has learned from 1,000 trials" in learn(live, "pay.eu", write_log(path, 9000))
    assert 0 < summary(live, "pay.eu")["history_trials"] - first["history_trials"] <= 1000


def test_rewards_that_came_live_are_left_out_of_a_log_or_else_named(live, tmp_path):
    learn(live, "pay.live", write_log(tmp_path / "old.csv", 100))
    for number in range(3):
        reward = {"experiment": "pay.live", "arm": "a", "reward": 1, "id": number}
        live.send("rewards", reward, key=b"pay.live")
    wait_until(lambda: summary(live, "pay.live")["rewards"] == 3, "the rewards")
    with pytest.raises(UserError, match="100 may be among the 3 rewards that came live from 2"):
        learn(live, "pay.live", write_log(tmp_path / "old.csv", 200))

    lines = (f'{{"arm": "a", "reward": 1, "id": {number}}}\n' for number in range(10))
    (path := tmp_path / "log.jsonl").write_text("".join(lines))
    text = command("learn", live.config_path, "pay.live", path, "--overlap", "learn")
    assert "learned from 7 trials" in text and "3 rows (came live, by their ids)" in text


def test_a_run_that_was_cut_short_is_finished_by_the_next(live, tmp_path, monkeypatch):
    path, send, sent = write_log(tmp_path / "log.csv", 8000), learning.send_command, []

    async def lose_the_second_receipt(cluster, message, wait):
        receipt = await send(cluster, message, wait)
        sent.append(message.history)
        return None if len(sent) == 2 else receipt

    monkeypatch.setattr(learning, "send_command", lose_the_second_receipt)
    monkeypatch.setattr(plan, "_PART_BYTES", 100_000)
    flags = ["--arm", "psp", "--reward", "ok", "--context", "size"]
    cut = CliRunner().invoke(program, ["learn", str(live.config_path), "sized", str(path), *flags])
    assert (cut.exit_code, "Run this again" in cut.stderr) == (3, True)
    learn(live, "sized", path, "--context", "size:number")

    assert [each.part for each in sent] == [*range(1, sent[0].parts + 1)] != [1, 2]
    tallies = [tally for each in sent for tally in each.tallies]
    assert summary(live, "sized")["history_trials"] == sum(each.count for each in tallies)
    of_a = [each for each in tallies if each.arm == "a"]
    assert sum(t.sum for t in of_a) / sum(t.count for t in of_a) == pytest.approx(0.7, abs=0.04)


@pytest.mark.parametrize(
    ("name", "rows", "flags", "message"),
    [
        ("plain", "a,1,0", [], 'learn needs policy = "split", and plain has remix-auto'),
        ("nope", "a,1,0", [], "has no experiment 'nope'"),
        ("pay.*", "a,1,0", [], "is a pattern"),
        ("pay.x", "x,1,0", [], "none of the experiment's arms"),
        ("pay.x", "a,7,0", [], r"such as 7 for 'a', are outside the experiment's range \[0, 1\]"),
        ("pay.x", "a,1,0", ["--context", "size"], "not among the experiment's features: none"),
        ("sized", "a,1,0", ["--context", "size:category"], "features: size:number"),
    ],
)
def test_a_log_that_does_not_fit_is_refused(live, tmp_path, name, rows, flags, message):
    (path := tmp_path / "log.csv").write_text(f"psp,ok,size\n{rows}\n")
    with pytest.raises(UserError, match=message):
        learn(live, name, path, *flags)


def decisions(app, name):
    return [each for each in messages(app, "decisions") if each["experiment"] == name]


def just_before(decision):
    return iso_time(round(datetime.fromisoformat(decision["time"]).timestamp() * 1000) - 1)


def test_history_gives_the_weights_estimates_and_orders_of_a_moment(live, tmp_path):
    config = live.config_path
    learn(live, "pay.us", write_log(tmp_path / "log.csv", 2000))
    command("pause", config, "pay.u*", "a", "--by", "on-call", "--why", "a is down")
    wait_until(lambda: decisions(live, "pay.us")[-1]["weights"]["a"] == 0, "the pause")
    command("resume", config, "pay.us", "a")
    first, learned, paused, resumed = decisions(live, "pay.us")

    found = figures("history", config, "pay.us", "--at", just_before(resumed))
    assert found["decisions"] == [paused]
    assert [(o["command"], o["why"]) for o in found["orders"]] == [("pause", "a is down")]
    text = command("history", config, "pay.us", "--at", just_before(resumed))
    row = ["a", "0%", f"{paused['estimates']['a']:.4g}", "best,", "paused"]
    assert row in [line.split() for line in text.splitlines()]
    assert "pause a, by on-call: a is down" in text
    assert "No order was in force" in command("history", config, "pay.us", "--at", "0s")

    span = figures("history", config, "pay.us", "--since", "1h")
    assert span["decisions"] == [first, learned, paused, resumed]
    assert [each["command"] for each in span["commands"]] == ["learn", "pause", "resume"]
    text = command("history", config, "pay.us")
    assert text.index("pause a") < text.index("b 100%") < text.index("resume a")
    assert "Its first decision came at" in command("history", config, "pay.us", "--at", "2d")


def test_history_shows_each_probe_that_had_a_share_of_the_traffic(live):
    step = {"experiment": "pay.canary", "arm": {"n": 40}, "best": {"n": 40}, "reason": "explore"}
    for number, tried in (1, 45), (2, 35):
        probe = {"arm": {"n": tried}, "share": 0.1, "since": number}
        more = {"step": number, "probability": 0.9, "time": iso_time(wall_clock()), "probe": probe}
        for partition in 0, 1:
            live.send("decisions", step | more, key=b"pay.canary", partition=partition)

    span = command("history", live.config_path, "pay.canary")
    assert span.index("probing n=45") < span.index("probing n=35")
    moment = command("history", live.config_path, "pay.canary", "--at", "0s")
    assert "10% of the traffic tried n=35" in moment


def test_history_says_when_the_decisions_of_that_time_are_gone(live):
    # All that compaction leaves of an old experiment is its later decisions.
    old = {"experiment": "pay.old", "step": 900, "arm": "a", "best": "a", "reason": "exploit"}
    old |= {"probability": 1, "time": "2026-01-05T10:00:00.000Z"}
    for partition in 0, 1:
        live.send("decisions", old, partition=partition)
    text = command("history", live.config_path, "pay.old", "--at", "2026-01-01T03:12")
    assert "gone: Kafka compacts the decisions topic after a day" in text
    assert "step 900, from 2026-01-05T10:00" in text


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["nope"], "has no experiment 'nope'"),
        (["plain", "--at", "teatime"], "--at: 'teatime' is not a time; write 03:12"),
        (["plain", "--at", "2999-01-01"], "has not come yet"),
    ],
)
def test_a_mistake_in_history_is_named(live, arguments, message):
    with pytest.raises(UserError, match=message):
        command("history", live.config_path, *arguments)
