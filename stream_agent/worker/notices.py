"""Logs what an operator should know of the traffic, in a few lines however much there is."""

import logging
from collections import Counter

from stream_agent.engine.events import UNPLAYED_ADVICE, Cause, Outcome
from stream_agent.ingest.wire.output import Output
from stream_agent.protocol.names import counted
from stream_agent.worker.best_arms import BestArms

log = logging.getLogger(__name__)

INTERVAL_SECONDS = 10.0
_LATE_SHARE = 0.1
_LATE_COUNT = 10
_COMMAND_LINES = _INCIDENT_LINES = 20


class Notices:
    """`note` takes each committed batch, and `flush` logs what has gathered."""

    def __init__(self) -> None:
        self._counts: Counter[Outcome] = Counter()
        self._rejected: Counter[Cause] = Counter()
        self._examples: dict[Cause, str] = {}
        self._commands = self._incidents = 0
        self._best_arms = BestArms()

    def note(self, out: Output) -> None:
        self._counts.update(out.counts)
        self._best_arms.note(out.decisions)
        for rejection in out.rejections:
            self._rejected[rejection.cause] += 1
            if rejection.cause not in self._examples:
                record = rejection.record
                origin = f"{record.topic}[{record.partition}] offset {record.offset}"
                self._examples[rejection.cause] = f"{origin}: {rejection.message}"
        for incident in out.incidents:
            self._incidents += 1
            if self._incidents <= _INCIDENT_LINES:
                level = logging.ERROR if incident.error else logging.WARNING
                log.log(level, "%s", incident, exc_info=incident.error)
        for receipt in out.receipts:
            self._commands += 1
            if receipt.refusal is None and self._commands <= _COMMAND_LINES:
                c = receipt.command
                fields = {"arm": c.arm, "share": c.share, "by": c.by, "why": c.why}
                given = [f"{key} {value!r}" for key, value in fields.items() if value is not None]
                log.info("%s %r: %s", c.action, c.experiment, ", ".join(given) or "accepted")

    def flush(self) -> None:
        self._best_arms.flush()
        for cause, count in self._rejected.items():
            log.warning("Rejected %d as %s. The first, %s", count, cause, self._examples[cause])
        late, accepted = self._counts[Outcome.LATE], self._counts[Outcome.ACCEPTED]
        if late >= max(_LATE_COUNT, _LATE_SHARE * (late + accepted)):
            log.warning(
                "%d of %d rewards came after their step had settled, and were not learned. Use "
                "timed steps (step.seconds), or raise step.grace_seconds.",
                *(late, late + accepted),
            )
        unplayed = self._counts[Outcome.UNPLAYED]
        if unplayed >= max(_LATE_COUNT, _LATE_SHARE * (unplayed + accepted)):
            log.warning("%d of %d rewards %s", unplayed, unplayed + accepted, UNPLAYED_ADVICE)
        if self._incidents > _INCIDENT_LINES:
            log.warning("Left out %s", counted(self._incidents - _INCIDENT_LINES, "more such line"))
        if evicted := self._counts[Outcome.EVICTED]:
            log.warning(
                "%s settled early because step.max_open was reached", counted(evicted, "step")
            )
        self._counts.clear()
        self._rejected.clear()
        self._examples.clear()
        self._commands = self._incidents = 0
