import pytest
import yaml

from stream_agent.config.file import parse_config
from stream_agent.serve.openapi import PROBES
from tests.support.monitoring import ROOT
from tests.support.programs import program, run


@pytest.mark.slow
def test_the_sidecar_reads_the_workers_file_and_is_probed_where_it_needs_no_token():
    from kubernetes_validate import validate

    built = run(program("kustomize"), "build", ROOT / "deploy" / "kubernetes" / "sidecar")
    manifests = {(m["kind"], m["metadata"]["name"]): m for m in yaml.safe_load_all(built)}
    service, workers = (manifests["Deployment", name] for name in ("checkout", "stream-agent"))
    pod = service["spec"]["template"]["spec"]
    (sidecar,) = pod["initContainers"]
    files = manifests["ConfigMap", pod["volumes"][0]["configMap"]["name"]]["data"]

    assert validate(service, "1.32", strict=True) == "1.32"
    assert sidecar["image"] == workers["spec"]["template"]["spec"]["containers"][0]["image"]
    port = parse_config(files[sidecar["args"][1].rpartition("/")[2]], {}).serve.port
    for probe in "startupProbe", "livenessProbe":
        assert sidecar[probe]["httpGet"] == {"path": PROBES[0], "port": port}
