"""The shared broker, and what lets several processes run the tests side by side."""

import os
import random
from contextlib import nullcontext
from unittest.mock import patch

import pytest

from stream_agent.local import processes
from stream_agent.local.broker import Broker
from tests.support import programs
from tests.support.deployment import Deployment

_BROKER_FIXTURES = {"kafka", "secured"}


def pytest_configure():
    programs.put_on_path()
    # Otherwise each of some hundred workers would compile the whole package again.
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
    # A port is free from the moment it is chosen until its server has started, and while that
    # restarts. So each process has ports of its own, below those that the programs choose from.
    number = int(os.environ.get("PYTEST_XDIST_WORKER", "gw0").removeprefix("gw"))
    ports = range(10_000 + number, 20_000, int(os.environ.get("PYTEST_XDIST_WORKER_COUNT", 1)))
    processes._candidate_ports = iter(random.SystemRandom().sample(ports, len(ports)))


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Mark the tests that use a broker, and begin with the files that take longest."""
    ranks = {}
    for item in items:
        if _BROKER_FIXTURES.intersection(item.fixturenames):
            item.add_marker("broker")
        rank = [bool(item.get_closest_marker(name)) for name in ("broker", "slow")]
        ranks[item.path] = max(rank, ranks.get(item.path, rank))
    items.sort(key=lambda item: ranks[item.path], reverse=True)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_protocol(item):
    """Keep brokers out of `make quick`."""

    def refuse(_):
        pytest.fail("a test that starts a broker of its own needs @pytest.mark.broker")

    marked = item.get_closest_marker("broker")
    with nullcontext() if marked else patch.object(Broker, "start", refuse):
        return (yield)


@pytest.fixture(scope="session")
def kafka(tmp_path_factory):
    """One real Apache Kafka for each process. Tests keep apart by their topic and group names."""
    # Kafka's own floor of 6 s would make every test of a takeover wait that long.
    properties = {"group.min.session.timeout.ms": 1000}
    broker = Broker(tmp_path_factory.mktemp("kafka"), properties=properties)
    broker.start()
    yield broker
    broker.kill()


@pytest.fixture
def app(kafka, tmp_path):
    """An app of its own on the shared broker."""
    with Deployment(kafka.bootstrap_servers, tmp_path) as deployment:
        yield deployment
    # pytest shows this only for a test that failed.
    for worker in deployment.workers:
        print(worker.log)
