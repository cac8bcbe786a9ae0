"""The export file: one sealed value, like those in the state topic."""

import os
import tempfile
from pathlib import Path

from msgspec import Struct

from stream_agent.engine.orders.standing import StandingOrder
from stream_agent.errors import UserError
from stream_agent.store.envelope import Unreadable, is_sealed, seal, unseal, version_of
from stream_agent.store.migrations.format1 import OldExperiment
from stream_agent.store.stored_spec import open_spec
from stream_agent.store.values import StoredExperiment

_START_BYTES = 16


class Backup(Struct, frozen=True):
    """What an app had learned at `time`."""

    app_id: str
    founded: int
    """When the app's layout was written, which tells it from a namesake on another cluster."""
    time: int
    experiments: list[StoredExperiment]
    expired: dict[str, int]
    """The last step of each experiment that has expired."""
    positions: list[tuple[str, int, int]]
    """The topic, partition and an offset of each input. No record from there on is counted."""
    orders: list[StandingOrder] = []
    """The orders for patterns, which experiments that start later are to obey."""
    cuts: list[tuple[str, int, int]] = []
    """But for so many rewards of the pack at that offset, by the input's topic and partition."""


class _OldBackup(Backup, frozen=True):
    experiments: list[OldExperiment]  # type: ignore[assignment]


def check_target(path: Path) -> None:
    """Raise UserError if a backup at this path would replace anything but another backup."""
    if path.exists() and not (path.is_file() and (not (start := _start(path)) or is_sealed(start))):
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
    if not is_sealed(_start(path)):
        raise UserError(f"{path} is not a file that `stream-agent state export` wrote")
    sealed, what = path.read_bytes(), str(path)
    try:
        if version_of(sealed, what) > 1:
            backup = unseal(sealed, Backup, what)
        else:
            old = unseal(sealed, _OldBackup, what)
            upgraded = [experiment.upgraded() for experiment in old.experiments]
            backup = Backup(old.app_id, old.founded, old.time, upgraded, old.expired, old.positions)
        for experiment in backup.experiments:
            open_spec(experiment.spec, what)
    except Unreadable as error:
        raise UserError(f"{error.fault}. Nothing was imported") from None
    return backup


def _start(path: Path) -> bytes:
    try:
        with path.open("rb") as file:
            return file.read(_START_BYTES)
    except OSError as error:
        raise UserError(f"cannot read {path}: {error.strerror}") from None
