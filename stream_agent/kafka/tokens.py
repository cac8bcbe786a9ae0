"""Bearer tokens for SASL/OAUTHBEARER: from an OIDC server, for Amazon MSK, or from the user."""

import base64
import pkgutil
import ssl
import threading
import time
import traceback
import urllib.error
import urllib.parse
import urllib.request
from collections.abc import Callable
from functools import partial
from http import HTTPStatus
from http.client import HTTPException
from typing import NamedTuple

import msgspec

from stream_agent.config.kafka import KafkaConfig
from stream_agent.config.tls import trusting
from stream_agent.errors import ConfigError

_PATIENCE_SECONDS = 10
_PAUSE_SECONDS = 1.0
_ANSWER_BYTES = 2**20
_UNSTATED_LIFE_SECONDS = 60
_TRANSIENT = (HTTPStatus.REQUEST_TIMEOUT, HTTPStatus.TOO_MANY_REQUESTS)


class Token(NamedTuple):
    value: str
    expires_at: float
    """Seconds since 1970."""


class TokenError(Exception):
    """No token could be had. It is `lasting` if asking again will not help."""

    def __init__(self, message: str, *, lasting: bool = False) -> None:
        super().__init__(message)
        self.lasting = lasting


def token_source(config: KafkaConfig) -> Callable[[], Token]:
    """A blocking, thread-safe function that raises TokenError. Raises ConfigError."""
    if config.oauth_aws_region:
        return _Cache(_msk_signer(config.oauth_aws_region))
    if config.oauth_provider:
        return _Cache(_users_provider(config.oauth_provider))
    try:
        tls = trusting(config.oauth_ca_file)
    except OSError as error:
        cause = "it is not PEM" if isinstance(error, ssl.SSLError) else error.strerror
        raise ConfigError(f"cannot load kafka.oauth_ca_file: {cause}") from None
    return _Cache(partial(_ask_oidc_server, config, tls))


class _Cache:
    """Renews a token halfway through its life, as a broker ends the session when it expires."""

    def __init__(self, fetch: Callable[[], Token]) -> None:
        self._fetch = fetch
        self._lock = threading.Lock()
        self._token = Token("", 0)
        self._fault = TokenError("the token had expired when it was issued; check the clock")
        self._renew_at = 0.0

    def __call__(self) -> Token:
        with self._lock:
            if time.monotonic() >= self._renew_at:
                self._renew()
            if self._token.expires_at <= time.time():
                raise self._fault.with_traceback(None)
            return self._token

    def _renew(self) -> None:
        """After a failure the old token serves while it lasts, and the server gets a rest."""
        try:
            self._token = self._fetch()
            pause = (self._token.expires_at - time.time()) / 2
        except TokenError as error:
            self._fault, pause = error, 0
        self._renew_at = time.monotonic() + max(_PAUSE_SECONDS, pause)


class _Grant(msgspec.Struct):
    access_token: str
    expires_in: float = _UNSTATED_LIFE_SECONDS


def _ask_oidc_server(config: KafkaConfig, tls: ssl.SSLContext) -> Token:
    """The client credentials grant of RFC 6749, section 4.4."""
    form = {"grant_type": "client_credentials"}
    if config.oauth_scope:
        form["scope"] = config.oauth_scope
    login = ":".join(
        urllib.parse.quote_plus(part or "")
        for part in (config.oauth_client_id, config.oauth_client_secret)
    )
    request = urllib.request.Request(
        config.oauth_token_url or "", urllib.parse.urlencode(form).encode()
    )
    # So that a redirect cannot take the secret to another host.
    request.add_unredirected_header(
        "Authorization", f"Basic {base64.b64encode(login.encode()).decode()}"
    )
    # Some servers take a key in the query.
    asked_at, server = time.time(), f"the token server {request.full_url.partition('?')[0]}"
    try:
        with urllib.request.urlopen(request, timeout=_PATIENCE_SECONDS, context=tls) as answer:
            grant = msgspec.json.decode(answer.read(_ANSWER_BYTES), type=_Grant, strict=False)
    except urllib.error.HTTPError as error:
        # Its own words could quote what it was sent.
        if error.code >= HTTPStatus.INTERNAL_SERVER_ERROR or error.code in _TRANSIENT:
            raise TokenError(f"{server} answers {error.code}") from None
        raise TokenError(
            f"{server} refuses the client {config.oauth_client_id!r} with {error.code}; check "
            "kafka.oauth_client_id, kafka.oauth_client_secret and kafka.oauth_scope",
            lasting=True,
        ) from None
    except (OSError, HTTPException) as error:
        cause = getattr(error, "reason", error)
        if isinstance(cause, ssl.SSLCertVerificationError):
            distrust = (
                f"{server} shows a certificate that is not trusted; check kafka.oauth_ca_file"
            )
            raise TokenError(distrust, lasting=True) from None
        # An HTTPException quotes the URL or the answer, which may be a token.
        cause = cause if isinstance(cause, OSError) else type(error).__name__
        raise TokenError(f"{server} cannot be reached: {cause}") from None
    except msgspec.DecodeError:
        mistake = f"{server} answers with no access_token; check kafka.oauth_token_url"
        raise TokenError(mistake, lasting=True) from None
    return Token(grant.access_token, asked_at + grant.expires_in)


def _msk_signer(region: str) -> Callable[[], Token]:
    try:
        from aws_msk_iam_sasl_signer.MSKAuthTokenProvider import generate_auth_token
    except ImportError:
        raise ConfigError('kafka.oauth_aws_region needs an extra: pip install ".[msk]"') from None

    def sign() -> Token:
        try:
            value, expiry_millis = generate_auth_token(region)
        except Exception as error:
            # With no credentials the signer fails on None, in words that would only mislead.
            raise TokenError(
                f"no AWS credentials could be had for MSK ({type(error).__name__})"
            ) from None
        return Token(value, expiry_millis / 1000)

    return sign


def _users_provider(path: str) -> Callable[[], Token]:
    try:
        provide = pkgutil.resolve_name(path)
    except (ImportError, AttributeError) as error:
        raise ConfigError(f"kafka.oauth_provider: cannot load {path}: {error}") from None

    def call() -> Token:
        try:
            given = provide()
        except Exception as error:
            # Its text could quote a token or a login.
            place = traceback.extract_tb(error.__traceback__)[-1]
            fault = f"{type(error).__name__} at {place.filename}:{place.lineno}"
            raise TokenError(f"the token provider {path} raised {fault}") from None
        try:
            return Token(*msgspec.convert(given, tuple[str, float]))
        except msgspec.ValidationError:
            mistake = f"the token provider {path} must return a token and when it expires"
            raise TokenError(mistake, lasting=True) from None

    return call
