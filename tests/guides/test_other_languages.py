import json
import re

from tests.guides.page import Page
from tests.support.deployment import wait_until
from tests.support.programs import program


def test_kcat_and_the_java_client_work_as_the_page_says(app):
    for name in "kcat", "javac", "java":
        program(name)
    page = Page("docs/other-languages.md", app)
    # Java starts sooner with only its quick compiler.
    page.environment["JAVA_TOOL_OPTIONS"] = "-XX:TieredStopAtLevel=1 -XX:+UseSerialGC"
    worker = page.start_worker()

    def gateway():
        return worker.summaries()["gateway"]

    first = json.loads(page.run_until_it_prints('"experiment":"gateway"'))
    assert first["step"] == 1
    page.run("pay-1")
    wait_until(lambda: gateway()["arms"][first["arm"]]["rewards"] == 1, "the reward")

    page.run(".requests")
    assert json.loads(page.run_until_it_prints("trip-1"))["arm"] in ("south", "east")

    page.run("250")
    assert "stream-agent.cause=out_of_range" in page.run_until_it_prints(".rejected")

    payments = {arm: int(n) for arm, n in re.findall(r"(\w+)=(\d+)", page.run("javac"))}
    wait_until(lambda: gateway()["rewards"] == 201, "Java's rewards")
    payments[first["arm"]] += 1
    arms = gateway()["arms"]
    assert {arm: arms[arm]["rewards"] for arm in arms if arms[arm]["rewards"]} == payments
    assert not page.commands
