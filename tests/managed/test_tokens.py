"""Where bearer tokens come from, and which certificates are trusted. No broker takes part."""

import datetime
import ssl
import threading
import time
from http.server import BaseHTTPRequestHandler, HTTPServer
from ipaddress import ip_address

import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from stream_agent.config.kafka import kafka_config
from stream_agent.errors import ConfigError
from stream_agent.kafka import tokens
from stream_agent.kafka.connection import connection_options
from stream_agent.local.processes import LOOPBACK
from tests.managed.services import CLIENT_SECRET, TOKEN_SECONDS, TokenServer

OAUTH = {"security_protocol": "SASL_SSL", "sasl_mechanism": "OAUTHBEARER"}


def source(**keys):
    return tokens.token_source(kafka_config(OAUTH | keys, {}))


def test_a_token_is_renewed_halfway_and_outlasts_a_short_outage_of_its_server(monkeypatch):
    class Clock:
        ahead = 0
        time = staticmethod(lambda start=time.time(): start + Clock.ahead)  # noqa: B008
        monotonic = staticmethod(lambda: Clock.ahead)

    monkeypatch.setattr(tokens, "time", Clock)
    with TokenServer() as server:
        token = source(**server.keys)
        first = token()
        life = first.expires_at - Clock.time()
        Clock.ahead = 0.4 * life
        assert (token(), server.issued) == (first, [first.value])

        server.is_down, Clock.ahead = True, 0.6 * life
        assert token() == first
        Clock.ahead = TOKEN_SECONDS
        with pytest.raises(tokens.TokenError, match="answers 503") as raised:
            token()
        assert not raised.value.lasting

        server.is_down, Clock.ahead = False, 2 * TOKEN_SECONDS
        assert token().value == server.issued[1]


def test_a_provider_that_gives_no_expiry_is_told_so():
    with pytest.raises(tokens.TokenError, match="must return a token and when it expires"):
        source(oauth_provider="secrets:token_hex")()


@pytest.mark.parametrize(
    ("keys", "cause"),
    [
        ({}, "needs one of `oauth_token_url`"),
        ({"oauth_aws_region": "eu-west-1", "oauth_provider": "a:b"}, "needs one of"),
        ({"oauth_token_url": "https://login.test/"}, "needs `oauth_client_id`"),
        ({"oauth_token_url": "file:///token"}, "kafka.oauth_token_url"),
        ({"oauth_provider": "absent_module:token"}, "cannot load absent_module:token"),
        ({"oauth_provider": "a:b", "sasl_mechanism": "PLAIN"}, "needs `sasl_mechanism`"),
        ({"oauth_provider": "a:b", "security_protocol": "SSL"}, "needs `security_protocol`"),
        ({"oauth_provider": "a:b", "oauth_extensions": {"k": "\x01auth=x"}}, "oauth_extensions"),
    ],
)
def test_a_mistake_in_the_keys_is_named(keys, cause):
    with pytest.raises(ConfigError, match=cause):
        source(**keys)


def test_the_client_secret_is_not_shown():
    keys = {"oauth_token_url": "https://login.test/", "oauth_client_id": "a"}

    config = kafka_config(OAUTH | keys, {"STREAM_AGENT_KAFKA__OAUTH_CLIENT_SECRET": CLIENT_SECRET})

    assert config.oauth_client_secret == CLIENT_SECRET
    assert CLIENT_SECRET not in repr(config)


def test_no_failure_to_get_a_token_quotes_a_secret(monkeypatch):
    class NotHttp(BaseHTTPRequestHandler):
        def do_POST(self):
            self.rfile.read(int(self.headers["Content-Length"]))
            self.wfile.write(b"sesame\r\n")

    def failure(**keys):
        with pytest.raises(tokens.TokenError) as raised:
            source(**keys)()
        assert raised.value.__cause__ is None
        return str(raised.value)

    with HTTPServer((LOOPBACK, 0), NotHttp) as server:
        threading.Thread(target=server.handle_request, daemon=True).start()
        url = f"http://{LOOPBACK}:{server.server_port}/token"
        login = {"oauth_client_id": "a", "oauth_client_secret": "sesame"}
        said = failure(oauth_token_url=f"{url}?key=sesame", **login)
    assert said == f"the token server {url} cannot be reached: BadStatusLine"

    monkeypatch.setattr(tokens, "provide", lambda: int("sesame"), raising=False)
    said = failure(oauth_provider=f"{tokens.__name__}:provide")
    assert f"raised ValueError at {__file__}:" in said
    assert "sesame" not in said


def certificate(subject, key, issuer_key, extension):
    """Like Strimzi's, it has no Authority Key Identifier."""
    now, day = datetime.datetime.now(datetime.UTC), datetime.timedelta(days=1)
    issuer, subject = (x509.Name.from_rfc4514_string(f"CN={name}") for name in ("ca", subject))
    builder = x509.CertificateBuilder(issuer, subject, key.public_key(), 1, now - day, now + day)
    signed = builder.add_extension(extension, True).sign(issuer_key, hashes.SHA256())
    return signed.public_bytes(serialization.Encoding.PEM)


def shake_hands(client_context, server_context):
    up, down = ssl.MemoryBIO(), ssl.MemoryBIO()
    client = client_context.wrap_bio(down, up, server_hostname="broker.test")
    for side in client, server_context.wrap_bio(up, down, server_side=True):
        with pytest.raises(ssl.SSLWantReadError):
            side.do_handshake()
    client.do_handshake()


def test_a_certificate_that_python_3_13_finds_too_lax_is_trusted(tmp_path, monkeypatch):
    def as_in_python_3_13(cafile, create=ssl.create_default_context):
        context = create(cafile=cafile)
        context.verify_flags |= ssl.VERIFY_X509_STRICT
        return context

    ca_key, key = (ec.generate_private_key(ec.SECP256R1()) for _ in range(2))
    ca, own = tmp_path / "ca.pem", tmp_path / "broker.pem"
    ca.write_bytes(certificate("ca", ca_key, ca_key, x509.BasicConstraints(True, None)))
    names = x509.SubjectAlternativeName(
        [x509.DNSName("broker.test"), x509.IPAddress(ip_address(LOOPBACK))]
    )
    plain = serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    secret = key.private_bytes(serialization.Encoding.PEM, *plain)
    own.write_bytes(secret + certificate("broker", key, ca_key, names))
    server = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    server.load_cert_chain(own)
    monkeypatch.setattr(ssl, "create_default_context", as_in_python_3_13)
    config = kafka_config({"security_protocol": "SSL", "ssl_ca_file": str(ca)}, {})

    shake_hands(connection_options(config)["ssl_context"], server)
    with TokenServer(server) as oidc:
        assert source(**oidc.keys, oauth_ca_file=str(ca))().value == oidc.issued[0]
        with pytest.raises(tokens.TokenError, match="not trusted"):
            source(**oidc.keys)()

    with pytest.raises(ssl.SSLCertVerificationError, match="Authority Key Identifier"):
        shake_hands(as_in_python_3_13(ca), server)
