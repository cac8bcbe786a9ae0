import pytest

from tests.upgrade import release


@pytest.fixture(scope="session", params=release.TREES)
def commit(request):
    return request.param


@pytest.fixture(scope="session")
def versions(commit, tmp_path_factory):
    return release.unpack(tmp_path_factory.mktemp(commit), commit)


@pytest.fixture(scope="session")
def old(versions):
    return versions[0]


@pytest.fixture(scope="session")
def new(versions):
    return versions[1]
