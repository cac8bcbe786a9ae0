"""hct-auto beside Thompson sampling on a grid and PyXAB's HCT and VHCT, on paired seeds.

Run from the project's root: python -m benchmarks.regret.curves --help
"""

import argparse
from collections.abc import Callable
from typing import Any

from benchmarks.regret.curve_peers import GridThompson, PyXabHct, PyXabVhct
from benchmarks.regret.harness import average, play, ratio, table
from stream_agent.offline.simulate.scenarios.base import Environment
from stream_agent.offline.simulate.scenarios.curves import SCENARIOS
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


def regrets(player: str, scenario: str, options: argparse.Namespace) -> list[float]:
    seeds = min(options.seeds, options.pyxab_seeds) if player in SLOW else options.seeds
    found = []
    for seed in range(FIRST_SEED, FIRST_SEED + seeds):
        world = SCENARIOS[scenario].build(seed, options.steps)
        found.append(play(PLAYERS[player](world, seed), world, options.steps, options.delay).regret)
    return found


def compare(scenario: str, options: argparse.Namespace) -> list[str]:
    """One row of the table. Each ratio is over the seeds that the peer played."""
    ours = regrets(OURS, scenario, options)
    row = [scenario, f"{average(ours):.0f}", f"{max(ours):.0f}"]
    for peer in options.peers:
        theirs = regrets(peer, scenario, options)
        row += [f"{average(theirs):.0f}", f"{ratio(ours[: len(theirs)], theirs):.2f}"]
    return row


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("scenarios", nargs="*", help=f"default: all of {', '.join(SCENARIOS)}")
    parser.add_argument("--peers", nargs="*", choices=["grid", *sorted(SLOW)], default=["grid"])
    parser.add_argument("--steps", type=int, default=100_000)
    parser.add_argument("--delay", type=int, default=0)
    parser.add_argument("--seeds", type=int, default=20)
    parser.add_argument("--pyxab-seeds", type=int, default=2, help="each takes about a minute")
    options = parser.parse_args()
    if unknown := set(options.scenarios) - SCENARIOS.keys():
        parser.error(f"no scenario is named {', '.join(sorted(unknown))}")
    header = ["Scenario", "Regret", "Worst seed"]
    for peer in options.peers:
        header += [peer, f"Ours ÷ {peer}"]
    print(table(header, [compare(name, options) for name in options.scenarios or SCENARIOS]))


if __name__ == "__main__":
    main()
