"""What context costs, with five features and five arms: a draw, a decision's size, and a reward.

    python -m benchmarks.context.speed            # in this process, in CPU time
    python -m benchmarks.context.speed --kafka    # also a real worker, from a backlog

The peers are the same experiment without context, and Vowpal Wabbit if it is installed.
"""

import argparse
import gc
import json
import random
import tempfile
import time
from collections.abc import Callable
from contextlib import ExitStack
from importlib.util import find_spec
from pathlib import Path

from stream_agent.protocol.draw import draw
from stream_agent.protocol.rule import Model
from tests.support.driver import Driver

ARMS = ["adyen", "braintree", "checkout", "stripe", "worldpay"]
VALUES = {"merchant": 900, "country": 60, "card": 8, "channel": 16}
PLAIN = f'[experiments.e]\narms = {json.dumps(ARMS)}\npolicy = "split"\n'
FEATURES = ", ".join(f'{name} = "category"' for name in VALUES) + ', amount = "number"'
CONTEXTUAL = f"{PLAIN}context = {{ {FEATURES} }}\n"
BATCH, BATCHES_IN_A_STEP = 2000, 10


class Traffic:
    """Every feature matters, and with the 16 bins of the amount they have 1,000 values."""

    def __init__(self) -> None:
        self._rng = random.Random(0)
        self._effects: dict[tuple[object, str], float] = {}

    def context(self) -> dict:
        rng = self._rng
        context = {name: f"{name[:2]}-{rng.randrange(count)}" for name, count in VALUES.items()}
        return context | {"amount": round(rng.lognormvariate(3, 1), 2)}

    def rewards(self, decision: dict, count: int) -> list[bytes]:
        """As a client sends them, but for tallies: hardly any two contexts are alike."""
        model, rng, messages = decision.get("model") and Model(decision["model"]), self._rng, []
        for _ in range(count):
            context = self.context()
            weights = model.probabilities(context) if model else decision["weights"]
            arm, probability = draw(weights, rng.random())
            keys = [
                (value, arm) for value in (context | {"amount": context["amount"] > 20}).values()
            ]
            chance = 0.5 + sum(self._effects.setdefault(key, rng.gauss(0, 0.06)) for key in keys)
            reward = {"experiment": "e", "arm": arm, "reward": int(rng.random() < chance)}
            messages.append(json.dumps(reward | {"probability": probability, "context": context}))
        return [message.encode() for message in messages]


def through_the_engine(toml: str, steps: int) -> tuple[float, Driver]:
    """Microseconds a reward: decoding, learning, publishing and storing, once warmed up."""
    traffic, worker, spent = Traffic(), Driver(toml), 0.0
    worker.wait(0)
    for step in range(steps + 1):
        batches = [traffic.rewards(worker.last, BATCH) for _ in range(BATCHES_IN_A_STEP)]
        began = time.process_time()
        for batch in batches:
            worker.send("reward", *batch)
        worker.wait(1)
        spent += (time.process_time() - began) * bool(step)
    return 1e6 * spent / (steps * BATCH * BATCHES_IN_A_STEP), worker


def each_call(call: Callable[[dict], object], contexts: list[dict]) -> float:
    """Microseconds, in the best of five rounds."""
    rounds = []
    for _ in range(5):
        began = time.process_time()
        for context in contexts:
            call(context)
        rounds.append(time.process_time() - began)
    return 1e6 * min(rounds) / len(contexts)


def wabbit_draw(contexts: list[dict]) -> float:
    from vowpalwabbit import Workspace

    wabbit = Workspace("--cb_explore_adf -q sa --squarecb --quiet")
    actions = [f"|a {arm}" for arm in ARMS]

    def predict(context: dict) -> object:
        words = " ".join(f"{name}={value}" for name, value in context.items())
        return wabbit.predict([f"shared |s {words}", *actions])

    return each_call(predict, contexts[:1000])


def through_a_worker(toml: str, rewards: list[bytes], servers: str, folder: Path) -> float:
    """Rewards a second, from a backlog that was written while the worker was stopped."""
    from tests.support.deployment import Deployment

    with Deployment(servers, folder) as app:
        app.configure(toml, partitions=1, session_timeout_seconds=10)
        app.start().stop()
        for start in range(0, len(rewards), 50_000):
            app.send("rewards", *rewards[start : start + 50_000], key="e")
        worker, marks = app.start(), []
        deadline = time.monotonic() + 120
        while time.monotonic() < deadline and not (marks and marks[-1][1] >= len(rewards)):
            time.sleep(0.25)
            marks.append((time.monotonic(), worker.summaries()["e"]["rewards"]))
        (began, first), (ended, last) = marks[0], marks[-1]
        return (last - first) / (ended - began)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--kafka", action="store_true", help="Start a broker and a worker too.")
    parser.add_argument("--steps", type=int, default=5)
    options = parser.parse_args()
    # As the worker sets it.
    gc.set_threshold(50_000, 20, 100)
    cost, worker = through_the_engine(CONTEXTUAL, options.steps)
    plain_cost, _ = through_the_engine(PLAIN, 2)
    decision, traffic = worker.last, Traffic()
    model, contexts = Model(decision["model"]), [traffic.context() for _ in range(10_000)]
    ours = each_call(lambda each: draw(model.probabilities(each), random.random()), contexts)
    size = len(json.dumps(decision, separators=",:"))
    rows = sum(len(term["rows"]) for term in decision["model"]["terms"])
    print("| Measure | Figure |\n|---|---|")
    print(f"| A draw from {len(decision['model']['terms'])} terms | {ours:.1f} µs |")
    if find_spec("vowpalwabbit"):
        print(f"| Vowpal Wabbit's prediction, from Python | {wabbit_draw(contexts):.0f} µs |")
    print(f"| A decision with {rows:,} rows | {size / 1000:.1f} KB |")
    print(f"| The experiment's state | {worker.summary()['state_bytes'] / 1000:.0f} KB |")
    print(f"| A reward in the engine | {cost:.1f} µs |")
    print(f"| The same, with the context ignored | {plain_cost:.1f} µs |")
    if options.kafka:
        from stream_agent.local.broker import Broker

        rewards = traffic.rewards(decision, 100_000) * 5
        with ExitStack() as stack:
            folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
            servers = stack.enter_context(Broker(folder / "kafka")).bootstrap_servers
            for label, toml in ("One worker", CONTEXTUAL), ("The same, without context", PLAIN):
                rate = through_a_worker(toml, rewards, servers, folder)
                print(f"| {label} | {rate:,.0f} rewards a second |")


if __name__ == "__main__":
    main()
