"""A worker's life: serve the views, wait for Kafka, run until a signal or a fault, and stop."""

import asyncio
import contextlib
import gc
import logging
import signal
from contextlib import AsyncExitStack

import uvloop
from prometheus_client import disable_created_metrics

from stream_agent.clock import SteadyClock
from stream_agent.config.file import Config
from stream_agent.errors import UserError
from stream_agent.kafka.cluster import Cluster
from stream_agent.kafka.connection import KAFKA_FAULTS, drop_echoes, raise_if_denied
from stream_agent.kafka.provision import provision
from stream_agent.kafka.starts import fix_starts
from stream_agent.kafka.tasks import end_tasks
from stream_agent.kafka.topics import home_finder
from stream_agent.worker.announcements import Announcements, announce
from stream_agent.worker.app import build_app
from stream_agent.worker.assignment import Assignment
from stream_agent.worker.assignor import HomeAssignor
from stream_agent.worker.consumer import GroupConsumer
from stream_agent.worker.context import WorkerContext
from stream_agent.worker.health import WorkerHealth
from stream_agent.worker.logs import configure_logging
from stream_agent.worker.metrics.partitions import register_gauges
from stream_agent.worker.metrics.pipeline import PipelineMetrics
from stream_agent.worker.notices import Notices
from stream_agent.worker.settling import keep_settling
from stream_agent.worker.sources import Sources
from stream_agent.worker.watchdog import ending_hung_policies
from stream_agent.worker.watermark import Watermark
from stream_agent.worker.web import Views

log = logging.getLogger(__name__)

_LEAVE_SECONDS = 5


def run_worker(config: Config) -> None:
    """Return after SIGTERM or SIGINT. Raise what stopped the worker otherwise."""
    configure_logging(config.log)
    disable_created_metrics()  # type: ignore[no-untyped-call]
    gc.freeze()  # What was imported stays, and need not be searched for garbage again.
    try:
        with ending_hung_policies(config.kafka.session_timeout_seconds):
            uvloop.run(_Worker(config).run())
    except Exception as error:
        if config.log.format != "json":
            raise
        log.error("%s", error, exc_info=not isinstance(error, UserError))
        raise SystemExit(1) from None


class _Worker:
    def __init__(self, config: Config) -> None:
        self._config = config
        self._clock = SteadyClock()
        self._sources = Sources(config)
        self._metrics = PipelineMetrics()
        self._metrics.expect_sources(config.sources)
        self._views = Views(self._metrics.registry)
        self._stopping = asyncio.Event()
        self._fault: BaseException | None = None

    async def run(self) -> None:
        asyncio.get_running_loop().set_exception_handler(drop_echoes)
        for number in signal.SIGTERM, signal.SIGINT:
            asyncio.get_running_loop().add_signal_handler(number, self._stopping.set)
        async with self._views.serve(self._config.http) as port, AsyncExitStack() as resources:
            log.info("Serving http://%s:%d/metrics", self._config.http.bind, port)
            working = asyncio.create_task(self._work(resources))
            await self._stopping.wait()
            log.info("Stopping")
            await end_tasks(lambda: [working])
        if self._fault is not None:
            raise self._fault

    def _fail(self, error: BaseException) -> None:
        self._fault = self._fault or error
        self._stopping.set()

    async def _work(self, resources: AsyncExitStack) -> None:
        try:
            context = await self._connect(resources)
            assignment = self._views.assignment = Assignment(context, self._fail)
            health = self._views.health = WorkerHealth(assignment)
            register_gauges(assignment, health)
            app = build_app(assignment, self._fail)
            resources.callback(context.notices.flush)
            resources.push_async_callback(app.stop)
            resources.push_async_callback(assignment.stop)
            watching = asyncio.create_task(self._watch(health))
            resources.callback(watching.cancel)
            await app.start()
            await keep_settling(assignment)
        except Exception as error:
            self._fail(error)

    async def _watch(self, health: WorkerHealth) -> None:
        try:
            await health.watch()
        except Exception as error:
            self._fail(error)

    async def _connect(self, resources: AsyncExitStack) -> WorkerContext:
        """Try until Kafka answers."""
        config, pause = self._config, 0.25
        while True:
            try:
                async with AsyncExitStack() as attempt:
                    # An open transaction holds up readers, so it gets longer only when it must.
                    cluster = Cluster(config.kafka, commit_stretch=1)
                    await attempt.enter_async_context(cluster)
                    partitions = await provision(cluster)
                    self._sources.starts = await fix_starts(cluster, config.sources.values())
                    assignor = HomeAssignor(partitions, await announce(cluster, config.experiments))
                    consumer = GroupConsumer(cluster, assignor)
                    attempt.push_async_callback(_leave, consumer)
                    await consumer.start()
                    resources.push_async_exit(attempt.pop_all())
                break
            except KAFKA_FAULTS as error:
                raise_if_denied(error)
                log.warning("Waiting for Kafka at %s: %s", ", ".join(config.kafka.servers), error)
                await asyncio.sleep(pause)
                pause = min(5.0, pause * 2)
        return WorkerContext(
            config=config,
            clock=self._clock,
            announcements=Announcements(cluster, config.experiments, assignor),
            cluster=cluster,
            partitions=partitions,
            home_of=home_finder(partitions),
            consumer=consumer,
            watermark=Watermark(cluster, self._clock),
            metrics=self._metrics,
            notices=Notices(),
            sources=self._sources,
        )


async def _leave(consumer: GroupConsumer) -> None:
    with contextlib.suppress(*KAFKA_FAULTS):
        await asyncio.wait_for(consumer.stop(), _LEAVE_SECONDS)
