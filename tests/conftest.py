import pytest

from stream_agent.local.broker import Broker


@pytest.fixture(scope="session")
def kafka(tmp_path_factory):
    """One real Apache Kafka for the whole run. Tests keep apart by their topic and group names."""
    # Kafka's own floor of 6 s would make every test of a takeover wait that long.
    properties = {"group.min.session.timeout.ms": 1000}
    with Broker(tmp_path_factory.mktemp("kafka"), properties=properties) as broker:
        yield broker
