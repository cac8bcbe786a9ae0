"""What `split` earns with context, beside Vowpal Wabbit, with a new decision every 100 requests.

    python -m benchmarks.context.rewards --data FOLDER

It needs vowpalwabbit and scikit-learn. Without --data, the two real tables are left out.
"""

import argparse
from pathlib import Path

import numpy as np

from benchmarks.context.cases import Case, build
from benchmarks.context.wabbit import SETTINGS, play_wabbit
from benchmarks.regret.harness import average
from stream_agent.engine.spec import RewardSpec
from stream_agent.offline.read.table import Table
from stream_agent.offline.simulate.contenders import line_up
from stream_agent.offline.simulate.runner import Conditions, play
from stream_agent.offline.simulate.scenarios.base import ArmsWorld
from stream_agent.policies.spaces import Arms

MADE_UP = ["segments", "incidents", "interaction"]
TABLES = ["mmlu_routing", "flights_by_carrier"]
ROWS_PER_STEP = 100


def play_split(case: Case, space: Arms, seed: int) -> np.ndarray:
    table = Table(space.names, case.rewards, features=dict(space.features), contexts=case.contexts)
    world = ArmsWorld.of_table(table, RewardSpec())
    [split] = line_up(["split"], world)
    conditions = Conditions(rows_per_step=ROWS_PER_STEP, seed=seed)
    return play(split, world, RewardSpec(), len(case.rewards), conditions).picks


def play_all_seeing(case: Case) -> np.ndarray:
    """Plays the best arm so far for a request's categories, and is shown every arm's reward."""
    categories = [name for name, kind in case.space.features if kind == "category"]
    keys = [tuple(context[name] for name in categories) for context in case.contexts]
    totals = {key: np.zeros(len(case.space.names)) for key in keys}
    picks = []
    for start in range(0, len(keys), ROWS_PER_STEP):
        step = keys[start : start + ROWS_PER_STEP]
        picks += [totals[key].argmax() for key in step]
        for key, rewards in zip(step, case.rewards[start:], strict=False):
            totals[key] += rewards
    return np.array(picks)


def results(name: str, seed: int, data: Path | None) -> list[float]:
    case = build(name, seed, data)
    picks = [
        play_split(case, Arms(case.space.names), seed),
        *(play_wabbit(setting, case, ROWS_PER_STEP, seed) for setting in SETTINGS),
        play_split(case, case.space, seed),
        # A real table has rewards, but no chances behind them that anyone could know.
        play_all_seeing(case) if name in TABLES else case.means.argmax(1),
    ]
    played = [case.means[np.arange(len(each)), each].mean() for each in picks]
    return [case.means.mean(0).max(), *played]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("cases", nargs="*", help=f"Of {', '.join([*MADE_UP, 'digits', *TABLES])}.")
    parser.add_argument("--data", type=Path, help="The folder of the real tables.")
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--first-seed", type=int, default=100, help="Lower ones served for tuning.")
    options = parser.parse_args()
    seeds = range(options.first_seed, options.first_seed + options.seeds)
    columns = ["Best fixed arm", "`split` without context", *SETTINGS, "`split`", "Ceiling"]
    print(f"| Case | {' | '.join(columns)} | Lead over VW's better |\n" + "|---" * 8 + "|")
    for name in options.cases or [*MADE_UP, "digits", *(TABLES if options.data else ())]:
        table = np.array([results(name, seed, options.data) for seed in seeds])
        means = table.mean(0)
        lead = average(table[:, 4] - table[:, 2 + means[2:4].argmax()])
        figures = " | ".join(f"{mean:.3f}" for mean in means)
        print(f"| {name} | {figures} | {lead:.4f} |", flush=True)


if __name__ == "__main__":
    main()
