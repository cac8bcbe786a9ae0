"""Every manifest, applied to a real API server where the `restricted` Pod Security level holds."""

import uuid

import pytest
import yaml

from tests.deploy.cluster import ApiServer
from tests.deploy.operator_kinds import DEFINITIONS, GROUP
from tests.support.deployment import wait_until
from tests.support.monitoring import ROOT
from tests.support.programs import program, run

pytestmark = pytest.mark.slow

KUBERNETES = ROOT / "deploy" / "kubernetes"
FOLDERS = [ROOT / "dashboards", *sorted(f.parent for f in KUBERNETES.glob("*/kustomization.yaml"))]


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with ApiServer(tmp_path_factory.mktemp("kubernetes")) as server:
        server.start()
        defined = server.apply(DEFINITIONS)
        assert defined.returncode == 0, defined.stderr
        kinds = "api-resources", f"--api-group={GROUP}", "--output=name"
        wait_until(lambda: len(server.kubectl(*kinds).stdout.split()) == 2, "the operator's kinds")
        yield server


def built(folder):
    return list(yaml.safe_load_all(run(program("kustomize"), "build", folder)))


def apply_restricted(server, manifests):
    """`warn` judges a Deployment's template, where `enforce` would wait for its pods."""
    labels = {"pod-security.kubernetes.io/warn": "restricted"}
    metadata = {"name": uuid.uuid4().hex, "labels": labels}
    namespace = {"apiVersion": "v1", "kind": "Namespace", "metadata": metadata}
    assert server.apply([namespace]).returncode == 0
    return server.apply(manifests, metadata["name"])


@pytest.mark.parametrize("folder", FOLDERS, ids=lambda folder: folder.name)
def test_the_server_takes_every_manifest_without_a_warning(server, folder):
    manifests = built(folder)

    done = apply_restricted(server, manifests)

    assert (done.returncode, done.stderr) == (0, "")
    assert done.stdout.count("serverside-applied") == len(manifests) > 0


def test_it_objects_to_a_container_with_all_its_rights_and_to_a_misspelled_field(server):
    (service,) = (m for m in built(KUBERNETES / "sidecar") if m["metadata"]["name"] == "checkout")
    del service["spec"]["template"]["spec"]["containers"][0]["securityContext"]
    (monitor,) = (m for m in built(KUBERNETES / "monitored") if m["kind"] == "PodMonitor")
    monitor["spec"]["podMetricsEndpoints"][0]["scrape_timeout"] = "10s"

    for manifest, cause in (service, "would violate PodSecurity"), (monitor, "scrape_timeout"):
        done = apply_restricted(server, [manifest])
        assert done.returncode == 1
        assert cause in done.stderr
