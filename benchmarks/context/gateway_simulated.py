"""The gateway scenario in simulated time: the real engine and rule, beside circuit breakers.

    python -m benchmarks.context.gateway_simulated

Rewards and decisions each take 25 ms to arrive, and the worker takes a batch every 50 ms. All
servers draw from one model, so their number makes no difference to `split`.
"""

import argparse
import heapq
import random
from statistics import fmean, stdev

from benchmarks.context.gateway import (
    ARMS,
    CONFIG,
    RATE,
    Breaker,
    Providers,
    arrivals,
    chance,
    is_down,
)
from stream_agent.protocol.draw import draw
from stream_agent.protocol.rule import Model
from tests.support.driver import START, Driver

_TRANSIT, _BATCH = 0.025, 0.05


def split(seed: int) -> float:
    providers, rng, worker = Providers(seed), random.Random(seed), Driver(CONFIG.format(name="e"))
    worker.wait(0)
    unheard: list[tuple[float, int, dict]] = []
    decision = newest = worker.last
    for number, (now, context) in enumerate(arrivals(seed)):
        if number % round(RATE * _BATCH) == 0:
            rewards = []
            while unheard and unheard[0][0] + _TRANSIT <= now:
                rewards.append(heapq.heappop(unheard)[2])
            worker.now = START + round(1000 * now)
            worker.send("reward", *rewards)
            newest, arrives = worker.last, now + _TRANSIT
        if now >= arrives - 1e-9:
            decision = newest
        model = decision.get("model")
        weights = Model(model).probabilities(context) if model else decision["weights"]
        arm, probability = draw(weights, rng.random())
        success, known = providers.call(arm, context, now)
        reward = {"step": decision["step"], "arm": arm, "reward": int(success)}
        heapq.heappush(
            unheard, (known, number, reward | {"probability": probability, "context": context})
        )
    return providers.successes / providers.calls


def breakers(seed: int, servers: int) -> float:
    providers, unheard = Providers(seed), []
    fleet = [Breaker(1000 * seed + server) for server in range(servers)]
    for number, (now, context) in enumerate(arrivals(seed)):
        while unheard and unheard[0][0] <= now:
            _, sent, *result = heapq.heappop(unheard)
            fleet[sent % servers].learn(*result)
        arm = fleet[number % servers].choose(context)
        success, known = providers.call(arm, context, now)
        heapq.heappush(unheard, (known, number, arm, context, success))
    return providers.successes / providers.calls


def foresight(seed: int) -> float:
    """The best healthy arm for each context, with no regard for beta's load."""
    providers = Providers(seed)
    for now, context in arrivals(seed):
        healthy = [arm for arm in ARMS if not is_down(arm, now)]
        providers.call(max(healthy, key=lambda arm: chance(arm, context)), context, now)
    return providers.successes / providers.calls


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--seeds", type=int, default=10)
    parser.add_argument("--first-seed", type=int, default=100, help="Lower ones served for tuning.")
    options = parser.parse_args()
    seeds = range(options.first_seed, options.first_seed + options.seeds)
    strategies = {
        "`split` with context": split,
        "A breaker in each of 3 servers": lambda seed: breakers(seed, 3),
        "A breaker in each of 30 servers": lambda seed: breakers(seed, 30),
        "The best healthy arm, known in advance": foresight,
    }
    print("| Strategy | Success |\n|---|---|")
    for name, strategy in strategies.items():
        shares = [100 * strategy(seed) for seed in seeds]
        print(f"| {name} | {fmean(shares):.2f}% ± {stdev(shares) / len(shares) ** 0.5:.2f} |")


if __name__ == "__main__":
    main()
