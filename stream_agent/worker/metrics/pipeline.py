"""The pipeline's counters and histograms. Each moves only after the commit that it counts."""

from collections.abc import Iterator, Mapping, Sequence
from importlib.metadata import version
from typing import get_args

import numpy as np
from prometheus_client import CollectorRegistry, Counter, Histogram, Info, ProcessCollector
from prometheus_client.core import HistogramMetricFamily
from prometheus_client.metrics_core import Metric
from prometheus_client.registry import Collector

from stream_agent.config.sources import SourceConfig
from stream_agent.engine.events import Cause, Outcome
from stream_agent.ingest.wire.output import Output
from stream_agent.protocol.messages import Action, Reason

PREFIX = "stream_agent"
REASONS: tuple[Reason, ...] = get_args(Reason)
_SECONDS = (0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 10.0, 30.0, 60.0, 300.0)
_REWARD_OUTCOMES = (
    Outcome.ACCEPTED,
    Outcome.LATE,
    Outcome.DUPLICATE,
    Outcome.DISCARDED,
    Outcome.UNMATCHED,
    Outcome.UNPLAYED,
)
_STEP_OUTCOMES = (Outcome.LEARNED, Outcome.MISSING, Outcome.EMPTY)


class _Latency(Collector):
    """A histogram that takes a whole batch at once, where `observe` would be called per reward."""

    def __init__(self) -> None:
        self._counts = np.zeros(len(_SECONDS) + 1, dtype=np.int64)
        self._sum = 0.0

    def observe(self, now: int, timestamps: Sequence[int]) -> None:
        # Clipped, so that a record stamped in 1970 or 2099 does not swamp the sum.
        seconds = ((now - np.array(timestamps, dtype=np.float64)) / 1000).clip(0, 3600)
        self._counts += np.bincount(np.searchsorted(_SECONDS, seconds), minlength=len(self._counts))
        self._sum += float(seconds.sum())

    def collect(self) -> Iterator[Metric]:
        bounds = [*map(str, _SECONDS), "+Inf"]
        yield HistogramMetricFamily(
            f"{PREFIX}_decision_latency_seconds",
            "From a reward's or a request's timestamp to the commit of the decision it set off.",
            buckets=list(zip(bounds, self._counts.cumsum().tolist(), strict=True)),
            sum_value=self._sum,
        )


class PipelineMetrics:
    """One worker's registry."""

    def __init__(self) -> None:
        self.registry = CollectorRegistry()
        ProcessCollector(registry=self.registry)
        build = Info("build", "The release.", namespace=PREFIX, registry=self.registry)
        build.info({"version": version("stream-agent")})
        self._latency = _Latency()
        self.registry.register(self._latency)

        rewards = self._counter("rewards", "Rewards read, by outcome.", "outcome")
        steps = self._counter("steps_settled", "Steps settled, by what they taught.", "outcome")
        self._outcomes = (
            {outcome: rewards.labels(outcome) for outcome in _REWARD_OUTCOMES}
            | {outcome: steps.labels(outcome) for outcome in _STEP_OUTCOMES}
            | {
                Outcome.CLIPPED: self._counter(
                    "rewards_clipped", "Rewards clipped to their range."
                ),
                Outcome.EVICTED: self._counter("steps_evicted", "Steps settled early at the cap."),
                Outcome.DIFFERED: self._counter(
                    "choices_differed",
                    "Published choices that a recovery's policy did not make again.",
                ),
            }
        )
        self._rejected_rewards = rewards.labels("rejected")
        rejections = self._counter("rejections", "Records rejected, by cause.", "cause")
        self._rejections = {cause: rejections.labels(cause) for cause in Cause}
        decisions = self._counter("decisions", "Decisions published, by reason.", "reason")
        self._decisions = {reason: decisions.labels(reason) for reason in REASONS}
        commands = self._counter("commands", "Commands read, by result.", "command", "status")
        self._commands = {
            (action, refused): commands.labels(action, "refused" if refused else "accepted")
            for action in get_args(Action)
            for refused in (False, True)
        }
        self._repeats = self._counter("requests_repeated", "Requests answered a second time.")
        self._forwarded = self._counter("forwarded", "Records sent on to their home partition.")
        self._source_events = self._counter(
            "source_events", "Events that sources read, by outcome.", "topic", "source", "outcome"
        )
        self._commit_seconds = self._histogram("commit_duration", "Time to commit a transaction.")
        self.recovery_seconds = self._histogram("recovery_duration", "Time to recover a partition.")
        self.rebalances = self._counter("rebalances", "Assignments received from the group.")
        self.partition_failures = self._counter(
            "partition_failures", "Partitions dropped after a failed commit, fence or recovery."
        )
        self.inputs_replaced = self._counter(
            "inputs_replaced", "Input partitions read from the start, as their topic was made anew."
        )
        self.input_lost = self._counter(
            "input_lost", "Input offsets deleted before they were read."
        )

    def expect_sources(self, sources: Mapping[str, SourceConfig]) -> None:
        """Start their series at 0, or `rate` would miss each one's first events."""
        for name, source in sources.items():
            for outcome in "mapped", "unmappable":
                self._source_events.labels(source.topic, name, outcome)
            for outcome in "ignored", "unreadable":
                self._source_events.labels(source.topic, "", outcome)

    def count_commit(self, out: Output, seconds: float, now: int) -> None:
        self._commit_seconds.observe(seconds)
        for outcome, count in out.counts.items():
            self._outcomes[outcome].inc(count)
        reasons = [decision.reason for decision in out.decisions]
        for reason in set(reasons):
            self._decisions[reason].inc(reasons.count(reason))
        for rejection in out.rejections:
            self._rejections[rejection.cause].inc()
            if rejection.kind == "reward":
                self._rejected_rewards.inc()
        for receipt in out.receipts:
            self._commands[receipt.command.action, receipt.refusal is not None].inc()
        for labels, count in out.sourced.items():
            self._source_events.labels(*labels).inc(count)
        if out.repeats:
            self._repeats.inc(len(out.repeats))
        if out.forwards:
            self._forwarded.inc(sum(map(len, out.forwards.values())))
        if out.cue_times:
            self._latency.observe(now, out.cue_times)

    def _counter(self, name: str, text: str, *labels: str) -> Counter:
        return Counter(name, text, labels, namespace=PREFIX, registry=self.registry)

    def _histogram(self, name: str, text: str) -> Histogram:
        name = f"{name}_seconds"
        return Histogram(name, text, namespace=PREFIX, registry=self.registry, buckets=_SECONDS)
