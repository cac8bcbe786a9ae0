"""When a registry's answer rejects an event, when the event waits, and how the worker logs in."""

import ssl
import time

import pytest

from stream_agent.errors import ConfigError
from stream_agent.ingest.sources.registry import RegistryDown
from tests.sources.support import Mapper, source
from tests.sources.test_schemas import FLAT, avro_schema, mapper_for
from tests.support.registry import Registry

SCHEMA = {"schema": avro_schema(psp="string", ok="int")}
GOOD, STRAY = b"\0\0\0\0\1\x0aadyen\2", b"\0\0\0\0\x63"
TOKENS = []


@pytest.fixture
def registry():
    with Registry("me:secret") as running:
        running.register("events-value", SCHEMA)
        yield running


def next_token():
    """The last one does not expire, so that no pause of the test's can matter."""
    return TOKENS.pop(0), time.time() + (0.5 if TOKENS else 3600)


def mapper_with(url, more=""):
    return Mapper(source(format="avro", **FLAT), f'[schema_registry]\nurl = "{url}"\n{more}')


@pytest.mark.parametrize(
    "fault",
    [
        503,
        401,
        404,
        (404, {"error_code": 40403, "message": "Schema not found"}),
        (200, {"status": "starting"}),
        (200, {"schema": "starting"}),
        (200, []),
    ],
    ids=str,
)
def test_events_wait_while_the_registry_is_unwell(registry, fault):
    mapper, registry.fault = mapper_for(registry, "avro"), fault
    with pytest.raises(RegistryDown, match="did not give schema 1"):
        mapper(GOOD)
    registry.fault = None
    assert mapper.one(GOOD)["arm"] == "adyen"


def test_events_wait_while_the_login_may_read_only_other_subjects(registry):
    registry.register("others-value", SCHEMA)
    registry.hidden = {"events-value"}
    with pytest.raises(RegistryDown, match="subject events-value"):
        mapper_for(registry, "avro")(GOOD)


def test_an_id_that_no_schema_can_have_is_rejected_without_asking(registry):
    registry.fault = 404
    rejection = mapper_for(registry, "avro").rejection("\0😀".encode())
    assert (rejection.cause, registry.refusals) == ("malformed", 0)


def test_a_registry_that_serves_the_topic_is_believed_whatever_its_subjects_are_called(registry):
    registry.versions[0]["subject"] = "shop.Payment"
    registry.register("broken", {"schema": '{"type": "nothing"}'})
    mapper = mapper_for(registry, "avro")
    mapper.one(GOOD)
    assert mapper.rejection(STRAY).message == "the registry has no schema 99"
    assert "cannot be used" in mapper.rejection(b"\0\0\0\0\2").message
    assert "3131" not in mapper.rejection(b"\x014111111111111111").message


def test_the_next_address_is_asked_when_one_is_unwell(registry):
    registry.login = None
    with Registry() as unwell:
        unwell.fault = 404
        assert mapper_with(f"{unwell.url}, {registry.url}/").one(GOOD)["arm"] == "adyen"


def test_a_bearer_token_is_renewed_and_never_quoted(registry):
    TOKENS[:] = "SECRET\rone", "SECRET-two\r\n"
    registry.login = "Bearer SECRET-two"
    mapper = mapper_with(registry.url, f'oauth_provider = "{__name__}:next_token"')
    with pytest.raises(RegistryDown) as down:
        mapper(GOOD)
    assert "SECRET" not in str(down.value)
    time.sleep(1.05)
    assert mapper.one(GOOD)["arm"] == "adyen"
    with pytest.raises(ConfigError, match=r"schema_registry\.oauth_provider"):
        mapper_with(registry.url, 'oauth_provider = "no_such_module:token"')


def test_certificates_are_checked_but_not_by_the_strict_rules_of_newer_pythons(monkeypatch):
    context = ssl.create_default_context()
    context.verify_flags |= ssl.VERIFY_X509_STRICT
    monkeypatch.setattr(ssl, "create_default_context", lambda **_: context)
    mapper_with("https://127.0.0.1")
    assert context.check_hostname
    assert not context.verify_flags & ssl.VERIFY_X509_STRICT
