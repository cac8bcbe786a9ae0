"""The export file: one sealed value, like those in the state topic. docs/state.md describes it."""

import os
import tempfile
from pathlib import Path

from msgspec import Struct

from stream_agent.engine.state import ExperimentState
from stream_agent.errors import StateError, UserError
from stream_agent.store.envelope import seal, unseal

_MAGIC = b"SAGT"


class Backup(Struct, frozen=True):
    """What an app had learned at `time`."""

    app_id: str
    founded: int
    """When the app's layout was written, which tells it from a namesake on another cluster."""
    time: int
    experiments: list[ExperimentState]
    expired: dict[str, int]
    """The last step of each experiment that has expired."""
    positions: list[tuple[str, int, int]]
    """The topic, partition and an offset of each input. No record from there on is counted."""


def check_target(path: Path) -> None:
    """Raise UserError if a backup at this path would replace anything but another backup."""
    if path.exists() and not (path.is_file() and _start(path) in (b"", _MAGIC)):
        raise UserError(f"{path} exists and is not an export file, so it is not replaced")


def write_backup(backup: Backup, path: Path) -> None:
    """The path holds the whole of the earlier file or of this one, whatever fails."""
    target = path.resolve()
    try:
        with tempfile.TemporaryDirectory(prefix=".export-", dir=target.parent) as directory:
            draft = Path(directory, target.name)
            with draft.open("wb") as file:
                file.write(seal(backup))
                file.flush()
                os.fsync(file.fileno())
            draft.replace(target)
    except OSError as error:
        raise UserError(f"cannot write {path}: {error.strerror}") from None


def read_backup(path: Path) -> Backup:
    """Raises UserError."""
    if _start(path) != _MAGIC:
        raise UserError(f"{path} is not a file that `stream-agent state export` wrote")
    try:
        return unseal(path.read_bytes(), Backup, str(path))
    except StateError as error:
        # The last sentence is advice on an app's own topics.
        fault, _, _ = str(error).rpartition(". ")
        raise UserError(f"{fault}. Nothing was imported") from None


def _start(path: Path) -> bytes:
    try:
        with path.open("rb") as file:
            return file.read(len(_MAGIC))
    except OSError as error:
        raise UserError(f"cannot read {path}: {error.strerror}") from None
