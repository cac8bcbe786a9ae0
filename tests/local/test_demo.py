import os
import random
import re
import subprocess
import urllib.request
from importlib.resources import files

import psutil
import pytest

from stream_agent.local.processes import tethered
from stream_agent.local.routers import Fixed, Fleet
from stream_agent.local.traffic import AGENT, Airports, Race
from tests.support.deployment import PROGRAM, wait_until


def metrics(url):
    try:
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(url) as response:
            return response.read().decode()
    except OSError:
        return ""


@pytest.mark.broker
def test_the_demo_learns_serves_metrics_and_leaves_no_process():
    # Were this to reach the demo's worker or client, neither could connect.
    environ = os.environ | {"STREAM_AGENT_KAFKA__SECURITY_PROTOCOL": "SSL"}
    command = [*PROGRAM, "demo", "--seconds", "5"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, env=environ) as demo:
        url = re.search(r"http://\S+/metrics", demo.stdout.readline())[0]
        children = psutil.Process(demo.pid).children(recursive=True)
        wait_until(lambda: "stream_agent_decisions_total" in metrics(url), "metrics")
        view = demo.stdout.read()
    assert demo.returncode == 0
    assert len(re.findall(r"\d rewards, mean", view)) == 3
    assert len(re.findall(r"\d% stream-agent", view)) == 2
    assert re.search(r"stripe's outage +x", view)
    assert "\x1b" not in view
    assert len(children) >= 2
    assert psutil.wait_procs(children, timeout=30)[1] == []


def test_traffic_alone_plays_by_weights_or_on_request_as_the_file_says(app):
    asked = (
        '[experiments.airport-now]\narms = ["EWR", "JFK", "LGA"]\nstep = { on_request = true }\n'
    )
    app.configure(
        asked + files("stream_agent.local").joinpath("demo.toml").read_text(), partitions=1
    )
    app.enter_context(tethered([*PROGRAM, "demo", "--traffic-only", str(app.config_path)]))
    worker = app.start()
    wait_until(lambda: all(each["rewards"] for each in worker.summaries().values()), "rewards")
    assert len(worker.summaries()) == 4


def test_the_airports_are_played_hour_by_hour():
    airports = Airports()
    assert [airports.pull("EWR") for _ in range(2)] == pytest.approx([1.0, 0.8889])


def test_rivals_get_the_agents_luck_and_the_breaker_is_no_straw_man():
    rng = random.Random(0)
    race = Race({"same": Fixed("a", rng), "breaker": Fleet("ab", 3, rng)}, rng)
    for chance in 0.98, 0.0, 0.98:
        assert race.run(Fixed("a", rng), {"a": chance, "b": 0.7}, 3000)["a"] == 3000
    assert race.successes["same"] == race.successes[AGENT]
    assert race.successes["breaker"] / race.requests > 0.82
