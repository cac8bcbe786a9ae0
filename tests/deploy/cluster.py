"""A real Kubernetes API server on loopback. It has no nodes, so it admits pods and runs none."""

import secrets
import subprocess
from contextlib import ExitStack

import trustme
import yaml

from stream_agent.local.processes import LOOPBACK, free_port, tethered
from tests.support.deployment import wait_until
from tests.support.programs import program


class ApiServer(ExitStack):
    def __init__(self, directory):
        super().__init__()
        self._directory, self._port, self._token = directory, free_port(), secrets.token_hex()

    def start(self):
        authority = trustme.CA()
        identity = authority.issue_cert(LOOPBACK)
        authority.cert_pem.write_to_path(self._directory / "ca.pem")
        identity.cert_chain_pems[0].write_to_path(self._directory / "cert.pem")
        identity.private_key_pem.write_to_path(self._directory / "key.pem")
        (self._directory / "tokens.csv").write_text(f"{self._token},tests,tests,system:masters\n")
        (self._directory / "kubeconfig").touch()
        store, peers = (f"http://{LOOPBACK}:{free_port()}" for _ in range(2))
        etcd = self._spawn(
            "etcd",
            f"--listen-client-urls={store}",
            f"--advertise-client-urls={store}",
            f"--listen-peer-urls={peers}",
            f"--initial-advertise-peer-urls={peers}",
            f"--initial-cluster=default={peers}",
        )
        server = self._spawn(
            "kube-apiserver",
            f"--etcd-servers={store}",
            f"--bind-address={LOOPBACK}",
            f"--advertise-address={LOOPBACK}",
            f"--secure-port={self._port}",
            "--tls-cert-file=cert.pem",
            "--tls-private-key-file=key.pem",
            "--token-auth-file=tokens.csv",
            "--service-account-issuer=tests",
            "--service-account-key-file=key.pem",
            "--service-account-signing-key-file=key.pem",
            "--service-cluster-ip-range=10.0.0.0/24",
            "--endpoint-reconciler-type=none",
        )

        def is_ready():
            for process, log in etcd, server:
                assert process.poll() is None, log.read_text()
            return self.kubectl("get", "--raw=/readyz").returncode == 0

        wait_until(is_ready, "the API server")

    def kubectl(self, *words, text=None):
        # Files of its own, so that it can reach no cluster of the user's.
        own = "--kubeconfig=kubeconfig", "--cache-dir=cache", "--certificate-authority=ca.pem"
        login = f"--server=https://{LOOPBACK}:{self._port}", f"--token={self._token}"
        command = [program("kubectl"), *own, *login, *words]
        options = {"cwd": self._directory, "capture_output": True, "text": True, "timeout": 120}
        return subprocess.run(command, input=text, **options)

    def apply(self, manifests, namespace="default"):
        """An unknown field is an error, and so is a warning."""
        strict = "--server-side", "--validate=strict", "--warnings-as-errors"
        text = yaml.safe_dump_all(manifests)
        return self.kubectl("apply", *strict, f"--namespace={namespace}", "--filename=-", text=text)

    def _spawn(self, name, *flags):
        log = self._directory / f"{name}.log"
        output = self.enter_context(log.open("wb"))
        options = {"cwd": self._directory, "stdout": output, "stderr": output}
        return self.enter_context(tethered([str(program(name)), *flags], **options)), log
