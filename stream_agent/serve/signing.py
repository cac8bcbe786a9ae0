"""Decision tokens that can pass through hands that are not trusted."""

import hashlib
import hmac
import re
import secrets
from base64 import urlsafe_b64decode, urlsafe_b64encode

from stream_agent.config.serve import ServeConfig

_SHARED = b"k"
"""Begins a signature by the shared key, so that a sidecar can tell one before it has that key."""
_SHARED_TOKEN = re.compile(rb"([\w-]+)\.%b[\w-]{24}" % _SHARED)


class Signer:
    """Signs for one app, so that another app's token is refused though they share a key.

    Without `signing_key` it signs with a random key, until it is given the one that the app's
    sidecars share.
    """

    def __init__(self, config: ServeConfig, app_id: str) -> None:
        self._app_id = app_id.encode()
        keys = config.signing_key or secrets.token_hex(), config.former_signing_key
        self._keys = [(b"", self._derived(key.encode())) for key in keys if key]
        self.awaits_shared_key = config.signing_key is None

    def share(self, secret: bytes) -> None:
        """Sign with this from now on. What was signed before stays good."""
        key = _SHARED, self._derived(secret)
        self._keys = [key, *(other for other in self._keys if other != key)]
        self.awaits_shared_key = False

    def sign(self, token: str) -> str:
        """Text that is safe in a URL, a header or a cookie."""
        payload = urlsafe_b64encode(token.encode()).rstrip(b"=")
        return (payload + b"." + _signature(*self._keys[0], payload)).decode()

    def verify(self, signed: str) -> str | None:
        """The token within, or None if no key of ours has signed it."""
        payload, _, signature = signed.encode().partition(b".")
        if any(hmac.compare_digest(signature, _signature(*key, payload)) for key in self._keys):
            return _opened(payload)
        return None

    def unverified(self, signed: str) -> str | None:
        """The token within, if only the key that is still awaited can tell whether it is ours."""
        found = _SHARED_TOKEN.fullmatch(signed.encode()) if self.awaits_shared_key else None
        return _opened(found[1]) if found else None

    def _derived(self, secret: bytes) -> bytes:
        return hmac.digest(secret, self._app_id, "sha256")


def _signature(mark: bytes, key: bytes, payload: bytes) -> bytes:
    return mark + urlsafe_b64encode(hashlib.blake2b(payload, key=key, digest_size=18).digest())


def _opened(payload: bytes) -> str | None:
    try:
        return urlsafe_b64decode(payload + b"==").decode()
    except ValueError:
        return None
