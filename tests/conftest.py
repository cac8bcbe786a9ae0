import pytest

from stream_agent.local.broker import Broker
from tests.support.deployment import Deployment


@pytest.fixture(scope="session")
def kafka(tmp_path_factory):
    """One real Apache Kafka for the whole run. Tests keep apart by their topic and group names."""
    # Kafka's own floor of 6 s would make every test of a takeover wait that long.
    properties = {"group.min.session.timeout.ms": 1000}
    with Broker(tmp_path_factory.mktemp("kafka"), properties=properties) as broker:
        yield broker


@pytest.fixture
def app(kafka, tmp_path):
    """An app of its own on the shared broker."""
    with Deployment(kafka.bootstrap_servers, tmp_path) as deployment:
        yield deployment
    # pytest shows this only for a test that failed.
    for worker in deployment.workers:
        print(worker.log)
