"""Programs that the tests run, fetched once into the user's cache. Nothing here needs root.

`python -m tests.support.programs` fetches them all, with Kafka's jars.
"""

import asyncio
import fcntl
import hashlib
import os
import re
import shlex
import shutil
import subprocess
import sys
from contextlib import contextmanager
from functools import cache, partial
from pathlib import Path

import pytest

from stream_agent.errors import UserError
from stream_agent.local import artifacts

_CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache").absolute()
FOLDER = _CACHE / "stream-agent" / "programs"
"""Holds a folder for each package, and `bin`, with a script that starts each fetched program."""
_LITELLM_VERSIONS = Path(__file__).parents[2] / "constraints-litellm.txt"


class Unavailable(Exception):
    """The program cannot be had on this system, or not from this source."""


def program(name):
    """Its path. It is then on the PATH of the tests too, for the commands of the manual."""
    try:
        return _fetch(name)
    except Unavailable as error:
        pytest.fail(str(error), pytrace=False)


def litellm():
    """Its proxy, in an environment of its own, since it needs other versions than the tests do.

    That has the product's dependencies too. The product itself comes by PYTHONPATH.
    """

    def install(root):
        _call(sys.executable, "-m", "venv", root)
        _call(root / "bin" / "pip", "install", "--no-compile", "--no-deps", "-r", _LITELLM_VERSIONS)

    digest = hashlib.sha256(_LITELLM_VERSIONS.read_bytes() + sys.version.encode()).hexdigest()
    with _locked():
        return _unpacked(f"litellm-{digest[:12]}", install) / "bin" / "litellm"


def put_on_path():
    os.environ["PATH"] = f"{FOLDER / 'bin'}{os.pathsep}{os.environ['PATH']}"


def run(*command, **options):
    """What the command prints. It must succeed."""
    done = subprocess.run(command, capture_output=True, text=True, timeout=240, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def _installed(name):
    if path := shutil.which(name):
        return Path(path)
    raise Unavailable("it is not installed")


def _installed_jdk(name):
    """A runtime alone will not do, as the tests compile Java clients."""
    _call(_installed("javac"), "--release", str(artifacts.OLDEST_JAVA), "-version")
    return _installed(name)


def _debian(package, name):
    root = _unpacked(f"debian-{package}", partial(_unpack_with_apt, package))
    found = [path for path in root.glob(f"**/*bin/{name}") if path.is_file()]
    if not found:
        raise Unavailable(f"the package {package} does not have it")
    libraries = sorted({str(path.parent) for path in root.rglob("lib*.so*")})
    return _launcher(name, "env", f"LD_LIBRARY_PATH={':'.join(libraries)}", found[0])


def _unpack_with_apt(package, root):
    """The package and what this system lacks for it, through lists that any user may write."""
    if shutil.which("apt-get") is None:
        raise Unavailable("this system has no apt-get")
    work = root / "apt"
    (work / "partial").mkdir(parents=True)
    apt = ["apt-get", "-q", "-o", f"Dir::State::Lists={work}", "-o", f"Dir::Cache={work}"]
    # One unreachable repository fails the update, though the others may have the package.
    subprocess.run([*apt, "update"], capture_output=True, timeout=300)
    plan = _call(*apt, "--simulate", "--no-install-recommends", "install", package)
    _call(*apt, "download", *{package, *re.findall(r"^Inst (\S+)", plan, re.MULTILINE)}, cwd=work)
    for archive in work.glob("*.deb"):
        _call("dpkg-deb", "--extract", archive, root)
    shutil.rmtree(work)


def _conda_forge(package, name):
    root = _unpacked(f"conda-{package}", partial(_install_with_rattler, package))
    if not (root / "bin" / name).exists():
        raise Unavailable(f"the package {package} does not have it")
    return _launcher(name, root / "bin" / name)


def _install_with_rattler(package, root):
    import rattler

    async def install():
        system = rattler.VirtualPackage.detect()
        records = await rattler.solve(["conda-forge"], [package], virtual_packages=system)
        await rattler.install(records, root, show_progress=False)

    try:
        asyncio.run(asyncio.wait_for(install(), 600))
    except Exception as error:  # rattler's errors have no common base.
        raise Unavailable(f"conda-forge: {error!r}") from error


def _unpacked(label, unpack):
    """A package's folder. It is filled in place, because its files may name their own paths."""
    root = FOLDER / re.sub(r"[^\w-]", "-", label)
    if not (root / ".complete").exists():
        shutil.rmtree(root, ignore_errors=True)
        root.mkdir()
        unpack(root)
        (root / ".complete").touch()
    return root


def _launcher(name, *command):
    draft = FOLDER / "draft"
    draft.write_text(f'#!/bin/sh\nexec {shlex.join(map(str, command))} "$@"\n')
    draft.chmod(0o755)
    return draft.rename(FOLDER / "bin" / name)


def _call(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, timeout=600, **options)
    if done.returncode:
        raise Unavailable(f"{command[0]}: {done.stderr.strip()}")
    return done.stdout


_JDK = [_installed_jdk, partial(_conda_forge, f"openjdk={artifacts.OLDEST_JAVA}")]
# In order of preference. The system's own comes last where an old version would fail the tests.
SOURCES = {
    "java": _JDK,
    "javac": _JDK,
    "kcat": [_installed, partial(_debian, "kcat"), partial(_conda_forge, "kafkacat")],
    "curl": [_installed, partial(_debian, "curl")],
    "haproxy": [_installed, partial(_debian, "haproxy")],
    "systemd-analyze": [_installed, partial(_debian, "systemd")],
    "prometheus": [partial(_debian, "prometheus"), partial(_conda_forge, "prometheus"), _installed],
    # It has a package of its own in newer releases of Debian only.
    "promtool": [partial(_debian, "prometheus"), partial(_debian, "promtool"), _installed],
    "kustomize": [partial(_conda_forge, "kustomize"), _installed],
    "etcd": [partial(_conda_forge, "etcd"), _installed],
    "kube-apiserver": [partial(_conda_forge, "kubernetes-server"), _installed],
    "kubectl": [partial(_conda_forge, "kubernetes-client"), _installed],
    "docker-compose": [partial(_conda_forge, "docker-compose"), _installed],
}


@contextmanager
def _locked():
    (FOLDER / "bin").mkdir(parents=True, exist_ok=True)
    with (FOLDER / ".lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield


@cache
def _fetch(name):
    launcher, reasons = FOLDER / "bin" / name, []
    if launcher.exists():
        return launcher
    with _locked():
        for source in SOURCES[name]:
            try:
                return source(name)
            except (Unavailable, OSError, subprocess.SubprocessError) as error:
                reasons.append(str(error))
    raise Unavailable(f"Install {name}, which could not be fetched: {'; '.join(reasons)}")


def main():
    put_on_path()
    fetchers = {name: partial(_fetch, name) for name in SOURCES} | {"litellm": litellm}
    for name, fetch in fetchers.items():
        try:
            print(f"{name}: {fetch()}", flush=True)
        except Unavailable as error:
            # Only the tests that need it fail.
            print(error, file=sys.stderr)
    try:
        print(f"Apache Kafka: {artifacts.classpath()}")
    except UserError as error:
        sys.exit(str(error))


if __name__ == "__main__":
    main()
