import pytest

from tests.security.secured import SecuredBroker


@pytest.fixture(scope="package")
def secured(tmp_path_factory):
    with SecuredBroker(tmp_path_factory.mktemp("secured")) as broker:
        yield broker


@pytest.fixture(scope="package")
def kafka(secured):
    """So `app` is on the secured broker. Its own producers and readers are the super user's."""
    return secured
