"""Sends requests to the service on 127.0.0.1:$PORT (8080), as 24 users who never pause."""

import argparse
import asyncio
import os
import time
from collections.abc import Iterator
from statistics import fmean, median_low

import aiohttp

URL = f"http://127.0.0.1:{os.environ.get('PORT', '8080')}/"
USERS = 24
ROW_REQUESTS = 500


async def main(requests: int) -> None:
    samples: list[tuple[int, float]] = []

    async def user(numbers: Iterator[int]) -> None:
        for _ in numbers:
            sent = time.perf_counter()
            async with session.get(URL) as response:
                limit = (await response.json())["limit"]
            samples.append((limit, 1000 * (time.perf_counter() - sent)))
            if len(samples) % ROW_REQUESTS == 0 or len(samples) == requests:
                limits, latencies = zip(*samples[-ROW_REQUESTS:], strict=True)
                print(f"{len(samples):8} {median_low(limits):12g} {fmean(latencies):7.0f}")

    print("requests median_limit mean_ms")
    numbers = iter(range(requests))
    async with aiohttp.ClientSession(raise_for_status=True) as session:
        await asyncio.gather(*(user(numbers) for _ in range(USERS)))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("requests", type=int)
    try:
        asyncio.run(main(parser.parse_args().requests))
    except aiohttp.ClientConnectionError as error:
        raise SystemExit(f"Is the service running? {error}") from None
