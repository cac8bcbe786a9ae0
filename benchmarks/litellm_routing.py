"""The agent beside LiteLLM's own strategies, in its real proxy. See docs/performance.md."""

import argparse
import asyncio
import json
import random
import statistics
import tempfile
import time
from collections import Counter
from pathlib import Path

import aiohttp
from aiohttp import web

from examples.litellm import providers
from stream_agent.local.processes import LOOPBACK, free_port
from tests.support.gateway import gateway

STRATEGIES = "simple-shuffle", "latency-based-routing", "cost-based-routing"
GROUPS = {f"{each}-{retries}": (each, retries) for retries in (0, 2) for each in STRATEGIES}
PRICES = {"cheap": 0.001, "steady": 0.003, "premium": 0.01}
PROVIDERS = {"cheap": (0.15, 0.03, 4), "steady": (0.08, 0.01, 60), "premium": (0.03, 0.0, 2)}
RATE = 2
"""Requests a second, for each group. A proxy that is short of CPU would bunch them."""
LIMITS = 1, 2 / 3
"""The agent's, as parts of a strategy's cost. The lower one saves for the outage beforehand."""


def configuration(port: int, has_agent: bool) -> dict:
    """Each group has keys of its own, and so rate limits of its own."""
    deployments = [
        {
            "model_name": group,
            "model_info": {"id": f"{group}/{name}"},
            "litellm_params": {
                "model": f"openai/{name}",
                "api_base": f"http://{LOOPBACK}:{port}/{name}",
                "api_key": group,
                "input_cost_per_token": price / 200,
                "output_cost_per_token": price / 200,
            },
        }
        for group in GROUPS
        for name, price in PRICES.items()
    ]
    strategies = [
        {
            "group_name": f"by-{strategy}",
            "routing_strategy": strategy,
            "models": [group for group, (its, _) in GROUPS.items() if its == strategy],
        }
        for strategy in STRATEGIES
    ]
    callbacks = ["stream_agent.litellm.callback"] if has_agent else []
    return {
        "model_list": deployments,
        "router_settings": {"routing_groups": strategies},
        "litellm_settings": {"callbacks": callbacks, "disable_hf_tokenizer_download": True},
        "general_settings": {"master_key": "sk-benchmark"},
    }


def tables(limits: dict[str, float]) -> str:
    return "".join(
        f"[experiments.{group}]\narms = {json.dumps([f'{group}/{name}' for name in PRICES])}\n"
        f'minimize = "failed"\nconstraints = ["cost <= {limit:.6f}"]\nmetrics.seconds = {{}}\n'
        for group, limit in limits.items()
    )


async def play(url: str, port: int, seconds: float, seed: int) -> dict[str, dict]:
    """Every group gets the same arrivals. `cheap` is down for the middle third."""
    failed_calls: Counter[str] = Counter()

    @web.middleware
    async def count(request, handler):
        response = await handler(request)
        failed_calls[request.headers["Authorization"].split()[1]] += response.status != 200
        return response

    async def ask(group: str, delay: float) -> tuple[str | None, float]:
        await asyncio.sleep(delay)
        messages, began = [{"role": "user", "content": "Hello"}], time.monotonic()
        body = {"model": group, "messages": messages, "num_retries": GROUPS[group][1]}
        async with session.post(f"{url}/chat/completions", json=body) as response:
            name = response.headers["x-litellm-model-id"].split("/")[1] if response.ok else None
        return name, time.monotonic() - began

    async def traffic(group: str, offset: float) -> dict:
        results = await asyncio.gather(*(ask(group, at + offset) for at in arrivals))
        answers = [(name, took) for name, took in results if name]
        return {
            "requests": len(results),
            "failed": len(results) - len(answers),
            "failed_calls": failed_calls[group],
            "cost": statistics.fmean(PRICES[name] for name, _ in answers),
            "seconds": statistics.median(took for _, took in answers),
        }

    rng = random.Random(seed)
    arrivals = [rng.uniform(0, seconds) for _ in range(int(seconds * RATE))]
    app = providers.application()
    app.middlewares.append(count)
    runner = web.AppRunner(app)
    await runner.setup()
    await web.TCPSite(runner, LOOPBACK, port).start()
    async with aiohttp.ClientSession(headers={"Authorization": "Bearer sk-benchmark"}) as session:
        await ask(next(iter(GROUPS)), 0)  # The first call loads much of LiteLLM.
        failed_calls.clear()
        loop = asyncio.get_running_loop()
        loop.call_later(seconds / 3, providers.broken.add, "cheap")
        loop.call_later(2 * seconds / 3, providers.broken.clear)
        rows = await asyncio.gather(*(traffic(g, n / 12) for n, g in enumerate(GROUPS)))
    await runner.cleanup()
    return dict(zip(GROUPS, rows, strict=True))


def run(seconds: float, seed: int, limits: dict[str, float] | None = None) -> dict[str, dict]:
    with tempfile.TemporaryDirectory() as name:
        folder, port = Path(name), free_port()
        (folder / "litellm.yaml").write_text(json.dumps(configuration(port, bool(limits))))
        (folder / "agent.toml").write_text(tables(limits or {}))
        with gateway(folder / "litellm.yaml", STREAM_AGENT_CONFIG="agent.toml") as url:
            return asyncio.run(play(url, port, seconds, seed))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=120, help="of each of the three rounds")
    parser.add_argument("--seed", type=int, default=1000)
    options = parser.parse_args()
    providers.PROVIDERS.update(PROVIDERS)

    own = run(options.seconds, options.seed)
    rounds = {
        part: run(options.seconds, options.seed, {g: part * row["cost"] for g, row in own.items()})
        for part in LIMITS
    }

    print("| Retries | Router | Failed requests | Failed calls | $ for 1,000 answers | Median s |")
    print("|---|---|---|---|---|---|")
    for group, (strategy, retries) in GROUPS.items():
        agents = {f"The agent, within {part:.0%}": rows[group] for part, rows in rounds.items()}
        for label, row in ({f"`{strategy}`": own[group]} | agents).items():
            counts = f"{row['failed']} of {row['requests']} | {row['failed_calls']}"
            means = f"{1000 * row['cost']:.2f} | {row['seconds']:.2f}"
            print(f"| {retries} | {label} | {counts} | {means} |")


if __name__ == "__main__":
    main()
