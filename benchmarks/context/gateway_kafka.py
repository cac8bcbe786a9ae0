"""The gateway scenario on real Kafka, through the client and with default settings.

    python -m benchmarks.context.gateway_kafka

All strategies run side by side for the scenario's 120 s, each with its own copy of the providers.
A server is a client with its own connections, or a breaker. They share this one process.
"""

import argparse
import asyncio
import tempfile
import time
from collections.abc import Callable
from contextlib import AsyncExitStack
from functools import partial
from pathlib import Path
from statistics import fmean

from benchmarks.context.gateway import CONFIG, Breaker, Providers, arrivals
from stream_agent.client import AsyncClient
from stream_agent.local.broker import Broker
from tests.support.deployment import Deployment

FLEETS = (3, 30)

Route = Callable[[dict[str, str]], tuple[str, Callable[[bool], None]]]
"""Gives a request's arm, and what to call with its result."""


def by_agent(agent: AsyncClient, experiment: str) -> Route:
    def route(context: dict[str, str]) -> tuple[str, Callable[[bool], None]]:
        decision = agent.decision(experiment, "alpha", context=context)
        return decision.arm, partial(agent.reward, decision)

    return route


def by_breaker(breaker: Breaker) -> Route:
    def route(context: dict[str, str]) -> tuple[str, Callable[[bool], None]]:
        arm = breaker.choose(context)
        return arm, partial(breaker.learn, arm, context)

    return route


async def run(app: Deployment, seeds: range) -> None:
    async with AsyncExitStack() as stack:
        routes: dict[tuple[str, int, int], list[Route]] = {}
        for size in FLEETS:
            names = [f"gateway-{size}-{seed}" for seed in seeds]
            client = partial(
                AsyncClient, app.bootstrap_servers, app_id=app.app_id, experiments=names
            )
            agents = [await stack.enter_async_context(client()) for _ in range(size)]
            for name, seed in zip(names, seeds, strict=True):
                routes["`split`", size, seed] = [by_agent(agent, name) for agent in agents]
                breakers = [Breaker(1000 * seed + server) for server in range(size)]
                routes["A breaker in each", size, seed] = list(map(by_breaker, breakers))
        worlds = {key: Providers(key[2]) for key in routes}
        loop, began, behind = asyncio.get_running_loop(), time.monotonic(), 0.0
        for number, requests in enumerate(zip(*map(arrivals, seeds), strict=True)):
            now = requests[0][0]
            await asyncio.sleep(max(0.0, began + now - time.monotonic()))
            behind = max(behind, time.monotonic() - began - now)
            for key, fleet in routes.items():
                context = requests[seeds.index(key[2])][1]
                arm, report = fleet[number % len(fleet)](context)
                success, known = worlds[key].call(arm, context, now)
                loop.call_later(known - now, report, success)
        await asyncio.sleep(2.5)

    print("| Strategy | Servers | Success | By seed |\n|---|---|---|---|")
    for strategy, size in dict.fromkeys(key[:2] for key in routes):
        ran = [worlds[strategy, size, seed] for seed in seeds]
        shares = [world.successes / world.calls for world in ran]
        each = ", ".join(f"{share:.1%}" for share in shares)
        print(f"| {strategy} | {size} | {fmean(shares):.2%} | {each} |")
    print(f"\nThe requests fell at most {1000 * behind:.0f} ms behind their schedule.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--seeds", type=int, default=3, help="They too run side by side.")
    parser.add_argument("--first-seed", type=int, default=100, help="Lower ones served for tuning.")
    options = parser.parse_args()
    seeds = range(options.first_seed, options.first_seed + options.seeds)
    tables = [CONFIG.format(name=f"gateway-{size}-{seed}") for size in FLEETS for seed in seeds]
    with (
        tempfile.TemporaryDirectory() as folder,
        Broker(Path(folder) / "kafka") as broker,
        Deployment(broker.bootstrap_servers, Path(folder)) as app,
    ):
        app.configure("".join(tables), session_timeout_seconds=10)
        app.start()
        asyncio.run(run(app, seeds))


if __name__ == "__main__":
    main()
