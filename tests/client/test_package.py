"""The light package, built as a release would be, and used with only what it declares."""

import json
import shutil
import subprocess
import sys
import tomllib
import zipfile
from importlib.metadata import distribution
from pathlib import Path

import pytest
from packaging.requirements import Requirement

from tests.client.support import create_topics, decision, environment

ROOT = Path(__file__).parents[2]
PACKAGE = ROOT / "packages" / "client"
CODECS = "gzip", "snappy", "lz4", "zstd"

PROGRAM = """
import importlib, pkgutil, sys
sys.path[:0] = sys.argv[1:3]
import stream_agent
from stream_agent.client import Client

for module in pkgutil.walk_packages(stream_agent.__path__, "stream_agent."):
    if not module.name.endswith((".litellm.proxy", ".openfeature")):  # They need their extras.
        importlib.import_module(module.name)
with Client() as agent:
    for name in sys.argv[3:]:
        agent.next_decision(name, "x", timeout=60)
        agent.reward(agent.decision(name, "x", key="customer"), 1)
"""


def project(folder):
    return tomllib.loads((folder / "pyproject.toml").read_text())["project"]


def needed(requirements, extras=()):
    """The names of the distributions that these come to, by what is installed here."""
    names = set()
    for each in map(Requirement, requirements or ()):
        if not each.marker or any(each.marker.evaluate({"extra": e}) for e in ("", *extras)):
            installed = distribution(each.name)
            assert installed.version in each.specifier
            names |= {installed.name} | needed(installed.requires, each.extras)
    return names


def build(folder, target, into):
    command = sys.executable, "-m", "hatchling", "build", "-t", target, "-d", into
    subprocess.run(command, cwd=folder, check=True, capture_output=True)
    (built,) = into.iterdir()
    return built


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    return build(PACKAGE, "wheel", tmp_path_factory.mktemp("wheel"))


def test_it_comes_to_twelve_packages_at_most_with_no_pin_and_has_the_products_version():
    light, whole = project(PACKAGE), project(ROOT)

    assert len({light["name"], *needed(light["dependencies"])}) <= 12
    assert not [each for each in light["dependencies"] if "==" in each]
    for key in "version", "requires-python", "license":
        assert light[key] == whole[key]


@pytest.mark.slow
def test_the_sdist_builds_the_same_wheel(wheel, tmp_path):
    shutil.unpack_archive(build(PACKAGE, "sdist", tmp_path / "sdist"), tmp_path / "source")
    (source,) = (tmp_path / "source").iterdir()

    def contents(path):
        with zipfile.ZipFile(path) as archive:
            return {name: archive.read(name) for name in archive.namelist() if "-info/" not in name}

    assert contents(build(source, "wheel", tmp_path / "wheel")) == contents(wheel)
    assert "stream_agent/client/blocking.py" in contents(wheel)


def test_the_wheel_alone_reads_decisions_of_every_compression_and_reports(wheel, app, tmp_path):
    create_topics(app, decisions=1, rewards=1)
    for codec in CODECS:
        # Long, because librdkafka leaves a batch as it is unless that makes it shorter.
        message = decision(codec, 1, "a", weights={"a": 1.0}, note="x" * 2000)
        app.send("decisions", message, producer=app.producer(compression_type=codec))
    (libraries := tmp_path / "libraries").mkdir()
    for installed in map(distribution, needed(project(PACKAGE)["dependencies"])):
        for top in {file.parts[0] for file in installed.files} - {"..", "__pycache__"}:
            (libraries / top).symlink_to(installed.locate_file(top))

    command = sys.executable, "-I", "-S", "-c", PROGRAM, wheel, libraries, *CODECS
    done = subprocess.run(command, env=environment(app), capture_output=True, text=True)

    assert (done.returncode, done.stderr) == (0, "")
    rewards = [json.loads(record.value()) for record in app.read("rewards").wait_for(4)]
    assert [(each["experiment"], each["arm"]) for each in rewards] == [(c, "a") for c in CODECS]
