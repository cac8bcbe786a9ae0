"""The journal and the state topic of one partition, as two tables of an SQLite file.

It uses a rollback journal and no write-ahead log, whose damage SQLite takes for a crash and passes
over in silence. So the one file holds all that was committed.
"""

import secrets
import sqlite3
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path

from msgspec import Struct, field
from msgspec.structs import replace

from stream_agent.clock import wall_clock
from stream_agent.errors import StateError
from stream_agent.store.envelope import Unreadable, damaged, seal, unseal
from stream_agent.store.ledger import Ledger, Writes
from stream_agent.store.restore import Restorer

_BUSY_SECONDS = 5
_APPLICATION_ID = int.from_bytes(b"SAGT")
_TABLES = [
    "CREATE TABLE head (value BLOB NOT NULL)",
    "CREATE TABLE journal (offset INTEGER PRIMARY KEY, value BLOB NOT NULL)",
    "CREATE TABLE state (key BLOB PRIMARY KEY, value BLOB NOT NULL)",
]


class Head(Struct, frozen=True):
    """What the file says of itself, as of its last commit."""

    founded: int = field(default_factory=wall_clock)
    secret: bytes = field(default_factory=lambda: secrets.token_bytes(32))
    sequence: int = 0
    """The journal's newest entry, by which a lost tail shows."""
    is_open: bool = False
    """No agent has closed it since one opened it."""
    step_floor: int = 0


class StateFile:
    """The one writer of a file, which it makes if there is none. Raises StateError."""

    def __init__(self, path: Path, capacity: int) -> None:
        self.path = path
        with _named_faults(path), ExitStack() as stack:
            real = path.resolve()
            if not real.parent.is_dir():
                raise StateError(f"cannot make {path}: there is no folder {real.parent}")
            stack.enter_context(closing(_lock(real)))
            if not real.exists():
                _create(real)
            self._db = stack.enter_context(closing(_connect(real)))
            self.head, self.ledger, self._end = _read(self._db, path, capacity)
            self.close = stack.pop_all().close

    def commit(self, writes: Writes, head: Head) -> None:
        """Store the ledger's newest entry, or raise StateError with nothing stored."""
        db, ledger = self._db, self.ledger
        head = replace(head, sequence=ledger.sequence)
        with _named_faults(self.path, "write"), db:
            db.execute("BEGIN IMMEDIATE")
            db.execute("DELETE FROM journal WHERE offset < ?", (ledger.replay_offset,))
            entry = enumerate((value for _, value in writes.journal), self._end)
            db.executemany("INSERT INTO journal VALUES (?, ?)", entry)
            for key, value in writes.state:
                if value is None:
                    db.execute("DELETE FROM state WHERE key = ?", (key,))
                else:
                    db.execute("REPLACE INTO state VALUES (?, ?)", (key, value))
            db.execute("UPDATE head SET value = ?", (seal(head),))
        ledger.committed(self._end)
        self._end += len(writes.journal)
        self.head = head


def read_state(path: Path, capacity: int) -> tuple[Head, Ledger]:
    """The file as of its last commit, even while an agent runs on it. Raises StateError."""
    with _named_faults(path):
        path.stat()
        with closing(_connect(path.resolve())) as db:
            return _read(db, path, capacity)[:2]


def is_in_use(path: Path) -> bool:
    """Whether an agent runs on the file. It only reads, so one that is starting just waits."""
    try:
        with closing(_connect(_lock_path(path.resolve()), timeout=0)) as db:
            db.execute("PRAGMA schema_version")
    except sqlite3.Error as error:
        return error.sqlite_errorcode == sqlite3.SQLITE_BUSY
    return False


def _connect(path: Path, mode: str = "rw", timeout: float = _BUSY_SECONDS) -> sqlite3.Connection:
    uri = f"{path.as_uri()}?mode={mode}"
    return sqlite3.connect(uri, timeout, isolation_level=None, check_same_thread=False, uri=True)


