"""The CPU time of a split step, in this checkout and in others, measured in turns.

    python -m benchmarks.gauntlet.step_cost [CHECKOUT ...]

It drives the engine directly, because a release may have no embedded agent. Each checkout runs this
file in a process of its own, so the file imports nothing else from benchmarks/.
"""

import argparse
import json
import os
import subprocess
import sys
import time
from importlib import import_module
from pathlib import Path
from statistics import median

import numpy as np

CASES = [(5, 200, 1000), (5, 0, 1000), (50, 2000, 100), (200, 8000, 30), (1000, 40_000, 10)]
"""Arms, trials in a step, and steps. As many steps go before, and are not timed."""


def microseconds(checkout: Path, arms: int, trials: int, steps: int) -> float:
    """For taking a tally of each arm that was played, learning, and making the next decision."""
    from stream_agent.engine import events, kinds

    if not Path(events.__file__).resolve().is_relative_to(checkout):
        raise SystemExit(f"{checkout} does not hold the package stream_agent")
    is_package = (checkout / "stream_agent" / "config" / "file.py").is_file()
    config = import_module("stream_agent.config.file" if is_package else "stream_agent.config")
    names, chances = [f"arm-{arm}" for arm in range(arms)], np.linspace(0.95, 0.85, arms)
    text = f'[experiments.e]\narms = {json.dumps(names)}\npolicy = "split"'
    experiment = kinds.new_experiment("e", config.parse_config(text, {}).experiments["e"])
    rng, out, spent = np.random.default_rng(1000), events.Effects(), []
    experiment.start(0, out)
    for now in range(1000, 2000 * steps + 1, 1000):
        decision, out = out.decisions[-1], events.Effects()
        weights = np.array([decision.weights[name] for name in names])
        counts = rng.multinomial(trials, weights / weights.sum())
        sums = rng.binomial(counts, chances).astype(float)
        rows = zip(names, counts.tolist(), sums.tolist(), weights.tolist(), strict=True)
        rewards = [
            events.Reward("e", total, now - 1, decision.step, name, count=count, probability=weight)
            for name, count, total, weight in rows
            if count
        ]
        began = time.process_time()
        for reward in rewards:
            experiment.reward(reward, now - 1, out)
        experiment.end_batch(now - 1, out)
        experiment.tick(now, now, out)
        spent.append(time.process_time() - began)
    return 1e6 * float(np.mean(spent[steps:]))


def measure(checkout: Path, case: tuple[int, int, int]) -> float:
    command = [sys.executable, "-P", __file__, str(checkout), "--case", *map(str, case)]
    environ = os.environ | {"PYTHONPATH": str(checkout), "OMP_NUM_THREADS": "1"}
    return float(subprocess.run(command, env=environ, stdout=subprocess.PIPE, check=True).stdout)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("checkouts", nargs="*", type=lambda text: Path(text).resolve())
    parser.add_argument("--rounds", type=int, default=3, help="the median of these is shown")
    parser.add_argument("--most-arms", type=int, default=1000)
    parser.add_argument("--case", type=int, nargs=3, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.case:
        print(microseconds(*options.checkouts, *options.case))
        return
    checkouts = [Path(__file__).resolve().parents[2], *options.checkouts]
    header = ["Arms", "Trials", "This checkout", *(each.name for each in options.checkouts)]
    print(f"| {' | '.join(header)} |\n|" + "---|" * len(header))
    for case in (case for case in CASES if case[0] <= options.most_arms):
        rounds = [[measure(each, case) for each in checkouts] for _ in range(options.rounds)]
        cells = " | ".join(f"{median(each):,.0f} µs" for each in zip(*rounds, strict=True))
        print(f"| {case[0]:,} | {case[1]:,} | {cells} |", flush=True)


if __name__ == "__main__":
    main()
