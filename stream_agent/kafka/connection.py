"""The options of every Kafka connection, and plain words for the faults that no retry mends."""

import asyncio
import ssl
from collections.abc import Iterator, Mapping
from typing import Any

from aiokafka import errors
from aiokafka.abc import AbstractTokenProvider

from stream_agent.config.kafka import KafkaConfig
from stream_agent.config.tls import trusting
from stream_agent.errors import ConfigError, UserError
from stream_agent.kafka.tokens import TokenError, token_source

KAFKA_FAULTS = (errors.KafkaError, TimeoutError, ConnectionError)
"""What a call to Kafka raises when it fails."""

CONNECTION_FAULTS = (OSError, *KAFKA_FAULTS)
"""A bare connection also lets out the faults of look-ups and of TLS."""

_DENIED = {
    errors.TopicAuthorizationFailedError: "topic",
    errors.GroupAuthorizationFailedError: "consumer group",
    errors.TransactionalIdAuthorizationFailed: "transactional id",
    errors.ClusterAuthorizationFailedError: "cluster",
}


class TokenProvider(AbstractTokenProvider):  # type: ignore[misc]
    def __init__(self, config: KafkaConfig) -> None:
        self._source = token_source(config)
        self._extensions = config.oauth_extensions

    async def token(self) -> str:
        try:
            return (await asyncio.to_thread(self._source)).value
        except TokenError as error:
            # Any other kind of error would end the task of aiokafka's that is connecting.
            raise errors.KafkaError(str(error)) from error

    def extensions(self) -> dict[str, str]:
        return self._extensions


def connection_options(config: KafkaConfig) -> dict[str, Any]:
    """Keyword arguments for any aiokafka client."""
    return {
        "bootstrap_servers": config.servers,
        "client_id": config.app_id,
        "request_timeout_ms": 30_000,
        "security_protocol": config.security_protocol,
        "ssl_context": _ssl_context(config) if config.security_protocol.endswith("SSL") else None,
        "sasl_mechanism": config.sasl_mechanism,
        "sasl_plain_username": config.sasl_username,
        "sasl_plain_password": config.sasl_password,
        "sasl_oauth_token_provider": TokenProvider(config) if config.uses_oauth else None,
    }


def login_of(options: Mapping[str, Any]) -> dict[str, Any]:
    """Those of the options that a connection to one broker takes."""
    return {key: value for key, value in options.items() if key != "bootstrap_servers"}


def raise_if_denied(error: BaseException) -> None:
    """Raise UserError if Kafka refused for want of a right, or lacks a request that is needed."""
    for cause in causes(error):
        if isinstance(cause, errors.IncompatibleBrokerVersion):
            raise UserError(
                f"this Kafka is too old, or lacks transactions ({cause.args[0]}); "
                "stream-agent needs Kafka 2.8 or later"
            ) from None
        if kind := _DENIED.get(type(cause)):
            # aiokafka names one resource, a set of them, or none, alone or at a sentence's end.
            named = cause.args[0] if cause.args else ""
            names = (
                ", ".join(sorted(named)) if isinstance(named, set) else str(named).split(" ")[-1]
            )
            raise denial(
                f"access to the {kind} {names}" if names else f"access to a {kind}"
            ) from None


def drop_echoes(loop: asyncio.AbstractEventLoop, context: dict[str, Any]) -> None:
    """A loop's exception handler, which leaves out two reports that call for nothing.

    aiokafka puts one fault into many futures, and one is awaited. And a client that is cancelled
    while it starts lets go of a connection, which then closes itself and says that it had to.
    """
    is_echo = "future" in context and isinstance(context.get("exception"), errors.KafkaError)
    if not is_echo and context.get("message") != "Unclosed AIOKafkaConnection":
        loop.default_exception_handler(context)


def denial(what: str) -> UserError:
    return UserError(f"Kafka denies {what}; docs/security.md lists the ACLs that each role needs")


def causes(error: BaseException | None) -> Iterator[BaseException]:
    """The error, what caused it, and so on."""
    while error is not None:
        yield error
        error = error.__cause__


def _ssl_context(config: KafkaConfig) -> ssl.SSLContext:
    try:
        context = trusting(config.ssl_ca_file)
    except OSError as error:
        raise _unreadable(f"ssl_ca_file ({config.ssl_ca_file})", error, "is not PEM") from None
    if config.ssl_cert_file:
        try:
            # An empty password keeps OpenSSL from asking for one on the terminal.
            password = config.ssl_key_password or ""
            context.load_cert_chain(config.ssl_cert_file, config.ssl_key_file, password)
        except OSError as error:
            files = " and ".join(filter(None, (config.ssl_cert_file, config.ssl_key_file)))
            guess = "is not PEM, the key is another's, or kafka.ssl_key_password is wrong"
            raise _unreadable(f"ssl_cert_file and its key ({files})", error, guess) from None
    return context


def _unreadable(what: str, error: OSError, guess: str) -> ConfigError:
    # OpenSSL's own words, such as "PEM lib", name no cause.
    cause = f"it {guess}" if isinstance(error, ssl.SSLError) else error.strerror
    return ConfigError(f"cannot load kafka.{what}: {cause}")
