import pytest

from tests.support import programs


def test_a_program_that_cannot_be_had_fails_its_test_with_every_cause(monkeypatch, tmp_path):
    monkeypatch.setitem(programs.SOURCES, "absent", programs.SOURCES["haproxy"])
    monkeypatch.setattr(programs, "FOLDER", tmp_path)
    monkeypatch.setenv("PATH", str(tmp_path))

    with pytest.raises(pytest.fail.Exception, match=r"not installed; this system has no apt-get"):
        programs.program("absent")
