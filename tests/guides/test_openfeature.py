from stream_agent.local.processes import is_listening
from tests.guides.moved import MovedPage
from tests.guides.page import table
from tests.support.deployment import wait_until
from tests.support.programs import program


def test_the_sdk_gets_the_variant_that_avro_events_show_to_be_best_as_the_guide_says(app):
    program("kcat")
    page = MovedPage("openfeature", app, "shop-visits", ports=[6067, 8081])
    assert page.quotes("toml", "examples/openfeature/agent.toml")
    assert page.quotes("python", "examples/openfeature/shop.py")

    page.start("registry")
    page.run("kcat -L")
    worker = page.start_worker()
    page.start_sidecar()
    wait_until(lambda: is_listening(page.ports[8081]), "the registry")

    rows = []
    for output in page.runs("shop.py", most=6):
        rows += table(output)
        if rows[-1]["one-click"] > 70:
            break

    assert rows[-1]["one-click"] > 70
    shown = {button: sum(row[button] for row in rows) for button in rows[0]}

    def credited():
        return {arm: of["rewards"] for arm, of in worker.summaries()["buy-button"]["arms"].items()}

    wait_until(lambda: credited() == shown, "every visit to count for its button")
    assert "one-click" in page.run("status")
    assert not page.commands
