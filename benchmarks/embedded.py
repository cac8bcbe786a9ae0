"""CPU microseconds for a decision and its reward in the embedded agent, beside river's bandits.

python -m benchmarks.embedded

The time is the whole process's, so it holds the agent's thread, its steps and its writes.
"""

import random
import tempfile
import time
from collections import defaultdict
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from statistics import median
from types import MappingProxyType
from typing import Any, NamedTuple

from river import bandit, proba

from stream_agent.embedded import Agent

ROUNDS, SECONDS = 3, 1.5
RATES = {"a": 0.5, "b": 0.9, "c": 0.6, "d": 0.7, "e": 0.8}
COUNTRIES = ["DE", "FR", "US", "JP"]


class Case(NamedTuple):
    table: Mapping[str, Any] = MappingProxyType({})
    is_amount: bool = False
    has_id: bool = False
    gap: float | None = None
    """Seconds between requests on a simulated clock."""


CASES = {
    "Success or failure": Case(),
    "An amount, each one different": Case(is_amount=True),
    "With an `id`": Case(has_id=True),
    "With a category as context": Case({"context": {"country": "category"}}),
    "With a number too, each one different": Case(
        {"context": {"country": "category", "size": "number"}}
    ),
    "Simulated clock, 1,000 requests a step": Case(gap=0.001),
    "Simulated clock, one request a step": Case(gap=1),
    "`remix-auto`, one reward a step": Case({"policy": "remix-auto"}),
}
PEERS = {
    "river, ε-greedy": lambda: bandit.EpsilonGreedy(epsilon=0.1, seed=1),
    "river, UCB": lambda: bandit.UCB(delta=1, seed=1),
    "river, Thompson sampling": lambda: bandit.ThompsonSampling(proba.Beta(), seed=1),
}


def microseconds(play: Callable[[int], None], finish: Callable[[], object] = bool) -> float:
    start, played = time.process_time(), 0
    while time.process_time() < start + SECONDS:
        for number in range(played, played := played + 200):
            play(number)
    finish()
    return (time.process_time() - start) / played * 1e6


def ours(case: Case, has_state: bool) -> float:
    luck, now = random.Random(1).random, time.time()
    tables = {"experiments": {"x": {"arms": list(RATES), **case.table}}}
    features, (_, is_amount, has_id, gap) = case.table.get("context"), case

    def play(number: int) -> None:
        nonlocal now
        now += gap or 0
        context = {"country": COUNTRIES[number % 4]} if features else None
        if context and "size" in features:
            context["size"] = luck()
        decision = agent.decision("x", "a", context=context)
        rate = RATES[decision.arm]
        reward = luck() * rate if is_amount else luck() < rate
        agent.reward(decision, reward, id=number if has_id else None)

    with tempfile.TemporaryDirectory() as folder:
        state = Path(folder, "agent.db") if has_state else None
        with Agent(tables, state=state, clock=(lambda: now) if gap else None) as agent:
            took = microseconds(play, agent.flush)
            assert agent.summary("x")["rewards"] == agent.health().rewards_sent
    return took


def theirs(build: Callable[[], bandit.base.Policy]) -> float:
    luck, policy, arms = random.Random(1).random, build(), list(RATES)

    def play(_: int) -> None:
        arm = policy.pull(arms)
        policy.update(arm, luck() < RATES[arm])

    return microseconds(play)


def main() -> None:
    rows = {name: [partial(ours, c, False), partial(ours, c, True)] for name, c in CASES.items()}
    rows |= {name: [partial(theirs, build)] for name, build in PEERS.items()}
    times = defaultdict(list)
    for _ in range(ROUNDS):
        for runs in rows.values():
            for run in runs:
                times[run].append(run())
    print("| A decision and its reward | In memory | With a state file |\n|---|---|---|")
    for name, runs in rows.items():
        print(f"| {name} |", " | ".join(f"{median(times[run]):.1f} µs" for run in runs), "|")


if __name__ == "__main__":
    main()
