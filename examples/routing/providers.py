"""Three mock HTTP providers, on one local port. They differ by region, by size and in price."""

import argparse
import random

from aiohttp import web

down: set[tuple[str, str]] = set()


def terms(provider: str, region: str, kilobytes: float) -> tuple[float, float]:
    """The chance of success, and the price of a call."""
    if (provider, region) in down:
        return 0.0, 0.0
    if provider == "atlas":
        return 0.98, 0.35
    if provider == "borealis":
        return 0.98 if region == "eu" else 0.6, 0.15
    return 0.97 if kilobytes < 100 else 0.3, 0.03


async def convert(request: web.Request) -> web.Response:
    job = await request.json()
    chance, price = terms(request.match_info["provider"], job["region"], job["kilobytes"])
    return web.json_response({"price": price}, status=200 if random.random() < chance else 503)


async def switch(request: web.Request) -> web.Response:
    """PUT starts an outage of one provider in one region, and DELETE ends it."""
    change = down.add if request.method == "PUT" else down.discard
    change((request.match_info["provider"], request.match_info["region"]))
    return web.Response(text=f"down: {sorted(down)}\n")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--port", type=int, default=8090)
    app = web.Application()
    app.router.add_post("/{provider}/convert", convert)
    app.router.add_put("/{provider}/down/{region}", switch)
    app.router.add_delete("/{provider}/down/{region}", switch)
    web.run_app(app, host="127.0.0.1", port=parser.parse_args().port)
