"""The state of the worker's partitions, read when Prometheus asks."""

from collections.abc import Iterator

from prometheus_client.core import GaugeMetricFamily
from prometheus_client.metrics_core import Metric
from prometheus_client.registry import Collector

from stream_agent.clock import wall_clock
from stream_agent.worker.metrics.pipeline import PREFIX
from stream_agent.worker.owner import Owner


def register_gauges(owner: Owner) -> None:
    owner.context.metrics.registry.register(PartitionGauges(owner))


class PartitionGauges(Collector):
    """A partition has series only on the worker that owns it."""

    def __init__(self, owner: Owner) -> None:
        self._owner = owner

    def collect(self) -> Iterator[Metric]:
        owner, context = self._owner, self._owner.context
        overdue = owner.overdue_since()
        yield gauge("partitions", "Home partitions of the app.", context.partitions)
        yield gauge("experiments_limit", "Cap per partition.", context.config.limits.experiments)
        yield gauge(
            "settle_delay_seconds",
            "How long the oldest step that is due to settle has waited for input to be read.",
            0 if overdue is None else (wall_clock() - overdue) / 1000,
        )
        ready = _by_partition("partition_ready", "1 once an owned partition is recovered, else 0.")
        lag = _by_partition("lag_records", "Offsets of input that are not committed yet.")
        experiments = _by_partition("experiments", "Active experiments.")
        for number, partition in owner.partitions.items():
            ready.add_metric([str(number)], partition.ledger is not None)
            if partition.ledger is not None:
                lag.add_metric([str(number)], partition.lag())
                experiments.add_metric([str(number)], len(partition.ledger.roster.active))
        yield from (ready, lag, experiments)


def gauge(name: str, text: str, value: float) -> GaugeMetricFamily:
    return GaugeMetricFamily(f"{PREFIX}_{name}", text, value)


def _by_partition(name: str, text: str) -> GaugeMetricFamily:
    return GaugeMetricFamily(f"{PREFIX}_{name}", text, labels=["partition"])
