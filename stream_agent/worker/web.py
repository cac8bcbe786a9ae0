"""The read-only HTTP views. They answer from the start, before Kafka does."""

import contextlib
import re
from collections.abc import AsyncIterator

import msgspec
from aiohttp import web
from prometheus_client import CollectorRegistry, Gauge

from stream_agent.config.file import HttpConfig
from stream_agent.engine.experiment import Experiment
from stream_agent.summary import summarize
from stream_agent.worker.assignment import Assignment
from stream_agent.worker.health import WorkerHealth
from stream_agent.worker.listener import Listeners
from stream_agent.worker.metrics.pipeline import PREFIX
from stream_agent.worker.metrics.scrape import CONTENT_TYPE, Courtesy, Scraper

_JSON = {"Content-Type": "application/json", "X-Content-Type-Options": "nosniff"}
_PIECE_BYTES = 64 * 1024
# Each partition has connections of its own to Kafka, which need most of them.
_SHARE_OF_DESCRIPTORS = 0.125


class Views:
    """`assignment` and `health` are set once the worker has reached Kafka."""

    def __init__(self, registry: CollectorRegistry) -> None:
        self.assignment: Assignment | None = None
        self.health: WorkerHealth | None = None
        self._scraper = Scraper(registry)
        ready = Gauge("ready", "1 while /readyz answers 200.", namespace=PREFIX, registry=registry)
        ready.set_function(lambda: not self._fault())

    def application(self) -> web.Application:
        app = web.Application()
        app.router.add_get("/healthz", self._health)
        app.router.add_get("/readyz", self._readiness)
        app.router.add_get("/metrics", self._metrics)
        app.router.add_get("/experiments", self._all_experiments)
        app.router.add_get("/experiments/{name:.+}", self._one_experiment)
        return app

    @contextlib.asynccontextmanager
    async def serve(self, config: HttpConfig) -> AsyncIterator[int]:
        """Listen, and give the port."""
        runner = web.AppRunner(self.application(), access_log=None, shutdown_timeout=1)
        await runner.setup()
        try:
            assert runner.server is not None
            listener = Listeners("http", _SHARE_OF_DESCRIPTORS)
            server = await listener.listen(runner.server, config.bind, config.port)
            with contextlib.closing(server):
                yield server.sockets[0].getsockname()[1]
        finally:
            await runner.cleanup()

    async def _health(self, _: web.Request) -> web.Response:
        return web.Response(text="ok\n")

    async def _readiness(self, _: web.Request) -> web.Response:
        fault = self._fault()
        return web.Response(status=503 if fault else 200, text=f"{fault or 'ok'}\n")

    def _fault(self) -> str | None:
        return self.health.fault() if self.health else "waiting for Kafka and the consumer group"

    async def _metrics(self, _: web.Request) -> web.Response:
        budget = self.assignment.context.config.limits.metric_series if self.assignment else 0
        fixed = self.assignment.context.config.experiments if self.assignment else {}
        body = await self._scraper.scrape(self._experiments(), fixed, budget)
        return web.Response(body=body, headers={"Content-Type": CONTENT_TYPE})

    async def _all_experiments(self, request: web.Request) -> web.StreamResponse:
        """Sent as it is made, so that thousands of experiments neither pile up nor time it out."""
        after, limit = request.query.get("after", ""), request.query.get("limit", "")
        if not re.fullmatch(r"[0-9]{0,9}", limit):
            return _json({"error": "`limit` must be a whole number"}, status=400)
        experiments = self._experiments()
        names = sorted(name for name in experiments if name > after)
        names = names[: int(limit)] if limit else names
        response, courtesy, text = web.StreamResponse(headers=_JSON), Courtesy(), bytearray(b"{")
        with contextlib.suppress(ConnectionError):
            await response.prepare(request)
            if request.method == "HEAD":
                return response
            for name in names:
                text += b"" if name is names[0] else b","
                text += msgspec.json.encode({name: summarize(experiments[name])})[1:-1]
                if len(text) > _PIECE_BYTES:
                    await response.write(bytes(text))
                    text.clear()
                await courtesy.give_way()
            await response.write_eof(bytes(text + b"}"))
        return response

    async def _one_experiment(self, request: web.Request) -> web.Response:
        experiment = self._experiments().get(request.match_info["name"])
        if experiment is None:
            error = "this worker has no such experiment; `stream-agent status` covers all workers"
            return _json({"error": error}, status=404)
        return _json(summarize(experiment))

    def _experiments(self) -> dict[str, Experiment]:
        experiments: dict[str, Experiment] = {}
        for ledger in self.assignment.ledgers().values() if self.assignment else ():
            experiments |= ledger.roster.active
        return experiments


def _json(content: object, status: int = 200) -> web.Response:
    return web.Response(body=msgspec.json.encode(content), status=status, headers=_JSON)
