"""A core behind the messages that Kafka would carry, and the storage of what they change."""

import logging
import sys
import threading
from collections import defaultdict
from pathlib import Path

from stream_agent.client.buffer import Buffer
from stream_agent.client.log_limit import LogLimit
from stream_agent.client.published import Published, from_record
from stream_agent.config.file import Config
from stream_agent.embedded.core import Core
from stream_agent.embedded.storage import Storage
from stream_agent.engine.events import UNPLAYED_ADVICE, Outcome, StepDecision
from stream_agent.ingest.wire.encode import decision_value
from stream_agent.ingest.wire.output import Output
from stream_agent.protocol.records import Kind, PlainRecord

log = logging.getLogger("stream_agent.embedded")


class Host:
    """Hold `lock` to call a method. `published` may be read without it."""

    def __init__(self, config: Config, state: Path | None, now: int) -> None:
        self.lock = threading.RLock()
        self.buffer = Buffer("the embedded agent", sys.maxsize)
        self.published: dict[str, Published] = {}
        self.rejected = 0
        self._unpublished: dict[str, StepDecision] = {}
        self._warnings: defaultdict[str, LogLimit] = defaultdict(LogLimit)
        self.storage = storage = None if state is None else Storage(state, config, self.lock)
        self.core = core = storage.core if storage else Core(config.limits)
        try:
            out = core.start(config.experiments, now)
            if storage:
                storage.resume(out)
                for experiment in core.roster.active.values():
                    if experiment.state.newest:
                        self._publish(experiment.state.newest)
            self._conclude(out)
            if storage:
                storage.save(whole=True)
        except BaseException:
            if storage:
                storage.release()
            raise

    def room_for(self, experiment: str) -> float:
        """How many rewards may wait in the buffer, because they cannot end a step."""
        found = self.core.roster.active.get(experiment)
        if found is None or found.current is None:
            return 0
        return found.spec.step.quota - found.current.count - 1

    def take_rewards(self, now: int) -> None:
        out = self.core.begin(now)
        while messages := self.buffer.take():
            records = [
                PlainRecord("rewards", 0, place, each.timestamp or now, None, each.value)
                for place, each in enumerate(messages)
            ]
            before = len(out.rejections)
            try:
                self.core.processor.process("reward", records, out)
            finally:  # After an interrupt, they must not count twice.
                self.buffer.sent(messages)
            self.rejected += sum(messages[r.record.offset].count for r in out.rejections[before:])
        self.core.finish(out)
        self._conclude(out)

    def advance(self, now: int) -> None:
        self._conclude(self.core.begin(now))

    def request(self, value: bytes, now: int) -> Published | None:
        out, decisions = self._take("request", value, now)
        answers = [each for each in decisions if each.request_id is not None]
        if not answers or (self.storage and self.storage.is_far_behind):
            return None
        if out.repeats:
            return from_record(decision_value(answers[-1]))
        return self.published.get(answers[-1].experiment)

    def order(self, value: bytes, now: int) -> str | None:
        """Why it is refused, if it is."""
        out, _ = self._take("command", value, now)
        return out.rejections[0].message if out.rejections else None

    def warn(self, topic: str, text: str, error: BaseException | None = None) -> None:
        """Each topic once a minute at most."""
        if self._warnings[topic].allows():
            log.log(logging.ERROR if error else logging.WARNING, "%s", text, exc_info=error)

    def _take(self, kind: Kind, value: bytes, now: int) -> tuple[Output, list[StepDecision]]:
        out = self.core.begin(now)
        self.core.processor.process(kind, [PlainRecord(kind, 0, 0, now, None, value)], out)
        self.core.finish(out)
        self._conclude(out)
        return out, out.to_publish()

    def _conclude(self, out: Output) -> None:
        if self.storage:
            self.storage.note(out)
        else:
            self.core.forget_changes(out)
        for decision in out.decisions:
            self._unpublished[decision.experiment] = decision
        for name in out.expired:
            self.published.pop(name, None)
            self._unpublished.pop(name, None)
        while self._unpublished and not (self.storage and self.storage.is_far_behind):
            self._publish(self._unpublished.popitem()[1])
        self._log(out)

    def _publish(self, decision: StepDecision) -> None:
        if published := from_record(decision_value(decision)):
            self.published[decision.experiment] = published

    def _log(self, out: Output) -> None:
        for each in out.rejections:
            if each.kind != "command":  # Its caller gets an exception.
                self.warn(each.cause, f"Rejected a {each.kind} as {each.cause}: {each.message}")
        for incident in out.incidents:
            self.warn(incident.text[:20], str(incident), incident.error)
        if out.counts.get(Outcome.UNPLAYED):
            self.warn(Outcome.UNPLAYED, f"Rewards {UNPLAYED_ADVICE}")
