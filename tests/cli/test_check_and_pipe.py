import json
import subprocess
from pathlib import Path

import pytest

from tests.support.deployment import PROGRAM
from tests.support.driver import arms
from tests.support.program import succeed

EXAMPLE = Path(__file__).parents[2] / "examples" / "agent.toml"


@pytest.fixture
def config(tmp_path):
    def write(text):
        (tmp_path / "agent.toml").write_text(text)
        return tmp_path / "agent.toml"

    return write


def program(*words, **options):
    return subprocess.run([*PROGRAM, *words], capture_output=True, timeout=120, **options)


def test_check_says_what_each_experiment_will_do_and_how_long_it_takes():
    text = " ".join(program("check", EXAMPLE, check=True).stdout.decode().split())
    assert "hct-auto chooses price from 1 to 20" in text
    assert "1,000 steps take 16.7 hours" in text


def test_check_warns_when_a_guard_makes_shadow_mode_move_traffic(config):
    shadow = "baseline = { a = 0.8, b = 0.2 }\nrollout = 0\nguard.max_share = "
    assert "Warning" not in succeed("check", config(arms(shadow + "0.8", policy="split")))

    path = config(arms(shadow + "0.6", policy="split"))
    said = " ".join(succeed("check", path).split())
    assert "(a 80%, b 20%) breaks the guards. It publishes a 60%, b 40%." in said
    published = json.loads(program("pipe", path, input=b"").stdout)["weights"]
    assert published == pytest.approx({"a": 0.6, "b": 0.4, "c": 0})


def test_check_prints_the_epoch_ends_of_remix_ucb(config):
    options = "options = { alpha = 0.5, horizon = 1_000_000 }"
    done = program("check", config(arms(options, list("abcde"), "remix-ucb")), check=True)
    assert b"2,125,763,240" in done.stdout


@pytest.mark.parametrize("command", ["check", "pipe", "run"])
def test_a_mistake_ends_in_one_line(config, command):
    done = program(command, config(arms("seed = -1")))
    assert (done.returncode, done.stdout, done.stderr.count(b"\n")) == (1, b"", 1)
    assert b"experiments.e.seed" in done.stderr


def test_pipe_tells_messages_apart_and_reports_each_rejection_by_line(config, tmp_path):
    lines = [
        b'\xef\xbb\xbf{"experiment": "e", "reward": 1}\r',
        b"",
        b"\xff",
        b'{"experiment": "asked", "request_id": "r"}',
        b'{"experiment": "e", "reward": 1, "pad": "%s"}' % (b"x" * 3_000_000),
        b'{"experiment": "e", "command": "pin", "arm": "c"}',
        b'{"experiment": "asked", "request_id": "r", "reward": 0.5}',
    ]
    path = config(arms() + arms("step = { on_request = true }", table="asked"))
    done = program("pipe", path, "--summary", tmp_path / "s.json", input=b"\n".join(lines))
    decisions = [json.loads(line) for line in done.stdout.splitlines()]
    rejections = [json.loads(line) for line in done.stderr.splitlines()]
    summary = json.loads((tmp_path / "s.json").read_text())
    assert done.returncode == 0
    assert [(d["experiment"], d["step"]) for d in decisions] == [
        ("e", 1),
        ("e", 2),
        ("asked", 1),
        ("e", 3),
    ]
    assert [(r["line"], r["cause"]) for r in rejections] == [(3, "malformed"), (5, "too_large")]
    assert (summary["e"]["playing"], summary["asked"]["mean_reward"]) == ("c", 0.5)


def test_pipe_answers_at_once_and_keeps_time_while_input_pauses(config):
    command = [*PROGRAM, "pipe", config(arms() + arms("step = { seconds = 0.05 }", table="timed"))]
    with subprocess.Popen(
        command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0
    ) as pipe:
        pipe.stdin.write(b'{"experiment": "e", "reward": 1}\n')
        awaited = {("e", 2), ("timed", 4)}
        while awaited:
            decision = json.loads(pipe.stdout.readline())
            awaited.discard((decision["experiment"], decision["step"]))
        pipe.stdin.close()
        assert pipe.wait() == 0


