"""Looks schemas up in a registry that speaks Confluent's API. Each call blocks.

A proxy's 404, a login that lacks a right and a server that is starting can all look like "there is
no such schema". So an answer against an event is believed only from a server that gives a usable
schema of the same topic, and then repeats that answer. Until then the event waits.
"""

import base64
import ssl
import urllib.error
import urllib.request
from collections.abc import Callable, Collection
from contextlib import suppress
from http import HTTPStatus
from http.client import HTTPException
from typing import Annotated, TypeAlias
from urllib.parse import quote

import msgspec

from stream_agent.config.file import Config
from stream_agent.config.sources import RegistryConfig
from stream_agent.config.tls import trusting
from stream_agent.errors import ConfigError, UserError
from stream_agent.ingest.sources.extras import needing
from stream_agent.ingest.sources.formats import Reader, SchemaId, named

_TIMEOUT_SECONDS = 10
_ANSWER_BYTES = 16 * 2**20
_ABOUT_THE_ID = (HTTPStatus.BAD_REQUEST, HTTPStatus.NOT_FOUND, HTTPStatus.UNPROCESSABLE_ENTITY)

Bearer: TypeAlias = Callable[[], str]
"""Gives a token that is valid now, or raises RegistryDown."""


class RegistryDown(UserError):
    """The registry gave no answer about the schema that can be believed. It may later."""


class _Absent(RegistryDown):
    """It answers that it has no such thing."""


class _Unusable(RegistryDown):
    """It gives a schema from which no reader can be made."""


class _Reference(msgspec.Struct):
    name: str
    subject: str
    version: int


class _Schema(msgspec.Struct, rename="camel"):
    schema: Annotated[str, msgspec.Meta(min_length=1)]
    schema_type: str | None = None
    references: list[_Reference] | None = None


