"""Programs that the tests run, fetched once into the user's cache. Nothing here needs root."""

import asyncio
import fcntl
import os
import shutil
import subprocess
import tempfile
from functools import cache
from pathlib import Path

import pytest


class Unavailable(Exception):
    """This source cannot give the program on this system."""


def program(name):
    """Its path. Without it the test is skipped, except in CI, where it fails."""
    path, reasons = _fetch(name)
    return path or unavailable(f"{name} could not be fetched: {'; '.join(reasons)}")


def unavailable(reason):
    if os.environ.get("CI", "").lower() in ("true", "1"):
        pytest.fail(reason, pytrace=False)
    pytest.skip(reason)


def _from_debian(name, work):
    """Unpack the package, with package lists of our own, which any user may write."""
    if shutil.which("apt-get") is None:
        raise Unavailable("this system has no apt-get")
    (work / "lists" / "partial").mkdir(parents=True)
    apt = [
        "apt-get",
        "-qq",
        "-o",
        f"Dir::State::Lists={work / 'lists'}",
        "-o",
        f"Dir::Cache={work}",
    ]
    # One unreachable repository fails the update, though the others may have the package.
    subprocess.run([*apt, "update"], capture_output=True, timeout=120)
    # promtool has a package of its own in newer releases only.
    for package in dict.fromkeys([name, "prometheus"]):
        subprocess.run([*apt, "download", package], cwd=work, capture_output=True, timeout=120)
        if archives := list(work.glob(f"{package}_*.deb")):
            subprocess.run(["dpkg-deb", "--extract", archives[0], work], check=True)
            return work / "usr" / "bin" / name
    raise Unavailable("apt-get could not download it")


def _from_conda_forge(name, work):
    import rattler

    async def install():
        system = rattler.VirtualPackage.detect()
        records = await rattler.solve(["conda-forge"], [name], virtual_packages=system)
        await rattler.install(records, work, show_progress=False)

    try:
        asyncio.run(asyncio.wait_for(install(), 120))
    except Exception as error:  # rattler's errors have no common base.
        raise Unavailable(f"conda-forge: {error!r}") from error
    return work / "bin" / name


# Each is one self-contained file. conda-forge's Prometheus is older, and comes without promtool.
_SOURCES = {
    "prometheus": (_from_debian, _from_conda_forge),
    "promtool": (_from_debian,),
    "kustomize": (_from_conda_forge,),
    "docker-compose": (_from_conda_forge,),
}


@cache
def _fetch(name):
    """The path, or None and why each source failed."""
    home = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache").absolute()
    folder = home / "stream-agent" / "programs"
    folder.mkdir(parents=True, exist_ok=True)
    path, reasons = folder / name, []
    with (folder / ".lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        for source in _SOURCES[name]:
            if path.exists():
                break
            with tempfile.TemporaryDirectory(dir=folder) as work:
                try:
                    source(name, Path(work)).resolve(strict=True).rename(path)
                except (Unavailable, OSError, subprocess.SubprocessError) as error:
                    reasons.append(str(error))
    if path.exists():
        return path, []
    return shutil.which(name), reasons


def run(*command, **options):
    """What the command prints. It must succeed."""
    done = subprocess.run(command, capture_output=True, text=True, timeout=240, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout
