"""The files that a log may come in. Each gives named columns, a batch of rows at a time."""

import codecs
import gzip
import re
import zlib
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager, suppress
from itertools import chain, islice
from pathlib import Path
from typing import IO, Any, Protocol, TypeAlias

import msgspec
import numpy as np
from msgspec import Struct

from stream_agent.engine.events import Rejected
from stream_agent.errors import UserError
from stream_agent.ingest.wire.packs import unpacked
from stream_agent.offline.read.sheet import SheetReader
from stream_agent.protocol import limits
from stream_agent.stats.arrays import Floats

Cells: TypeAlias = Sequence[str] | Floats
"""Text, in which an empty cell is "", or numbers that the file has typed as such."""

_BATCH_ROWS = 5000


class RowBatch(Struct, frozen=True):
    """`lines` has the place of each row in the file, for messages."""

    lines: Sequence[int]
    columns: dict[str, Cells]


class LogSource(Protocol):
    """An open file."""

    names: list[str]
    separator: str
    line_word: str
    is_json: bool

    def share_read(self) -> float: ...

    def batches(self, names: Collection[str], numeric: Collection[str]) -> Iterator[RowBatch]:
        """The columns with these `names`. Only the `numeric` ones may come as numbers."""


@contextmanager
def open_file(path: Path, encoding: str, names: Collection[str]) -> Iterator[LogSource]:
    """The file in the format that its first bytes show."""
    try:
        with path.open("rb") as raw:
            size = path.stat().st_size if raw.seekable() else 0
            file: Any = gzip.GzipFile(fileobj=raw) if path.suffix == ".gz" else raw
            start = file.peek(64)
            text = start.removeprefix(codecs.BOM_UTF8).lstrip()
            source: Parquet | JsonLines | Csv
            if start.startswith(b"PAR1"):
                source = Parquet(file)
            elif re.match(rb'\{|\[\s*\{\s*"', text):
                source = JsonLines(file)
            else:
                source = Csv(file, encoding, names)
            source.share_read = lambda: raw.tell() / size if size and not raw.closed else 0.0
            yield source
    except (OSError, EOFError, zlib.error) as error:
        raise UserError(getattr(error, "strerror", None) or str(error)) from None


class _File:
    separator, line_word, is_json = ",", "line", False
    share_read: Callable[[], float]


class Csv(_File):
    """A file as people and spreadsheets save it."""

    def __init__(self, file: IO[bytes], encoding: str, names: Collection[str]) -> None:
        self._reader = SheetReader(file, encoding, names)
        self.names, self.separator = self._reader.header, self._reader.separator

    def batches(self, names: Collection[str], numeric: Collection[str]) -> Iterator[RowBatch]:
        places = {name: self.names.index(name) for name in names}
        lines: list[int] = []
        columns: dict[str, Any] = {name: [] for name in names}
        for block in self._reader.blocks():
            lines += block.lines
            for name, place in places.items():
                columns[name] += block.column(place)
            if len(lines) >= _BATCH_ROWS:
                yield RowBatch(lines, columns)
                lines, columns = [], {name: [] for name in names}
        if lines:
            yield RowBatch(lines, columns)


class Parquet(_File):
    """A file of typed columns. Times become seconds since 1970, and `a.b` is a struct's field."""

    line_word = "row"

    def __init__(self, file: IO[bytes]) -> None:
        try:
            import pyarrow.parquet
        except ImportError:
            raise UserError('Parquet needs pyarrow: pip install ".[parquet]"') from None
        try:
            self._file = pyarrow.parquet.ParquetFile(file, pre_buffer=False, buffer_size=2**20)
        except pyarrow.ArrowException as error:
            raise UserError(f"it is not a whole Parquet file: {error}") from None
        self.names = _flat(self._file.schema_arrow.empty_table()).column_names

    def batches(self, names: Collection[str], numeric: Collection[str]) -> Iterator[RowBatch]:
        import pyarrow

        done = 0
        try:
            for batch in self._file.iter_batches(10 * _BATCH_ROWS, columns=list(names)):
                table = _flat(pyarrow.Table.from_batches([batch]))
                columns = {name: self._cells(table[name], name in numeric) for name in names}
                yield RowBatch(range(done + 1, done + len(batch) + 1), columns)
                done += len(batch)
        except pyarrow.ArrowException as error:
            raise UserError(f"after row {done:,}: {error}") from None

    @staticmethod
    def _cells(column: Any, is_numeric: bool) -> Cells:
        from pyarrow import types

        kind = column.type
        if is_numeric and (types.is_timestamp(kind) or types.is_date(kind)):
            times = column.to_numpy(zero_copy_only=False)
            return np.asarray((times - np.datetime64(0, "s")) / np.timedelta64(1, "s"))
        if is_numeric and (types.is_integer(kind) or types.is_floating(kind)):
            return np.asarray(column.to_numpy(zero_copy_only=False), np.float64)
        cells: list[str] = column.cast("string").fill_null("").to_pylist()
        return cells


