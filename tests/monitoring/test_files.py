"""The dashboards, the alert rules and their manuals, with no worker."""

import re

import pytest
import yaml
from prometheus_client import CollectorRegistry

from stream_agent.worker.web import Views
from tests.support.monitoring import ALERTS, ROOT, alerts, dashboard, interpolate, panels
from tests.support.programs import program, run

ALERT_TESTS = ALERTS.with_name("alerts_test.yml")


# The SDK would have us use the second schema, which older releases of Grafana cannot import.
@pytest.mark.filterwarnings("ignore:Prefer using dashboardv2")
def test_the_generated_files_are_up_to_date():
    from dashboards.files import generated

    stale = [path.name for path, text in generated().items() if path.read_text() != text]
    assert not stale, "run `python -m dashboards`"


@pytest.mark.parametrize("name", ["operations", "experiment"])
def test_panels_are_described_follow_the_variables_and_tile_the_grid(name):
    everything = dashboard(name)["panels"]
    assert len({panel["id"] for panel in everything}) == len(everything)
    for panel in panels(name).values():
        assert panel["description"]
        assert panel["fieldConfig"]["defaults"]["unit"]
        for target in panel["targets"]:
            assert target["datasource"]["uid"] == panel["datasource"]["uid"] == "${datasource}"
            selectors = re.findall(r"\b(?:stream_agent|process)_\w+(\{.*?\})?", target["expr"])
            assert all('job="$job"' in selector for selector in selectors)
    cells = [
        (x, y)
        for box in (panel["gridPos"] for panel in everything)
        for x in range(box["x"], box["x"] + box["w"])
        for y in range(box["y"], box["y"] + box["h"])
    ]
    assert sorted(cells) == [(x, y) for x in range(24) for y in range(len(cells) // 24)]


def test_words_have_a_stand_in_and_no_control_is_hidden_in_a_menu(tmp_path):
    """Grafana draws nothing, not even `noValue`, for a panel of names that has no data."""
    assert "inControlsMenu" not in repr([dashboard("operations"), dashboard("experiment")])
    named = [p for p in panels("experiment").values() if p["options"].get("textMode") == "name"]
    checks = [
        {
            "expr": f"count({interpolate(panel['targets'][0]['expr'], experiment='e')})",
            "eval_time": "0m",
            "exp_samples": [{"labels": "{}", "value": 1}],
        }
        for panel in named
    ]
    assert checks
    (tmp_path / "test.yml").write_text(yaml.safe_dump({"tests": [{"promql_expr_test": checks}]}))
    run(program("promtool"), "test", "rules", tmp_path / "test.yml")


@pytest.mark.slow
def test_the_alerts_fire_when_their_unit_tests_say():
    run(program("promtool"), "test", "rules", ALERT_TESTS)


@pytest.mark.slow
def test_every_alert_keeps_the_namespace_by_which_alertmanager_routes(tmp_path):
    # As text, or the values `0x70` would be read as a hexadecimal number.
    suite = yaml.load(ALERT_TESTS.read_text(), yaml.BaseLoader) | {"rule_files": [str(ALERTS)]}
    for test in suite["tests"]:
        for each in test["input_series"]:
            each["series"] = each["series"].replace("{", '{namespace="shop", ', 1)
        for check in test["alert_rule_test"]:
            for alert in check.get("exp_alerts", ()):
                alert["exp_labels"] = alert["exp_labels"] | {"namespace": "shop"}
    (tmp_path / "test.yml").write_text(yaml.safe_dump(suite))
    run(program("promtool"), "test", "rules", tmp_path / "test.yml")


def test_each_alert_is_tested_at_firing_and_a_minute_before():
    firing, quiet = set(), set()
    for test in yaml.safe_load(ALERT_TESTS.read_text())["tests"]:
        for check in test["alert_rule_test"]:
            moment = check["alertname"], int(check["eval_time"].removesuffix("m"))
            (firing if "exp_alerts" in check else quiet).add(moment)
    assert {name for name, minute in firing if (name, minute - 1) in quiet} == alerts().keys()


def test_each_alert_links_to_its_own_runbook_entry():
    entries = re.findall(r"^### (\w+)$", (ROOT / "docs" / "runbook.md").read_text(), re.MULTILINE)
    assert entries == list(alerts())
    for name, rule in alerts().items():
        assert rule["annotations"]["runbook"] == f"docs/runbook.md#{name.lower()}"


def test_the_manual_lists_every_view():
    manual = (ROOT / "docs" / "metrics.md").read_text()
    routes = Views(CollectorRegistry()).application().router.resources()
    served = {route.canonical.replace("{name}", "NAME") for route in routes}
    assert set(re.findall(r"^\| `(/\S+)` \|", manual, re.MULTILINE)) == served


def test_panels_hold_when_an_experiment_goes_and_returns_and_is_then_reset(tmp_path):
    """Each minute x gets 30 steps and y 10, and each reward is -2. The reset is at minute 7."""

    def travelling(name, labels, pace):
        labels = f'job="stream-agent", experiment="e", {labels}'
        first = f"0 {pace} {2 * pace} stale _ {5 * pace} {6 * pace} 0"
        second = f"_ _ {2 * pace} {3 * pace} {4 * pace} stale"
        return [
            {"series": f'stream_agent_{name}{{{labels}instance="{worker}"}}', "values": values}
            for worker, values in (("first", first), ("second", second))
        ]

    def check(title, minute, samples):
        query = panels("experiment")[title]["targets"][0]["expr"]
        return {
            "expr": interpolate(query, experiment="e", window="2m"),
            "eval_time": f"{minute}m",
            "exp_samples": [
                {"labels": labels, "value": value} for labels, value in samples.items()
            ],
        }

    series = [
        *travelling("arm_decisions_total", 'arm="x", ', 30),
        *travelling("arm_decisions_total", 'arm="y", ', 10),
        *travelling("experiment_decisions_total", 'reason="waiting", ', 40),
        *travelling("experiment_reward_count", "", 40),
        *travelling("experiment_reward_sum", "", -80),
    ]
    checks = [check("Traffic share", 7, {}), check("Mean reward", 7, {})]
    for minute in range(2, 7):
        checks.append(check("Traffic share", minute, {'{arm="x"}': 0.75, '{arm="y"}': 0.25}))
        checks.append(check("Mean reward", minute, {"{}": -2}))
    test = {"interval": "1m", "input_series": series, "promql_expr_test": checks}
    (tmp_path / "test.yml").write_text(yaml.safe_dump({"tests": [test]}))
    run(program("promtool"), "test", "rules", tmp_path / "test.yml")
