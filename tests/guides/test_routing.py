import re
import socket

from stream_agent.local.processes import free_port
from tests.guides.page import Page
from tests.support.deployment import wait_until


def routed(output):
    """Each provider's share of each kind of job."""
    rows = re.findall(r"^(\w+(?: small| large)?) +(\d+)% +(\d+)% +(\d+)%", output, re.MULTILINE)
    names = ("atlas", "borealis", "cirrus")
    return {kind: dict(zip(names, map(int, shares), strict=True)) for kind, *shares in rows}


def is_routed_well(output):
    jobs = routed(output)
    best = {
        "us small": "cirrus",
        "asia small": "cirrus",
        "eu large": "borealis",
        "us large": "atlas",
    }
    return all(jobs[kind][provider] > 60 for kind, provider in best.items())


def test_jobs_are_routed_by_region_and_size_as_the_guide_says(app):
    page, port = Page("docs/guides/routing.md", app), free_port()
    for place, command in enumerate(list(page.commands)):
        page.commands[place] = command.replace("8090", str(port))
    assert page.quotes("toml", "examples/routing/agent.toml")
    assert page.quotes("python", "examples/routing/router.py")
    page.start_worker()
    page.start("providers.py")
    wait_until(lambda: is_listening(port), "the providers")

    assert routed(page.run("router.py"))["all"]["atlas"] == 100

    def has_learned(output):
        assert routed(output)["all"]["atlas"] > 65
        return "is best where" in output and "the gain would have been +" in output

    assert any(map(has_learned, page.runs("rollout", most=4)))

    page.run("rollout")
    assert any(map(is_routed_well, page.runs("router.py", most=6)))

    def has_left_asia_alone(output):
        jobs = routed(output)
        is_named = "cirrus is DOWN where region is asia" in output
        return is_named and jobs["asia small"]["cirrus"] < 50 < jobs["us small"]["cirrus"]

    page.run("PUT")
    assert any(map(has_left_asia_alone, page.runs("router.py", most=4)))

    page.run("DELETE")
    assert any(map(is_routed_well, page.runs("router.py", most=20)))
    assert not page.commands


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0
