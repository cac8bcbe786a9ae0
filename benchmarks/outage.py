"""A 98% leader dies and recovers, on real Kafka: `split` through the client, beside breakers.

    python benchmarks/outage.py

Every router gets the same requests with the same luck, and each result comes back `--latency`
seconds after its request. docs/performance.md has the figures.
"""

import argparse
import asyncio
import math
import random
import statistics
import sys
import tempfile
from pathlib import Path

import numpy as np

from stream_agent.client import AsyncClient
from stream_agent.local.broker import Broker
from stream_agent.local.processes import free_port, tethered
from stream_agent.local.routers import Fixed, Fleet
from stream_agent.local.traffic import Following

CHANCES = {"second": 0.93, "leader": 0.98, "third": 0.90}
CONFIG = """
[kafka]
bootstrap_servers = "{servers}"
[http]
port = {port}
[experiments.gateway]
arms = ["second", "leader", "third"]
policy = "split"
step = {{ seconds = 1 }}
"""
WINDOW_SECONDS = 0.5
"""A router's share of traffic at a moment is that of the requests in the next half second."""


def schedule(options):
    """Each outage's start and end. The starts fall at different moments of a step."""
    period = options.down + options.up
    starts = [options.up + n * period + n / options.outages for n in range(options.outages)]
    return [(start, start + options.down) for start in starts]


async def play(servers, options):
    """For each router, whether each request went to the leader, and whether it succeeded."""
    rng, arms, outages = random.Random(options.seed), list(CHANCES), schedule(options)
    loop = asyncio.get_running_loop()
    async with AsyncClient(bootstrap_servers=servers) as client:
        if (await client.next_decision("gateway", "second", timeout=120)).is_default:
            sys.exit("The worker has published no decision.")
        routers = {"split": Following(client, "gateway", "second")}
        routers |= {f"breaker in {n} server(s)": Fleet(arms, n, rng) for n in (1, 3, 30)}
        routers |= {"even split": Fixed(arms, rng), "always the leader": Fixed(["leader"], rng)}
        logs, started, behind = {name: [] for name in routers}, loop.time(), 0.0
        for number in range(round((outages[-1][1] + options.up) * options.rate)):
            now = number / options.rate
            await asyncio.sleep(started + now - loop.time())
            behind = max(behind, loop.time() - started - now)
            is_down, luck = any(start <= now < end for start, end in outages), rng.random()
            for name, router in routers.items():
                arm, report = router.route()
                success = luck < (0 if is_down and arm == "leader" else CHANCES[arm])
                loop.call_later(options.latency, report, success)
                logs[name].append((arm == "leader", success))
        await asyncio.sleep(2 * options.latency)
    print(f"The sender was at most {behind:.2f} s behind its schedule.\n")
    return {name: np.array(log).T for name, log in logs.items()}


def seconds_until(holds, start, limit, rate):
    found = np.flatnonzero(holds[round(start * rate) : round((start + limit) * rate)])
    return found[0] / rate if len(found) else math.inf


def report(logs, options):
    def spread(values):
        words = (f"{v:.2f} s" if v < math.inf else "not in time" for v in values)
        return "{} ({})".format(*words)

    print("| Router | Under 5%, median (worst) | Over 50% again | Sent to the dead | Success |")
    print("|---|---|---|---|---|")
    rate, outages, window = options.rate, schedule(options), round(WINDOW_SECONDS * options.rate)
    for name, (led, succeeded) in logs.items():
        share = np.convolve(led, np.ones(window), "valid") / window
        # Counted from when the first failures come back, as nothing can know sooner.
        left = [
            seconds_until(share < 0.05, start + options.latency, options.down - 1, rate)
            for start, _ in outages
        ]
        back = [seconds_until(share > 0.5, end, options.up - 1, rate) for _, end in outages]
        lost = [led[round(start * rate) : round(end * rate)].sum() for start, end in outages]
        times = (spread((statistics.median(each), max(each))) for each in (left, back))
        print(f"| {name} |", *(f"{each} |" for each in times), end=" ")
        print(f"{np.mean(lost):.0f} an outage | {succeeded.mean():.1%} |")


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--rate", type=float, default=200, help="requests a second")
    parser.add_argument("--outages", type=int, default=4)
    parser.add_argument("--down", type=float, default=8, help="seconds of each outage")
    parser.add_argument("--up", type=float, default=14, help="seconds between outages")
    parser.add_argument("--latency", type=float, default=0.2, help="seconds until a result")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder, Broker(Path(folder) / "kafka") as broker:
        config = Path(folder) / "agent.toml"
        config.write_text(CONFIG.format(servers=broker.bootstrap_servers, port=free_port()))
        with tethered([sys.executable, "-m", "stream_agent", "run", str(config)]):
            logs = asyncio.run(play(broker.bootstrap_servers, options))
    report(logs, options)


if __name__ == "__main__":
    main()
