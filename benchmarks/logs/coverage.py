"""How often `evaluate`'s intervals hold the truth, on logs drawn from real series by routers.

Run from the project's root: python -m benchmarks.logs.coverage DATA_FOLDER

Beside it are z-intervals of the plain averages, and of averages weighted by inverse probability.
A row of a series is an hour, and a trial succeeds with its arm's cell as its chance.
"""

import argparse
from collections import defaultdict
from collections.abc import Callable, Iterator
from pathlib import Path
from statistics import fmean, median

import numpy as np
from msgspec import structs

from benchmarks.regret.harness import table
from stream_agent.engine.spec import RewardSpec
from stream_agent.offline.evaluate.scoring import Scorer
from stream_agent.offline.evaluate.shadow import play_split
from stream_agent.offline.evaluate.weighting import weigh
from stream_agent.offline.read.rows import Log
from stream_agent.offline.read.table import read_table
from stream_agent.offline.simulate.scenarios.arms import swinging
from stream_agent.policies.registry import build_policy, policy_class
from stream_agent.policies.spaces import Arms
from stream_agent.policies.weights import Trials
from stream_agent.stats.arrays import Floats
from stream_agent.stats.intervals import Interval

FIRST_SEED = 1000
"""The method was tuned on seeds below this one."""

STEPS, TRIALS = 600, 40
SERIES: dict[str, Callable[[Floats], Floats]] = {
    "flights_airport": lambda cells: cells,
    "nab_tweets": lambda cells: cells,
    "github_status": lambda cells: cells,
    "nab_adexchange_cpm": lambda cells: np.minimum(cells / 2, 1),
    "seattle_rtt": lambda cells: 1 - np.minimum(cells, 1),
}
ROUTERS = ("even", "bad hours", "epsilon-greedy", "thompson", "thompson, no floor", "split")


