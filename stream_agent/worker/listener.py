"""Listening ports whose callers cannot use up the process's file descriptors."""

import asyncio
import resource
from collections import OrderedDict
from collections.abc import Callable
from typing import cast

from stream_agent.errors import UserError

_MOST_CONNECTIONS = 50_000
_BACKLOG = 1024


class Listeners:
    """Keeps the connections to all its ports within a share of the file descriptors.

    A new one past that closes the one that has been silent for longest. A timeout would not do:
    connections can come faster than it ends them, and it could close one that a caller's pool is
    just reusing for a reward.
    """

    def __init__(self, table: str, share: float) -> None:
        allowed, _ = resource.getrlimit(resource.RLIMIT_NOFILE)
        is_unlimited = allowed == resource.RLIM_INFINITY
        self._most = _MOST_CONNECTIONS if is_unlimited else min(_MOST_CONNECTIONS, share * allowed)
        self._table = table
        self._open: OrderedDict[asyncio.Transport, None] = OrderedDict()

    async def listen(
        self, protocol: Callable[[], asyncio.Protocol], host: str, port: int
    ) -> asyncio.Server:
        """Raises UserError."""
        try:
            return await asyncio.get_running_loop().create_server(
                lambda: _Connection(protocol(), self), host, port, backlog=_BACKLOG
            )
        except OSError as error:
            cause = f"{error.strerror}; see [{self._table}]"
            raise UserError(f"cannot listen on {host}:{port}: {cause}") from None

    def note(self, transport: asyncio.Transport) -> None:
        """It has just been opened, or been heard from."""
        self._open[transport] = None
        self._open.move_to_end(transport)
        if len(self._open) > self._most:
            # To close it would wait for a caller that does not read.
            self._open.popitem(last=False)[0].abort()

    def forget(self, transport: asyncio.Transport) -> None:
        self._open.pop(transport, None)


class _Connection(asyncio.Protocol):
    def __init__(self, protocol: asyncio.Protocol, listener: Listeners) -> None:
        self._protocol, self._listener = protocol, listener

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)
        self._protocol.connection_made(transport)
        self._listener.note(self._transport)

    def data_received(self, data: bytes) -> None:
        self._listener.note(self._transport)
        self._protocol.data_received(data)

    def connection_lost(self, error: Exception | None) -> None:
        self._listener.forget(self._transport)
        self._protocol.connection_lost(error)

    def eof_received(self) -> bool | None:
        return self._protocol.eof_received()

    def pause_writing(self) -> None:
        self._protocol.pause_writing()

    def resume_writing(self) -> None:
        self._protocol.resume_writing()