class Registry:
    """`formats` are those that the sources read: "avro", "protobuf" or both."""

    def __init__(
        self, config: RegistryConfig, formats: Collection[str], bearer: Bearer | None
    ) -> None:
        self._builders = {name.upper(): _builder(name) for name in formats}
        self._config, self._bearer, self._tls = config, bearer, _tls(config)
        self._last_given: dict[str, str] = {}
        """By topic, the path of a schema that one of its events had."""

    def look_up(self, schema: SchemaId, topic: str) -> Reader | str:
        """The schema's reader, or why no record can be read with it. Raises RegistryDown."""
        path = f"schemas/{'ids' if isinstance(schema, int) else 'guids'}/{schema}"
        faults = []
        for server in self._config.urls:
            try:
                found = self._ask(server, path, named(schema), topic)
            except RegistryDown as error:
                faults.append(f"{server} {error}")
                continue
            if callable(found):
                self._last_given[topic] = path
            return found
        raise RegistryDown(f"the schema registry did not give {named(schema)}: {'; '.join(faults)}")

    def _ask(self, server: str, path: str, name: str, topic: str) -> Reader | str:
        try:
            return self._reader(server, path, name)
        except (_Absent, _Unusable) as error:
            if not self._serves(server, topic):
                raise RegistryDown(
                    f"{error}, and gives no other schema of the topic, such as that of the "
                    f"subject {topic}-value"
                ) from None
        try:
            return self._reader(server, path, name)
        except _Absent:
            return f"the registry has no {name}"
        except _Unusable as error:
            return f"for {name}, the registry {error}"

    def _serves(self, server: str, topic: str) -> bool:
        for path in self._last_given.get(topic), f"subjects/{topic}-value/versions/latest":
            with suppress(RegistryDown):
                if path and callable(self._reader(server, path, "")):
                    return True
        return False

    def _reader(self, server: str, path: str, name: str) -> Reader | str:
        # Apicurio refuses a `format` that does not suit the schema's type, so that comes first.
        found = self._get(server, path)
        kind = found.schema_type or "AVRO"
        if kind not in self._builders:
            return f"{name} is {kind[:20].lower()}, which is not the source's `format`"
        if kind != "PROTOBUF":
            return self._build(kind, found, server, "")
        try:
            form = "format=serialized"
            return self._build(kind, self._get(server, f"{path}?{form}"), server, f"&{form}")
        except RegistryDown as error:
            # Only Confluent's descriptors are always valid, and only the others' text is.
            with suppress(_Unusable):
                return self._build(kind, found, server, "")
            raise error from None

    def _build(self, kind: str, schema: _Schema, server: str, query: str) -> Reader:
        references: dict[str, str] = {}
        asked: set[str] = set()

        def follow(each: _Schema) -> None:
            for reference in each.references or ():
                if reference.name not in asked:
                    asked.add(reference.name)
                    path = f"subjects/{quote(reference.subject, '')}/versions/{reference.version}"
                    follow(needed := self._get(server, f"{path}?deleted=true{query}"))
                    references[reference.name] = needed.schema

        try:
            follow(schema)
        except RegistryDown as error:
            # No registry lets a schema go while another refers to it, so this one is hidden.
            raise RegistryDown(f"{error} for a schema that it refers to") from None
        try:
            return self._builders[kind](schema.schema, references)
        except OSError as error:
            raise RegistryDown(f"gives a schema that cannot be compiled now: {error}") from None
        except Exception as error:
            raise _Unusable(f"gives a schema that cannot be used: {str(error)[:200]!r}") from None

    def _get(self, server: str, path: str) -> _Schema:
        """No error quotes the server or the HTTP library, as either may repeat the login."""
        request = urllib.request.Request(f"{server}/{path}")
        request.add_header("Accept", "application/vnd.schemaregistry.v1+json, application/json")
        if login := self._login():
            # So that a redirect cannot take it to another host.
            request.add_unredirected_header("Authorization", login)
        try:
            with urllib.request.urlopen(request, None, _TIMEOUT_SECONDS, context=self._tls) as got:
                return msgspec.json.decode(got.read(_ANSWER_BYTES), type=_Schema, strict=False)
        except urllib.error.HTTPError as error:
            error.close()
            fault = _Absent if error.code in _ABOUT_THE_ID else RegistryDown
            raise fault(f"answers {error.code}") from None
        except OSError as error:
            raise RegistryDown(f"cannot be reached: {getattr(error, 'reason', error)}") from None
        except (msgspec.DecodeError, RecursionError):
            raise RegistryDown("answers with something that is no schema") from None
        except (HTTPException, ValueError) as error:
            raise RegistryDown(f"cannot be asked ({type(error).__name__})") from None

    def _login(self) -> str | None:
        if self._bearer:
            return f"Bearer {self._bearer().strip()}"
        if self._config.username is None:
            return None
        login = f"{self._config.username}:{self._config.password}"
        return f"Basic {base64.b64encode(login.encode()).decode()}"


def open_registry(config: Config, bearer: Bearer | None = None) -> Registry | None:
    """None if no source needs one. It connects at the first look-up."""
    formats = {source.format for source in config.sources.values()} & {"avro", "protobuf"}
    if not (config.schema_registry and formats):
        return None
    return Registry(config.schema_registry, formats, bearer)


def _tls(config: RegistryConfig) -> ssl.SSLContext:
    key = "ssl_ca_file"
    try:
        context = trusting(config.ssl_ca_file)
        if config.ssl_cert_file:
            key = "ssl_cert_file and its key"
            # An empty password keeps OpenSSL from asking for one on the terminal.
            context.load_cert_chain(config.ssl_cert_file, config.ssl_key_file, "")
    except OSError as error:
        cause = "it is not plain PEM" if isinstance(error, ssl.SSLError) else error.strerror
        raise ConfigError(f"cannot load schema_registry.{key}: {cause}") from None
    return context


def _builder(name: str) -> Callable[[str, dict[str, str]], Reader]:
    with needing(name, f'format = "{name}"'):
        if name == "avro":
            from stream_agent.ingest.sources.avro import build_reader
        else:
            from stream_agent.ingest.sources.protobuf import build_reader
    return build_reader
