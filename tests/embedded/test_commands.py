"""`serve`, `status` and `state export` with `--embedded`, and the move to Kafka."""

import json
import signal
from contextlib import closing

import pytest

from stream_agent.embedded import Agent
from tests.admin.support import wait_for
from tests.client.support import LONG, connect
from tests.embedded.support import TABLES, Clock, play
from tests.offline.support import images
from tests.serve.support import Served
from tests.support.deployment import Deployment, wait_until
from tests.support.program import fail, succeed


@pytest.fixture
def host(config):
    """For processes on the file, with no broker."""
    with Deployment(None, config.parent) as deployment:
        yield deployment


def status(config, state):
    return json.loads(succeed("status", config, "--embedded", state, "--json"))


def test_status_reads_an_agent_that_runs_and_one_that_has_stopped(config, state, clock):
    with Agent(config, state=state, clock=clock) as agent:
        play(agent, clock, 1000)
        agent.flush()
        running, summary = status(config, state), agent.summary("gateway")

    assert running["workers"] == 1
    assert running["experiments"]["gateway"] | {"state_bytes": 0} == summary | {"state_bytes": 0}
    assert status(config, state)["workers"] == 0
    assert "stripe" in succeed("status", config, "gateway", "--embedded", state)


def test_status_and_the_report_open_with_the_answer(config, state, clock):
    with Agent(config, state=state, clock=clock) as agent:
        play(agent, clock, 6000, gap=0.1)
        answer = agent.summary("gateway")["answer"]
    assert answer.startswith("stripe is ahead, but keep testing")
    assert succeed("status", config, "gateway", "--embedded", state).startswith(f"{answer}\n")
    assert succeed("status", config, "--embedded", state).startswith(f"gateway: {answer}\n")

    page = state.with_name("report.html")
    succeed("report", config, "gateway", page, "--embedded", state)
    text = page.read_text("utf-8")
    assert text.index(answer) < text.index("6,000 trials, from 2026-01-01 00:00 to")
    _, rewards, traffic = images(text)
    assert all("00:05" in plot and "worldpay" in plot for plot in (rewards, traffic))
    assert "does not split" in fail("report", config, "batch", page, "--embedded", state)
    assert "would overwrite" in fail("report", config, "gateway", state, "--embedded", state)


def test_the_report_of_an_experiment_without_rewards_says_so(config, state, clock):
    Agent(config, state=state, clock=clock).close()
    succeed("report", config, "gateway", page := state.with_name("p.html"), "--embedded", state)
    assert "not yet results" in page.read_text("utf-8")


def test_a_file_that_is_not_there_is_named_and_not_made(config, state):
    for words in ("status", config), ("state", "export", config, state.with_name("out")):
        assert f"{state}: No such file" in fail(*words, "--embedded", state)

    assert list(state.parent.iterdir()) == [config]


def test_serve_learns_and_its_tokens_and_state_outlast_sigkill(host, config, state):
    def rewards():
        return status(config, state)["experiments"]["gateway"]["rewards"]

    served = Served(host, embedded=state).wait_ready()
    first, second, third = (served.ok("/decide/gateway") for _ in range(3))
    served.ok("/reward", {"token": first["token"], "reward": 1})
    assert served.ok("/decide/ask.1")["step"] == 1
    assert "another agent has" in host.command("serve", "CONFIG", "--embedded", state).stderr
    wait_until(lambda: rewards() == 1, "the reward to be saved")
    served.stop(signal.SIGKILL)

    served = Served(host, embedded=state).wait_ready()
    for answer in second, third:
        served.ok("/reward", {"token": answer["token"], "reward": 1})

    assert served.stop() == 0
    assert rewards() == 3


def test_decide_gives_no_paused_arm_while_another_can_be_played(host, config, state):
    config.write_text('[experiments.e]\narms = ["x", "y", "z"]\nbaseline = { x = 0.5, y = 0.5 }')
    with Agent(config, state=state) as agent:
        agent.pause("e", "x")
        agent.pin("e", "y")
        agent.rollout("e", 0)
    served = Served(host, embedded=state).wait_ready()

    def decided(**question):
        answer = served.ok("/decide/e", question)
        return answer["arm"], answer["reason"]

    assert decided(eligible=["x", "z"]) == decided(eligible=["z", "x"]) == ("z", "default")
    assert decided(eligible=["x", "z"], default="x") == ("z", "default")
    assert decided(eligible=["x"]) == ("x", "default")


def test_an_export_of_a_running_agent_goes_on_in_kafka(app, state):
    app.configure(TABLES, partitions=2)
    export = app.directory / "agent.export"
    with Agent(app.config_path, state=state) as agent:
        token = play(agent, Clock(), 1000)[-1].token
        agent.pause("gateway", "adyen")
        assert agent.flush(LONG)
        succeed("state", "export", app.config_path, export, "--embedded", state)
        last = agent.decision("gateway", "adyen")

    succeed("state", "import", app.config_path, export)
    app.start()

    with closing(connect(app)) as client:
        decision = client.next_decision("gateway", "adyen", timeout=LONG)
        client.reward(token, 1)
    assert decision.step > last.step
    assert (decision.best, decision.weights["adyen"]) == ("stripe", 0)
    wait_for(app, "gateway", rewards=1001)


def test_serve_gives_fallbacks_and_follows_arms_that_its_file_does_not_have(host, config, state):
    config.write_text(
        '[experiments.e]\narms = ["x", "y"]\nnew_arms = true\n'
        '[experiments.asked]\narms = ["x", "y"]\npolicy = "tracker"\nstep.on_request = true\n'
        '[experiments."p.*"]\narms = ["x", "y"]'
    )
    with Agent(config, state=state) as agent:
        agent.add("e", "z")
        agent.add("asked", "z")
    served = Served(host, embedded=state).wait_ready()

    def ranked(name, **question):
        answer = served.ok(f"/decide/{name}", question)
        return [answer, *answer["fallbacks"]]

    answers = ranked("e", count=9)
    assert sorted(each["arm"] for each in answers) == ["x", "y", "z"]
    assert [each["probability"] == 1 for each in answers] == [False, False, True]
    assert "fallbacks" not in served.ok("/decide/e", {})
    assert [(e["arm"], e["reason"]) for e in ranked("p.1", count=3)] == [
        ("x", "default"),
        ("y", "default"),
    ]

    context = {"eligible": ["x", "new"], "fallbacks": 1}
    flag = served.ok("/ofrep/v1/evaluate/flags/e", {"context": context})
    assert {flag["value"], flag["metadata"]["fallback.1"]} == {"x", "new"}
    for token in flag["metadata"]["token"], flag["metadata"]["fallback.1.token"]:
        served.ok("/reward", {"token": token, "reward": 1})
    wait_until(lambda: "new" in served.ok("/weights/e", method="GET")["weights"], "it to join")

    served.ok("/decide/asked", {"eligible": ["x"]})
    assert served.ok("/decide/asked", {"eligible": ["z"]})["arm"] == "z"
    assert served.call("/decide/asked", {"count": 2})[0] == 400
