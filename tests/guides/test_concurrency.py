from stream_agent.local.processes import free_port, is_listening
from tests.guides.page import Page, table
from tests.support.deployment import wait_until


def test_the_agent_finds_a_limit_that_lowers_the_latency_as_the_guide_says(app):
    page = Page("docs/guides/concurrency.md", app)
    assert page.quotes("toml", "examples/concurrency/agent.toml")
    assert page.quotes("python", "examples/concurrency/service.py")
    port = free_port()
    page.environment["PORT"] = str(port)
    worker = page.start_worker()
    page.start("service.py")
    wait_until(lambda: is_listening(port), "the service")

    (unlimited,) = table(page.run("limit=200"))
    assert unlimited["median_limit"] == 200

    def is_tuned(output):
        best = worker.summaries()["concurrency"]["best"]["limit"]
        latency = min(row["mean_ms"] for row in table(output))
        # The search starts in the middle of the range, at 14.
        return 2 <= best < 14 and latency < unlimited["mean_ms"]

    assert any(map(is_tuned, page.runs("load.py", most=4)))
    assert "limit=" in page.run("status")
    assert not page.commands