def route(cells: Floats, router: str, rng: np.random.Generator) -> Log:
    """The log of a router that learns from each step before the next."""
    arms = cells.shape[1]
    wins, losses, usual = np.zeros(arms), np.zeros(arms), np.median(cells.mean(axis=1))
    names, steps = tuple(map(str, range(arms))), []
    policy = build_policy(policy_class("split"), Arms(names), {}, seed=0)
    for row in cells:
        if router == "split":
            weights = policy.split().weights
            shares = np.array([weights[name] for name in names])
        elif router == "even":
            shares = np.full(arms, 1 / arms)
        elif router == "bad hours":
            shares = 0.2 / arms + 0.8 * (np.arange(arms) == (0 if row.mean() < usual else 1))
        elif router == "epsilon-greedy":
            leader = np.argmax((wins + 1) / (wins + losses + 2))
            shares = 0.1 / arms + 0.9 * (np.arange(arms) == leader)
        else:
            draws = rng.beta(wins + 1, losses + 1, (100, arms)).argmax(axis=1)
            floor = 0.0 if "no floor" in router else 0.03
            shares = floor / arms + (1 - floor) * np.bincount(draws, minlength=arms) / 100
        picks = rng.choice(arms, TRIALS, p=shares)
        rewards = (rng.random(TRIALS) < row[picks]).astype(float)
        if router == "split":
            counts, won = np.bincount(picks, None, arms), np.bincount(picks, rewards, arms)
            results = zip(names, counts.tolist(), won.tolist(), strict=True)
            policy.observe([Trials(arm, n, x, x, weights[arm]) for arm, n, x in results if n])
            policy.advance(1.0)
        kept = 1.0 if "no floor" in router else 0.97
        wins = kept * wins + np.bincount(picks, rewards, arms)
        losses = kept * losses + np.bincount(picks, 1 - rewards, arms)
        steps.append((picks, rewards, shares[picks]))
    picks, rewards, chances = map(np.concatenate, zip(*steps, strict=True))
    counts, times = np.ones(len(picks)), 3600.0 * (np.arange(len(picks)) // TRIALS)
    columns = {"totals": rewards, "counts": counts, "chances": chances, "times": times}
    return Log(arms=names, picks=picks, is_dated=True, **columns)


def live_split(cells: Floats, rng: np.random.Generator) -> float:
    """What `split` earns when it routes these requests itself."""
    picks = route(cells, "split", rng).picks.reshape(len(cells), TRIALS)
    return float(np.take_along_axis(cells, picks, axis=1).mean())


def z_intervals(log: Log, weighted: bool = False) -> list[Interval]:
    """Each arm's mean as if its trials were independent, plain or self-normalised."""
    found = []
    for arm in range(len(log.arms)):
        rewards = log.totals[log.picks == arm]
        weights = 1 / log.chances[log.picks == arm] if weighted else np.ones(len(rewards))
        mean = np.average(rewards, weights=weights)
        margin = 1.96 * np.linalg.norm(weights * (rewards - mean)) / weights.sum()
        found.append(Interval(mean, mean - margin, mean + margin))
    return found


def scorers(log: Log) -> Iterator[tuple[str, Scorer]]:
    for label, each in ("", log), (", no probabilities", structs.replace(log, chances=None)):
        yield label, Scorer(each, weigh(each).weights, days=7)


def coverage(folder: Path, seeds: range, with_split: bool) -> None:
    # By method and router: whether each interval held, its width, and the estimate's error.
    results: defaultdict[str, defaultdict[str, list]] = defaultdict(lambda: defaultdict(list))

    def note(method: str, router: str, found: list[Interval], truths: Floats) -> None:
        for each, truth in zip(found, truths, strict=True):
            held = each.low - 1e-9 <= truth <= each.high + 1e-9
            results[method][router].append((held, each.high - each.low, abs(each.mean - truth)))

    for name, scale in SERIES.items():
        series = scale(np.nan_to_num(read_table(folder / f"{name}.csv").rewards))
        for seed in seeds:
            rng = np.random.default_rng(seed)
            start = rng.integers(len(series) - STEPS)
            cells = rng.permutation(series[start : start + STEPS], axis=1)
            truths, live = cells.mean(axis=0), live_split(cells, rng) if with_split else 0.0
            for router in ROUTERS:
                log = route(cells, router, rng)
                for label, scorer in scorers(log):
                    arms = [scorer.claims.mean(arm) for arm in log.arms]
                    note(f"Arms: evaluate{label}", router, arms, truths)
                    even = scorer.claims.of_any(*scorer.uniform())
                    note(f"Even split: evaluate{label}", router, [even], [truths.mean()])
                    if with_split and not label:
                        edges = log.cut(STEPS)
                        shadow = play_split(scorer, RewardSpec(), TRIALS, edges, lambda _: None)
                        earned = shadow.earned(scorer.claims)
                        truth = (shadow.traffic * cells).sum() / len(log)
                        note("split: its own weights", router, [earned], [truth])
                        note("split: a live run", router, [earned], [live])
                note("Arms: z-interval", router, z_intervals(log), truths)
                note("Arms: weighted z-interval", router, z_intervals(log, weighted=True), truths)

    print("Coverage (median width; mean error)\n")
    rows = []
    for method in sorted(results):
        columns = (zip(*results[method][router], strict=True) for router in ROUTERS)
        cells = (f"{fmean(a):.1%} ({median(b):.3f}; {fmean(c):.3f})" for a, b, c in columns)
        rows.append([method, *cells])
    print(table(["", *ROUTERS], rows))


def verdicts(seeds: range) -> None:
    """Two arms swing about their long-run means, under an epsilon-greedy router."""
    print("\nRuns that name a winner\n")
    rows = []
    for means in (0.5, 0.5), (0.55, 0.5):
        for steps in 0, 3, 15, 60:
            named = []
            for seed in seeds:
                rng = np.random.default_rng(seed)
                process = swinging(0.1 if steps else 1e-6, steps or 1)
                cells = np.column_stack([process(rng, mean, STEPS) for mean in means])
                log = route(cells, "epsilon-greedy", rng)
                found = [scorer.claims.winner(7) is not None for _, scorer in scorers(log)]
                a, b = z_intervals(log)
                named.append(
                    [*found, abs(a.mean - b.mean) > np.hypot(a.high - a.mean, b.high - b.mean)]
                )
            shares = [f"{share:.0%}" for share in np.mean(named, axis=0)]
            swings = f"{steps} of {STEPS} steps" if steps else "none"
            rows.append([f"{means[0]} and {means[1]}", swings, *shares])
    print(table(["Long-run means", "Swings last", "evaluate", "No probabilities", "z-test"], rows))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path, help="holds the five series as NAME.csv")
    parser.add_argument("--seeds", type=int, default=5, help="logs for each series and router")
    parser.add_argument("--verdict-seeds", type=int, default=100)
    parser.add_argument("--first-seed", type=int, default=FIRST_SEED)
    parser.add_argument("--no-split", action="store_true", help="leave out the slowest part")
    given = parser.parse_args()
    if given.seeds:
        seeds = range(given.first_seed, given.first_seed + given.seeds)
        coverage(given.folder, seeds, not given.no_split)
    if given.verdict_seeds:
        verdicts(range(given.first_seed, given.first_seed + given.verdict_seeds))


if __name__ == "__main__":
    main()
