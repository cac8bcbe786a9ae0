"""Real Prometheus scrapes two real workers under traffic. The last test stops one of them."""

import math
import random
import re
import time
from collections import Counter

import pytest
from prometheus_client.parser import text_string_to_metric_families

from stream_agent.worker.metrics.experiments import FAMILIES
from tests.sources.support import create_topic, source
from tests.support import monitoring
from tests.support.deployment import Deployment, wait_until
from tests.support.monitoring import ROOT, alerts, dashboard, interpolate, panels
from tests.support.programs import program, run

EXPERIMENTS = """
[experiments.gateway]
arms = ["adyen", "stripe", "worldpay"]
policy = "remix-auto"
step = { on_request = true }
[experiments.router]
arms = ["well", "failing"]
policy = "split"
step = { rewards = 400 }
rollout = 0.5
constraints = ["reward >= 0.01"]
budgets = [{ arm = "well", most = 1e12, per = "day" }]
[experiments.paper]
arms = ["a", "b", "c"]
policy = "remix-ucb"
[experiments.price]
parameters = { price = { min = 1, max = 20 } }
[experiments."shop.*"]
arms = ["a", "b"]
policy = "remix-auto"
"""
OPEN_LOOP = ["paper", "price", *(f"shop.{number}" for number in range(8))]
SUCCESS = {"adyen": 0.5, "stripe": 0.9, "worldpay": 0.4}
PER_ROUND = 50
WINNER = 'stream_agent_arm_winner{experiment="gateway"}'


class Stack:
    def __init__(self, app, prometheus):
        self.app, self.prometheus = app, prometheus
        self.started, self.rounds = time.time(), 0
        self._decisions = app.read("decisions")
        self._rewarded = 0
        self._draw = random.Random(0).random

    def play(self):
        """One round of requests, rewards for the decisions so far, and a few bad records."""
        self.rounds += 1
        app, draw = self.app, self._draw
        ids = (f"{self.rounds}-{number}" for number in range(PER_ROUND))
        app.send("requests", *({"experiment": "gateway", "request_id": each} for each in ids))
        decisions = self._decisions.values()
        rewards = [
            {"experiment": "gateway", "step": d["step"], "reward": draw() < SUCCESS[d["arm"]]}
            for d in decisions[self._rewarded :]
            if d["experiment"] == "gateway"
        ]
        self._rewarded = len(decisions)
        rewards += [{"experiment": n, "step": self.rounds, "reward": draw()} for n in OPEN_LOOP]
        failing = 198 if self.rounds % 60 < 30 else 0
        for arm, total in ("well", 180), ("failing", failing):
            tally = {"arm": arm, "count": 200, "sum": total, "probability": 0.5}
            rewards.append({"experiment": "router"} | tally)
        app.send("rewards", *rewards, b"{", {"experiment": "paper", "step": 1, "reward": 1})

    def play_until(self, condition, what):
        return wait_until(lambda: self.play() or condition(), what, seconds=150)

    def query(self, text, experiment="gateway"):
        return interpolate(text, experiment=experiment, window="3s", rate_interval="20s")

    def shown(self, board, title, experiment="gateway"):
        """What a panel's first query gives now."""
        return self.prometheus.now(
            self.query(panels(board)[title]["targets"][0]["expr"], experiment)
        )

    def figure(self, board, title, experiment="gateway"):
        return [value for _, value in self.shown(board, title, experiment)]

    def has_data(self, target):
        """For some experiment, as no one of them has both arms and parameters."""
        names = "gateway", "router", "paper", "price"
        for query in {self.query(target["expr"], name) for name in names}:
            if target.get("instant"):
                values = [value for _, value in self.prometheus.now(query)]
            else:
                series = self.prometheus.since(self.started, query)
                values = [value for _, by_time in series for value in by_time.values()]
            if any(map(math.isfinite, values)):
                return True
        return False


@pytest.fixture(scope="module")
def stack(kafka, tmp_path_factory):
    directory = tmp_path_factory.mktemp("monitoring")
    with Deployment(kafka.bootstrap_servers, directory) as app:
        events = source(topic=create_topic(app, "events", 1), experiment="router")
        app.configure(EXPERIMENTS + events, session_timeout_seconds=10)
        workers = app.spawn(), app.spawn()
        with monitoring.prometheus(directory, [worker.port for worker in workers]) as prometheus:
            for worker in workers:
                worker.wait_ready()
            wait_until(lambda: all(len(w.partitions()) == 2 for w in workers), "an even split")
            order = {"experiment": "paper", "by": "ops", "why": "an outage"}
            app.send(
                "control",
                order | {"command": "pause", "arm": "b"},
                order | {"command": "pin", "arm": "a", "seconds": 3600},
            )
            stack = Stack(app, prometheus)
            stack.play_until(lambda: prometheus.now(WINNER), "a verdict")
            yield stack


def test_every_query_of_every_panel_and_annotation_returns_data(stack):
    waiting = {
        f"{board}: {title}: {target['legendFormat']}": target
        for board in ("operations", "experiment")
        for title, panel in panels(board).items()
        for target in panel["targets"]
    } | {each["name"]: each for each in dashboard("experiment")["annotations"]["list"]}

    def all_have_data():
        for name in [name for name, target in waiting.items() if stack.has_data(target)]:
            del waiting[name]
        return not waiting

    stack.play_until(all_have_data, waiting.keys())


