"""The configuration file, and the environment variables that override it."""

import re
import tomllib
from collections.abc import Mapping
from datetime import UTC, datetime
from pathlib import Path
from typing import Annotated, Any, Literal, TypeVar, get_args

import msgspec
from msgspec import Meta, Struct, field

from stream_agent.engine.catalog import Catalog, is_pattern
from stream_agent.engine.spec import Spec, name_fault
from stream_agent.errors import ConfigError
from stream_agent.policies.spaces import FeatureKind, Parameter

ENV_PREFIX = "STREAM_AGENT_"
_SECRETS = ("sasl_password", "ssl_key_password", "oauth_client_secret")

TopicName = Annotated[str, Meta(pattern=r"^[A-Za-z0-9._-]{1,249}\Z")]
Cel = Annotated[str, Meta(min_length=1, max_length=2000)]
T = TypeVar("T")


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


class HttpConfig(Struct, frozen=True, forbid_unknown_fields=True):
    """`[http]`: where the metrics and the views are served."""

    bind: str = "127.0.0.1"
    port: Annotated[int, Meta(ge=0, le=65535)] = 6066


class ServeConfig(Struct, frozen=True, forbid_unknown_fields=True):
    """`[serve]`: the sidecar that gives decisions and takes rewards over HTTP."""

    bind: str = "127.0.0.1"
    port: Annotated[int, Meta(ge=0, le=65535)] = 6067
    agent_check_port: Annotated[int, Meta(ge=1, le=65535)] | None = None
    bearer_token: Annotated[str, Meta(min_length=1)] | None = None
    signing_key: Annotated[str, Meta(min_length=16)] | None = None
    former_signing_key: Annotated[str, Meta(min_length=16)] | None = None
    request_timeout_seconds: Annotated[float, Meta(gt=0, le=60)] = 1.0
    max_buffered: Annotated[int, Meta(ge=1, le=10_000_000)] = 100_000

    def __post_init__(self) -> None:
        # A secret that is made from a file often ends in a line break, which no header can carry.
        if self.bearer_token and not re.fullmatch(r"[!-~]+", self.bearer_token):
            raise ValueError("`bearer_token` must be ASCII, with no space or line break")

    def __repr__(self) -> str:
        return f"ServeConfig(bind={self.bind!r}, port={self.port})"


class LogConfig(Struct, frozen=True, forbid_unknown_fields=True):
    """`[log]`: what the worker writes to stderr."""

    level: Literal["debug", "info", "warning", "error"] = "info"
    format: Literal["text", "json"] = "text"


class LimitsConfig(Struct, frozen=True, forbid_unknown_fields=True):
    """`[limits]`: the caps on experiments per partition, and on labelled series per worker."""

    experiments: Annotated[int, Meta(ge=1, le=1_000_000)] = 20_000
    megabytes: Annotated[int, Meta(ge=1, le=2**20)] | None = None
    metric_series: Annotated[int, Meta(ge=0, le=1_000_000)] = 8_000


class RegistryConfig(Struct, frozen=True, forbid_unknown_fields=True):
    """`[schema_registry]`: where the schemas of Avro and Protobuf sources are."""

    url: str
    username: str | None = None
    password: str | None = None
    ssl_ca_file: str | None = None
    ssl_cert_file: str | None = None
    ssl_key_file: str | None = None

    def __post_init__(self) -> None:
        if not all(re.fullmatch(r"\s*https?://[^@\s]+\s*", each) for each in self.url.split(",")):
            raise ValueError("`url` must start with http:// or https://, and hold no password")
        if (self.username is None) != (self.password is None):
            raise ValueError("`username` and `password` go together")

    def __repr__(self) -> str:
        return f"RegistryConfig(url={self.url!r})"


