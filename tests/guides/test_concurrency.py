from tests.guides.page import Page, table


def test_the_agent_finds_a_limit_and_follows_the_capacity_as_the_guide_says(app):
    page = Page("docs/guides/concurrency.md", app)
    assert page.quotes("toml", "examples/concurrency/agent.toml")
    assert page.quotes("python", "examples/concurrency/fleet.py")
    worker = page.start_worker()

    def settles_on(limits, words):
        for output in page.runs(words, most=10):
            best = worker.summaries()["concurrency"]["best"]["limit"]
            if best in limits and table(output)[-1]["usual_limit"] in limits:
                return True
        return False

    assert settles_on(range(5, 10), "--capacity 8")
    assert worker.summaries()["concurrency"]["gain"]["mean"] > 0
    status = page.run("status")
    assert "limit=" in status
    assert "GAIN" in status
    assert settles_on(range(2, 5), "--capacity 4")
    assert not page.commands
