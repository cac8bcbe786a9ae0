import pytest

from tests.security.secured import SecuredBroker
from tests.support.deployment import Deployment


@pytest.fixture(scope="package")
def secured(tmp_path_factory):
    with SecuredBroker(tmp_path_factory.mktemp("secured")) as broker:
        yield broker


@pytest.fixture
def app(secured, tmp_path):
    """An app on the secured broker. Its own producers and readers are the super user's."""
    with Deployment(secured.bootstrap_servers, tmp_path) as deployment:
        yield deployment
    for worker in deployment.workers:
        print(worker.log)