class SourceConfig(Struct, forbid_unknown_fields=True):
    """`[sources.NAME]`: how the events of one of the user's topics become rewards."""

    topic: TopicName
    format: Literal["json", "avro", "protobuf", "text"] = "json"
    start: Any = "end"
    """A word or a datetime, which msgspec cannot have in one union."""
    rejected_payloads: bool = True
    experiment: str | None = None
    experiment_from: Cel | None = None
    where: Cel | None = None
    arm: Cel | dict[str, Cel] | None = None
    reward: Cel | bool | float | None = None
    count: Cel | int | None = None
    sum: Cel | float | None = None
    sum_of_squares: Cel | None = None
    id: Cel | None = None
    request_id: Cel | None = None
    step: Cel | None = None
    time: Cel | None = None
    probability: Cel | float | None = None
    eligible: Cel | None = None
    context: Cel | dict[str, Cel] | None = None
    discard: Cel | bool | None = None

    def __post_init__(self) -> None:
        if (self.experiment is None) == (self.experiment_from is None):
            raise ValueError("give either `experiment` or `experiment_from`")
        is_tally = self.count is not None
        if is_tally != (self.sum is not None) or (self.sum_of_squares and not is_tally):
            raise ValueError("a tally needs both `count` and `sum`")
        if is_tally == (self.reward is not None) and (is_tally or self.discard is not True):
            raise ValueError("give either `reward`, or `count` and `sum`")
        if self.start not in ("end", "beginning"):
            try:
                time = datetime.fromisoformat(str(self.start))
            except ValueError:
                raise ValueError(
                    '`start` must be "end", "beginning" or a time such as 2026-01-05T10:00:00Z'
                ) from None
            self.start = time.replace(tzinfo=time.tzinfo or UTC)


class Config(Struct, frozen=True, forbid_unknown_fields=True):
    """The whole file."""

    kafka: KafkaConfig = field(default_factory=KafkaConfig)
    http: HttpConfig = HttpConfig()
    log: LogConfig = LogConfig()
    limits: LimitsConfig = LimitsConfig()
    experiments: dict[str, Spec] = {}
    serve: ServeConfig = ServeConfig()
    sources: dict[str, SourceConfig] = {}
    schema_registry: RegistryConfig | None = None


def load_config(path: Path, environ: Mapping[str, str]) -> Config:
    """Read and validate a file. Raises ConfigError, which names the key at fault."""
    try:
        return parse_config(path.read_text(encoding="utf-8-sig"), environ)
    except OSError as error:
        raise ConfigError(f"cannot read {path}: {error.strerror}") from None
    except UnicodeDecodeError:
        raise ConfigError(f"{path} is not UTF-8 text, which TOML must be") from None
    except ConfigError as error:
        named = re.findall(r"\w+", str(error).lower())
        overrides = [name for name in _overrides(environ) if name.split("__")[-1].lower() in named]
        raise ConfigError(f"{' with '.join([str(path), *overrides])}: {error}") from None


def parse_config(text: str, environ: Mapping[str, str]) -> Config:
    """Validate a file's text. Raises ConfigError."""
    try:
        tables = tomllib.loads(text)
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise ConfigError(f"not valid TOML: {error}") from None
    _override(tables, environ)
    experiments = _convert(tables.pop("experiments", {}), dict[str, Any], "experiments")
    sources = _convert(tables.pop("sources", {}), dict[str, Any], "sources")
    config = _convert(tables, Config, "")
    if not experiments:
        raise ConfigError("no experiment is configured; add a table such as [experiments.gateway]")
    specs = {name: _spec(name, table) for name, table in experiments.items()}
    return _with_sources(msgspec.structs.replace(config, experiments=specs), sources)


def kafka_config(settings: Mapping[str, Any], environ: Mapping[str, str]) -> KafkaConfig:
    """The `[kafka]` table alone: the environment's values, with `settings` over them."""
    tables: dict[str, Any] = {}
    _override(tables, {k: v for k, v in environ.items() if k.startswith(f"{ENV_PREFIX}KAFKA__")})
    return _convert(tables.get("kafka", {}) | dict(settings), KafkaConfig, "kafka")


def _spec(name: str, table: object) -> Spec:
    key = f"experiments.{name}" if re.fullmatch(r"[\w-]+", name) else f"experiments.{name!r}"
    if fault := name_fault(name):
        raise ConfigError(f"experiments: {fault}")
    # msgspec's errors do not name the key of a table's entry, so the entries go first.
    parameters = table.get("parameters") if isinstance(table, dict) else None
    for parameter, bounds in parameters.items() if isinstance(parameters, dict) else ():
        _convert(bounds, Parameter, f"{key}.parameters.{parameter}")
    context = table.get("context") if isinstance(table, dict) else None
    for feature, kind in context.items() if isinstance(context, dict) else ():
        if kind not in get_args(FeatureKind):
            raise ConfigError(f'{key}.context.{feature}: must be "category" or "number"')
    for inner, value in table.items() if isinstance(table, dict) else ():
        is_stray = inner not in Spec.__struct_fields__ and isinstance(value, dict)
        if is_stray and value.keys() & {"arms", "parameters"}:
            raise ConfigError(
                f"{key}: unknown key `{inner}`; a name with a dot needs quotes, as in "
                f'[experiments."{name}.{inner}"]'
            )
    spec = _convert(table, Spec, key)
    try:
        spec.validate()
        if spec.idle_seconds is not None and not is_pattern(name):
            raise ValueError(
                "`idle_seconds` is for patterns; remove a fixed experiment to retire it"
            )
    except ValueError as error:
        raise ConfigError(f"{key}: {error}") from None
    return spec.with_defaults()


