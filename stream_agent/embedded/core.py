"""The one driver without Kafka: the worker's engine, on a time that its caller gives."""

from collections.abc import Mapping
from typing import Any

from stream_agent.config.file import LimitsConfig
from stream_agent.engine.catalog import Catalog
from stream_agent.engine.roster import Roster
from stream_agent.engine.spec import Spec
from stream_agent.ingest.wire.output import Output
from stream_agent.ingest.wire.processor import Processor
from stream_agent.summary import summarize


class Core:
    """All of an app's experiments, as one partition. Times are milliseconds since 1970.

    A batch is `begin`, then events for `roster` or records for `processor`, then `finish`. Every
    reward is at hand here, so a step settles as soon as its grace has passed.
    """

    def __init__(self, limits: LimitsConfig, roster: Roster | None = None, now: int = 0) -> None:
        self.roster = roster or Roster(Catalog({}), limits.experiments)
        self.roster.limit(limits.experiments, limits.megabytes)
        self.processor = Processor(self.roster)
        self.now = now

    def start(self, specs: Mapping[str, Spec], now: int) -> Output:
        """Go on under these tables. Raises ConfigError if they do not fit what was learned."""
        out = self._output(now)
        for _ in self.roster.open_policies():
            pass
        self.roster.configure(Catalog(specs), self.processor.is_home, out)
        return out

    def begin(self, now: int) -> Output:
        """Do what has fallen due by now. The output gathers what the batch brings about."""
        out = self._output(now)
        if (due := self.due_at()) is not None and due <= now:
            self.roster.finish(now, out)
        return out

    def finish(self, out: Output) -> None:
        self.roster.finish(out.now, out)

    def due_at(self) -> int | None:
        """When time alone next changes anything."""
        timers = self.roster.by_clock.earliest(), self.roster.by_watermark.earliest()
        return min((each for each in timers if each is not None), default=None)

    def forget_changes(self, out: Output) -> None:
        """Where nothing is stored, what the experiments keep for the store must not pile up."""
        for experiment in filter(None, map(self.roster.find, out.changed)):
            _ = experiment.take_change() or experiment.take_image()
        expired = self.roster.expired
        while len(expired) > self.roster.capacity:
            del expired[next(iter(expired))]

    def end(self) -> None:
        """No more rewards will come: have the policies learn those that wait."""
        for experiment in self.roster.active.values():
            experiment.settle_answered(Output(self.now))

    def summaries(self) -> dict[str, dict[str, Any]]:
        return {name: summarize(experiment) for name, experiment in self.roster.active.items()}

    def _output(self, now: int) -> Output:
        out = Output(now)
        if now < self.now:
            self.roster.rewind(out)
        self.now = now
        return out
