"""The sidecar's life: it connects, listens, and on a signal sends the last rewards."""

import asyncio
import ipaddress
import logging
import signal
from collections.abc import Iterator
from contextlib import AsyncExitStack, contextmanager

import msgspec
import uvloop
from aiohttp import web

from stream_agent.client import AsyncClient
from stream_agent.config.file import Config
from stream_agent.engine.catalog import Catalog
from stream_agent.errors import ConfigError, UserError
from stream_agent.serve.haproxy import LINE_BYTES, AgentCheck
from stream_agent.serve.sidecar import Sidecar
from stream_agent.serve.web import Server

log = logging.getLogger(__name__)

_FLUSH_SECONDS = 10


def run_sidecar(config: Config) -> None:
    """Until SIGTERM or SIGINT. Raises UserError."""
    settings = config.serve
    if settings.bearer_token is None and not _is_loopback(settings.bind):
        raise ConfigError(
            f"other machines can reach {settings.bind!r}, so serve.bearer_token must be set; "
            "give it in STREAM_AGENT_SERVE__BEARER_TOKEN"
        )
    if settings.signing_key is None:
        log.warning("serve.signing_key is not set, so tokens are good in this process only")
    uvloop.run(_serve(config))


async def _serve(config: Config) -> None:
    settings, stopped = config.serve, asyncio.Event()
    for number in signal.SIGTERM, signal.SIGINT:
        asyncio.get_running_loop().add_signal_handler(number, stopped.set)
    fixed = Catalog(config.experiments).fixed
    client = AsyncClient(
        experiments=[name for name, spec in fixed.items() if not spec.step.on_request],
        max_buffered=settings.max_buffered,
        **msgspec.structs.asdict(config.kafka),
    )
    sidecar = Sidecar(config, client)
    async with AsyncExitStack() as stack:
        stack.push_async_callback(client.close, _FLUSH_SECONDS)
        # Before it listens, so that the first callers do not get defaults.
        await client.start()
        runner = web.AppRunner(
            Server(sidecar, settings.bearer_token).application(),
            access_log=None,
            auto_decompress=False,
            shutdown_timeout=settings.request_timeout_seconds + 1,
        )
        await runner.setup()
        stack.push_async_callback(runner.cleanup)
        if (port := settings.agent_check_port) is not None:
            check = AgentCheck(sidecar, settings.bearer_token).answer
            with _listening(settings.bind, port):
                checks = await asyncio.start_server(check, settings.bind, port, limit=LINE_BYTES)
            stack.callback(checks.close)
        with _listening(settings.bind, settings.port):
            await web.TCPSite(runner, settings.bind, settings.port, backlog=1024).start()
        log.info("Serving %s on %s:%d", config.kafka.app_id, *runner.addresses[0][:2])
        await stopped.wait()


@contextmanager
def _listening(host: str, port: int) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise UserError(f"cannot listen on {host}:{port}: {error.strerror}; see [serve]") from None


def _is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"