class JsonLines(_File):
    """An object or a pack a line, as in a dump of our rewards. `a.b` is a field within a field."""

    is_json = True

    def __init__(self, file: IO[bytes]) -> None:
        self._messages = _messages(file)
        self._first = self._read()
        self.names = list(dict.fromkeys(chain.from_iterable(map(_paths, self._first[1]))))

    def batches(self, names: Collection[str], numeric: Collection[str]) -> Iterator[RowBatch]:
        lines, messages = self._first
        while messages:
            present = set().union(*messages)
            columns: dict[str, Cells] = {}
            for name in names:
                if name in present or name.partition(".")[0] in present:
                    columns[name] = _typed(_field(messages, name, present), name in numeric)
                else:
                    columns[name] = (
                        np.full(len(lines), np.nan) if name in numeric else [""] * len(lines)
                    )
            yield RowBatch(lines, columns)
            lines, messages = self._read()

    def _read(self) -> tuple[list[int], list[dict[str, Any]]]:
        """A batch may end within a pack, so that packing changes nothing that follows."""
        lines: list[int] = []
        messages = []
        for line, message in islice(self._messages, _BATCH_ROWS):
            lines.append(line)
            messages.append(message)
        return lines, messages


def _messages(file: IO[bytes]) -> Iterator[tuple[int, dict[str, Any]]]:
    """Each with the number of its line, which the rewards of a pack share."""
    decode, is_first = msgspec.json.Decoder(dict[str, Any]).decode, True
    for number, line in enumerate(iter(lambda: file.readline(limits.RECORD_BYTES + 2), b""), 1):
        if not (value := line.removeprefix(codecs.BOM_UTF8).strip()):
            continue
        try:
            for part in (value,) if value[:1] == b"{" else unpacked(value):
                yield number, decode(part)
        except (Rejected, ValueError, RecursionError) as error:
            if is_first and isinstance(error, Rejected):
                raise UserError(
                    "it is one JSON array; write an object a line, as `jq -c '.[]'` does"
                ) from None
            fault = "it is too long" if len(line) > limits.RECORD_BYTES else error
            raise UserError(
                f"line {number} is not a JSON object or a pack of them: {fault}"
            ) from None
        is_first = False


def _flat(table: Any) -> Any:
    while (flatter := table.flatten()).column_names != table.column_names:
        table = flatter
    return table


def _paths(message: dict[str, Any], depth: int = limits.NESTING) -> Iterator[str]:
    for key, value in message.items():
        if type(value) is dict and depth:
            yield from (f"{key}.{inner}" for inner in _paths(value, depth - 1))
        else:
            yield key


def _field(messages: list[dict[str, Any]], name: str, present: set[str]) -> list[Any]:
    outer, _, inner = name.partition(".")
    if name in present or outer not in present:
        return [message.get(name) for message in messages]
    objects = [each if type(each := message.get(outer)) is dict else {} for message in messages]
    return _field(objects, inner, set().union(*objects))


def _typed(values: list[Any], is_numeric: bool) -> Cells:
    kinds = set(map(type, values))
    if is_numeric and kinds <= {int, float, bool, type(None)}:
        with suppress(OverflowError):
            return np.array(values, np.float64)
    return values if kinds == {str} else list(map(_text, values))


def _text(value: Any) -> str:
    if type(value) is list:
        return "\n".join(sorted(map(str, value)))
    if value is None or type(value) is str:
        return value or ""
    return msgspec.json.encode(value).decode()
