import re

from tests.guides.page import Page, table
from tests.support.deployment import wait_until


def share(rows, gateway):
    total = sum(row[name] for row in rows for name in ("adyen", "stripe", "worldpay"))
    return sum(row[gateway] for row in rows) / total


def test_payments_leave_a_failing_gateway_and_come_back_as_the_page_says(app):
    page, export = Page("docs/getting-started.md", app), app.directory / "gateway.export"
    # The demo and the broker have tests of their own.
    assert page.commands.popleft() == "make demo\n"
    assert page.commands.popleft() == "stream-agent broker\n"
    page.commands[-1] = page.commands[-1].replace("/tmp/gateway.export", str(export))
    assert page.quotes("toml", "examples/payments/agent.toml")
    assert page.quotes("python", "examples/payments/checkout.py")
    worker = page.start_worker()

    assert 0.55 < share(table(page.run("checkout.py")), "adyen") < 0.7
    wait_until(lambda: worker.metric("rewards_total") == 2000, "the rewards to be committed")
    assert re.search(
        r"shadow mode. At full rollout the gain would have been \+", page.run("status")
    )

    # A run takes seconds, for which a busy machine can hold the worker up.
    assert any(share(table(each), "stripe") > 0.5 for each in page.runs("rollout", most=3))

    lasts = (table(output)[-1:] for output in page.runs("--down stripe", most=3))
    assert any(share(last, "stripe") < 0.3 for last in lasts)
    assert re.search(r"^adyen .* best$", page.run("status"), re.MULTILINE)

    assert share(table(page.run("pause")), "stripe") == 0

    page.run("resume")
    rows = (row for output in page.runs("checkout.py", most=10) for row in table(output))
    assert any(share([row], "stripe") > 0.5 for row in rows)

    assert share(table(page.run("pin")), "adyen") == 1
    assert worker.summaries()["gateway"]["pin"] is None

    assert re.search(r"pause stripe, by .*: stripe is down until 15:00", page.run("history"))

    assert "Exported 1 experiment" in page.run("state export")
    assert export.exists()
    assert not page.commands
