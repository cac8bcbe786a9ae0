"""hct-auto beside Thompson sampling on a grid and PyXAB's HCT and VHCT, on paired seeds.

Run from the project's root: python -m benchmarks.regret.curves --help
"""

import argparse
import time
from collections.abc import Callable
from pathlib import Path
from statistics import fmean, median
from typing import Any

import msgspec
from msgspec import Struct

from benchmarks.regret.curve_peers import GridThompson, PyXabHct, PyXabVhct
from benchmarks.regret.harness import average, play, ratio, table
from stream_agent.offline.scenarios.base import Environment
from stream_agent.offline.scenarios.curves import SCENARIOS
from stream_agent.policies.base import Policy
from stream_agent.policies.hct_auto import HctAuto
from stream_agent.policies.registry import build_policy

FIRST_SEED = 1000
"""hct-auto was tuned on seeds below this one."""

OURS = "hct-auto"
PLAYERS: dict[str, Callable[[Environment, int], Policy[Any, Any]]] = {
    OURS: lambda world, seed: build_policy(HctAuto, world.space, {}, seed),
    "grid": GridThompson,
    "HCT": PyXabHct,
    "VHCT": PyXabVhct,
}
SLOW = {"HCT", "VHCT"}


class Result(Struct):
    """One run. `seconds` is CPU time, the scenario's own included."""

    regret: float
    seconds: float
    state_bytes: int


def measure(player: str, scenario: str, seed: int, options: argparse.Namespace) -> Result:
    """Play one run, or read a peer's back from the cache. Ours is always played."""
    name = f"{player}_{scenario}_{seed}_{options.steps}_{options.delay}.json"
    kept = options.cache / name if options.cache and player != OURS else None
    if kept and kept.exists():
        return msgspec.json.decode(kept.read_bytes(), type=Result)
    world = SCENARIOS[scenario].build(seed, options.steps)
    policy = PLAYERS[player](world, seed)
    start = time.process_time()
    regret = play(policy, world, options.steps, options.delay).regret
    seconds = time.process_time() - start
    result = Result(regret, seconds, len(policy.snapshot()) if player == OURS else 0)
    if kept:
        kept.parent.mkdir(parents=True, exist_ok=True)
        kept.write_bytes(msgspec.json.encode(result))
    return result


def compare(scenario: str, options: argparse.Namespace) -> list[str]:
    """One row of the table. Each ratio is over the seeds that the peer played."""

    def results(player: str) -> list[Result]:
        seeds = options.pyxab_seeds if player in SLOW else options.seeds
        return [measure(player, scenario, FIRST_SEED + n, options) for n in range(seeds)]

    def speed(runs: list[Result]) -> str:
        return f"{fmean(run.seconds for run in runs) / options.steps * 1e6:.1f}"

    runs = results(OURS)
    ours = [run.regret for run in runs]
    row = [scenario, f"{average(ours):.0f}", f"{median(ours):.0f}", f"{max(ours):.0f}"]
    row += [speed(runs), str(max(run.state_bytes for run in runs))]
    for peer in options.peers:
        runs = results(peer)
        theirs = [run.regret for run in runs]
        row += [f"{average(theirs):.0f}", f"{ratio(ours[: len(theirs)], theirs):.2f}", speed(runs)]
    return row


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("scenarios", nargs="*", help=f"default: all of {', '.join(SCENARIOS)}")
    parser.add_argument("--peers", nargs="*", choices=["grid", *sorted(SLOW)], default=["grid"])
    parser.add_argument("--steps", type=int, default=100_000)
    parser.add_argument("--delay", type=int, default=0)
    parser.add_argument("--seeds", type=int, default=40)
    parser.add_argument("--pyxab-seeds", type=int, default=2, help="each takes about a minute")
    parser.add_argument("--cache", type=Path, help="a folder that keeps the peers' runs")
    options = parser.parse_args()
    if unknown := set(options.scenarios) - SCENARIOS.keys():
        parser.error(f"no scenario is named {', '.join(sorted(unknown))}")
    options.pyxab_seeds = min(options.pyxab_seeds, options.seeds)
    header = ["Scenario", "Regret", "Median", "Worst", "µs a step", "Snapshot bytes"]
    for peer in options.peers:
        header += [peer, f"Ours ÷ {peer}", "µs a step"]
    print(table(header, [compare(name, options) for name in options.scenarios or SCENARIOS]))


if __name__ == "__main__":
    main()
