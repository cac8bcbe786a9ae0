import pytest

from tests.embedded.support import TABLES, Clock


@pytest.fixture
def config(tmp_path):
    path = tmp_path / "agent.toml"
    path.write_text(TABLES)
    return path


@pytest.fixture
def state(tmp_path):
    return tmp_path / "agent.db"


@pytest.fixture
def clock():
    return Clock()
