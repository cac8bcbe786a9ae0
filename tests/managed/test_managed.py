"""What managed Kafka services demand, demanded by a local broker."""

import logging
import os
import time

import pytest
from aiokafka.conn import AIOKafkaConnection
from aiokafka.protocol.metadata import MetadataRequest
from aiokafka.protocol.transaction import InitProducerIdRequest
from confluent_kafka.admin import ConfigResource

from stream_agent.admin.session import visit
from stream_agent.client import Client
from stream_agent.config.kafka import kafka_config
from stream_agent.errors import UserError
from stream_agent.kafka.provision import provision
from tests.managed.services import (
    CLIENT_SECRET,
    SESSION_SECONDS,
    ManagedBroker,
    TokenServer,
    signed_token,
)
from tests.support import topics
from tests.support.deployment import wait_until
from tests.support.patched import patched
from tests.support.program import fail, succeed

pytestmark = pytest.mark.broker

GATEWAY = '[experiments.gateway]\narms = ["a", "b"]\npolicy = "remix-auto"'
KEEP_ALIVE_OFTEN = """
    from unittest.mock import patch
    patch("stream_agent.worker.partition._KEEP_ALIVE_SECONDS", 0.5).start()
"""


@pytest.fixture(scope="module")
def kafka(tmp_path_factory):
    broker = ManagedBroker(tmp_path_factory.mktemp("managed"))
    broker.start()
    yield broker
    broker.kill()


@pytest.fixture
def tokens():
    with TokenServer() as server:
        yield server


@pytest.fixture
def made_up_aws_account(monkeypatch):
    for name in [name for name in os.environ if name.startswith("AWS_")]:
        monkeypatch.delenv(name)
    for name in "AWS_CONFIG_FILE", "AWS_SHARED_CREDENTIALS_FILE", "BOTO_CONFIG":
        monkeypatch.setenv(name, os.devnull)
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", "MADEUPKEY")
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "made-up")


def provision_with(app, **keys):
    settings = {"bootstrap_servers": app.bootstrap_servers, "app_id": app.app_id, "partitions": 1}
    return visit(kafka_config(settings | keys, {}), provision)


def own_settings(app, role):
    admin = app.admin()
    (described,) = admin.describe_configs([ConfigResource("topic", app.topic(role))]).values()
    return {key: each.value for key, each in described.result(60).items() if each.source == 1}


def test_worker_client_and_commands_outlast_tokens_sessions_and_an_idle_transactional_id(
    app, kafka, tokens, caplog
):
    keys = kafka.oauth("oidc") | tokens.keys
    app.configure(GATEWAY, partitions=1, session_timeout_seconds=30, **keys)
    worker = app.spawn(patched(KEEP_ALIVE_OFTEN)).wait_ready()
    caplog.set_level("DEBUG", "aiokafka")

    with Client(app_id=app.app_id, **keys) as client:
        decision = client.next_decision("gateway", "none", timeout=60)
        # Long enough for all three to have expired. Nothing shows that but the time.
        time.sleep(1.6 * SESSION_SECONDS)
        client.reward(decision, 1)
        wait_until(lambda: client.decision("gateway", "none").step == 2, "the next decision")
    succeed("pin", app.config_path, "gateway", "b")

    assert worker.metric("rebalances_total") == 1
    assert worker.metric("partition_failures_total") == 0
    shown = worker.log + caplog.text + succeed("check", app.config_path)
    assert not [secret for secret in (CLIENT_SECRET, *tokens.issued) if secret in shown]


def test_msk_iam_signs_for_the_region(app, kafka, made_up_aws_account):
    keys = kafka.oauth("iam") | {"oauth_aws_region": "eu-west-1"}

    assert provision_with(app, **keys, oauth_extensions={"logicalCluster": "lkc-1"}) == 1
    for mistake in {"oauth_aws_region": "us-east-1"}, {"oauth_extensions": {"logicalCluster": "x"}}:
        with pytest.raises(UserError, match="refuses the OAUTHBEARER token"):
            provision_with(app, **keys | mistake)


def test_a_provider_of_the_users_gives_the_token(app, kafka):
    provider = f"{signed_token.__module__}:signed_token"

    assert provision_with(app, **kafka.oauth("oidc"), oauth_provider=provider) == 1


@pytest.mark.parametrize(
    ("mistake", "cause"),
    [
        ({"oauth_client_secret": "wrong"}, "refuses the client 'the-agent' with 401"),
        ({"oauth_scope": "another-audience"}, "refuses the OAUTHBEARER token"),
    ],
)
def test_a_command_and_the_client_name_a_refused_login(app, kafka, tokens, mistake, cause):
    keys = kafka.oauth("oidc") | tokens.keys | mistake
    app.configure(GATEWAY, **keys)

    assert cause in fail("status", app.config_path)
    with Client(**keys) as client:
        assert cause in wait_until(lambda: client.health().fault, "the client's fault")


def test_a_token_server_that_is_down_is_named(app, kafka, tokens):
    tokens.is_down = True

    with pytest.raises(UserError, match="answers 503"):
        provision_with(app, **kafka.oauth("oidc") | tokens.keys)


def test_topics_get_the_settings_that_the_broker_allows(app):
    provision_with(app)

    assert own_settings(app, "state") == {
        "cleanup.policy": "compact",
        "min.compaction.lag.ms": "60000",
        "max.message.bytes": "1048588",
        "unclean.leader.election.enable": "false",
    }
    assert "segment.bytes" in own_settings(app, "journal")


def test_retention_alone_is_enough_but_unclean_elections_draw_a_warning(app, caplog):
    app.app_id = f"serverless-{app.app_id}"

    with caplog.at_level(logging.WARNING, "stream_agent"):
        provision_with(app)

    assert own_settings(app, "state") == {"cleanup.policy": "compact"}
    assert "journal can lose committed records" in caplog.text
    assert "unclean.leader.election.enable=false" in caplog.text


def test_a_broker_that_would_not_keep_the_records_is_refused(app):
    with pytest.raises(UserError, match=r"cannot create the topic .* may not be -1"):
        provision_with(app, app_id=f"forgetful-{app.app_id}")


def test_a_journal_that_takes_only_small_batches_is_refused(app):
    settings = {"retention.ms": "-1", "max.message.bytes": "20000"}
    topics.create(app.admin(), app.topic("journal"), 1, settings)

    with pytest.raises(UserError, match=r"journal has max\.message\.bytes=20000"):
        provision_with(app)


def test_topics_are_asked_about_by_name_and_never_created_by_that(app, monkeypatch):
    asked = []

    def send(connection, request, *rest, send=AIOKafkaConnection.send, **options):
        if request.API_KEY == MetadataRequest.API_KEY:
            sent = request.prepare(connection._versions)
            asked.append(
                (sent.topics is None, bool(sent.topics and sent.allow_auto_topic_creation))
            )
        return send(connection, request, *rest, **options)

    monkeypatch.setattr(AIOKafkaConnection, "send", send)
    provision_with(app)

    assert set(asked) == {(False, False)}


def test_a_broker_without_transactions_is_named_as_too_old(app, monkeypatch):
    async def look_up(connection, look_up=AIOKafkaConnection._do_version_lookup):
        await look_up(connection)
        del connection._versions[InitProducerIdRequest.API_KEY]

    monkeypatch.setattr(AIOKafkaConnection, "_do_version_lookup", look_up)

    with pytest.raises(UserError, match=r"too old, or lacks transactions .* Kafka 2\.8"):
        provision_with(app)
