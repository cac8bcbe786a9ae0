import re
from collections import deque

from tests.guides.page import Page


def test_the_readmes_example_on_kafka_finds_the_better_gateway(app):
    page = Page("README.md", app)
    assert page.quotes("toml", "examples/agent.toml", "examples/papers.toml")
    (block,) = (block for block in page.commands if "examples/client.py" in block)
    # The install and the broker are the test's own.
    page.commands = deque(re.sub(r" *(& *)?(#.*)?$", "", line) for line in block.splitlines()[2:])

    assert "split" in page.run("check")
    page.start_worker()
    # On a busy machine, the first run can be over before its client has any weights.
    rounds = zip(page.runs("client.py", most=5), page.runs("status", most=5), strict=True)
    assert any(re.search(r"^gateway +\d+ +stripe ", shown, re.MULTILINE) for _, shown in rounds)
    assert not page.commands
