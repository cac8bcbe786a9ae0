"""The whole file, and the checks that span its tables."""

import re
import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal, get_args

import msgspec
from msgspec import Meta, Struct, field

from stream_agent.config.kafka import KafkaConfig
from stream_agent.config.serve import ServeConfig
from stream_agent.config.sources import RegistryConfig, SourceConfig
from stream_agent.config.tables import convert, override, overrides
from stream_agent.engine.catalog import Catalog, is_pattern
from stream_agent.engine.spec import Spec
from stream_agent.errors import ConfigError
from stream_agent.policies.spaces import FeatureKind, Parameter
from stream_agent.protocol.names import name_fault


class HttpConfig(Struct, frozen=True, forbid_unknown_fields=True):
    """`[http]`: where the metrics and the views are served."""

    bind: str = "127.0.0.1"
    port: Annotated[int, Meta(ge=0, le=65535)] = 6066


class LogConfig(Struct, frozen=True, forbid_unknown_fields=True):
    """`[log]`: what the worker writes to stderr."""

    level: Literal["debug", "info", "warning", "error"] = "info"
    format: Literal["text", "json"] = "text"


class LimitsConfig(Struct, frozen=True, forbid_unknown_fields=True):
    """`[limits]`: the caps on experiments per partition, and on labelled series per worker."""

    experiments: Annotated[int, Meta(ge=1, le=1_000_000)] = 20_000
    megabytes: Annotated[int, Meta(ge=1, le=2**20)] | None = None
    metric_series: Annotated[int, Meta(ge=0, le=1_000_000)] = 8_500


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
        variables = [name for name in overrides(environ) if name.split("__")[-1].lower() in named]
        raise ConfigError(f"{' with '.join([str(path), *variables])}: {error}") from None


def parse_config(text: str, environ: Mapping[str, str]) -> Config:
    """Validate a file's text. Raises ConfigError."""
    try:
        tables = tomllib.loads(text)
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise ConfigError(f"not valid TOML: {error}") from None
    return config_of(tables, environ)


def config_of(tables: dict[str, Any], environ: Mapping[str, str]) -> Config:
    """Validate a file's tables, which it uses up. Raises ConfigError."""
    override(tables, environ)
    experiments = convert(tables.pop("experiments", {}), dict[str, Any], "experiments")
    sources = convert(tables.pop("sources", {}), dict[str, Any], "sources")
    config = convert(tables, Config, "")
    if not experiments:
        raise ConfigError("no experiment is configured; add a table such as [experiments.gateway]")
    specs = {name: _spec(name, table) for name, table in experiments.items()}
    return _with_sources(msgspec.structs.replace(config, experiments=specs), sources)


def _spec(name: str, table: object) -> Spec:
    key = f"experiments.{name}" if re.fullmatch(r"[\w-]+", name) else f"experiments.{name!r}"
    if fault := name_fault(name):
        raise ConfigError(f"experiments: {fault}")
    # msgspec's errors do not name the key of a table's entry, so the entries go first.
    parameters = table.get("parameters") if isinstance(table, dict) else None
    for parameter, bounds in parameters.items() if isinstance(parameters, dict) else ():
        convert(bounds, Parameter, f"{key}.parameters.{parameter}")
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
    spec = convert(table, Spec, key)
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
        sources[name] = convert(table, SourceConfig, f"sources.{name}")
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