def _lock_path(path: Path) -> Path:
    return path.with_name(f"{path.name}-lock")


def _lock(path: Path) -> sqlite3.Connection:
    """An open transaction on an empty file. It ends with the process, and no child inherits it."""
    db = _connect(_lock_path(path), "rwc", timeout=0.2)
    try:
        db.executescript("PRAGMA journal_mode = OFF; BEGIN EXCLUSIVE")
    except sqlite3.Error as error:
        db.close()
        if error.sqlite_errorcode != sqlite3.SQLITE_BUSY:
            raise
        raise StateError(
            f"another agent has {path} open; close that one, or share one agent through "
            "`stream-agent serve --embedded`"
        ) from None
    return db


def _create(path: Path) -> None:
    """It appears whole, so a file that is empty or has no head was damaged later."""
    with tempfile.TemporaryDirectory(prefix=".state-", dir=path.parent) as folder:
        draft = Path(folder, "draft")
        draft.touch(0o600)
        with closing(_connect(draft)) as db:
            marked = f"PRAGMA application_id = {_APPLICATION_ID}"
            db.executescript(";".join(["BEGIN", marked, *_TABLES]))
            db.execute("INSERT INTO head VALUES (?)", (seal(Head()),))
            db.commit()
        # That of a deleted file would be rolled back into this one.
        path.with_name(f"{path.name}-journal").unlink(missing_ok=True)
        draft.replace(path)


def _read(db: sqlite3.Connection, path: Path, capacity: int) -> tuple[Head, Ledger, int]:
    """The head, the ledger, and the journal's next offset."""
    what = str(path)
    # A commit ends by deleting SQLite's own journal, and only this level syncs the deletion.
    db.execute("PRAGMA synchronous = EXTRA")
    with db:
        db.execute("BEGIN")
        if db.execute("PRAGMA application_id").fetchone()[0] != _APPLICATION_ID:
            raise damaged(what, "it is empty, or is not an agent's state file")
        if db.execute("PRAGMA integrity_check(1)").fetchone()[0] != "ok":
            raise damaged(what, "it fails SQLite's integrity check")
        if not {sql for (sql,) in db.execute("SELECT sql FROM sqlite_master")} >= set(_TABLES):
            raise damaged(what, "a table is missing or altered")
        heads = db.execute("SELECT CAST(value AS BLOB) FROM head").fetchall()
        state = dict(db.execute("SELECT CAST(key AS BLOB), CAST(value AS BLOB) FROM state"))
        journal = db.execute(
            "SELECT offset, CAST(value AS BLOB) FROM journal ORDER BY 1"
        ).fetchall()
    head = unseal(b"".join(value for (value,) in heads), Head, what)
    restorer = Restorer(what, capacity)
    for _ in restorer.load(state):
        pass
    for offset, value in journal:
        restorer.replay(offset, value)
    ledger = restorer.finish()
    if ledger.sequence != head.sequence:
        raise damaged(what, f"its journal ends at entry {ledger.sequence}, not {head.sequence}")
    return head, ledger, journal[-1][0] + 1 if journal else 0


@contextmanager
def _named_faults(path: Path, verb: str = "open") -> Iterator[None]:
    advice = "It is left as it is: put a copy back, or move it away to start afresh"
    try:
        yield
    except Unreadable as error:
        is_newer = "newer release" in error.fault
        raise StateError(str(error) if is_newer else f"{error.fault}. {advice}") from None
    except OSError as error:
        raise StateError(f"cannot {verb} {path}: {error.strerror}") from None
    except (sqlite3.Error, UnicodeDecodeError) as error:
        # Damage to SQLite's header shows as a plain error, or as a message that is not text.
        code = getattr(error, "sqlite_errorcode", sqlite3.SQLITE_ERROR) & 0xFF
        if code in (sqlite3.SQLITE_ERROR, sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB):
            raise StateError(f"{path} is damaged: {error}. {advice}") from None
        raise StateError(f"cannot {verb} {path}: {error}") from None
