"""Looks schemas up in a registry that speaks Confluent's API. Each call blocks."""

from collections.abc import Callable, Collection
from typing import Any

from stream_agent.config.file import Config
from stream_agent.config.sources import RegistryConfig
from stream_agent.errors import ConfigError, UserError
from stream_agent.sources.extras import needing
from stream_agent.sources.formats import Reader, SchemaId

_TIMEOUT_SECONDS = 10
_NO_SUCH_SCHEMA = 40403


class RegistryDown(UserError):
    """The registry gave no answer about the schema. It may later."""


class Registry:
    """`formats` are those that the sources read: "avro", "protobuf" or both."""

    def __init__(self, config: RegistryConfig, formats: Collection[str]) -> None:
        self._builders = {name.upper(): _builder(name) for name in formats}
        with needing(min(formats), "a schema registry"):
            from confluent_kafka.schema_registry import SchemaRegistryClient
        settings = {
            "url": config.url,
            "basic.auth.user.info": config.username and f"{config.username}:{config.password}",
            "ssl.ca.location": config.ssl_ca_file,
            "ssl.certificate.location": config.ssl_cert_file,
            "ssl.key.location": config.ssl_key_file,
            "timeout": _TIMEOUT_SECONDS,
            "max.retries": 0,
        }
        try:
            given = {key: value for key, value in settings.items() if value is not None}
            self._client = SchemaRegistryClient(given)
        except (OSError, ValueError) as error:
            raise ConfigError(f"schema_registry: {error}") from None

    def look_up(self, schema: SchemaId) -> Reader | str:
        """The schema's reader, or why no record can be read with it. Raises RegistryDown."""
        try:
            found = self._fetch(schema)
            references = self._references(found, {})
        except Exception as error:
            # Only the registry's own word counts: a proxy's 404 or a lapsed password must not
            # turn good events into rejections.
            if getattr(error, "error_code", None) == _NO_SUCH_SCHEMA:
                return f"the registry has no schema {schema}"
            why = str(error)[:200] or type(error).__name__
            raise RegistryDown(f"the schema registry did not give schema {schema}: {why}") from None
        kind = found.schema_type or "AVRO"
        if kind not in self._builders:
            return f"schema {schema} is {kind.lower()}, which is not the source's `format`"
        try:
            return self._builders[kind](found.schema_str, references)
        except Exception as error:
            return f"schema {schema} cannot be used: {str(error)[:200]}"

    def _fetch(self, schema: SchemaId) -> Any:
        # Protobuf then comes as descriptors and not as text. For Avro it changes nothing.
        form = "serialized" if "PROTOBUF" in self._builders else None
        if isinstance(schema, int):
            return self._client.get_schema(schema, fmt=form)
        return self._client.get_schema_by_guid(schema, fmt=form)

    def _references(self, schema: Any, found: dict[str, str]) -> dict[str, str]:
        """By name, each after those that it needs."""
        form = "serialized" if schema.schema_type == "PROTOBUF" else None
        for reference in schema.references or ():
            if reference.name not in found:
                version = self._client.get_version(reference.subject, reference.version, True, form)
                self._references(version.schema, found)
                found[reference.name] = version.schema.schema_str or ""
        return found


def open_registry(config: Config) -> Registry | None:
    """None if no source needs one. It connects at the first look-up."""
    formats = {source.format for source in config.sources.values()} & {"avro", "protobuf"}
    return Registry(config.schema_registry, formats) if config.schema_registry and formats else None


def _builder(name: str) -> Callable[[str, dict[str, str]], Reader]:
    with needing(name, f'format = "{name}"'):
        if name == "avro":
            from stream_agent.sources.avro import build_reader
        else:
            from stream_agent.sources.protobuf import build_reader
    return build_reader
