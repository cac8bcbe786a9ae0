"""All that can be checked of deploy/ without an engine, a cluster or a running systemd."""

import json
import os
import shutil
import sys
import tomllib
from pathlib import Path

import pytest
import yaml
from prometheus_client import CollectorRegistry

from stream_agent.config.file import HttpConfig, load_config, parse_config
from stream_agent.local.artifacts import KAFKA_VERSION
from stream_agent.worker.web import Views
from tests.support.monitoring import ROOT, alerts
from tests.support.programs import program, run

DEPLOY = ROOT / "deploy"
BIN = Path(sys.executable).parent
PORT = HttpConfig().port


def test_hadolint_finds_no_fault_in_the_dockerfile():
    run(BIN / "hadolint", "--failure-threshold", "style", DEPLOY / "Dockerfile")


@pytest.fixture(scope="module")
def services():
    file = DEPLOY / "compose" / "compose.yaml"
    resolved = run(program("docker-compose"), "--file", file, "config", "--format", "json")
    return json.loads(resolved)["services"]


def mounts(service):
    """The file or folder of the repository at each path in the container."""
    return {v["target"]: Path(v["source"]) for v in service["volumes"] if v["type"] == "bind"}


def test_compose_publishes_on_loopback_only_and_mounts_what_exists(services):
    ports = [port for service in services.values() for port in service.get("ports", ())]
    assert {port["host_ip"] for port in ports} == {"127.0.0.1"}
    assert len({port["published"] for port in ports}) == len(ports)
    for service in services.values():
        assert all(source.exists() for source in mounts(service).values())


def test_compose_points_workers_and_traffic_at_the_kafka_that_the_tests_use(services):
    kafka = services["kafka"]
    assert kafka["image"] == f"apache/kafka:{KAFKA_VERSION}"
    for agent in (services[name] for name in ("worker-1", "worker-2", "traffic")):
        config = load_config(mounts(agent)["/etc/stream-agent/agent.toml"], agent["environment"])
        (server,) = config.kafka.servers
        assert f"INSIDE://{server}," in kafka["environment"]["KAFKA_ADVERTISED_LISTENERS"]
        assert Path(agent["build"]["context"], agent["build"]["dockerfile"]).is_file()


def test_composes_prometheus_loads_the_alerts_and_scrapes_each_worker(services, tmp_path):
    for target, source in mounts(services["prometheus"]).items():
        shutil.copy(source, tmp_path / Path(target).relative_to("/etc/prometheus"))
    report = run(program("promtool"), "check", "config", tmp_path / "prometheus.yml")
    assert f"{len(alerts())} rules found" in report
    (job,) = yaml.safe_load((tmp_path / "prometheus.yml").read_text())["scrape_configs"]
    workers = [f"{name}:{PORT}" for name in services if name.startswith("worker")]
    assert job["static_configs"] == [{"targets": workers}]


def test_composes_grafana_is_given_prometheus_and_the_dashboards(services):
    mounted = mounts(services["grafana"])

    def provisioned(kind):
        return yaml.safe_load(
            mounted[f"/etc/grafana/provisioning/{kind}/stream-agent.yaml"].read_text()
        )

    (source,) = provisioned("datasources")["datasources"]
    assert source["url"] == f"http://prometheus:{services['prometheus']['ports'][0]['target']}"
    (provider,) = provisioned("dashboards")["providers"]
    home = Path(services["grafana"]["environment"]["GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH"])
    assert str(home.parent) == provider["options"]["path"]
    assert (mounted[str(home.parent)] / home.name).is_file()


@pytest.fixture(scope="module")
def manifests():
    built = run(program("kustomize"), "build", DEPLOY / "kubernetes" / "monitored")
    return list(yaml.safe_load_all(built))


def of_kind(manifests, kind):
    return [manifest for manifest in manifests if manifest["kind"] == kind]


@pytest.mark.parametrize("version", ["1.32", "1.35"])
def test_the_manifests_fit_the_schemas_of_kubernetes(manifests, version):
    from kubernetes_validate import validate

    # No package has the schemas of the Prometheus Operator's own kinds.
    built_in = [each for each in manifests if "coreos" not in each["apiVersion"]]
    assert {each["kind"] for each in built_in} == {"ConfigMap", "Deployment", "PodDisruptionBudget"}
    for manifest in built_in:
        assert validate(manifest, version, strict=True) == version


def test_the_pod_runs_this_release_on_a_valid_file_and_is_probed_at_real_paths(manifests):
    (deployment,) = of_kind(manifests, "Deployment")
    pod = deployment["spec"]["template"]["spec"]
    (container,) = pod["containers"]
    release = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["version"]
    assert container["image"].endswith(f":{release}")

    file = Path(container["args"][-1])
    (mount,) = (m for m in container["volumeMounts"] if m["mountPath"] == str(file.parent))
    (volume,) = (v["configMap"] for v in pod["volumes"] if v["name"] == mount["name"])
    files = {each["metadata"]["name"]: each["data"] for each in of_kind(manifests, "ConfigMap")}
    config = parse_config(files[volume["name"]][file.name], {})
    assert config.kafka.partitions >= deployment["spec"]["replicas"]

    assert container["ports"] == [{"name": "http", "containerPort": PORT}]
    served = {
        each.canonical for each in Views(CollectorRegistry()).application().router.resources()
    }
    for probe in "startup", "liveness", "readiness":
        assert container[f"{probe}Probe"]["httpGet"]["path"] in served


def test_the_budget_and_the_monitor_select_the_workers(manifests):
    (deployment,) = of_kind(manifests, "Deployment")
    labels = deployment["spec"]["template"]["metadata"]["labels"]
    for kind in "PodDisruptionBudget", "PodMonitor":
        (selecting,) = of_kind(manifests, kind)
        assert selecting["spec"]["selector"] == {"matchLabels": labels}


def test_promtool_accepts_the_operators_copy_of_the_rules(manifests, tmp_path):
    (rules,) = of_kind(manifests, "PrometheusRule")
    (tmp_path / "rules.yml").write_text(yaml.safe_dump(rules["spec"]))
    report = run(program("promtool"), "check", "rules", tmp_path / "rules.yml")
    assert f"{len(alerts())} rules found" in report


def test_systemd_finds_no_fault_in_the_unit(tmp_path):
    unit = tmp_path / "stream-agent.service"
    # It checks that the program exists.
    text = (DEPLOY / "systemd" / unit.name).read_text()
    unit.write_text(text.replace("/opt/stream-agent/bin", str(BIN)))
    # The system may have no units of its own, and every service needs this one.
    (tmp_path / "sysinit.target").write_text("[Unit]\n")
    alone = os.environ | {"SYSTEMD_UNIT_PATH": str(tmp_path)}
    # An unknown key or a bad value is only a warning, which names the unit.
    said = run("sh", "-c", '"$0" verify "$1" 2>&1', program("systemd-analyze"), unit, env=alone)
    assert unit.name not in said
