"""Six simulated hosts under load, whose concurrency limit the agent tunes."""

import argparse
import asyncio
import random
from collections.abc import Iterator
from statistics import fmean, mode

from stream_agent.client import AsyncClient

HOSTS, USERS_PER_HOST, ROW_REQUESTS = 6, 12, 1000
PAUSE_SECONDS = 0.01
"""Between a host's requests. Time runs faster here than the latencies say."""


class Host:
    def __init__(self, number: int, agent: AsyncClient, capacity: int) -> None:
        self.name, self.agent = f"host-{number}", agent
        self._capacity = capacity
        self._query_milliseconds = 15 + number / 2  # No two hosts are quite alike.

    async def handle(self) -> tuple[float, float]:
        """Take one request. Returns the limit that it met, and its latency."""
        decision = self.agent.decision("concurrency", default={"limit": 12}, key=self.name)
        milliseconds = await self.serve(decision.arm["limit"])
        self.agent.reward(decision, milliseconds)
        return decision.arm["limit"], milliseconds

    async def serve(self, limit: float) -> float:
        """Stands in for a queue and a database, whose queries hold each other up near capacity."""
        running = min(limit, USERS_PER_HOST)
        query = self._query_milliseconds * (1 + (running / self._capacity) ** 3)
        milliseconds = query * USERS_PER_HOST / running * random.uniform(0.8, 1.2)
        await asyncio.sleep(PAUSE_SECONDS)
        return milliseconds


async def main(capacity: int, requests: int) -> None:
    samples: list[tuple[float, float]] = []

    async def load(host: Host, numbers: Iterator[int]) -> None:
        for _ in numbers:
            samples.append(await host.handle())
            if len(samples) % ROW_REQUESTS == 0:
                limits, latencies = zip(*samples[-ROW_REQUESTS:], strict=True)
                print(f"{len(samples):8} {mode(limits):11g} {fmean(latencies):7.0f}")

    print("requests usual_limit mean_ms")
    numbers = iter(range(requests))
    async with AsyncClient(experiments=["concurrency"]) as agent:
        hosts = [Host(number, agent, capacity) for number in range(HOSTS)]
        await asyncio.gather(*(load(host, numbers) for host in hosts))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--capacity", type=int, default=8, help="of each host's database")
    parser.add_argument("--requests", type=int, default=10_000)
    arguments = parser.parse_args()
    asyncio.run(main(arguments.capacity, arguments.requests))
