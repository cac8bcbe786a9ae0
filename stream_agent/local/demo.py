"""A local broker, a real worker and traffic, which all end together."""

import asyncio
import contextlib
import os
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from importlib.resources import files
from pathlib import Path
from typing import Any

import aiohttp
import msgspec

from stream_agent.client import AsyncClient
from stream_agent.config.file import Config, HttpConfig, parse_config
from stream_agent.config.kafka import KafkaConfig
from stream_agent.config.tables import ENV_PREFIX
from stream_agent.errors import ConfigError, UserError
from stream_agent.local.broker import Broker
from stream_agent.local.processes import LOOPBACK, free_port, is_listening, tethered
from stream_agent.local.traffic import NAMES, Worlds

Summaries = dict[str, dict[str, Any]]

_CONFIG = files(__package__).joinpath("demo.toml")
_ROUND_SECONDS = 1200
"""Where traffic plays for ever, an outage comes this often, and lasts until its alert fires."""
_START_SECONDS = 120
_REFRESH_SECONDS = 0.25


@dataclass(frozen=True)
class Stage:
    """A running broker and worker."""

    bootstrap_servers: str
    url: str
    worker: "subprocess.Popen[bytes]"
    log: Path

    def check(self) -> None:
        if self.worker.poll() is not None:
            last_line = self.log.read_text().strip().rpartition("\n")[2]
            raise UserError(f"the demo's worker stopped: {last_line}")


@contextlib.contextmanager
def stage() -> Iterator[Stage]:
    """Everything lives in a temporary directory, which is gone afterwards."""
    with contextlib.ExitStack() as stack:
        directory = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="stream-agent-")))
        broker = stack.enter_context(Broker(directory / "kafka"))
        port = free_port() if is_listening(HttpConfig().port) else HttpConfig().port
        config, log = directory / "demo.toml", directory / "worker.log"
        config.write_bytes(_CONFIG.read_bytes())
        # The user's own settings could point the worker at a real cluster.
        environ = {k: v for k, v in os.environ.items() if not k.startswith(ENV_PREFIX)} | {
            f"{ENV_PREFIX}KAFKA__BOOTSTRAP_SERVERS": broker.bootstrap_servers,
            f"{ENV_PREFIX}HTTP__PORT": str(port),
        }
        output = stack.enter_context(log.open("wb"))
        command = [sys.executable, "-m", "stream_agent", "run", str(config)]
        worker = stack.enter_context(tethered(command, env=environ, stdout=output, stderr=output))
        yield Stage(broker.bootstrap_servers, f"http://{LOOPBACK}:{port}", worker, log)


async def perform(
    on: Stage, worlds: Worlds, seconds: float, show: Callable[[Summaries], None]
) -> None:
    """Play the worlds for `seconds`, and `show` what the worker makes of them."""
    specs = parse_config(_CONFIG.read_text("utf-8"), {}).experiments
    async with aiohttp.ClientSession(on.url) as http:
        await _wait_until_ready(on, http)

        async def refresh() -> None:
            on.check()
            async with http.get("/experiments") as response:
                show(await response.json())
            await asyncio.sleep(_REFRESH_SECONDS)

        async with _client(KafkaConfig(bootstrap_servers=on.bootstrap_servers)) as client:
            await client.next_decision("gateway", "adyen", timeout=_START_SECONDS)
            traffic = asyncio.gather(*worlds.players(client, specs, pause=0))
            deadline = asyncio.get_running_loop().call_later(seconds, traffic.cancel)
            try:
                while not traffic.done():
                    await refresh()
            finally:
                deadline.cancel()
                traffic.cancel()
                with contextlib.suppress(asyncio.CancelledError):
                    await traffic
        # The last rewards have reached Kafka, and are a commit or two from being learned.
        for _ in range(3):
            await refresh()


async def play_forever(config: Config) -> None:
    """The demo's traffic alone, at a gentle pace, for workers that run elsewhere."""
    client = _client(config.kafka)
    if not (players := Worlds(_ROUND_SECONDS).players(client, config.experiments, pause=0.5)):
        names = ", ".join(NAMES)
        raise ConfigError(f"the configuration has none of the demo's experiments: {names}")
    async with client:
        await asyncio.gather(*players)


def _client(kafka: KafkaConfig) -> AsyncClient:
    return AsyncClient(**msgspec.structs.asdict(kafka))


async def _wait_until_ready(on: Stage, http: aiohttp.ClientSession) -> None:
    for _ in range(round(_START_SECONDS / _REFRESH_SECONDS)):
        on.check()
        with contextlib.suppress(aiohttp.ClientError):
            async with http.get("/readyz") as response:
                if response.ok:
                    return
        await asyncio.sleep(_REFRESH_SECONDS)
    raise UserError(f"the demo's worker was not ready within {_START_SECONDS} s")
