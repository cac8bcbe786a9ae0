"""Apache Kafka's jars, and a Java to run them, fetched once into the user's cache."""

import fcntl
import os
import re
import shutil
import subprocess
import sys
import zipfile
from importlib.util import find_spec
from pathlib import Path

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, SpinnerColumn, TextColumn

from stream_agent.errors import UserError

KAFKA_VERSION = "4.4.0"
OLDEST_JAVA = 17

_KAFKA = f"org.apache.kafka:kafka_2.13:{KAFKA_VERSION}"
# Kafka's artifact brings Log4j, but not the binding that routes its own messages there.
_LOG_BINDING = "org.apache.logging.log4j:log4j-slf4j-impl:2.25.5"


def java() -> Path:
    """The `java` of JAVA_HOME or PATH if it is new enough, and otherwise a downloaded one."""
    _require_demo_extra()
    folders = [f"{home}/bin"] if (home := os.environ.get("JAVA_HOME")) else []
    found = shutil.which("java", path=os.pathsep.join([*folders, *os.get_exec_path()]))
    if found and _major_version(found) >= OLDEST_JAVA:
        return Path(found).absolute()
    import cjdk

    if not sys.stderr.isatty():
        os.environ.setdefault("CJDK_HIDE_PROGRESS_BARS", "1")
    try:
        return cjdk.java_home(vendor="zulu", version=str(OLDEST_JAVA)).absolute() / "bin" / "java"
    except cjdk.CjdkError as error:
        raise UserError(
            f"Kafka needs Java {OLDEST_JAVA} or newer; none was found and none could be "
            "downloaded: install one, or point JAVA_HOME at it"
        ) from error


def _major_version(java: str) -> int:
    """Builds add to the number as they like, as in conda-forge's 17.0.18-internal."""
    said = subprocess.run([java, "-version"], capture_output=True, text=True).stderr
    return int(found[1]) if (found := re.search(r'version "(\d+)', said)) else 0


def classpath() -> str:
    """A Java class path with the broker, kafka-clients and all that they need."""
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache").absolute()
    jars = cache / "stream-agent" / f"kafka-{KAFKA_VERSION}"
    if not jars.is_dir():
        _require_demo_extra()
        try:
            _install(jars)
        except OSError as error:
            raise UserError(
                f"cannot store Kafka in {jars}: {error.strerror}; XDG_CACHE_HOME moves the cache"
            ) from error
    return str(jars / "*")


def _require_demo_extra() -> None:
    if find_spec("jgo") is None:
        raise UserError(
            "the local broker needs the demo extra: install again with it, "
            "as in pip install '.[demo]'"
        )


def _install(jars: Path) -> None:
    """Make `jars` appear whole or not at all, whoever else is fetching or was interrupted."""
    jars.parent.mkdir(parents=True, exist_ok=True)
    with jars.with_name(f"{jars.name}.lock").open("w") as lock, _progress() as progress:
        progress.add_task(f"Fetching Apache Kafka {KAFKA_VERSION}", total=None)
        fcntl.flock(lock, fcntl.LOCK_EX)
        if jars.is_dir():
            return
        # jgo trusts any file that it finds, even half of one, so every attempt starts empty.
        staging = jars.with_name(f"{jars.name}.partial")
        shutil.rmtree(staging, ignore_errors=True)
        (staging / "jars").mkdir(parents=True)
        try:
            for jar in _download(staging / "maven", progress):
                jar.rename(staging / "jars" / jar.name)
            (staging / "jars").rename(jars)
        finally:
            shutil.rmtree(staging, ignore_errors=True)


def _download(repository: Path, progress: Progress) -> list[Path]:
    from jgo.maven import MavenContext
    from requests import RequestException

    maven = MavenContext(repo_cache=repository, timeout=30)
    failure = f"cannot fetch Apache Kafka {KAFKA_VERSION} from Maven Central"
    try:
        # Resolved together with Kafka, the binding would hold kafka-clients to an older version.
        kafka, needed = maven.resolver.resolve([maven.create_dependency(_KAFKA)])
        dependencies = [*kafka, *needed, maven.create_dependency(_LOG_BINDING)]
        return [
            _intact(dependency.artifact.resolve())
            for dependency in progress.track(dependencies, task_id=progress.task_ids[0])
        ]
    except RequestException as error:
        raise UserError(
            f"{failure} ({type(error).__name__}): the first start needs the network; "
            "behind a proxy, set HTTPS_PROXY"
        ) from error
    except (RuntimeError, SyntaxError, zipfile.BadZipFile) as error:
        raise UserError(f"{failure}: {error}") from error


def _intact(jar: Path) -> Path:
    # jgo only warns of a wrong checksum, and a damaged jar would stay in the cache for good.
    with zipfile.ZipFile(jar) as archive:
        if archive.testzip() is not None:
            raise zipfile.BadZipFile(f"{jar.name} arrived damaged")
    return jar


def _progress() -> Progress:
    return Progress(
        SpinnerColumn(),
        TextColumn("{task.description}"),
        BarColumn(),
        MofNCompleteColumn(),
        console=Console(stderr=True, quiet=not sys.stderr.isatty()),
        transient=True,
        disable=not sys.stderr.isatty(),
    )


if __name__ == "__main__":
    try:
        print(f"Apache Kafka: {classpath()}\nJava: {java()}")
    except UserError as error:
        sys.exit(f"stream-agent: {error}")
