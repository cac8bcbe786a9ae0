"""Whatever befalls the file, the agent recovers whole or says why not. It never starts afresh."""

import random
import resource
import signal
import sqlite3
import subprocess
import sys
import time
from contextlib import closing, contextmanager

import pytest

from stream_agent.embedded import Agent, ConfigError, StateError, storage
from stream_agent.embedded.state_file import read_state
from tests.embedded.support import TABLES, Clock, play
from tests.support.deployment import wait_until

# It prints each step before it plays it, and each count of rewards that a flush has confirmed.
_BUSY = """
import os, sys
from stream_agent.embedded import Agent
agent = Agent(sys.argv[1], state=sys.argv[2])
rewards = agent.summary("gateway")["rewards"]
for n in range(1, 1_000_000):
    own, single = agent.request(f"ask.{n // 20 % 500}", "a"), agent.decision("batch", "a")
    split = agent.decision("gateway", "adyen")
    os.write(1, "".join(f"{d.experiment} {d.step}\\n" for d in (own, single)).encode())
    for decision in own, single, split:
        agent.reward(decision, n % 2)
    if n % 10 == 0 and agent.flush(60):
        os.write(1, f"flushed {rewards + n}\\n".encode())
"""


def rewards_in(state):
    return read_state(state, 100)[1].roster.active["gateway"].state.counts.rewards


@contextmanager
def no_file_may_pass(size):
    """The kernel refuses the writes, as on a full disk, which only root could set up."""
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)


def test_it_goes_on_where_it_was_closed(config, state, clock):
    with Agent(config, state=state, clock=clock) as agent:
        play(agent, clock, 1000)
        agent.pause("gateway", "adyen")
        before, token = agent.summary("gateway"), agent.decision("batch", "a").token

    with Agent(config, state=state, clock=clock) as agent:
        agent.reward(token, 1)

        assert agent.summary("gateway") | {"state_bytes": 0} == before | {"state_bytes": 0}
        assert agent.decision("gateway", "adyen").weights == before["weights"]
        assert agent.summary("batch")["rewards"] == 1


def test_it_chooses_by_context_from_the_first_call_after_a_restart(state, clock):
    tables = {"experiments": {"x": {"arms": ["DE", "US"], "context": {"country": "category"}}}}

    def shares_right(agent):
        drawn = [(c, agent.decision("x", "DE", context={"country": c})) for c in ["DE", "US"] * 50]
        for country, decision in drawn:
            agent.reward(decision, decision.arm == country)
        return sum(decision.arm == country for country, decision in drawn) / len(drawn)

    with Agent(tables, state=state, clock=clock) as agent:
        for _ in range(20):
            clock.now += 1
            shares_right(agent)

    with Agent(tables, state=state, clock=clock) as agent:
        assert shares_right(agent) > 0.85


def test_sigkill_at_random_moments_loses_no_flushed_reward_and_reuses_no_step(config, state):
    luck, steps = random.Random(1), []
    for _ in range(6):
        command = [sys.executable, "-c", _BUSY, config, state]
        with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
            lines = [process.stdout.readline() for _ in range(luck.randint(25, 300))]
            time.sleep(luck.uniform(0, 0.02))
            process.kill()
            lines += process.stdout.readlines()
        flushed = [int(line.split()[1]) for line in lines if line.startswith("flushed")]
        steps += [line for line in lines if not line.startswith("flushed")]

        assert process.returncode == -signal.SIGKILL
        assert flushed[-1] <= rewards_in(state) <= flushed[-1] + 10

    assert len(set(steps)) == len(steps)


def test_an_experiment_that_a_crash_has_lost_whole_reuses_no_step(config, state, tmp_path):
    with Agent(config, state=state, clock=Clock()) as agent:
        (copy := tmp_path / "crashed.db").write_bytes(state.read_bytes())
        lost = agent.request("ask.new", "a")

    with Agent(config, state=copy, clock=Clock()) as agent:
        assert agent.request("ask.new", "a").step > lost.step


def test_rewards_reach_the_file_with_no_flush(config, state):
    with Agent(config, state=state) as agent:
        play(agent, Clock(), 10)

        wait_until(lambda: rewards_in(state) == 10, "the rewards to be saved")


def test_the_journal_does_not_grow_with_time(config, state, clock):
    with Agent(config, state=state, clock=clock) as agent:
        for _ in range(100):
            play(agent, clock, 2, gap=1)
            agent.flush()

        with closing(sqlite3.connect(state)) as db:
            assert db.execute("SELECT count(*) FROM journal").fetchone()[0] < 10
        assert rewards_in(state) == 200


@pytest.mark.parametrize("room", [0, 5000, 20_000])
def test_on_a_full_disk_it_says_so_serves_on_and_saves_all_later(config, state, clock, room):
    with Agent(config, state=state, clock=clock) as agent:
        play(agent, clock, 100)
        assert agent.flush()

        with no_file_may_pass(room):
            play(agent, clock, 3000)
            flushed, fault = agent.flush(), agent.health().fault
            last = play(agent, clock, 200)[-1]

        assert (flushed, last.is_default) == (False, False)
        assert f"cannot write {state}" in fault
        assert agent.flush()
        assert (agent.health().fault, rewards_in(state)) == (None, 3300)


