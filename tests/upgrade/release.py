"""The releases and the present code, each as a program that a test can run.

A release's package and its example plug-in are kept as an archive, so that a clone with no history
can test against them:

    git archive COMMIT stream_agent examples/plugin | xz -9 > tests/upgrade/releases/COMMIT.tar.xz
"""

import os
import sys
import tarfile
import textwrap
from dataclasses import dataclass
from pathlib import Path

from tests.support.programs import run

TREES = {
    "863608e": {
        "stream_agent": "cda2b611f897be56f8118b80b68543a862d0b67e",
        "examples/plugin": "9788e2ad15816ddd0a8745f103e0ca3fe16d54ad",
    },
    "445fde1": {
        "stream_agent": "0f13d08e4099110834cbffd3dfbda9528e2d7b77",
        "examples/plugin": "2a78e6393c3ec26a29be3835027a75e793832176",
    },
}
"""What `git rev-parse COMMIT:FOLDER` prints, for each release from the oldest on."""
FIRST, *_, LATEST = TREES
ROOT = Path(__file__).parents[2]


@dataclass(frozen=True)
class Code:
    """One version of stream_agent, in `root`, with the plug-ins in `plugins` installed."""

    root: Path
    plugins: Path

    @property
    def python(self):
        path = os.pathsep.join([str(self.root), str(self.plugins)])
        return ["env", f"PYTHONPATH={path}", sys.executable, "-P"]

    def program(self, *snippets):
        """`stream-agent`, after these snippets of Python."""
        start = "import stream_agent.__main__"
        return [*self.python, "-c", "\n".join([*map(textwrap.dedent, snippets), start])]

    def command(self, *words):
        """The output of a command, which must succeed."""
        return run(*self.program(), *map(str, words))


def archive_of(commit):
    return Path(__file__).with_name("releases") / f"{commit}.tar.xz"


def unpack(directory, commit=FIRST):
    """That release and the present code. Both have that release's example plug-in."""
    with tarfile.open(archive_of(commit)) as archive:
        for member in archive:
            if member.isfile():
                path = directory / member.name
                path.parent.mkdir(parents=True, exist_ok=True)
                path.write_bytes(archive.extractfile(member).read())
    plugins = directory / "examples" / "plugin"
    install(plugins, "epsilon-greedy", "epsilon_greedy:EpsilonGreedy")
    return Code(directory, plugins), Code(ROOT, plugins)


def install(directory, policy, target):
    """Write what an installer would for a package with this policy."""
    metadata = directory / f"{policy.replace('-', '_')}-1.0.dist-info"
    metadata.mkdir()
    (metadata / "METADATA").write_text(f"Name: {policy}\nVersion: 1.0\n")
    (metadata / "entry_points.txt").write_text(f"[stream_agent.policies]\n{policy} = {target}\n")
