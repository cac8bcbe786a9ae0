"""The state of the worker's partitions, read when Prometheus asks."""

from collections.abc import Iterator

from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily
from prometheus_client.metrics_core import Metric
from prometheus_client.registry import Collector

from stream_agent.worker.assignment import Assignment
from stream_agent.worker.health import WorkerHealth
from stream_agent.worker.metrics.pipeline import PREFIX
from stream_agent.worker.settling import settle_delay


def register_gauges(assignment: Assignment, health: WorkerHealth) -> None:
    assignment.context.metrics.registry.register(PartitionGauges(assignment, health))


class PartitionGauges(Collector):
    """A partition has series only on the worker that owns it."""

    def __init__(self, assignment: Assignment, health: WorkerHealth) -> None:
        self._assignment, self._health = assignment, health

    def collect(self) -> Iterator[Metric]:
        assignment, context = self._assignment, self._assignment.context
        yield gauge("partitions", "Home partitions of the app.", context.partitions)
        caps = (ledger.roster.most_experiments() for ledger in assignment.ledgers().values())
        cap = min(caps, default=context.config.limits.experiments)
        yield gauge("experiments_limit", "Cap per partition, by number or by memory.", cap)
        yield gauge(
            "settle_delay_seconds",
            "How long the oldest step that is due to settle has waited for input to be read.",
            settle_delay(assignment) or 0,
        )
        yield gauge("schemas_awaited", "Schemas that input waits for.", context.sources.awaited())
        yield CounterMetricFamily(
            f"{PREFIX}_clock_jumps", "Jumps of the clock, ahead or back.", context.clock.jumps
        )
        ready = _by_partition("partition_ready", "1 while an owned partition can work, else 0.")
        lag = _by_partition("lag_records", "Offsets of input that are not committed yet.")
        experiments = _by_partition("experiments", "Active experiments.")
        for number, partition in assignment.partitions.items():
            ready.add_metric([str(number)], self._health.is_working(partition))
            if partition.ledger is not None:
                if self._health.hears_kafka:
                    lag.add_metric([str(number)], partition.lag())
                experiments.add_metric([str(number)], len(partition.ledger.roster.active))
        yield from (ready, lag, experiments)


def gauge(name: str, text: str, value: float) -> GaugeMetricFamily:
    return GaugeMetricFamily(f"{PREFIX}_{name}", text, value)


def _by_partition(name: str, text: str) -> GaugeMetricFamily:
    return GaugeMetricFamily(f"{PREFIX}_{name}", text, labels=["partition"])
