"""The sidecar's life: it connects, listens, and on a signal sends the last rewards."""

import asyncio
import ipaddress
import logging
import signal
from contextlib import AsyncExitStack
from pathlib import Path

import msgspec
import uvloop
from aiohttp import web

from stream_agent.client import AsyncClient
from stream_agent.config.file import Config
from stream_agent.embedded import AsyncAgent
from stream_agent.engine.catalog import Catalog
from stream_agent.errors import ConfigError
from stream_agent.kafka.connection import drop_echoes
from stream_agent.serve.haproxy import AgentCheck
from stream_agent.serve.shared_key import SharedKey
from stream_agent.serve.sidecar import Sidecar
from stream_agent.serve.web import Server
from stream_agent.worker.listener import Listeners

log = logging.getLogger(__name__)

_START_SECONDS = 5
_FLUSH_SECONDS = 10
_SHARE_OF_DESCRIPTORS = 0.75


def run_sidecar(config: Config, state: Path | None = None) -> None:
    """Until SIGTERM or SIGINT. With `state`, it is the agent itself. Raises UserError."""
    settings = config.serve
    if settings.bearer_token is None and not _is_loopback(settings.bind):
        raise ConfigError(
            f"other machines can reach {settings.bind!r}, so serve.bearer_token must be set; "
            "give it in STREAM_AGENT_SERVE__BEARER_TOKEN"
        )
    if state and config.kafka.reward_topics:
        raise ConfigError("--embedded reads no topics; remove [sources] and kafka.reward_topics")
    uvloop.run(_serve(config, state))


async def _serve(config: Config, state: Path | None) -> None:
    settings, stopped = config.serve, asyncio.Event()
    asyncio.get_running_loop().set_exception_handler(drop_echoes)
    for number in signal.SIGTERM, signal.SIGINT:
        asyncio.get_running_loop().add_signal_handler(number, stopped.set)
    client = _kafka_client(config) if state is None else AsyncAgent(config, state=state)
    sidecar = Sidecar(config, client)
    async with AsyncExitStack() as stack:
        # Before it listens, so that the first callers get no defaults, and tokens that last.
        starting = [client.start(_START_SECONDS)]
        if settings.signing_key is None and isinstance(client, AsyncAgent):
            sidecar.rewards.use_shared_key(client.secret)
        elif settings.signing_key is None:
            key = SharedKey(config.kafka, sidecar.rewards.use_shared_key)
            stack.callback(asyncio.create_task(key.follow()).cancel)
            starting.append(key.first_try(_START_SECONDS))
        stack.push_async_callback(sidecar.rewards.close, _FLUSH_SECONDS)
        await asyncio.gather(*starting)
        runner = web.AppRunner(
            Server(sidecar, settings.bearer_token).application(),
            access_log=None,
            auto_decompress=False,
            shutdown_timeout=settings.request_timeout_seconds + 1,
        )
        await runner.setup()
        stack.push_async_callback(runner.cleanup)
        listener = Listeners("serve", _SHARE_OF_DESCRIPTORS)
        if (port := settings.agent_check_port) is not None:
            check = AgentCheck(sidecar, settings.bearer_token)
            stack.callback((await listener.listen(check.protocol, settings.bind, port)).close)
        assert runner.server is not None
        server = await listener.listen(runner.server, settings.bind, settings.port)
        stack.callback(server.close)
        address = server.sockets[0].getsockname()[:2]
        log.info("Serving %s on %s:%d", state or config.kafka.app_id, *address)
        await stopped.wait()


def _kafka_client(config: Config) -> AsyncClient:
    fixed = Catalog(config.experiments).fixed
    return AsyncClient(
        experiments=[name for name, spec in fixed.items() if not spec.step.on_request],
        max_buffered=config.serve.max_buffered,
        **msgspec.structs.asdict(config.kafka),
    )


def _is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"
