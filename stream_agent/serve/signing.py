"""Decision tokens that can pass through hands that are not trusted."""

import hashlib
import hmac
import secrets
from base64 import urlsafe_b64decode, urlsafe_b64encode

from stream_agent.config.serve import ServeConfig


class Signer:
    """Signs for one app, so that another app's token is refused though they share a key."""

    def __init__(self, config: ServeConfig, app_id: str) -> None:
        keys = config.signing_key or secrets.token_hex(), config.former_signing_key
        self._keys = [hmac.digest(key.encode(), app_id.encode(), "sha256") for key in keys if key]

    def sign(self, token: str) -> str:
        """Text that is safe in a URL, a header or a cookie."""
        payload = urlsafe_b64encode(token.encode()).rstrip(b"=")
        return (payload + b"." + _signature(self._keys[0], payload)).decode()

    def verify(self, signed: str) -> str | None:
        """The token within, or None if no key of ours has signed it."""
        payload, _, signature = signed.encode().partition(b".")
        if any(hmac.compare_digest(signature, _signature(key, payload)) for key in self._keys):
            return urlsafe_b64decode(payload + b"==").decode()
        return None


def _signature(key: bytes, payload: bytes) -> bytes:
    return urlsafe_b64encode(hashlib.blake2b(payload, key=key, digest_size=18).digest())
