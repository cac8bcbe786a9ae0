from tests.guides.moved import MovedPage
from tests.guides.page import table
from tests.support.deployment import wait_until
from tests.support.programs import program


def test_two_topics_lead_from_an_even_test_to_the_best_safe_page_as_the_guide_says(app):
    program("kcat")
    page = MovedPage("shop", app, "shop-views", "shop-orders", ports=[6067])
    assert page.quotes("toml", "examples/shop/agent.toml")
    page.run("kcat -L")
    worker = page.start_worker()
    page.start_sidecar()

    def once_closed():
        summary = worker.summaries()["checkout"]
        is_closed = summary["metrics"]["revenue"]["count"] == sum(sum(r.values()) for r in rows)
        return is_closed and summary

    rows = []
    for output in page.runs("shop.py", most=4):
        rows += table(output)
        if (summary := wait_until(once_closed, "every window to close"))["winner"]:
            break

    assert all(30 < count < 130 for count in rows[-1].values())
    assert (summary["join"]["late"], summary["join"]["unmatched"]) == (0, 0)
    status = " ".join(page.run("status").split())
    assert "short wins" in status
    assert "One arm breaks a constraint" in status
    assert "0 users have seen more than one arm" in status

    page.run("rollout")
    lasts = (table(output)[-1] for output in page.runs("shop.py", most=3))
    assert any(each["short"] > 200 and each["wallet"] < 20 for each in lasts)
    assert not page.commands
