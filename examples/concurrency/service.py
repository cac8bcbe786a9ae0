"""An HTTP service on 127.0.0.1:$PORT (8080), whose concurrency limit the agent tunes."""

import asyncio
import os
import time
from collections import deque
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from aiohttp import web

from stream_agent.client import AsyncClient


class Database:
    """Stands in for a real one: the more queries run at once, the more they hold each other up."""

    def __init__(self) -> None:
        self._running = 0

    async def query(self) -> None:
        self._running += 1
        try:
            await asyncio.sleep(0.004 * (1 + (self._running / 3) ** 2))
        finally:
            self._running -= 1


class Gate:
    """A semaphore, first come first served, whose limit may change with each caller."""

    def __init__(self) -> None:
        self._limit = 1
        self._inside = 0
        self._queue: deque[asyncio.Future[None]] = deque()

    @asynccontextmanager
    async def enter(self, limit: float) -> AsyncIterator[None]:
        self._limit = int(limit)
        turn = asyncio.get_running_loop().create_future()
        self._queue.append(turn)
        self._admit()
        try:
            await turn
            yield
        finally:
            if not turn.cancelled():
                self._inside -= 1
            self._admit()

    def _admit(self) -> None:
        while self._queue and self._inside < self._limit:
            if not (turn := self._queue.popleft()).cancelled():
                self._inside += 1
                turn.set_result(None)


async def make_app() -> web.Application:
    agent, gate, database = AsyncClient(experiments=["concurrency"]), Gate(), Database()

    async def handle(_: web.Request) -> web.Response:
        decision = agent.decision("concurrency", default={"limit": 20})
        arrived = time.perf_counter()
        async with gate.enter(decision.arm["limit"]):
            await database.query()
        agent.reward(decision, 1000 * (time.perf_counter() - arrived))
        return web.json_response(decision.arm)

    app = web.Application()
    app.router.add_get("/", handle)
    app.on_startup.append(lambda _: agent.start())
    app.on_cleanup.append(lambda _: agent.close())
    return app


if __name__ == "__main__":
    web.run_app(make_app(), host="127.0.0.1", port=int(os.environ.get("PORT", "8080")))
