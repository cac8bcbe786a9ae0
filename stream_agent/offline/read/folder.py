"""A folder of parts, as Spark and the warehouses export a table, read as if it were one file."""

import re
from collections.abc import Collection, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from itertools import chain
from pathlib import Path
from urllib.parse import unquote

from stream_agent.errors import UserError
from stream_agent.offline.read.formats import LogSource, RowBatch, open_file
from stream_agent.offline.read.sheet import NoRows
from stream_agent.protocol.names import quoted

_NO_VALUE = "__HIVE_DEFAULT_PARTITION__"


def open_source(
    path: Path, encoding: str, names: Collection[str]
) -> AbstractContextManager[LogSource]:
    """`names` are columns that it is known to have."""
    if path.is_dir():
        return nullcontext(Folder(path, encoding, names))
    return open_file(path, encoding, names)


class Folder:
    """A folder on the way to a part that is named `COLUMN=VALUE` gives its rows that column."""

    def __init__(self, path: Path, encoding: str, names: Collection[str]) -> None:
        if (path / "_delta_log").exists():
            raise UserError("it is a Delta table, whose files hold deleted rows too; export it")
        self._path, self._encoding, self._named = path, encoding, names
        files = (each.relative_to(path) for each in path.rglob("*") if each.is_file())
        self._parts: dict[Path, list[str]] = {}
        self._done, self.line_word = 0, ""
        for part in sorted(filter(_is_data, files), key=_by_number):
            with suppress(NoRows), self._open(part) as source:
                self._parts[part] = [*source.names, *_partition(part)]
                self.separator, self.is_json = source.separator, source.is_json
        if not self._parts:
            raise UserError("the folder has no file with rows")
        self.names = list(dict.fromkeys(chain.from_iterable(self._parts.values())))

    def share_read(self) -> float:
        return self._done / len(self._parts)

    def batches(self, names: Collection[str], numeric: Collection[str]) -> Iterator[RowBatch]:
        for part, offered in self._parts.items():
            given = {name: value for name, value in _partition(part).items() if name in names}
            with suppress(NoRows), self._open(part) as source:
                # JSON leaves out a field that has no value.
                for name in () if source.is_json else sorted({*names} - {*offered}):
                    raise UserError(f"it has no column {quoted(name)}, as other parts do")
                self.line_word = f"{part}: {source.line_word}"
                for batch in source.batches({*names} - given.keys(), numeric):
                    columns = {name: [value] * len(batch.lines) for name, value in given.items()}
                    yield RowBatch(batch.lines, batch.columns | columns)
            self._done += 1

    @contextmanager
    def _open(self, part: Path) -> Iterator[LogSource]:
        try:
            with open_file(self._path / part, self._encoding, self._named) as source:
                yield source
        except NoRows:
            raise
        except UserError as error:
            raise UserError(f"{part}: {error}") from None


def _is_data(part: Path) -> bool:
    """As Spark has it, which writes `_SUCCESS`, `_temporary` and `.crc` files beside the data."""
    hidden = (name[0] == "." or (name[0] == "_" and "=" not in name) for name in part.parts)
    return not any(hidden) and part.suffix != "._COPYING_"


def _by_number(part: Path) -> str:
    """So that hour=2 comes before hour=10."""
    return re.sub(r"\d+", lambda digits: digits[0].zfill(20), str(part))


def _partition(part: Path) -> dict[str, str]:
    pairs = (name.split("=", 1) for name in part.parent.parts if "=" in name)
    return {unquote(key): "" if value == _NO_VALUE else unquote(value) for key, value in pairs}