def test_the_variables_offer_the_deployment_its_experiments_and_their_arms(stack):
    offered = {}
    for variable in dashboard("experiment")["templating"]["list"]:
        if variable["type"] == "query":
            selector, label = re.fullmatch(
                r"label_values\((.*), (\w+)\)", variable["query"]
            ).groups()
            values = stack.prometheus.api(
                f"label/{label}/values", **{"match[]": stack.query(selector)}
            )
            offered[variable["name"]] = set(values)
    assert offered == {
        "job": {"stream-agent"},
        "experiment": {"gateway", "router", *OPEN_LOOP},
        "arm": set(SUCCESS),
        "metric": set(),
    }


def test_the_panels_tell_what_the_traffic_was(stack):
    assert [labels for labels, _ in stack.shown("experiment", "Verdict")] == [{"arm": "stripe"}]

    def gain():
        return sum(stack.figure("experiment", "Gain"))

    # Playing only the best arm would gain 0.3. How soon it nears that depends on the machine.
    stack.play_until(lambda: 0.1 < gain() < 0.5, "a gain")
    shares = stack.play_until(
        lambda: stack.figure("experiment", "Traffic share", "router"), "shares"
    )
    assert shares == pytest.approx([0.5, 0.5], abs=0.15)
    assert sum(stack.figure("experiment", "Weights", "router")) == pytest.approx(1)
    assert stack.figure("operations", "Pins and pauses") == [2]


def test_every_alert_evaluates_and_reads_only_metrics_that_exist(stack):
    rules = [rule for group in stack.prometheus.api("rules")["groups"] for rule in group["rules"]]
    assert {rule["name"]: rule["health"] for rule in rules} == dict.fromkeys(alerts(), "ok")
    for name, rule in alerts().items():
        stack.prometheus.now(rule["expr"])
        for selector in re.findall(r"\b(?:stream_agent_\w+|up\b)(?:\{.*?\})?", rule["expr"]):
            # This one exists only while an alarm stands, which test_series.py brings about.
            if selector != "stream_agent_experiment_alarm":
                assert stack.prometheus.since(stack.started, selector), f"{name}: {selector}"


def test_promtool_finds_no_fault_in_a_scrape(stack):
    for worker in stack.app.workers:
        run(program("promtool"), "check", "metrics", input=worker.get("/metrics")[1])


def test_the_manual_lists_every_metric_with_its_type_and_labels(stack):
    served = {}
    for worker in stack.app.workers:
        for family in text_string_to_metric_families(worker.get("/metrics")[1]):
            name = family.name + ("_total" if family.type == "counter" else "")
            if name.startswith("stream_agent_") and family.samples:
                labels = family.samples[0].labels.keys() - {"experiment", "le"}
                served[name.removeprefix("stream_agent_")] = family.type, labels
    rows = re.findall(
        r"^\| (`\w+`(?:, `\w+`)*) \| (\w+) \|(.*?)\|",
        (ROOT / "docs" / "metrics.md").read_text(),
        re.MULTILINE,
    )
    listed = {
        name: (kind, set(re.findall(r"`(\w+)`", labels)))
        for names, kind, labels in rows
        for name in re.findall(r"\w+", names)
    }

    assert listed.keys() == served.keys() | FAMILIES.keys()
    assert {name: listed[name] for name in served} == served


def test_series_leave_a_worker_with_their_partition_and_the_panels_stay_right(stack):
    app = stack.app
    leaver, stayer = sorted(app.workers, key=lambda worker: "gateway" not in worker.summaries())
    assert leaver.stop() == 0
    wait_until(lambda: len(stayer.partitions()) == 4, "the takeover")
    moved = time.time()
    shares = stack.query(panels("experiment")["Traffic share"]["targets"][0]["expr"])
    stack.play_until(lambda: stack.prometheus.since(moved, shares), "shares on the new worker")

    steps = [stack.rounds * PER_ROUND]
    wait_until(lambda: stack.figure("experiment", "Step") == steps, "the last step")
    for title, value in ("Workers ready", 1), ("Experiments", 12), ("Partitions not served", 0):
        wait_until(lambda t=title, v=value: stack.figure("operations", t) == [v], title)
    totals = Counter()
    for _, by_time in stack.prometheus.since(stack.started, shares):
        totals.update(by_time)
    assert list(totals.values()) == pytest.approx([1] * len(totals))
    down = f'ALERTS{{alertname="StreamAgentWorkerDown", instance="127.0.0.1:{leaver.port}"}}'
    wait_until(lambda: stack.prometheus.now(down), "the alert to be pending")

    newcomer = app.start()
    wait_until(lambda: len(stayer.partitions()) == len(newcomer.partitions()) == 2, "a new split")
    names = [
        [s.labels["experiment"] for s in w.samples("experiment_step")] for w in (stayer, newcomer)
    ]
    assert all(names)
    assert sorted(names[0] + names[1]) == sorted(["gateway", "router", *OPEN_LOOP])
