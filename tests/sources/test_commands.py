"""`check` and `pipe` with sources, and the first example of their page."""

import json
import re
import subprocess
import sys
from pathlib import Path

import pytest

from stream_agent.local.processes import free_port
from tests.sources.support import EXPERIMENT, payment, source
from tests.support.deployment import PROGRAM
from tests.support.program import fail, run, succeed

PAGE = (Path(__file__).parents[2] / "docs" / "sources.md").read_text()
SPLIT = '[experiments.gateway]\narms = ["adyen", "stripe"]\npolicy = "split"\n'
NOWHERE = f'[http]\nport = 0\n[kafka]\nbootstrap_servers = "127.0.0.1:{free_port()}"'


def blocks(language):
    return re.findall(rf"^```{language}\n(.*?)^```", PAGE, re.DOTALL | re.MULTILINE)


@pytest.fixture
def save(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def write(name, text, encoding="utf-8"):
        Path(name).write_text(text, encoding)
        return name

    return write


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_the_pages_example_prints_what_the_page_says(save, encoding):
    save("agent.toml", blocks("toml")[0])
    save("event.json", json.dumps(json.loads(blocks("json")[0]), indent=2), encoding)
    assert succeed(*blocks("sh")[0].split()[1:]) == blocks("text")[0]


def test_every_expression_on_the_page_is_valid(save):
    expressions = re.findall(r'`"([^`]*(?:value|\')[^`]*)"`', PAGE)
    tables = [source(f"s{number}", id=text) for number, text in enumerate(expressions)]
    banner = SPLIT.replace("gateway", "banner") + blocks("toml")[1]
    said = succeed("check", save("agent.toml", "".join([SPLIT, banner, *tables])))
    assert len(expressions) > 8
    assert "Reads json from page-events, at first from its end." in said


@pytest.mark.parametrize("command", ["check", "run"])
@pytest.mark.slow
def test_a_bad_expression_is_named_before_anything_runs(save, command):
    config = save("agent.toml", f"{SPLIT}{source(arm='adyen')}{NOWHERE}")
    line = subprocess.run([*PROGRAM, command, config], capture_output=True, timeout=60).stderr
    assert b"sources.payments.arm: at column 1, undeclared reference to 'adyen'" in line


PROBED = "[experiments.gateway]\nparameters.x = { min = 0, max = 1 }\nguard.probe_share = 0.1\n"


@pytest.mark.parametrize(
    ("experiment", "keys", "warning"),
    [
        (SPLIT + 'context.country = "category"\n', {"context": {"country": "key"}}, None),
        (SPLIT, {"context": {"contry": "key"}}, "gateway will ignore contry"),
        (SPLIT, {"reward": None, "count": 1, "sum": 0}, None),
        (EXPERIMENT, {"reward": None, "count": 1, "sum": 0}, "gateway will reject every tally"),
        (SPLIT, {"arm": None}, "with no `arm`, each reward counts for the one `arm`"),
        (SPLIT + "step.on_request = true\n", {"arm": None, "request_id": "key"}, None),
        (EXPERIMENT, {"arm": None}, None),
        (PROBED, {"arm": None}, "with no `arm`, gateway will reject each reward"),
    ],
)
def test_check_warns_of_a_source_that_does_not_fit_its_experiment(save, experiment, keys, warning):
    said = succeed("check", save("agent.toml", experiment + source(**keys)))
    _, *warnings = " ".join(said.split()).split("Warning: ")
    assert [each[: len(warning or "")] for each in warnings] == ([warning] if warning else [])


def test_a_missing_extra_is_named_and_plain_expressions_need_none(save, monkeypatch):
    monkeypatch.delitem(sys.modules, "stream_agent.ingest.sources.cel", raising=False)
    monkeypatch.setitem(sys.modules, "cel_expr_python", None)
    succeed("check", save("agent.toml", SPLIT + source()))
    assert 'pip install ".[sources]"' in fail(
        "check", save("b.toml", SPLIT + source(id="key + 'x'"))
    )


def test_check_says_what_becomes_of_each_sample(save):
    events = [payment(), {"kind": "refund"}, payment(id=...), payment(psp="paypal")]
    config = save("agent.toml", SPLIT + source(request_id="headers['trace'] + key"))
    samples = save("events.jsonl", "\r\n".join(map(json.dumps, events)))
    ended = run("check", config, "--event", samples, "--key", "k", "--header", "trace=t=")
    told = re.split(r"Event \d, on events\n", ended.out)[1:]
    assert ended.code == 1
    assert '"request_id": "t=k"' in told[0]
    assert "is ignored" in told[1]
    assert "sources.payments.id: the event has no value.data.id" in told[2]
    assert "is rejected as unknown_arm" in told[3]


@pytest.mark.parametrize(("options", "learned"), [((), 3), (("--topic", "events"), 2)])
def test_pipe_applies_sources_beside_the_agents_own_messages(save, options, learned):
    own = {"experiment": "gateway", "arm": "stripe", "reward": 0}
    lines = [payment(), {"kind": "refund"}, payment(id="p2", psp=...), own, payment(id="p3")]
    done = subprocess.run(
        [*PROGRAM, "pipe", save("agent.toml", SPLIT + source()), "--summary", "s.json", *options],
        input="\n".join(map(json.dumps, [*lines, payment()])).encode(),
        capture_output=True,
        timeout=120,
    )
    summary = json.loads(Path("s.json").read_text())["gateway"]
    (rejection,) = map(json.loads, done.stderr.splitlines())
    assert (summary["rewards"], summary["duplicates"]) == (learned, 1)
    assert (rejection["line"], rejection["cause"]) == (3, "unmappable")
