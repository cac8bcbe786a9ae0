"""Sends made-up jobs to the provider that the agent picks for each, and counts where they went."""

import argparse
import asyncio
import random
from collections import Counter, defaultdict

import aiohttp

from stream_agent.client import AsyncClient

PROVIDERS = ("atlas", "borealis", "cirrus")
REGIONS = ("eu", "us", "asia")
JOBS_A_SECOND = 500


async def route(agent: AsyncClient, http: aiohttp.ClientSession, job: dict) -> tuple[str, float]:
    decision = agent.decision("routing", default="atlas", context=job)
    try:
        async with http.post(f"/{decision.arm}/convert", json=job) as response:
            reward = response.ok - (await response.json())["price"]
    except (aiohttp.ClientError, TimeoutError):
        reward = 0
    agent.reward(decision, reward)
    return decision.arm, reward


async def main(seconds: int, port: int) -> None:
    results: defaultdict[str, list[tuple[str, float]]] = defaultdict(list)
    async with (
        AsyncClient(experiments=["routing"]) as agent,
        aiohttp.ClientSession(f"http://127.0.0.1:{port}", timeout=aiohttp.ClientTimeout(2)) as http,
    ):
        for _ in range(10 * seconds):
            jobs = [
                {"region": random.choice(REGIONS), "kilobytes": random.lognormvariate(4.4, 1.5)}
                for _ in range(JOBS_A_SECOND // 10)
            ]
            calls = asyncio.gather(*(route(agent, http, job) for job in jobs))
            await asyncio.sleep(0.1)
            for job, result in zip(jobs, await calls, strict=True):
                results[f"{job['region']} {'small' if job['kilobytes'] < 100 else 'large'}"] += [
                    result
                ]
                results["all"] += [result]
    print(f"{'jobs':10}", *(f"{name:>8}" for name in (*PROVIDERS, "reward")))
    for group in sorted(results, reverse=True):
        count, routed = len(results[group]), Counter(arm for arm, _ in results[group])
        mean = sum(reward for _, reward in results[group]) / count
        print(
            f"{group:10}", *(f"{routed[name] / count:8.0%}" for name in PROVIDERS), f"{mean:8.2f}"
        )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("seconds", type=int, choices=range(1, 3601), metavar="SECONDS")
    parser.add_argument("--port", type=int, default=8090, help="that of providers.py")
    arguments = parser.parse_args()
    asyncio.run(main(arguments.seconds, arguments.port))
