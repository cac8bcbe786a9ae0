"""Keeps a core's changes in a state file, a little after they are published.

Decisions do not wait for the disk, so a crash can lose steps that callers hold. Fewer than
`UNSTORED_STEPS` are ever published ahead of the file, and the next start skips as many numbers.
"""

import logging
import threading
from pathlib import Path

from msgspec.structs import replace

from stream_agent.config.file import Config
from stream_agent.embedded.core import Core
from stream_agent.embedded.state_file import StateFile
from stream_agent.errors import StateError
from stream_agent.ingest.wire.output import Output
from stream_agent.store.ledger import Writes

log = logging.getLogger("stream_agent.embedded")

UNSTORED_STEPS = 1_000_000


class Storage:
    """`lock` guards the core. `save` takes it only to gather, and never while it writes."""

    def __init__(self, path: Path, config: Config, lock: threading.RLock) -> None:
        self._file = file = StateFile(path, config.limits.experiments)
        self.core = Core(config.limits, file.ledger.roster, file.ledger.now)
        self.fault: str | None = None
        self.noted = self.saved = 0
        """How many batches have changed anything, and how many of those the file holds."""
        self.secret, self.release = file.head.secret, file.close
        self._lock, self._saving = lock, threading.Lock()
        self._skipped = UNSTORED_STEPS if file.head.is_open else 0
        floor = self.core.roster.step_floor = file.head.step_floor + self._skipped
        self._head = replace(file.head, is_open=True, step_floor=floor)
        self._changed: dict[str, None] = {}
        self._steps = self._saved_steps = 0
        self._unwritten: tuple[Writes, int, int] | None = None

    @property
    def is_far_behind(self) -> bool:
        """No newer decision may be published."""
        return self._steps - self._saved_steps >= UNSTORED_STEPS

    def resume(self, out: Output) -> None:
        """Call it once the core has started. Steps go on above any that a crash has lost."""
        roster, skipped = self.core.roster, self._skipped
        if skipped:
            log.warning("%s was not closed, so step numbers skip %d", self._file.path, skipped)
            for name in roster.expired:
                roster.expired[name] += skipped
                out.changed[name] = None
        for name, experiment in (roster.active | roster.retired).items():
            # A decision's model is not stored, so only a new step can publish one.
            if skipped or (experiment.spec.context and experiment.current):
                experiment.skip_past(experiment.state.step + skipped, out.now)
                out.changed[name] = None
                if name in roster.active:
                    experiment.tick(out.now, out.now, out)
        self.core.finish(out)

    def note(self, out: Output) -> None:
        if out.changed or out.receipts:
            self.noted += 1
            self._changed |= out.changed
            self._steps += len(out.decisions)

    def save(self, *, whole: bool = False, is_last: bool = False) -> None:
        """Write all that was noted. Raises StateError, and the next call tries that again."""
        with self._saving:
            self._write()
            if whole or self.saved < self.noted:
                self._gather(whole)
                self._head = replace(self._head, is_open=not is_last)
                self._write()

    def _gather(self, whole: bool) -> None:
        with self._lock:
            out, writes = Output(self.core.now), Writes()
            out.changed, self._changed = self._changed, {}
            self._file.ledger.set_time(out)
            for _ in self._file.ledger.write(out, writes, whole=whole):
                pass
            self._unwritten = writes, self.noted, self._steps

    def _write(self) -> None:
        if self._unwritten is None:
            return
        writes, noted, steps = self._unwritten
        try:
            self._file.commit(writes, self._head)
        except StateError as error:
            self.fault = str(error)
            raise
        self.saved, self._saved_steps = noted, steps
        self._unwritten = self.fault = None
