"""One real broker that demands TLS, client certificates or SASL, and checks ACLs."""

import trustme
from cryptography.hazmat.primitives import serialization

from stream_agent.local.broker import Broker, Listener
from stream_agent.local.processes import LOOPBACK

PASSWORD = "correct-horse-battery"
KEY_PASSWORD = "staple-for-the-key"
SCRAM_USERS = ["scram-user", "lapsing-user"]
PLAIN_USERS = [f"user-{number}" for number in range(200)]

_LOGIN = "org.apache.kafka.common.security.{} required {};"


class SecuredBroker(Broker):
    """Whoever comes with no name, as the tests' own client does, is a super user."""

    def __init__(self, directory):
        self.authority = trustme.CA()
        self.ca_file = str(directory / "ca.pem")
        self.authority.cert_pem.write_to_path(self.ca_file)
        server = self.authority.issue_cert(LOOPBACK)
        key = _pkcs8(server, serialization.NoEncryption())
        (directory / "server.pem").write_bytes(key + server.cert_chain_pems[0].bytes())
        self.listeners = {
            "tls": Listener("TLS", "SSL"),
            "mutual-tls": Listener("MUTUAL", "SSL"),
            "sasl": Listener("SASL", "SASL_PLAINTEXT"),
            "sasl-tls": Listener("BOTH", "SASL_SSL"),
        }
        passwords = " ".join(f'user_{user}="{PASSWORD}"' for user in PLAIN_USERS)
        plain = _LOGIN.format("plain.PlainLoginModule", passwords)
        scram = _LOGIN.format("scram.ScramLoginModule", "")
        properties = {
            "authorizer.class.name": "org.apache.kafka.metadata.authorizer.StandardAuthorizer",
            "super.users": "User:ANONYMOUS",
            "ssl.keystore.type": "PEM",
            "ssl.keystore.location": directory / "server.pem",
            "ssl.truststore.type": "PEM",
            "ssl.truststore.location": self.ca_file,
            "ssl.principal.mapping.rules": "RULE:.*CN=([^,]+).*/$1/,DEFAULT",
            "listener.name.mutual.ssl.client.auth": "required",
            "listener.name.sasl.sasl.enabled.mechanisms": "PLAIN,SCRAM-SHA-256",
            "listener.name.sasl.plain.sasl.jaas.config": plain,
            "listener.name.sasl.scram-sha-256.sasl.jaas.config": scram,
            "listener.name.both.sasl.enabled.mechanisms": "PLAIN,SCRAM-SHA-512",
            "listener.name.both.plain.sasl.jaas.config": plain,
            "listener.name.both.scram-sha-512.sasl.jaas.config": scram,
        }
        credentials = [
            f"--add-scram=SCRAM-SHA-{bits}=[name={user},password={PASSWORD}]"
            for user in SCRAM_USERS
            for bits in (256, 512)
        ]
        super().__init__(
            directory,
            properties=properties | {"group.min.session.timeout.ms": 1000},
            listeners=list(self.listeners.values()),
            format_arguments=credentials,
        )

    def address(self, listener):
        return self.listeners[listener].bootstrap_servers

    def tls(self, listener="tls"):
        """Keys of the [kafka] table, as are the results of `mutual_tls` and `sasl`."""
        return {
            "bootstrap_servers": self.address(listener),
            "security_protocol": "SSL",
            "ssl_ca_file": self.ca_file,
        }

    def mutual_tls(self, user, directory, authority=None):
        client = (authority or self.authority).issue_cert(f"{user}.test", common_name=user)
        certificate, key = directory / f"{user}.pem", directory / f"{user}.key"
        client.cert_chain_pems[0].write_to_path(certificate)
        key.write_bytes(
            _pkcs8(client, serialization.BestAvailableEncryption(KEY_PASSWORD.encode()))
        )
        return self.tls("mutual-tls") | {
            "ssl_cert_file": str(certificate),
            "ssl_key_file": str(key),
            "ssl_key_password": KEY_PASSWORD,
        }

    def sasl(self, user, mechanism="PLAIN", *, tls=False):
        return (self.tls("sasl-tls") if tls else {"bootstrap_servers": self.address("sasl")}) | {
            "security_protocol": "SASL_SSL" if tls else "SASL_PLAINTEXT",
            "sasl_mechanism": mechanism,
            "sasl_username": user,
            "sasl_password": PASSWORD,
        }


def _pkcs8(certificate, encryption):
    """The only form of key that Java reads from PEM."""
    key = serialization.load_pem_private_key(certificate.private_key_pem.bytes(), None)
    return key.private_bytes(
        serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, encryption
    )


def new_user():
    """A PLAIN user that has no rights yet."""
    return next(_unused_users)


_unused_users = iter(PLAIN_USERS)
