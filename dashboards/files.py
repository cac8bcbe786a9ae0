"""The files that are generated, and checked in so that nobody needs the generator to use them."""

from pathlib import Path

import yaml
from grafana_foundation_sdk.cog.encoder import JSONEncoder

from dashboards import experiment, operations

HERE = Path(__file__).parent


def generated() -> dict[Path, str]:
    encode = JSONEncoder(sort_keys=True, indent=2).encode
    return {
        HERE / "grafana" / "operations.json": encode(operations.dashboard()) + "\n",
        HERE / "grafana" / "experiment.json": encode(experiment.dashboard()) + "\n",
        HERE / "prometheusrule.yaml": _operator_rules(),
    }


def _operator_rules() -> str:
    """The alerts as the Prometheus Operator takes them."""
    resource = {
        "apiVersion": "monitoring.coreos.com/v1",
        "kind": "PrometheusRule",
        "metadata": {"name": "stream-agent"},
        "spec": yaml.safe_load((HERE / "alerts.yml").read_text(encoding="utf-8")),
    }
    for group in resource["spec"]["groups"]:
        for rule in group["rules"]:
            rule["expr"] = " ".join(rule["expr"].split())
    text = yaml.safe_dump(resource, sort_keys=False, width=100)
    return f"# Generated from alerts.yml by `python -m dashboards`.\n{text}"
