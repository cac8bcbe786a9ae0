"""The archives are the releases, and the upgrade tests really run them."""

import hashlib
import shutil
import subprocess
import tarfile

from tests.support.programs import run
from tests.upgrade.release import ROOT, TREES, archive_of


def git_hash(kind, content):
    return hashlib.sha1(f"{kind} {len(content)}\0".encode() + content).digest()


def tree_hash(archive, folder):
    """Git's id of a folder, which depends on every name and byte in it."""
    entries = {}
    for member in archive:
        parent, _, name = member.name.rpartition("/")
        if parent == folder and member.isdir():
            entries[f"{name}/"] = f"40000 {name}\0".encode() + tree_hash(archive, member.name)
        elif parent == folder:
            content = archive.extractfile(member).read()
            entries[name] = f"100644 {name}\0".encode() + git_hash("blob", content)
    return git_hash("tree", b"".join(entries[name] for name in sorted(entries)))


def in_history(commit, folder):
    """The folder's id at the release, or None in a shallow clone or an export."""
    if shutil.which("git") is None:
        return None
    command = ["git", "rev-parse", "--verify", "--quiet", f"{commit}:{folder}"]
    return subprocess.run(command, cwd=ROOT, capture_output=True, text=True).stdout.strip() or None


def test_the_archive_holds_exactly_the_released_files(commit):
    for folder, tree in TREES[commit].items():
        with tarfile.open(archive_of(commit)) as archive:
            assert tree_hash(archive, folder).hex() == tree
        assert in_history(commit, folder) in (tree, None)


def test_each_version_runs_its_own_code(old, new):
    for code in old, new:
        path = run(*code.python, "-c", "import stream_agent; print(stream_agent.__file__)")
        assert path.strip() == str(code.root / "stream_agent" / "__init__.py")
    assert old.root != new.root
