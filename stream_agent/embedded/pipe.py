"""The worker's processor on JSON Lines, with no broker."""

import codecs
import queue
import threading
from collections.abc import Iterator
from contextlib import suppress
from typing import Any, BinaryIO

from msgspec.structs import replace

from stream_agent.clock import wall_clock
from stream_agent.config.file import Config
from stream_agent.embedded.core import Core
from stream_agent.embedded.line_times import time_and_rest
from stream_agent.engine.events import UNPLAYED_ADVICE, Cause, Outcome, Rejected
from stream_agent.ingest.sources.feed import build_feeds, sources_of
from stream_agent.ingest.sources.withholding import without_payload
from stream_agent.ingest.wire.decode import is_message, kind_of
from stream_agent.ingest.wire.encode import decision_value, rejection_line, warning_line
from stream_agent.ingest.wire.output import Output
from stream_agent.ingest.wire.packs import unpacked
from stream_agent.protocol import limits
from stream_agent.protocol.records import PlainRecord

_READ_BYTES = 64 * 1024


class Pipe:
    """Decisions go to `stdout` and rejections to `stderr`, one JSON line each.

    With `topic`, every line is an event for that topic's sources. With `times_in_input`, the clock
    is the latest time that any line has given, and the experiments start at the first.
    """

    def __init__(
        self,
        config: Config,
        stdout: BinaryIO,
        stderr: BinaryIO,
        topic: str | None = None,
        times_in_input: bool = False,
    ) -> None:
        self._feeds = build_feeds(sources_of(config.sources, topic), None)
        self._only_events = topic is not None
        self._outcomes: set[str] = set()
        self._core = Core(config.limits)
        self._stdout, self._stderr = stdout, stderr
        self._line = 0
        self._has_warned_of_unplayed = False
        self._specs, self._times_in_input = config.experiments, times_in_input
        self._has_started = False
        if not times_in_input:
            self._finish(self._begin(wall_clock()))
            self._flush()

    def run(self, stdin: BinaryIO) -> None:
        """Process an unbuffered stream to its end, and keep time while it pauses."""
        batches: queue.Queue[list[bytes] | OSError | None] = queue.Queue(maxsize=4)
        threading.Thread(target=_read_into, args=(stdin, batches), daemon=True).start()
        while True:
            try:
                lines = batches.get(timeout=self._seconds_to_next_timer())
            except queue.Empty:
                lines = []
            if isinstance(lines, OSError):
                raise lines
            if lines is None:
                break
            self._process(lines)
            self._flush()
        if not self._has_started:
            self._core.start(self._specs, 0)
        self._core.end()
        if self._outcomes == {"ignored"}:
            self._stderr.write(warning_line("ignored", "No `where` took any event.") + b"\n")

    def summaries(self) -> dict[str, dict[str, Any]]:
        return self._core.summaries()

    def _process(self, lines: list[bytes]) -> None:
        out = Output(self._core.now) if self._times_in_input else self._begin(wall_clock())
        for line in lines:
            self._line += 1
            if value := line.removeprefix(codecs.BOM_UTF8).strip():
                record = PlainRecord("stdin", 0, self._line, out.now, None, value)
                if self._times_in_input:
                    for message in self._messages_of(record):
                        out = self._take_at_its_time(message, out)
                else:
                    self._take(record, self._is_event(record), out)
        self._finish(out)

    def _messages_of(self, record: PlainRecord) -> list[PlainRecord]:
        """Each reward of a pack may have a time of its own."""
        if not self._is_event(record):
            with suppress(Rejected):  # The processor says what is wrong with it.
                return [replace(record, value=part) for part in unpacked(record.value or b"")]
        return [record]

    def _take_at_its_time(self, record: PlainRecord, out: Output) -> Output:
        """A later time ends the batch. Returns the batch that is open afterwards."""
        is_event = self._is_event(record)
        try:
            time, rest = time_and_rest(record, self._feeds.values() if is_event else ())
            if time is None and not self._has_started:
                raise Rejected(Cause.INVALID, "there is no `time`, here or in an earlier line")
        except Rejected as error:
            out.reject(without_payload(record) if is_event else record, "reward", error)
            return out
        if time is not None and (time > out.now or not self._has_started):
            self._finish(out)
            out = self._begin(time)
        if rest is not None:
            self._take(rest if time is None else replace(rest, timestamp=time), is_event, out)
        return out

    def _is_event(self, record: PlainRecord) -> bool:
        return self._only_events or bool(self._feeds and not is_message(record))

    def _take(self, record: PlainRecord, is_event: bool, out: Output) -> None:
        if is_event:
            for feed in self._feeds.values():
                feed.process(self._core.processor, (record,), out)
        else:
            self._core.processor.process(kind_of(record), (record,), out)

    def _begin(self, now: int) -> Output:
        if self._has_started:
            return self._core.begin(now)
        self._has_started = True
        return self._core.start(self._specs, now)

    def _finish(self, out: Output) -> None:
        self._outcomes.update(outcome for _, _, outcome in out.sourced)
        self._core.finish(out)
        self._core.forget_changes(out)
        self._stderr.write(b"".join(rejection_line(each) + b"\n" for each in out.rejections))
        self._stderr.write(b"".join(warning_line(*each) + b"\n" for each in self._warnings(out)))
        self._stdout.write(b"".join(decision_value(each) + b"\n" for each in out.to_publish()))

    def _flush(self) -> None:
        self._stderr.flush()
        self._stdout.flush()

    def _warnings(self, out: Output) -> Iterator[tuple[str, str]]:
        for incident in out.incidents:
            yield "incident", str(incident)
        if out.counts[Outcome.UNPLAYED] and not self._has_warned_of_unplayed:
            self._has_warned_of_unplayed = True
            yield Outcome.UNPLAYED, f"Rewards {UNPLAYED_ADVICE}"

    def _seconds_to_next_timer(self) -> float | None:
        due = None if self._times_in_input else self._core.due_at()
        return None if due is None else max(1, due - wall_clock()) / 1000


def _read_into(stream: BinaryIO, batches: "queue.Queue[list[bytes] | OSError | None]") -> None:
    try:
        for lines in _lines(stream):
            batches.put(lines)
    except OSError as error:
        batches.put(error)
    batches.put(None)


def _lines(stream: BinaryIO) -> Iterator[list[bytes]]:
    """The whole lines of each read. Of a line past the limit, only enough to reject it is kept."""
    unfinished = b""
    while chunk := stream.read(_READ_BYTES):
        *lines, unfinished = (unfinished + chunk).split(b"\n")
        unfinished = unfinished[: 2 * limits.RECORD_BYTES]
        yield lines
    yield [unfinished]
