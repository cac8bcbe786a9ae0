import json
import re
from collections import Counter

from stream_agent.local.processes import is_listening
from tests.guides.moved import MovedPage
from tests.support.deployment import wait_until
from tests.support.programs import program


def shares(output):
    counts = Counter()
    for count, server in re.findall(r"(\d+) ([abc]) (?:worked|failed)", output):
        counts[server] += int(count)
    assert counts.total() == 300, output
    return {server: counts[server] / 300 for server in "abc"}


def test_haproxy_leaves_a_server_that_fails_and_returns_to_it_as_the_guide_says(app):
    for name in "haproxy", "kcat", "curl":
        program(name)
    page = MovedPage("haproxy", app, "access-log", ports=[6067, 6068, 8080, 8091, 8092, 8093])
    assert page.quotes("toml", "examples/haproxy/agent.toml")
    assert page.quotes("haproxy", "examples/haproxy/haproxy.cfg")

    page.run("kcat -L")
    page.start("servers.py")
    worker = page.start_worker()
    page.start_sidecar()
    page.start("haproxy -f")
    wait_until(lambda: all(map(is_listening, page.ports.values())), "the servers and HAProxy")

    assert any(shares(output)["a"] > 0.8 for output in page.runs("[1-300]", most=20))
    page.run("break")
    assert any(shares(output)["a"] < 0.1 for output in page.runs("[1-300]", most=20))
    page.run("mend")
    assert any(shares(output)["a"] > 0.5 for output in page.runs("[1-300]", most=40))

    assert json.loads(page.run("weights"))["weights"].keys() == {"a", "b", "c"}
    wait_until(lambda: worker.summaries()["backend"]["rewards"] >= 800, "the log's rewards")
    assert not app.read("rejected").poll()
    assert not page.commands
