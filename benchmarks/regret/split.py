"""What `split` earns beside tracker, discounted Thompson sampling and river.

Run from the project's root: python -m benchmarks.regret.split --help

A score is 0 for an even split, and 1 for a yardstick that sees every arm's chance after each step.
"""

import argparse
from pathlib import Path

import numpy as np

from benchmarks.regret import split_worlds as worlds
from benchmarks.regret.harness import Figure, ratio, table
from benchmarks.regret.split_players import PLAYERS, play

FIRST_SEED = 1000
"""`split` was tuned on seeds below this one."""


def scores(case: str, options: argparse.Namespace) -> dict[str, Figure]:
    """Each player's score, and the best fixed arm's. A seed also shuffles the arms."""
    recorded = None if case in worlds.SCENARIOS else worlds.series(options.data, case)
    leads: dict[str, list[float]] = {name: [] for name in (*options.player, "Best fixed arm")}
    spans: list[float] = []
    for seed in range(options.first_seed, options.first_seed + options.seeds):
        rng = np.random.default_rng(seed)
        cells = worlds.SCENARIOS[case](rng) if recorded is None else recorded
        even = float(cells.mean())
        spans.append(
            spans[0] if spans and recorded is not None else worlds.all_seeing(cells) - even
        )
        cells = rng.permutation(cells, axis=1)
        leads["Best fixed arm"].append(float(cells.mean(axis=0).max()) - even)
        for name in options.player:
            player = PLAYERS[name](cells.shape[1], seed)
            leads[name].append(play(player, cells, options.trials, options.delay, seed) - even)
    return {name: ratio(lead, spans) for name, lead in leads.items()}


def main() -> None:
    cases = [*worlds.SERIES, *worlds.SCENARIOS, *worlds.LATER]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", help=f"of: {'; '.join(cases)}")
    parser.add_argument("--data", type=Path, help="the folder of the real series")
    parser.add_argument("--trials", type=int, default=200, help="in a step")
    parser.add_argument("--delay", type=int, default=0, help="in steps")
    parser.add_argument("--seeds", type=int, default=20)
    parser.add_argument("--first-seed", type=int, default=FIRST_SEED)
    parser.add_argument("--player", action="append", choices=PLAYERS, help="default: all")
    options = parser.parse_args()
    options.player = options.player or list(PLAYERS)
    chosen = options.cases or [*(worlds.SERIES if options.data else ()), "outages", "iid"]
    if unknown := set(chosen) - set(cases):
        parser.error(f"no scenario or series is named {', '.join(sorted(unknown))}")
    if options.data is None and set(chosen) - set(worlds.SCENARIOS):
        parser.error("a real series needs --data")

    columns = [*options.player, "Best fixed arm"]
    print(table([f"{options.trials} trials a step, delay {options.delay}", *columns], []))
    results = {}
    for case in chosen:
        results[case] = scores(case, options)
        print_row(case, list(results[case].values()))
    if results.keys() >= worlds.SERIES.keys():
        five = [[results[case][name] for case in worlds.SERIES] for name in columns]
        print_row("Mean of the five series", [mean_of(figures) for figures in five])


def mean_of(figures: list[Figure]) -> Figure:
    values, errors = np.array([(each.value, each.error) for each in figures]).T
    return Figure(float(values.mean()), float(np.linalg.norm(errors)) / len(figures))


def print_row(case: str, figures: list[Figure]) -> None:
    """Rows are printed as they come, since a whole table takes minutes."""
    print(f"| {case} | {' | '.join(f'{each:.3f}' for each in figures)} |", flush=True)


if __name__ == "__main__":
    main()
