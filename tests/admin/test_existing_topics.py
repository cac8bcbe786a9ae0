import logging

import pytest
from confluent_kafka.admin import ConfigResource

from stream_agent.admin.session import visit
from stream_agent.config.file import load_config
from stream_agent.errors import UserError
from stream_agent.kafka.provision import provision
from tests.admin.support import teach
from tests.support import topics
from tests.support.deployment import wait_until
from tests.support.program import succeed

EXPERIMENTS = '[experiments."route.*"]\narms = ["a", "b"]\npolicy = "remix-auto"'


def setting(app, role, key):
    admin = app.admin()
    (described,) = admin.describe_configs([ConfigResource("topic", app.topic(role))]).values()
    return described.result(60)[key].value


def provision_for(app):
    app.configure(EXPERIMENTS)
    return visit(load_config(app.config_path, {}).kafka, provision)


def test_topics_that_a_clients_question_created_are_mended_or_lived_with(app):
    client = app.producer()
    for role in "decisions", "rewards", "control", "journal":
        client.list_topics(app.topic(role), timeout=30)
    wait_until(lambda: app.topic("journal") in client.list_topics(timeout=30).topics, "the topics")
    assert setting(app, "decisions", "cleanup.policy") == "delete"
    app.configure(EXPERIMENTS, partitions=3)

    worker = app.start()

    assert worker.partitions() == {0, 1, 2}
    assert setting(app, "decisions", "cleanup.policy") == "compact"
    assert setting(app, "journal", "retention.ms") == "-1"
    for name in (f"route.{n}" for n in range(4)):
        teach(app, name, [1])
        succeed("pin", app.config_path, name, "a")
    assert len({record.partition() for record in app.read("decisions").wait_for(12)}) > 1


def test_a_journal_that_someone_set_to_expire_is_refused_and_left_alone(app):
    topics.create(app.admin(), app.topic("journal"), 1, {"retention.ms": "60000"})

    with pytest.raises(UserError, match=r"journal has retention.ms=60000, .* retention.ms=-1"):
        provision_for(app)
    assert setting(app, "journal", "retention.ms") == "60000"


def test_decisions_that_someone_set_to_expire_draw_a_warning(app, caplog):
    topics.create(app.admin(), app.topic("decisions"), 1, {"retention.ms": "60000"})

    with caplog.at_level(logging.WARNING, "stream_agent"):
        assert provision_for(app) == 4

    assert "decisions has cleanup.policy=delete" in caplog.text
    assert setting(app, "decisions", "cleanup.policy") == "delete"
