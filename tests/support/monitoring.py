"""The shipped dashboards and alert rules, and a real Prometheus to run their queries."""

import json
import re
import time
import urllib.error
import urllib.parse
import urllib.request
from contextlib import contextmanager
from pathlib import Path

import yaml

from stream_agent.local.processes import free_port, tethered
from tests.support.programs import program

ROOT = Path(__file__).parents[2]
ALERTS = ROOT / "dashboards" / "alerts.yml"
JOB = "stream-agent"
_DIRECT = urllib.request.build_opener(urllib.request.ProxyHandler({}))


def dashboard(name):
    return json.loads((ROOT / "dashboards" / "grafana" / f"{name}.json").read_text())


def panels(name):
    """By title."""
    return {panel["title"]: panel for panel in dashboard(name)["panels"] if panel["type"] != "row"}


def alerts():
    groups = yaml.safe_load(ALERTS.read_text())["groups"]
    return {rule["alert"]: rule for group in groups for rule in group["rules"]}


def interpolate(query, **variables):
    """Fill in variables as Grafana does. One that is not given is an error."""
    values = {"job": JOB, "arm": ".*", "metric": ".*"} | variables
    return re.sub(r"\$_*(\w+)", lambda match: values[match[1]], query)


class Prometheus:
    def __init__(self, port):
        self._port = port

    def api(self, path, **parameters):
        """The answer's data, or None while Prometheus is starting. A bad query is an error."""
        url = f"http://127.0.0.1:{self._port}/api/v1/{path}?{urllib.parse.urlencode(parameters)}"
        try:
            with _DIRECT.open(url, timeout=30) as response:
                return json.load(response)["data"]
        except urllib.error.HTTPError as error:
            assert error.code == 503, f"{parameters}: {error.read().decode()}"
        except OSError:
            pass
        return None

    def now(self, query):
        """The labels and the value of each result."""
        results = (self.api("query", query=query) or {}).get("result", [])
        return [(result["metric"], float(result["value"][1])) for result in results]

    def since(self, start, query):
        """The labels and the values, by time, of each result."""
        data = self.api("query_range", query=query, start=start, end=time.time(), step=0.5)
        return [
            (result["metric"], {at: float(value) for at, value in result["values"]})
            for result in data["result"]
        ]


@contextmanager
def prometheus(directory, ports):
    """Scrapes these loopback ports every second, and evaluates the alert rules."""
    targets = [{"targets": [f"127.0.0.1:{port}" for port in ports]}]
    config = {
        "global": {"scrape_interval": "1s", "evaluation_interval": "1s"},
        "rule_files": [str(ALERTS)],
        "scrape_configs": [{"job_name": JOB, "static_configs": targets}],
    }
    (directory / "prometheus.yml").write_text(yaml.safe_dump(config))
    port = free_port()
    command = [str(program("prometheus")), f"--web.listen-address=127.0.0.1:{port}"]
    command += ["--config.file=prometheus.yml", "--storage.tsdb.path=data", "--log.level=warn"]
    with tethered(command, cwd=directory):
        yield Prometheus(port)