@pytest.mark.slow
def test_pipe_warns_once_of_rewards_for_an_arm_that_is_not_playing(config):
    path = config(arms())
    first = json.loads(program("pipe", path, input=b"").stdout)
    reward = json.dumps(
        {"experiment": "e", "arm": "b" if first["arm"] == "a" else "a", "reward": 1}
    )

    done = program("pipe", path, input=f"{reward}\n{reward}".encode())

    (warning,) = map(json.loads, done.stderr.splitlines())
    assert warning["cause"] == "unplayed"
    assert 'use policy = "split"' in warning["warning"]


def piped_by_input(path, lines, *words):
    given = "\n".join(each if type(each) is str else json.dumps(each) for each in lines).encode()
    done = program("pipe", path, "--clock", "input", *words, input=given, check=True)
    return ([*map(json.loads, stream.splitlines())] for stream in (done.stdout, done.stderr))


def test_pipe_takes_a_pack_as_its_rewards_each_at_its_own_time(config, tmp_path):
    rewards = [
        {"experiment": "e", "arm": "ab"[n % 2], "reward": n % 3 / 2, "time": 1_767_571_200 + 20 * n}
        for n in range(12)
    ]
    path, summary = config(arms("step = { seconds = 60 }", policy="split")), tmp_path / "s.json"
    single, packed = (
        (*piped_by_input(path, lines, "--summary", summary), json.loads(summary.read_text()))
        for lines in (rewards, [rewards[:7], rewards[7], rewards[8:]])
    )

    assert packed == single
    decisions, rejections, summaries = packed
    assert (len(decisions), rejections, summaries["e"]["rewards"]) == (4, [], 12)


def test_pipe_takes_its_clock_from_the_lines(config, tmp_path):
    monday, reward = 1_767_571_200, {"experiment": "e", "arm": "a", "reward": 1}
    lines = [
        reward,
        {"time": "2026-01-05T00:00:00Z"},
        reward | {"time": monday + 30},
        reward | {"time": 1000 * (monday + 60)},
        reward | {"time": monday + 10},
        reward | {"time": "noon"},
        "{",
        {"experiment": "e", "command": "pin", "arm": "c", "seconds": 5, "time": monday + 70},
        reward,
        {"time": "2026-02-05T01:00:00+01:00"},
    ]
    path = config(arms("step = { seconds = 60 }", policy="split"))
    decisions, rejections = piped_by_input(path, lines, "--summary", tmp_path / "s.json")

    assert [(each["time"][5:19], each["reason"] == "pinned") for each in decisions] == [
        ("01-05T00:00:00", False),
        ("01-05T00:01:00", False),
        ("01-05T00:01:10", True),
        ("02-05T00:00:00", False),
    ]
    causes = [(each["line"], each["cause"], "`time`" in each["error"]) for each in rejections]
    assert causes == [(1, "invalid", True), (6, "invalid", True), (7, "malformed", False)]
    assert json.loads((tmp_path / "s.json").read_text())["e"]["rewards"] == 4


def test_pipe_takes_an_events_time_from_its_source(config):
    source = """
[sources.paid]
topic = "payments"
experiment = "e"
arm = "value.gateway"
reward = "value.ok"
time = "value.at"
"""
    path = config(arms("step = { seconds = 60 }", policy="split") + source)
    events = [{"gateway": "a", "ok": True, "at": at} for at in (None, 600, 630, 660)]
    decisions, rejections = piped_by_input(path, events)

    assert [each["time"][11:19] for each in decisions] == ["00:10:00", "00:11:00"]
    assert [(each["line"], each["input"]) for each in rejections] == [(1, "")]
