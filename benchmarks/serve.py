"""The sidecar's rate and latency on real Kafka, beside a bare aiohttp server with a fixed answer.

python -m benchmarks.serve [SECONDS]
"""

import asyncio
import json
import sys
import tempfile
import time
from contextlib import ExitStack, closing
from pathlib import Path
from statistics import quantiles

import psutil
import uvloop

from stream_agent.local.broker import Broker
from stream_agent.local.processes import LOOPBACK, free_port, tethered
from tests.serve.support import Served
from tests.support.deployment import Deployment, Worker, wait_until

CONNECTIONS, RATE = 16, 5000
EXPERIMENTS = """
[experiments.gateway]
arms = ["a", "b", "c", "d", "e"]
policy = "split"
"""
PEER = """
import sys, uvloop
from aiohttp import web

async def answer(request):
    await request.read()
    return web.Response(body=b'{"arm": "a"}', content_type="application/json")

app = web.Application()
app.router.add_route("*", "/{path:.+}", answer)
web.run_app(app, host=sys.argv[1], port=int(sys.argv[2]), access_log=None, print=None,
            loop=uvloop.new_event_loop())
"""


def post(path: str, body: object) -> bytes:
    text = json.dumps(body)
    return f"POST {path} HTTP/1.1\r\nHost: x\r\nContent-Length: {len(text)}\r\n\r\n{text}".encode()


async def load(port: int, requests: list[bytes], seconds: float, rate: int | None) -> list[float]:
    """Each request's latency. At a fixed rate it counts from when the request was due.

    A connection that has fallen behind thus shows the wait that a caller would have had.
    """
    latencies: list[float] = []
    start = time.perf_counter() + 0.1

    async def caller(number: int) -> None:
        reader, writer = await asyncio.open_connection(LOOPBACK, port)
        with closing(writer):
            while (began := time.perf_counter()) < start + seconds:
                if rate and (due := start + number / rate) > began:
                    await asyncio.sleep(due - began)
                    began = time.perf_counter()
                elif rate:
                    began = due
                writer.write(requests[number % len(requests)])
                head = await reader.readuntil(b"\r\n\r\n")
                assert head.startswith(b"HTTP/1.1 200"), head
                await reader.readexactly(int(head.partition(b"Content-Length: ")[2].split()[0]))
                latencies.append(time.perf_counter() - began)
                number += CONNECTIONS

    await asyncio.gather(*map(caller, range(CONNECTIONS)))
    return latencies


def report(name: str, server: Worker, requests: list[bytes], seconds: float) -> None:
    process = psutil.Process(server.process.pid)
    for rate in None, RATE:
        before = sum(process.cpu_times()[:2])
        latencies = uvloop.run(load(server.port, requests, seconds, rate))
        cpu = (sum(process.cpu_times()[:2]) - before) / len(latencies)
        percentiles = quantiles(latencies, n=100)
        print(
            f"{name}, {'at a fixed rate' if rate else 'flat out'}: "
            f"{len(latencies) / seconds:,.0f} a second, {cpu * 1e6:.0f} µs of CPU each, "
            f"median {percentiles[49] * 1000:.2f} ms, p99 {percentiles[98] * 1000:.2f} ms"
        )


def main() -> None:
    seconds = float(sys.argv[1]) if sys.argv[1:] else 8
    with ExitStack() as stack:
        directory = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        servers = stack.enter_context(Broker(directory / "kafka")).bootstrap_servers
        app = stack.enter_context(Deployment(servers, directory))
        app.configure(EXPERIMENTS, partitions=1, session_timeout_seconds=10)
        app.start()
        sidecar = Served(app).wait_ready()
        wait_until(lambda: sidecar.ok("/decide/gateway")["step"], "a decision")
        port = free_port()
        command = [sys.executable, "-c", PEER, LOOPBACK, str(port)]
        peer = Worker(stack.enter_context(tethered(command)), port, None).wait_ready()

        decisions = [post("/decide/gateway", {"key": f"customer-{n}"}) for n in range(1000)]
        report("peer", peer, decisions, seconds)
        report("/decide", sidecar, decisions, seconds)
        tokens = [sidecar.ok("/decide/gateway")["token"] for _ in range(100)]
        rewards = [
            post("/reward", {"token": t, "reward": n % 10 > 0}) for n, t in enumerate(tokens)
        ]
        report("/reward", sidecar, rewards, seconds)
        print(f"memory: {psutil.Process(sidecar.process.pid).memory_info().rss / 2**20:.0f} MB")


if __name__ == "__main__":
    main()
