import re
import subprocess
import sys
from collections import Counter

import pytest

from stream_agent.embedded import Agent
from stream_agent.errors import ConfigError
from stream_agent.litellm import _embedded
from stream_agent.local.processes import is_listening
from tests.guides.moved import MovedPage
from tests.support import programs
from tests.support.deployment import Deployment, wait_until
from tests.support.gateway import Fence, wait_for


def answers(output):
    counts = Counter({name: int(count) for count, name in re.findall(r"(\d+) (\w+)", output)})
    assert counts.total() == 60, output
    return counts


@pytest.fixture
def app(tmp_path):
    """The guide needs no Kafka."""
    with Deployment("127.0.0.1:1", tmp_path) as deployment:
        yield deployment


@pytest.mark.slow
def test_litellm_leaves_a_provider_that_fails_and_returns_to_it_as_the_guide_says(app, tmp_path):
    programs.program("curl")
    page = MovedPage("litellm", app, "no-topic", ports=[4000, 8090])
    assert page.quotes("toml", "examples/litellm/agent.toml")
    assert page.quotes("yaml", "examples/litellm/config.yaml")
    fence, plain = app.enter_context(Fence(tmp_path)), page.environment

    page.start("providers.py")
    path = f"{programs.litellm().parent}:{plain['PATH']}"
    page.environment = {"PATH": path, **fence.environment}
    proxy, log = page.start("litellm --config")
    page.environment = plain
    wait_for(proxy, page.ports[4000], log)
    wait_until(lambda: is_listening(page.ports[8090]), "the providers")

    assert any(answers(output)["cheap"] > 35 for output in page.runs("ask.py", most=20))
    assert answers(page.run("break")).keys() <= {"steady", "premium"}
    page.run("mend")
    assert any(answers(output)["cheap"] > 30 for output in page.runs("ask.py", most=30))

    page.run("amend")
    proxy.terminate()  # At once, as the last results must outlast that.
    proxy.wait(60)
    assert "p95(seconds) <= 5" in page.run("status")
    assert not page.commands
    with Agent(tmp_path / "agent.toml", state=tmp_path / "agent.db") as agent:
        metrics = agent.summary("chat")["metrics"]
    assert (metrics["quality"]["count"], metrics["quality"]["mean"]) == (1, pytest.approx(0.8))
    assert metrics["cost"]["count"] % 60 == 1
    assert fence.saw(page.ports[8090])
    assert fence.breaches() == []


def test_the_fence_refuses_what_is_not_loopback(tmp_path):
    # This only raises the event, and looks nothing up.
    command = sys.executable, "-c", "import sys; sys.audit('socket.getaddrinfo', 'a.invalid', 80)"

    with Fence(tmp_path) as fence:
        done = subprocess.run(command, env=fence.environment, capture_output=True, text=True)

        assert "PermissionError" in done.stderr
        assert fence.breaches() == ["refused socket.getaddrinfo a.invalid"]


def test_a_table_that_would_reject_every_reward_is_refused_at_the_start(tmp_path):
    file = tmp_path / "agent.toml"
    file.write_text('[experiments.chat]\narms = ["a", "b"]\nminimize = "cost + failed"\n')

    with pytest.raises(ConfigError, match=r"`metrics\.seconds = {}`"):
        _embedded(file)
