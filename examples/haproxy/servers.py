"""Three HTTP servers that stand in for yours. They know nothing of the agent."""

import asyncio
import random

from aiohttp import web

SERVERS = {"a": (8091, 0.99), "b": (8092, 0.85), "c": (8093, 0.7)}


async def listen(name: str, port: int, success_rate: float) -> None:
    is_broken = False

    async def answer(_: web.Request) -> web.Response:
        await asyncio.sleep(0.005)
        if is_broken or random.random() > success_rate:
            return web.Response(status=500, text=f"{name} failed\n")
        return web.Response(text=f"{name} worked\n")

    async def switch(request: web.Request) -> web.Response:
        nonlocal is_broken
        is_broken = request.path == "/break"
        return web.Response(text=f"{name} is {'broken' if is_broken else 'mended'}\n")

    app = web.Application()
    app.add_routes([web.get("/", answer), web.post("/break", switch), web.post("/mend", switch)])
    runner = web.AppRunner(app, access_log=None)
    await runner.setup()
    await web.TCPSite(runner, "127.0.0.1", port).start()


async def main() -> None:
    for name, (port, success_rate) in SERVERS.items():
        await listen(name, port, success_rate)
    await asyncio.Event().wait()


if __name__ == "__main__":
    asyncio.run(main())
