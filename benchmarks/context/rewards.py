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
from stream_agent.offline.context_play import play_requests
from stream_agent.policies.registry import build_policy, policy_class
from stream_agent.policies.spaces import Arms

MADE_UP = ["segments", "incidents", "interaction"]
TABLES = ["mmlu_routing", "flights_by_carrier"]
ROWS_PER_STEP = 100


def play_split(case: Case, space: Arms, seed: int) -> np.ndarray:
    policy = build_policy(policy_class("split"), space, {}, seed)
    return play_requests(
        policy, space.names, case.contexts, case.rewards, rows_per_step=ROWS_PER_STEP, seed=seed
    )


def results(case: Case, seed: int) -> list[float]:
    picks = [
        play_split(case, Arms(case.space.names), seed),
        *(play_wabbit(setting, case, ROWS_PER_STEP, seed) for setting in SETTINGS),
        play_split(case, case.space, seed),
    ]
    played = [case.means[np.arange(len(each)), each].mean() for each in picks]
    return [case.means.mean(0).max(), *played, case.means.max(1).mean()]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("cases", nargs="*", help=f"Of {', '.join([*MADE_UP, 'digits', *TABLES])}.")
    parser.add_argument("--data", type=Path, help="The folder of the real tables.")
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--first-seed", type=int, default=100, help="Lower ones served for tuning.")
    options = parser.parse_args()
    seeds = range(options.first_seed, options.first_seed + options.seeds)
    columns = ["Best fixed arm", "`split` without context", *SETTINGS, "`split`", "Knows the truth"]
    print(f"| Case | {' | '.join(columns)} | Lead over VW's better |\n" + "|---" * 8 + "|")
    for name in options.cases or [*MADE_UP, "digits", *(TABLES if options.data else ())]:
        table = np.array([results(build(name, seed, options.data), seed) for seed in seeds])
        means = table.mean(0)
        lead = average(table[:, 4] - table[:, 2 + means[2:4].argmax()])
        # A real table has rewards, but no chances behind them that anyone could know.
        truth = "" if name in TABLES else f"{means[5]:.3f}"
        figures = " | ".join(f"{mean:.3f}" for mean in means[:5])
        print(f"| {name} | {figures} | {truth} | {lead:.4f} |", flush=True)


if __name__ == "__main__":
    main()
