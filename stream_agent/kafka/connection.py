"""The options of every Kafka connection, and plain words for the faults that no retry mends."""

import ssl
from typing import Any

from aiokafka import errors

from stream_agent.config import KafkaConfig
from stream_agent.errors import ConfigError, UserError

KAFKA_FAULTS = (errors.KafkaError, TimeoutError, ConnectionError)
"""What a call to Kafka raises when it fails."""

_DENIED = {
    errors.TopicAuthorizationFailedError: "a topic",
    errors.GroupAuthorizationFailedError: "the consumer group",
    errors.TransactionalIdAuthorizationFailed: "a transactional id",
    errors.ClusterAuthorizationFailedError: "the cluster",
}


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
    }


def raise_if_denied(error: BaseException) -> None:
    """Raise UserError if Kafka refused for want of a right."""
    cause: BaseException | None = error
    while cause is not None:
        if resource := _DENIED.get(type(cause)):
            named = f" ({cause.args[0]})" if cause.args else ""
            raise UserError(f"Kafka denies access to {resource}{named}; check the ACLs") from None
        cause = cause.__cause__


def _ssl_context(config: KafkaConfig) -> ssl.SSLContext:
    try:
        context = ssl.create_default_context(cafile=config.ssl_ca_file)
        if config.ssl_cert_file:
            # An empty password keeps OpenSSL from asking for one on the terminal.
            password = config.ssl_key_password or ""
            context.load_cert_chain(config.ssl_cert_file, config.ssl_key_file, password)
    except OSError as error:
        raise ConfigError(f"kafka: cannot load the `ssl_` files: {error}") from None
    return context
