"""A real broker that demands what managed ones do, and an OIDC server whose tokens it trusts."""

import base64
import json
import subprocess
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import parse_qs, unquote_plus

from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import padding, rsa

from stream_agent.local import artifacts
from stream_agent.local.broker import Broker, Listener
from stream_agent.local.processes import LOOPBACK
from tests.support.programs import program

CLIENT_ID, CLIENT_SECRET = "the-agent", "s3cret: with+signs"
SESSION_SECONDS = 5
"""How long a SASL session lasts, and an idle transactional id."""
TOKEN_SECONDS = 8

_KEY = rsa.generate_private_key(65537, 2048)
_LOGIN = (
    "org.apache.kafka.common.security.oauthbearer.OAuthBearerLoginModule required "
    'unsecuredLoginStringClaim_sub="broker";'
)
_VALIDATORS = {
    "oidc": "org.apache.kafka.common.security.oauthbearer.OAuthBearerValidatorCallbackHandler",
    "iam": "Managed$Iam",
}


def _encoded(part):
    raw = part if isinstance(part, bytes) else json.dumps(part).encode()
    return base64.urlsafe_b64encode(raw).rstrip(b"=").decode()


def signed_token(audience="kafka"):
    """A JWT, and when it expires."""
    now = int(time.time())
    claims = {"sub": CLIENT_ID, "aud": audience, "iat": now, "exp": now + TOKEN_SECONDS}
    body = f"{_encoded({'alg': 'RS256', 'kid': 'one'})}.{_encoded(claims | {'iss': 'tests'})}"
    signature = _KEY.sign(body.encode(), padding.PKCS1v15(), hashes.SHA256())
    return f"{body}.{_encoded(signature)}", claims["exp"]


class _Grants(BaseHTTPRequestHandler):
    def do_POST(self):
        form = parse_qs(self.rfile.read(int(self.headers["Content-Length"])).decode())
        login = base64.b64decode(self.headers["Authorization"].removeprefix("Basic ")).decode()
        if self.server.is_down:
            return self.send_error(503)
        if list(map(unquote_plus, login.split(":"))) != [CLIENT_ID, CLIENT_SECRET]:
            return self.send_error(401)
        if form["grant_type"] != ["client_credentials"]:
            return self.send_error(400)
        token, expires_at = signed_token(audience=form["scope"][0])
        self.server.issued.append(token)
        self.send_response(200)
        self.end_headers()
        grant = {"access_token": token, "expires_in": int(expires_at - time.time())}
        return self.wfile.write(json.dumps(grant).encode())

    def log_message(self, *_):
        pass


class TokenServer(ThreadingHTTPServer):
    """Grants a token for the audience that the scope names."""

    def __init__(self, tls=None):
        super().__init__((LOOPBACK, 0), _Grants)
        if tls:
            self.socket = tls.wrap_socket(self.socket, server_side=True)
        self.issued, self.is_down = [], False
        self.keys = {
            "oauth_token_url": f"http{'s' if tls else ''}://{LOOPBACK}:{self.server_port}/token",
            "oauth_client_id": CLIENT_ID,
            "oauth_client_secret": CLIENT_SECRET,
            "oauth_scope": "kafka",
        }
        threading.Thread(target=self.serve_forever, args=[0.05], daemon=True).start()

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()


class ManagedBroker(Broker):
    """Its plaintext listener is for the tests' own clients."""

    def __init__(self, directory):
        source = Path(__file__).with_name("Managed.java")
        compile_it = [program("javac"), "-proc:none", "-cp", artifacts.classpath(), "-d", directory]
        subprocess.run([*compile_it, source], check=True)
        modulus = _encoded(_KEY.public_key().public_numbers().n.to_bytes(256))
        key = {"kty": "RSA", "kid": "one", "alg": "RS256", "n": modulus, "e": "AQAB"}
        self._keys = directory / "jwks.json"
        self._keys.write_text(json.dumps({"keys": [key]}))
        self.listeners = {name: Listener(name.upper(), "SASL_PLAINTEXT") for name in _VALIDATORS}
        properties = {
            "create.topic.policy.class.name": "Managed$TopicRules",
            "unclean.leader.election.enable": "true",
            "connections.max.reauth.ms": SESSION_SECONDS * 1000,
            "transactional.id.expiration.ms": SESSION_SECONDS * 1000,
            "transaction.remove.expired.transaction.cleanup.interval.ms": 200,
            "group.min.session.timeout.ms": 1000,
            "sasl.enabled.mechanisms": "OAUTHBEARER",
            "sasl.oauthbearer.jwks.endpoint.url": self._keys.as_uri(),
            "sasl.oauthbearer.expected.audience": "kafka",
            "sasl.oauthbearer.expected.issuer": "tests",
        }
        for name, validator in _VALIDATORS.items():
            prefix = f"listener.name.{name}.oauthbearer.sasl"
            properties[f"{prefix}.jaas.config"] = _LOGIN
            properties[f"{prefix}.server.callback.handler.class"] = validator
        super().__init__(directory, properties=properties, listeners=list(self.listeners.values()))

    def _run_java(self, resources, *arguments):
        allowed = f"-Dorg.apache.kafka.sasl.oauthbearer.allowed.urls={self._keys.as_uri()}"
        classes = f"{self.directory}:{artifacts.classpath()}"
        return super()._run_java(resources, allowed, "-cp", classes, *arguments)

    def oauth(self, listener):
        """Keys of the [kafka] table, less those that say where tokens come from."""
        return {
            "bootstrap_servers": self.listeners[listener].bootstrap_servers,
            "security_protocol": "SASL_PLAINTEXT",
            "sasl_mechanism": "OAUTHBEARER",
        }
