from tests.guides.page import Page, table


def test_the_agent_finds_a_limit_and_follows_the_capacity_as_the_guide_says(app):
    page = Page("docs/guides/concurrency.md", app)
    assert page.quotes("toml", "examples/concurrency/agent.toml")
    assert page.quotes("python", "examples/concurrency/fleet.py")
    worker = page.start_worker()

    def has_settled(limits, output):
        best = worker.summaries()["concurrency"]["best"]["limit"]
        return best in limits and table(output)[-1]["usual_limit"] in limits

    def has_settled_with_a_gain(output):
        if worker.summaries()["concurrency"]["gain"] is None:
            # About one search in 40 takes luck for a change, and then gives no gain over its start.
            app.send("control", {"command": "reset", "experiment": "concurrency"})
            return False
        return has_settled(range(5, 10), output)

    assert any(map(has_settled_with_a_gain, page.runs("--capacity 8", most=10)))
    assert worker.summaries()["concurrency"]["gain"]["mean"] > 0
    status = page.run("status")
    assert "limit=" in status
    assert "GAIN" in status
    assert any(has_settled(range(2, 5), each) for each in page.runs("--capacity 4", most=10))
    assert not page.commands
