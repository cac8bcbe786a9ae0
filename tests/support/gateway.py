"""LiteLLM's real proxy, kept from contacting anything but loopback."""

import os
import select
import socket
import urllib.request
from contextlib import ExitStack, contextmanager
from pathlib import Path

from stream_agent.local.processes import LOOPBACK, free_port, is_listening, tethered
from tests.support import programs
from tests.support.deployment import wait_until

ROOT = Path(__file__).parents[2]
EXAMPLE = ROOT / "examples" / "litellm"
DIRECT = urllib.request.build_opener(urllib.request.ProxyHandler({}))


class Fence(ExitStack):
    """An audit hook stops Python's sockets. Native clients are sent to a proxy that is a trap."""

    def __init__(self, directory):
        super().__init__()
        self._log = directory / "loopback.log"
        self._trap = self.enter_context(socket.create_server((LOOPBACK, 0)))
        trap = f"http://{LOOPBACK}:{self._trap.getsockname()[1]}"
        proxies = dict.fromkeys(["http_proxy", "https_proxy", "all_proxy"], trap)
        proxies["no_proxy"] = f"{LOOPBACK},localhost"
        self.environment = proxies | {name.upper(): value for name, value in proxies.items()}
        self.environment |= {
            "PYTHONPATH": f"{Path(__file__).with_name('loopback')}{os.pathsep}{ROOT}",
            "LOOPBACK_LOG": str(self._log),
            "LITELLM_MODE": "PRODUCTION",  # So that it reads no .env file.
        }

    def breaches(self):
        trapped, _, _ = select.select([self._trap], [], [], 0)
        refused = [line for line in self._log.read_text().splitlines() if "allowed" not in line]
        return refused + ["a connection through the proxy variables"] * len(trapped)

    def saw(self, port):
        return f"allowed socket.connect ('{LOOPBACK}', {port})" in self._log.read_text()


def wait_for(process, port, log):
    def is_up():
        assert process.poll() is None, log.read_text()
        return is_listening(port)

    wait_until(is_up, "LiteLLM's proxy", seconds=200)


@contextmanager
def gateway(config, **variables):
    """Run the proxy on this file, and yield its address."""
    port, log = free_port(), config.with_suffix(".log")
    offline = dict(line.split("=") for line in (EXAMPLE / "offline.env").read_text().split())
    command = [programs.litellm(), "--config", config, "--host", LOOPBACK, "--port", str(port)]
    with Fence(config.parent) as fence, log.open("wb") as output:
        environment = {"PATH": os.environ["PATH"], **offline, **fence.environment, **variables}
        options = {"env": environment, "cwd": config.parent, "stdout": output, "stderr": output}
        with tethered(command, **options) as process:
            wait_for(process, port, log)
            yield f"http://{LOOPBACK}:{port}"
        assert not fence.breaches(), fence.breaches()
