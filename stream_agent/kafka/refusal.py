"""Why a broker will not let a client in. aiokafka says "Unable to bootstrap" whatever the cause.

A broker that is down behind a proxy hangs up just as one does that expects another protocol. So a
hang-up alone is never a refusal: each verdict rests on something that the broker has answered.
"""

import asyncio
import ssl
from collections.abc import Mapping
from typing import Any

from aiokafka import errors
from aiokafka.conn import collect_hosts
from aiokafka.protocol.admin import SaslHandShakeRequest

from stream_agent.config.tls import trusting
from stream_agent.errors import UserError
from stream_agent.kafka.channel import connect
from stream_agent.kafka.connection import CONNECTION_FAULTS, causes, login_of
from stream_agent.kafka.tokens import TokenError

_PATIENCE_MILLIS = 5000
# A broker's reset can overtake the TLS alert that explains it.
_ATTEMPTS = 3


async def raise_if_refused(options: Mapping[str, Any]) -> None:
    """Raise UserError if a bootstrap server refuses these connection options for good.

    Raise a KafkaError that says why, if no token can be had for now.
    """
    servers = collect_hosts(options["bootstrap_servers"], randomize=False)
    verdicts = await asyncio.gather(
        *(why_refused(host, port, options) for host, port, _ in servers)
    )
    for (host, port, _), verdict in zip(servers, verdicts, strict=True):
        if verdict:
            raise UserError(f"Kafka at {host}:{port} {verdict}")
    if provider := options["sasl_oauth_token_provider"]:
        await provider.token()


async def why_refused(host: str, port: int, options: Mapping[str, Any]) -> str | None:
    """The rest of a sentence about the broker, or None if it is down or lets the client in."""
    for _ in range(_ATTEMPTS):
        try:
            mechanisms = await _sasl_mechanisms(host, port, options["ssl_context"])
            return await _login_refusal(host, port, options, mechanisms)
        except (ConnectionRefusedError, TimeoutError):
            return None
        except CONNECTION_FAULTS as error:
            if verdict := _tls_refusal(error) or await _other_transport(host, port, options):
                return verdict
    return None


async def _sasl_mechanisms(host: str, port: int, tls: ssl.SSLContext | None) -> list[str]:
    """Those that the listener takes, if it demands SASL. No credentials are sent."""
    connection = await connect(
        host,
        port,
        request_timeout_ms=_PATIENCE_MILLIS,
        security_protocol="SSL" if tls else "PLAINTEXT",
        ssl_context=tls,
    )
    try:
        answer = await connection.send(SaslHandShakeRequest("PLAIN"))
    finally:
        connection.close()
    return sorted(answer.enabled_mechanisms)


async def _login_refusal(
    host: str, port: int, options: Mapping[str, Any], mechanisms: list[str]
) -> str | None:
    tls = options["ssl_context"] is not None
    if options["security_protocol"].startswith("SASL") != bool(mechanisms):
        return _mismatch(options, _protocol(tls=tls, sasl=bool(mechanisms)))
    if not mechanisms:
        return None
    if (mechanism := options["sasl_mechanism"]) not in mechanisms:
        return f"takes {' or '.join(mechanisms)}, but kafka.sasl_mechanism is {mechanism}"
    login = login_of(options)
    try:
        (await connect(host, port, **login | {"request_timeout_ms": _PATIENCE_MILLIS})).close()
    except errors.SaslAuthenticationFailed:
        # The broker's own words could quote what it was sent.
        if mechanism == "OAUTHBEARER":
            return "refuses the OAUTHBEARER token; check its issuer, audience, scope and rights"
        return (
            f"refuses the {mechanism} login of {options['sasl_plain_username']!r}; "
            "check kafka.sasl_username and kafka.sasl_password"
        )
    except errors.KafkaError as error:
        if not isinstance(fault := error.__cause__, TokenError):
            raise
        return f"demands a token, but {fault}" if fault.lasting else None
    return None


def _tls_refusal(error: BaseException) -> str | None:
    fault = next((cause for cause in causes(error) if isinstance(cause, ssl.SSLError)), None)
    if isinstance(fault, ssl.SSLCertVerificationError):
        return (
            f"shows a certificate that is not trusted ({fault.verify_message.rstrip('.')}); "
            "check kafka.ssl_ca_file and the host's name"
        )
    alert = (getattr(fault, "reason", None) or "").partition("_ALERT_")[2]
    if "CERTIFICATE" in alert or alert == "UNKNOWN_CA":
        return (
            f"demands a client certificate that it trusts ({alert.lower().replace('_', ' ')}); "
            "check kafka.ssl_cert_file and kafka.ssl_key_file"
        )
    return None


async def _other_transport(host: str, port: int, options: Mapping[str, Any]) -> str | None:
    """Try without TLS a listener that hung up on TLS, and the other way round."""
    tls = None if options["ssl_context"] else trusting(None)
    try:
        sasl = bool(await _sasl_mechanisms(host, port, tls))
    except CONNECTION_FAULTS as error:
        if not _tls_refusal(error):
            return None
        sasl = False
    return _mismatch(options, "SSL or SASL_SSL" if tls else _protocol(tls=False, sasl=sasl))


def _protocol(*, tls: bool, sasl: bool) -> str:
    return f"{'SASL_' if sasl else ''}{'SSL' if tls else 'PLAINTEXT'}"


def _mismatch(options: Mapping[str, Any], expected: str) -> str:
    return f"expects {expected}, but kafka.security_protocol is {options['security_protocol']}"
