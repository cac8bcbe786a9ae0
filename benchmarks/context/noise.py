"""What five features of pure noise cost `split` on the real series.

    python -m benchmarks.context.noise --data FOLDER

The score is that of benchmarks.gauntlet.series. Both runs of a seed meet the same luck.
"""

import argparse
from pathlib import Path

import numpy as np

from benchmarks.context.cases import zipf
from benchmarks.gauntlet import series as worlds
from benchmarks.regret.harness import average
from stream_agent.policies.registry import build_policy, policy_class
from stream_agent.policies.spaces import Arms
from stream_agent.policies.split.context.bulk import Scores
from stream_agent.policies.weights import Trials

_VALUES = {"flag": 2, "card": 6, "country": 30, "merchant": 300}
_FEATURES = (*((name, "category") for name in _VALUES), ("amount", "number"))
_POOL = 20_000


def play(cells: np.ndarray, trials: int, seed: int, *, noisy: bool) -> tuple[float, float]:
    """The mean chance of what was played, and the share of the steps that had a model."""
    rng, arms = np.random.default_rng(seed), [f"{n:02}" for n in range(cells.shape[1])]
    columns = [zipf(rng, count, _POOL).astype(str).tolist() for count in _VALUES.values()]
    rows = zip(*columns, rng.lognormal(3, 1, _POOL).tolist(), strict=True)
    pool = [dict(zip((*_VALUES, "amount"), row, strict=True)) for row in rows]
    space = Arms(tuple(arms), _FEATURES if noisy else ())
    policy, earned, modelled = build_policy(policy_class("split"), space, {}, seed), 0.0, 0
    for chances in cells:
        split, contexts = policy.split(), [pool[n] for n in rng.integers(_POOL, size=trials)]
        weights = np.tile([[split.weights[arm]] for arm in arms], trials)
        if split.model:
            weights, modelled = Scores(split.model, contexts).steered(), modelled + 1
        picks = (weights.cumsum(0) < rng.random(trials)).sum(0).clip(max=len(arms) - 1)
        rewards = (rng.random(trials) < chances[picks]).astype(float).tolist()
        earned += chances.dot(weights).mean()
        drawn = zip(picks, rewards, weights[picks, range(trials)].tolist(), contexts, strict=True)
        policy.observe([Trials(arms[a], 1, r, r, p, context=c) for a, r, p, c in drawn])
        policy.advance(1.0)
    return earned / len(cells), modelled / len(cells)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("series", nargs="*", default=list(worlds.SERIES))
    parser.add_argument("--data", type=Path, required=True, help="The folder of the real series.")
    parser.add_argument("--rows", type=int, default=2000, help="Of each series, at most.")
    parser.add_argument("--trials", type=int, default=200, help="In a step.")
    parser.add_argument("--seeds", type=int, default=2)
    parser.add_argument("--first-seed", type=int, default=100, help="Lower ones served for tuning.")
    options = parser.parse_args()
    seeds = range(options.first_seed, options.first_seed + options.seeds)
    print(
        "| Series | Without context | With noise | Change | Steps with a model |\n"
        + "|---" * 5
        + "|"
    )
    for name in options.series:
        cells = worlds.read_series(options.data, name)[: options.rows]
        even, span = cells.mean(), worlds.all_seeing(cells) - cells.mean()
        plain, noisy = (
            np.array([play(cells, options.trials, seed, noisy=each) for seed in seeds])
            for each in (False, True)
        )
        scores = " | ".join(f"{(run[:, 0].mean() - even) / span:.3f}" for run in (plain, noisy))
        change = average((noisy[:, 0] - plain[:, 0]) / span)
        print(f"| {name} | {scores} | {change:.3f} | {noisy[:, 1].mean():.0%} |", flush=True)


if __name__ == "__main__":
    main()
