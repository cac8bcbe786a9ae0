"""One connection to one broker, which needs no change to aiokafka or to its loggers."""

import math
import time
from functools import cache
from typing import Any

from aiokafka.conn import AIOKafkaConnection, OAuthAuthenticator
from aiokafka.protocol.admin import SaslAuthenticateRequest

_USED_OF_A_SESSION = 0.7


class _BearerLogin(OAuthAuthenticator):  # type: ignore[misc]
    async def step(self, answer: bytes | None) -> Any:
        """A broker explains a bad token, and refuses it only once that is acknowledged."""
        return (b"\x01", True) if answer else await super().step(answer)


class Channel(AIOKafkaConnection):  # type: ignore[misc]
    """It logs no login, and closing it waits for nothing."""

    renew_at = math.inf
    """When to replace it, by the monotonic clock, as the broker will end its SASL session."""

    def authenticator_oauth(self) -> _BearerLogin:
        return _BearerLogin(sasl_oauth_token_provider=self._sasl_oauth_token_provider)

    def send(self, request: Any, expect_response: bool = True) -> Any:
        if isinstance(request, SaslAuthenticateRequest):
            build = request.build
            request.build = lambda version: build(_unlogged(version))
        # Just after a reset, uvloop would fail the write with a RuntimeError.
        if self._writer is not None and self._writer.is_closing():
            self.close()
        answer = super().send(request, expect_response)
        return self._timing(answer) if isinstance(request, SaslAuthenticateRequest) else answer

    async def _timing(self, login: Any) -> Any:
        asked_at, answer = time.monotonic(), await login
        if millis := getattr(answer, "session_lifetime_ms", 0):
            self.renew_at = asked_at + _USED_OF_A_SESSION * millis / 1000
        return answer

    def close(self, *args: Any, **options: Any) -> Any:
        """With a fetch in flight, a polite close would wait for the broker's TLS goodbye."""
        writer = self._writer
        closed = super().close(*args, **options)
        if writer is not None:
            writer.transport.abort()
        return closed


async def connect(host: str, port: int, **options: Any) -> Channel:
    """Connect and log in. The options are those that `login_of` gives."""
    channel = Channel(host, port, **options)
    await channel.connect()
    return channel


@cache
def _unlogged(message: type) -> type:
    """At the debug level aiokafka logs each request and its answer whole, a password included."""
    members: dict[str, Any] = {"__repr__": lambda _: f"{message.__name__}(...)"}
    if answer := getattr(message, "RESPONSE_TYPE", None):
        members["RESPONSE_TYPE"] = _unlogged(answer)
    return type(message.__name__, (message,), members)
