"""What the sidecar exports to Prometheus."""

from collections.abc import Callable, Iterator

from prometheus_client import CollectorRegistry, Counter, Histogram, ProcessCollector
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from stream_agent.client import Health

_PREFIX = "stream_agent_serve"
_BUCKETS = (0.0001, 0.00025, 0.001, 0.005, 0.025, 0.1, 0.5, 2.5)


class SidecarMetrics(Collector):
    """No label holds a caller's text, so callers cannot add series."""

    def __init__(self, health: Callable[[], Health]) -> None:
        self._health = health
        self.registry = registry = CollectorRegistry()
        self.requests = Histogram(
            f"{_PREFIX}_request_seconds",
            "The time to answer a request.",
            ["route", "code"],
            buckets=_BUCKETS,
            registry=registry,
        )
        self.decisions = Counter(
            f"{_PREFIX}_decisions",
            "Decisions given, by the experiment's name or pattern in the configuration.",
            ["experiment", "source"],
            registry=registry,
        )
        self.agent_checks = Counter(
            f"{_PREFIX}_agent_checks", "HAProxy's agent checks.", ["outcome"], registry=registry
        )
        registry.register(self)
        ProcessCollector(registry=registry)

    def collect(self) -> Iterator[Metric]:
        health = self._health()
        gauges = (
            ("connected", "1 while it reads the decisions topic.", health.connected),
            ("fault", "1 while something is wrong, which the log names.", bool(health.fault)),
            ("rewards_buffered", "Rewards that wait for Kafka.", health.rewards_buffered),
        )
        for name, meaning, value in gauges:
            yield GaugeMetricFamily(f"{_PREFIX}_{name}", meaning, value)
        counters = (
            ("rewards_sent", "Rewards that Kafka has taken.", health.rewards_sent),
            ("rewards_dropped", "Rewards that were queued, and then lost.", health.rewards_dropped),
        )
        for name, meaning, value in counters:
            yield CounterMetricFamily(f"{_PREFIX}_{name}", meaning, value)