def _with_sources(config: Config, tables: dict[str, Any]) -> Config:
    """Their topics join `reward_topics`, as they are read, checked and exported in the same way."""
    sources: dict[str, SourceConfig] = {}
    for name, table in tables.items():
        if not re.fullmatch(r"[\w.-]{1,100}", name):
            raise ConfigError(f"sources: {name!r} must be up to 100 letters, digits, '.', '_', '-'")
        sources[name] = _convert(table, SourceConfig, f"sources.{name}")
        if fault := _source_fault(sources[name], sources, config):
            raise ConfigError(f"sources.{name}: {fault}")
    topics = [*config.kafka.reward_topics, *dict.fromkeys(s.topic for s in sources.values())]
    kafka = msgspec.structs.replace(config.kafka, reward_topics=topics)
    return msgspec.structs.replace(config, kafka=kafka, sources=sources)


def _source_fault(
    source: SourceConfig, others: Mapping[str, SourceConfig], config: Config
) -> str | None:
    if source.topic in config.kafka.own_topics:
        return f"{source.topic} is one of the agent's own topics"
    if source.topic in config.kafka.reward_topics:
        return f"{source.topic} is in kafka.reward_topics too, where it would be read as rewards"
    if source.format in ("avro", "protobuf") and config.schema_registry is None:
        return f'format = "{source.format}" needs a [schema_registry] table with its `url`'
    if source.experiment is not None and not Catalog(config.experiments).spec_for(
        source.experiment
    ):
        return f"no experiment is called {source.experiment!r}"
    if is_pattern(source.experiment or ""):
        return "`experiment` is one name; for the names of a pattern, use `experiment_from`"
    for name, other in others.items():
        if other.topic == source.topic and (
            other.format != source.format or other.start != source.start
        ):
            return f"it shares its topic with {name}, so it needs the same `format` and `start`"
    return None


def _convert(value: object, kind: type[T], key: str) -> T:
    try:
        # Not strict, because a value from the environment is text whatever its key's type.
        return msgspec.convert(value, kind, strict=False)
    except msgspec.ValidationError as error:
        problem, _, path = str(error).partition(" - at `$")
        problem = problem.replace("Object contains unknown field", "unknown key")
        where = (key + path.removesuffix("`")).removeprefix(".")
        raise ConfigError(f"{where}: {problem}" if where else problem) from None


def _overrides(environ: Mapping[str, str]) -> list[str]:
    # Kubernetes sets STREAM_AGENT_PORT and the like for a service; those have no `__`.
    return sorted(name for name in environ if name.startswith(ENV_PREFIX) and "__" in name)


def _override(tables: dict[str, Any], environ: Mapping[str, str]) -> None:
    """Set the key a.b from STREAM_AGENT_A__B. A list is written as in JSON, or with commas."""
    for variable in _overrides(environ):
        text = environ[variable]
        *parents, key = variable.removeprefix(ENV_PREFIX).lower().split("__")
        table = tables
        for parent in parents:
            table = table.setdefault(_spelled(parent, table), {})
            if not isinstance(table, dict):
                raise ConfigError(f"{variable}: `{parent}` is not a table")
        key = _spelled(key, table)
        if key in ("bootstrap_servers", "reward_topics", "arms"):
            listed = text.strip()[1:-1] if re.fullmatch(r"\s*\[.*\]\s*", text) else text
            table[key] = [item.strip(" \"'") for item in listed.split(",") if item.strip()]
        else:
            table[key] = text


def _spelled(key: str, table: dict[str, Any]) -> str:
    """The key as the file spells it, since a variable's name has no letter case."""
    return next((name for name in table if name.lower() == key), key)
