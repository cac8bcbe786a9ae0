"""Runs the Dockerfile's steps and the Compose stack's commands as plain processes, on loopback.

It installs every dependency afresh, so it is not collected with the other tests:

    make test ARGS=tests/deploy/rehearsal.py
"""

import json
import os
import re
import shlex
import shutil
import subprocess
import sys
import uuid
from contextlib import ExitStack
from pathlib import Path

import pytest
import yaml

from stream_agent.local import artifacts
from stream_agent.local.processes import LOOPBACK, free_port, is_listening, tethered
from tests.support.deployment import Worker, wait_until
from tests.support.monitoring import ROOT
from tests.support.programs import run

COMPOSE = ROOT / "deploy" / "compose"
SERVICES = yaml.safe_load((COMPOSE / "compose.yaml").read_text())["services"]
CONFIG = "/etc/stream-agent/agent.toml"


class Image:
    """The Dockerfile's instructions, carried out under `root` by this interpreter."""

    def __init__(self, root):
        self.root, self.environment, self.last = root, {}, {}
        self._work = root / "src"
        self._work.mkdir()
        text = (ROOT / "deploy" / "Dockerfile").read_text().replace("\\\n", " ")
        for instruction, rest in re.findall(r"^([A-Z]+) +(.*)", text, re.MULTILINE):
            self.last[instruction] = rest = self.moved(rest)
            if instruction == "COPY" and not rest.startswith("--from"):
                self._copy(rest.split()[:-1])
            elif instruction == "RUN":
                path = f"{Path(sys.executable).parent}:{os.environ['PATH']}"
                run("sh", "-c", rest, cwd=self._work, env=os.environ | {"PATH": path})
            elif instruction == "ENV":
                words = shlex.split(rest.replace("$PATH", os.defpath))
                self.environment |= dict(word.split("=", 1) for word in words)
        shutil.rmtree(self._work)

    def moved(self, text):
        return re.sub(r"/(opt|etc)/stream-agent", rf"{self.root}\g<0>", text)

    def command(self, arguments=None):
        words = map(self.moved, arguments) if arguments else json.loads(self.last["CMD"])
        return [*json.loads(self.last["ENTRYPOINT"]), *words]

    def is_healthy(self, environment):
        check = json.loads(self.last["HEALTHCHECK"].partition("CMD")[2])
        return subprocess.run(check, env=environment, capture_output=True).returncode == 0

    def _copy(self, names):
        admitted = (ROOT / ".dockerignore").read_text().split()
        for name in names:
            assert f"!{name}" in admitted, f".dockerignore keeps {name} out"
            copy = shutil.copytree if (ROOT / name).is_dir() else shutil.copy
            copy(ROOT / name, self._work / name)


def start_kafka(stack, directory):
    """With the service's settings, but free ports. Returns what moves an address likewise."""
    ports = {port: free_port() for port in ("9092", "19092", "19093")}

    def local(value):
        address = r"(?:kafka|localhost|127\.0\.0\.1)?:(\d+)"
        return re.sub(address, lambda match: f"{LOOPBACK}:{ports[match[1]]}", str(value))

    settings = {
        name.removeprefix("KAFKA_").lower().replace("_", "."): local(value)
        for name, value in SERVICES["kafka"]["environment"].items()
    } | {"log.dirs": directory / "kafka"}
    file = directory / "kafka.properties"
    file.write_text("".join(f"{key}={value}\n" for key, value in settings.items()))
    java = [str(artifacts.java()), "-Xmx512m", "-cp", artifacts.classpath()]
    run(*java, "kafka.tools.StorageTool", "format", "-t", uuid.uuid4().hex[:22], "-c", file)
    stack.enter_context(tethered([*java, "kafka.Kafka", str(file)], cwd=directory))
    wait_until(lambda: is_listening(ports["19092"]), "Kafka")
    return local


@pytest.mark.timeout(900)
def test_the_images_workers_learn_from_the_stacks_traffic_and_stop_cleanly(tmp_path):
    image = Image(tmp_path)
    config = Path(image.moved(CONFIG))
    config.parent.mkdir(parents=True)
    shutil.copy(COMPOSE / SERVICES["worker-1"]["volumes"][0].split(":")[0], config)
    (empty := tmp_path / "empty").mkdir()

    with ExitStack() as stack:
        local = start_kafka(stack, tmp_path)

        def start(name):
            service, port, log = SERVICES[name], free_port(), tmp_path / f"{name}.log"
            environment = (
                image.environment
                | {key: local(value) for key, value in service["environment"].items()}
                | {"STREAM_AGENT_HTTP__BIND": LOOPBACK, "STREAM_AGENT_HTTP__PORT": str(port)}
                | {"HOME": str(empty), "TMPDIR": str(empty)}
            )
            assert not image.is_healthy(environment)
            output = stack.enter_context(log.open("wb"))
            command = image.command(service.get("command"))
            options = {"env": environment, "cwd": empty, "stdout": output, "stderr": output}
            process = stack.enter_context(tethered(command, **options))
            if not service.get("healthcheck", {}).get("disable"):
                wait_until(lambda: image.is_healthy(environment), f"{name} to be healthy")
            return Worker(process, port, log)

        *workers, traffic = map(start, ["worker-1", "worker-2", "traffic"])
        wait_until(lambda: all(len(w.wait_ready().partitions()) == 2 for w in workers), "a split")

        def all_learn():
            assert traffic.process.poll() is None, traffic.log
            summaries = [each for worker in workers for each in worker.summaries().values()]
            return summaries and all(summary["rewards"] >= 10 for summary in summaries)

        wait_until(all_learn, "rewards for every experiment")
        assert [each.stop() for each in (traffic, *workers)] == [0, 0, 0]

    for worker in workers:
        assert {json.loads(line)["level"] for line in worker.log.splitlines()} <= {
            "info",
            "warning",
        }
    assert not list(empty.iterdir())
