import ast
import json
import random
import re
import runpy
import shlex

import pytest

from tests.guides.page import ROOT
from tests.support.program import succeed

PAGE = (ROOT / "docs" / "embedded.md").read_text()
TEST = ROOT / "examples" / "testing" / "test_checkout.py"


def blocks(language):
    return re.findall(rf"^```{language}\n(.*?)^```", PAGE, re.DOTALL | re.MULTILINE)


def run_line(words):
    (line,) = (line for line in "".join(blocks("sh")).splitlines() if words in line)
    return succeed(*shlex.split(line)[1:])


@pytest.fixture
def after_the_first_block(tmp_path, monkeypatch):
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    monkeypatch.chdir(tmp_path)
    exec(blocks("python")[0])


def test_the_readmes_first_example_finds_the_better_gateway_with_no_broker(capsys):
    random.seed(1)
    runpy.run_path(ROOT / "examples" / "embedded.py")

    assert ast.literal_eval(capsys.readouterr().out)["stripe"] > 0.8


def test_the_test_on_the_page_passes():
    assert blocks("python")[1] == TEST.read_text()

    runpy.run_path(TEST)["test_payments_leave_a_gateway_that_is_down"]()


def test_status_shows_the_order_of_the_first_block(after_the_first_block):
    assert "maintenance" in run_line("status")


def test_the_move_to_kafka_keeps_the_reward_and_the_order(app, after_the_first_block, monkeypatch):
    monkeypatch.setenv("STREAM_AGENT_KAFKA__BOOTSTRAP_SERVERS", app.bootstrap_servers)
    monkeypatch.setenv("STREAM_AGENT_KAFKA__APP_ID", app.app_id)

    run_line("state export")
    run_line("state import")

    found = json.loads(succeed("status", "examples/agent.toml", "--json"))["experiments"]["gateway"]
    assert (found["rewards"], list(found["paused"])) == (1, ["stripe"])
