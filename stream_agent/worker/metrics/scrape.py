"""Builds the answer to /metrics in short turns, between which decisions go on."""

import asyncio
import time
from collections.abc import Container, Iterable, Mapping

from prometheus_client import CollectorRegistry, generate_latest
from prometheus_client.metrics_core import Metric
from prometheus_client.registry import Collector

from stream_agent.clock import wall_clock
from stream_agent.engine.experiment import Experiment
from stream_agent.worker.metrics.budget import Patrol, Watchlist, arm_limit, choose
from stream_agent.worker.metrics.experiments import (
    FAMILIES,
    Datum,
    alert_series,
    all_series,
)
from stream_agent.worker.metrics.partitions import gauge
from stream_agent.worker.metrics.pipeline import PREFIX

CONTENT_TYPE = "text/plain; version=0.0.4; charset=utf-8"

_TURN_SECONDS = 0.001
_LONGEST_TURN_SECONDS = 0.05
_REST_SECONDS = 0.002
_SAMPLES_PER_TURN = 100
_LOOKS_PER_TURN = 200


class Courtesy:
    """Shares the event loop between a long read-only job and the worker's real work.

    It rests on a timer, as a commit needs many rounds of the loop and would otherwise wait out a
    turn in each. When the loop is busy it takes half, or a backlog would time every scrape out.
    """

    def __init__(self) -> None:
        self._until = time.monotonic() + _TURN_SECONDS

    async def give_way(self) -> None:
        paused = time.monotonic()
        if paused > self._until:
            await asyncio.sleep(_REST_SECONDS)
            now = time.monotonic()
            waited = now - paused - _REST_SECONDS
            self._until = now + min(_LONGEST_TURN_SECONDS, max(_TURN_SECONDS, waited))


class Scraper:
    """The registry's metrics, and the experiments' within a budget of series."""

    def __init__(self, registry: CollectorRegistry) -> None:
        self._registry = registry
        self._chosen: list[str] = []
        self._patrol = Patrol()
        self._one_at_a_time = asyncio.Lock()

    async def scrape(
        self, experiments: Mapping[str, Experiment], fixed: Container[str], budget: int
    ) -> bytes:
        """Prometheus's text format. The mapping must not change meanwhile; its experiments may."""
        async with self._one_at_a_time:
            courtesy, families = Courtesy(), _Families()
            pipeline = list(self._registry.collect())
            self._chosen = choose(experiments, fixed, self._chosen, budget)
            shown, most_arms = set(self._chosen), arm_limit(budget)
            for name in self._chosen:
                await courtesy.give_way()
                families.add(name, all_series(experiments[name], most_arms))
            for _ in self._patrol.round(experiments, shown):
                await courtesy.give_way()
            for name, arm in self._patrol.down.items():
                families.add(name, [Datum("arm_down", 1, {"arm": arm})])
            totals = await _survey(experiments, shown, families, courtesy)
            return await _render([*pipeline, *totals, *families.values()], courtesy)


class _Families(dict[str, Metric]):
    """The experiments' samples by metric, as the text format wants each metric in one piece."""

    def add(self, experiment: str, series: Iterable[Datum]) -> None:
        for family, value, labels, suffix in series:
            if value is None:
                continue
            name = f"{PREFIX}_{family}"
            if family not in self:
                kind, text = FAMILIES[family]
                self[family] = Metric(name.removesuffix("_total"), text, kind)
            self[family].add_sample(
                name + suffix, {"experiment": experiment, **(labels or {})}, value
            )


async def _survey(
    experiments: Mapping[str, Experiment], shown: set[str], families: _Families, courtesy: Courtesy
) -> list[Metric]:
    """Count over all the experiments, and add the troubled among those that are not `shown`."""
    watch, pinned, paused = Watchlist(wall_clock()), 0, 0
    for place, (name, experiment) in enumerate(experiments.items()):
        if place % _LOOKS_PER_TURN == 0:
            await courtesy.give_way()
        controls = experiment.state.controls
        pinned += controls.pin is not None
        paused += len(controls.paused)
        if name not in shown:
            watch.look_at(name, experiment)
    for name in sorted(watch.worst()):
        families.add(name, alert_series(experiments[name]))
    left_out = len(experiments) - len(shown)
    return [
        gauge("experiments_left_out", "Experiments past limits.metric_series.", left_out),
        gauge("experiments_pinned", "Experiments with a pin in force.", pinned),
        gauge("arms_paused", "Arms that are paused, over all experiments.", paused),
    ]


class _Piece(Collector):
    """Some of one metric's samples."""

    def __init__(self, metric: Metric, start: int) -> None:
        self._part = Metric(metric.name, metric.documentation, metric.type)
        self._part.samples = metric.samples[start : start + _SAMPLES_PER_TURN]

    def collect(self) -> list[Metric]:
        return [self._part]


async def _render(metrics: list[Metric], courtesy: Courtesy) -> bytes:
    pieces = []
    for metric in metrics:
        for start in range(0, len(metric.samples) or 1, _SAMPLES_PER_TURN):
            await courtesy.give_way()
            text = generate_latest(_Piece(metric, start))
            # Only the first piece keeps its HELP and TYPE lines.
            pieces.append(text.split(b"\n", 2)[2] if start else text)
    return b"".join(pieces)
