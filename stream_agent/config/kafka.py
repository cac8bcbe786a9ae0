"""The `[kafka]` table, which the client takes too."""

import re
from collections.abc import Mapping
from typing import Annotated, Any, Literal

from msgspec import Meta, Struct

from stream_agent.config.tables import ENV_PREFIX, convert, override

_SECRETS = ("sasl_password", "ssl_key_password", "oauth_client_secret")

TopicName = Annotated[str, Meta(pattern=r"^[A-Za-z0-9._-]{1,249}\Z")]


def _is_address(text: str) -> bool:
    found = re.fullmatch(r"(?:[\w.-]+|\[[\w:.%]+\])(?::(\d{1,5}))?", text)
    return found is not None and int(found[1] or 0) <= 65535


class KafkaConfig(Struct, frozen=True, forbid_unknown_fields=True):
    """`[kafka]`: the cluster, the topics and the credentials."""

    bootstrap_servers: str | list[str] = "localhost:9092"
    app_id: Annotated[str, Meta(pattern=r"^[A-Za-z0-9._-]{1,200}\Z")] = "stream-agent"
    partitions: Annotated[int, Meta(ge=1, le=256)] = 4
    replication_factor: Annotated[int, Meta(ge=1, le=15)] | None = None
    reward_topics: list[TopicName] = []
    session_timeout_seconds: Annotated[float, Meta(ge=1, le=300)] = 10.0
    security_protocol: Literal["PLAINTEXT", "SSL", "SASL_PLAINTEXT", "SASL_SSL"] = "PLAINTEXT"
    sasl_mechanism: Literal["PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512", "OAUTHBEARER"] = "PLAIN"
    sasl_username: str | None = None
    sasl_password: str | None = None
    ssl_ca_file: str | None = None
    ssl_cert_file: str | None = None
    ssl_key_file: str | None = None
    ssl_key_password: str | None = None
    oauth_token_url: Annotated[str, Meta(pattern=r"^https?://[^\s/@]+(/\S*)?\Z")] | None = None
    oauth_client_id: str | None = None
    oauth_client_secret: str | None = None
    oauth_scope: str | None = None
    oauth_ca_file: str | None = None
    oauth_aws_region: Annotated[str, Meta(pattern=r"^[a-z0-9-]+\Z")] | None = None
    oauth_provider: Annotated[str, Meta(pattern=r"^\w+(\.\w+)*:\w+(\.\w+)*\Z")] | None = None
    oauth_extensions: dict[
        Annotated[str, Meta(pattern=r"^[A-Za-z]+\Z")], Annotated[str, Meta(pattern=r"^[ -~]+\Z")]
    ] = {}

    def __post_init__(self) -> None:
        if not self.servers or not all(map(_is_address, self.servers)):
            raise ValueError(
                "`bootstrap_servers` must be host:port, or several with commas between"
            )
        self._check_oauth()
        has_login = self.uses_oauth or bool(self.sasl_username and self.sasl_password)
        if self.security_protocol.startswith("SASL") and not has_login:
            raise ValueError(f"{self.security_protocol} needs `sasl_username` and `sasl_password`")
        if self.sasl_username and not self.security_protocol.startswith("SASL"):
            raise ValueError("`sasl_username` needs `security_protocol` SASL_SSL or SASL_PLAINTEXT")
        if (self.ssl_ca_file or self.ssl_cert_file) and not self.security_protocol.endswith("SSL"):
            raise ValueError("the `ssl_` files need `security_protocol` SSL or SASL_SSL")
        if self.ssl_key_file and not self.ssl_cert_file:
            raise ValueError("`ssl_key_file` needs `ssl_cert_file`")
        for topic in set(self.reward_topics) & self.own_topics:
            raise ValueError(f"`reward_topics` lists {topic}, which is one of the agent's own")

    def _check_oauth(self) -> None:
        given = {
            key for key in self.__struct_fields__ if key[:6] == "oauth_" and getattr(self, key)
        }
        if not self.uses_oauth:
            if given:
                raise ValueError(f"`{min(given)}` needs `sasl_mechanism` OAUTHBEARER")
        elif not self.security_protocol.startswith("SASL"):
            raise ValueError("OAUTHBEARER needs `security_protocol` SASL_SSL or SASL_PLAINTEXT")
        elif len(given & {"oauth_token_url", "oauth_aws_region", "oauth_provider"}) != 1:
            raise ValueError(
                "OAUTHBEARER needs one of `oauth_token_url`, `oauth_aws_region` and "
                "`oauth_provider`"
            )
        elif self.oauth_token_url and not (self.oauth_client_id and self.oauth_client_secret):
            raise ValueError("`oauth_token_url` needs `oauth_client_id` and `oauth_client_secret`")

    @property
    def uses_oauth(self) -> bool:
        return self.sasl_mechanism == "OAUTHBEARER"

    def __repr__(self) -> str:
        shown = (name for name in self.__struct_fields__ if name not in _SECRETS)
        return f"KafkaConfig({', '.join(f'{name}={getattr(self, name)!r}' for name in shown)})"

    @property
    def own_topics(self) -> set[str]:
        roles = "rewards requests control decisions rejected audit forwarded journal state layout"
        return {f"{self.app_id}.{role}" for role in roles.split()}

    @property
    def servers(self) -> list[str]:
        given = self.bootstrap_servers
        return [host.strip() for host in (given.split(",") if isinstance(given, str) else given)]


def kafka_config(settings: Mapping[str, Any], environ: Mapping[str, str]) -> KafkaConfig:
    """The `[kafka]` table alone: the environment's values, with `settings` over them."""
    tables: dict[str, Any] = {}
    override(tables, {k: v for k, v in environ.items() if k.startswith(f"{ENV_PREFIX}KAFKA__")})
    return convert(tables.get("kafka", {}) | dict(settings), KafkaConfig, "kafka")
