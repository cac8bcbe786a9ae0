"""Fetching Kafka, from a Maven repository on loopback that holds two tiny artifacts."""

import shutil
import socket
import sys
import threading
import zipfile
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import cjdk
import jgo.maven
import pytest

from stream_agent.errors import UserError
from stream_agent.local import artifacts
from stream_agent.local.processes import LOOPBACK

KAFKA_JAR = f"kafka_2.13-{artifacts.KAFKA_VERSION}.jar"


def publish(root, coordinate):
    group, name, version = coordinate.split(":")
    folder = root.joinpath(*group.split("."), name, version)
    folder.mkdir(parents=True)
    (folder / f"{name}-{version}.pom").write_text(
        f"<project><groupId>{group}</groupId><artifactId>{name}</artifactId>"
        f"<version>{version}</version></project>"
    )
    with zipfile.ZipFile(folder / f"{name}-{version}.jar", "w") as jar:
        jar.writestr("Main.class", "bytecode")


def fetch_from(port, monkeypatch):
    remote = {"test": f"http://{LOOPBACK}:{port}"}
    context = partial(jgo.maven.MavenContext, remote_repos=remote)
    monkeypatch.setattr(jgo.maven, "MavenContext", context)


def fetched_jars():
    return {jar.name: jar.read_bytes() for jar in Path(artifacts.classpath()).parent.iterdir()}


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture
def repository(tmp_path, monkeypatch):
    root = tmp_path / "repository"
    publish(root, artifacts._KAFKA)
    publish(root, artifacts._LOG_BINDING)
    handler = partial(SimpleHTTPRequestHandler, directory=root)
    with ThreadingHTTPServer((LOOPBACK, 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        fetch_from(server.server_port, monkeypatch)
        yield root
        server.shutdown()


def published_jars(repository):
    return {jar.name: jar.read_bytes() for jar in repository.rglob("*.jar")}


def test_second_use_needs_no_repository(repository):
    published = published_jars(repository)
    assert fetched_jars() == published
    shutil.rmtree(repository)
    assert fetched_jars() == published


def test_concurrent_fetches_all_get_whole_jars(repository):
    with ThreadPoolExecutor(4) as pool:
        fetches = [pool.submit(fetched_jars) for _ in range(4)]
    assert [fetch.result() for fetch in fetches] == [published_jars(repository)] * 4


def test_half_a_jar_from_a_killed_fetch_is_not_used(repository, cache):
    left = cache / "stream-agent" / f"kafka-{artifacts.KAFKA_VERSION}.partial" / "maven"
    shutil.copytree(repository, left)
    next(left.rglob(KAFKA_JAR)).write_bytes(b"PK")
    assert fetched_jars() == published_jars(repository)


def test_damaged_download_is_refused_and_not_kept(repository):
    jar = next(repository.rglob(KAFKA_JAR))
    whole = jar.read_bytes()
    jar.write_bytes(whole.replace(b"bytecode", b"bytecodf"))
    with pytest.raises(UserError, match="arrived damaged"):
        artifacts.classpath()
    jar.write_bytes(whole)
    assert fetched_jars()[KAFKA_JAR] == whole


def test_no_network_says_that_the_first_start_needs_it(monkeypatch):
    with socket.socket() as not_listening:
        not_listening.bind((LOOPBACK, 0))
        fetch_from(not_listening.getsockname()[1], monkeypatch)
        with pytest.raises(UserError, match="first start needs the network"):
            artifacts.classpath()


@pytest.mark.parametrize("needs_jgo", [artifacts.classpath, artifacts.java])
def test_missing_extra_is_named(needs_jgo, monkeypatch):
    monkeypatch.setitem(sys.modules, "jgo", None)
    with pytest.raises(UserError, match="demo extra"):
        needs_jgo()


@pytest.fixture
def old_java(tmp_path, monkeypatch):
    monkeypatch.setenv("JAVA_HOME", str(fake_java_home(tmp_path / "old", "11.0.2")))


def fake_java_home(home, version):
    java = home / "bin" / "java"
    java.parent.mkdir(parents=True)
    java.write_text(f"#!/bin/sh\necho 'openjdk version \"{version}\"' >&2\n")
    java.chmod(0o755)
    return home


@pytest.mark.parametrize("version", ["17.0.9", "17.0.18-internal", "25-ea"])
def test_any_build_of_a_new_enough_java_is_used(version, tmp_path, monkeypatch):
    monkeypatch.setenv("JAVA_HOME", str(fake_java_home(tmp_path, version)))
    assert artifacts.java() == tmp_path / "bin" / "java"


def test_old_java_gives_way_to_a_downloaded_one(old_java, tmp_path, monkeypatch):
    downloaded = fake_java_home(tmp_path / "downloaded", "17.0.9")
    monkeypatch.setattr(cjdk, "java_home", lambda **_: downloaded)
    assert artifacts.java() == downloaded / "bin" / "java"


def test_old_java_and_no_download_says_what_to_install(old_java, monkeypatch):
    def offline(**_):
        raise cjdk.InstallError("no route")

    monkeypatch.setattr(cjdk, "java_home", offline)
    with pytest.raises(UserError, match="Java 17 or newer"):
        artifacts.java()