def test_closing_on_a_full_disk_raises_and_keeps_what_was_flushed(config, state, clock):
    agent = Agent(config, state=state, clock=clock)
    play(agent, clock, 100)
    assert agent.flush()

    with no_file_may_pass(5000):
        play(agent, clock, 100)
        with pytest.raises(StateError, match="cannot write"):
            agent.close()
        with pytest.raises(StateError, match=r"cannot (write|open)"):
            Agent(config, state=state, clock=clock)

    with Agent(config, state=state, clock=clock) as agent:
        assert agent.summary("gateway")["rewards"] == 100


def test_a_file_that_cannot_be_made_leaves_no_stump(config, state):
    with no_file_may_pass(5000), pytest.raises(StateError, match="cannot open"):
        Agent(config, state=state)

    assert not state.exists()


def test_it_publishes_no_step_that_a_restart_would_not_skip(config, state, clock, monkeypatch):
    monkeypatch.setattr(storage, "UNSTORED_STEPS", 10)
    with Agent(config, state=state, clock=clock) as agent:
        with no_file_may_pass(0):
            held = play(agent, clock, 30, gap=1)[-1]
            refused = agent.request("ask.1", "a")
        agent.flush()

        assert (held.step, refused.is_default) == (10, True)
        assert play(agent, clock, 1, gap=1)[0].step > 30


def damages(whole):
    luck = random.Random(1)
    for size in 0, 1, 100, 4096, len(whole) // 2, len(whole) - 4096:
        yield whole[:size]
    for page in range(0, len(whole), 4096):
        yield whole[:page] + bytes(4096) + whole[page + 4096 :]
    used = [at for at, byte in enumerate(whole) if byte]
    heads = [at for at in used if at % 4096 < 120 or at < 4096]
    for at in luck.sample(used, 150) + luck.sample(heads, 150):
        yield whole[:at] + bytes([whole[at] ^ 1 << luck.randrange(8)]) + whole[at + 1 :]


def test_a_damaged_file_is_refused_untouched_or_else_opens_whole(config, state, clock, tmp_path):
    with Agent(config, state=state, clock=clock) as agent:
        for _ in range(8):
            play(agent, clock, 100)
            agent.flush()
        whole, arms = state.read_bytes(), agent.summary("gateway")["arms"]

    refused = 0
    for number, damaged in enumerate(damages(whole)):
        (path := tmp_path / f"{number}.db").write_bytes(damaged)
        try:
            agent = Agent(config, state=path, clock=clock)
        except StateError as error:
            refused += 1
            assert str(path) in str(error)
            assert path.read_bytes() == damaged
        else:
            with agent:
                found = agent.summary("gateway")["arms"]
            assert [arm["rewards"] for arm in found.values()] == [
                arm["rewards"] for arm in arms.values()
            ]
    assert refused > 100


@pytest.mark.parametrize(
    "loss",
    [
        "DELETE FROM journal WHERE offset = (SELECT max(offset) FROM journal)",
        "DELETE FROM journal; DELETE FROM state",
        "DELETE FROM state WHERE key LIKE '%gateway'",
        "DELETE FROM head",
        "DROP TABLE state",
    ],
)
def test_lost_rows_are_noticed(config, state, clock, loss):
    with Agent(config, state=state, clock=clock) as agent:
        play(agent, clock, 100)
    with closing(sqlite3.connect(state)) as db:
        db.executescript(loss.replace("key LIKE", "CAST(key AS TEXT) LIKE"))

    with pytest.raises(StateError, match="is damaged"):
        Agent(config, state=state, clock=clock)


def test_another_programs_file_is_left_alone(config, state):
    with closing(sqlite3.connect(state)) as db:
        db.executescript("CREATE TABLE orders (id)")

    for path in state, config:
        before = path.read_bytes()
        with pytest.raises(StateError, match=r"not an agent's state file|not a database"):
            Agent(config, state=path)
        assert path.read_bytes() == before


def test_a_second_agent_is_refused_in_this_process_and_in_another(config, state, tmp_path):
    (link := tmp_path / "link.db").symlink_to(state)
    with Agent(config, state=state) as agent:
        with pytest.raises(StateError, match="another agent has"):
            Agent(config, state=link)
        other = subprocess.run(
            [sys.executable, "-c", _BUSY, config, state], capture_output=True, text=True, timeout=60
        )
        play(agent, Clock(), 10)

    assert f"another agent has {state} open" in other.stderr
    assert rewards_in(state) == 10


def test_tables_that_do_not_fit_what_was_learned_are_refused(config, state, clock):
    with Agent(config, state=state, clock=clock) as agent:
        last = play(agent, clock, 100)[-1]
    config.write_text(TABLES.replace('"worldpay"]', '"worldpay"]\nreward.goal = "minimize"'))

    with pytest.raises(ConfigError, match="revision"):
        Agent(config, state=state, clock=clock)

    config.write_text(TABLES)
    with Agent(config, state=state, clock=clock) as agent:
        assert agent.decision("gateway", "adyen").step == last.step


def test_an_agent_that_is_never_closed_saves_when_its_process_ends(config, state):
    program = (
        _BUSY[: _BUSY.index("rewards =")] + "agent.reward(agent.played('gateway', 'adyen'), 1)"
    )

    subprocess.run([sys.executable, "-c", program, config, state], check=True, timeout=60)

    assert (rewards_in(state), read_state(state, 100)[0].is_open) == (1, False)
