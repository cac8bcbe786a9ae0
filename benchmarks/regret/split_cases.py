"""How `split` copes with a provider that dies, with load, and with awkward traffic.

Run from the project's root: python -m benchmarks.regret.split_cases --help
"""

import argparse
import time
from collections import defaultdict, deque
from collections.abc import Callable, Iterator
from statistics import fmean, median

import numpy as np

from benchmarks.regret.harness import table
from benchmarks.regret.split import FIRST_SEED
from benchmarks.regret.split_players import PLAYERS, SplitPlayer, draw
from stream_agent.config.file import parse_config
from stream_agent.engine.events import Effects, Reward, StepDecision
from stream_agent.engine.kinds import new_experiment
from stream_agent.policies import Trials

Row = tuple[str, str]
BATCH_MS = 50


def tallies(
    rng: np.random.Generator, trials: int, decision: StepDecision, chances: list[float], now: int
) -> list[Reward]:
    weights = decision.weights or {}
    results = draw(rng, trials, list(weights.values()), chances)
    return [
        Reward("e", total, now, decision.step, arm, count=count, probability=weights[arm])
        for arm, count, total in zip(weights, *results, strict=True)
        if count
    ]


def failover(seed: int, outage: int, rival: float) -> tuple[float, float]:
    """Seconds until a dead leader has under 5% of the traffic, and until it has half again.

    The engine runs in simulated time. It gets 200 requests a second, in batches a batch late.
    """
    rng = np.random.default_rng(seed)
    config = parse_config('[experiments.e]\narms = ["a", "b", "c"]\npolicy = "split"', {})
    experiment, out = new_experiment("e", config.experiments["e"]), Effects()
    experiment.start(0, out)
    dies = 120_000 + int(rng.integers(1000))
    returns = dies + 1000 * outage
    left, rewards = float("inf"), []
    for now in range(0, returns + 60_000, BATCH_MS):
        for reward in rewards:
            experiment.reward(reward, now, out)
        experiment.end_batch(now, out)
        experiment.tick(now, now, out)
        decision = out.decisions[-1]
        weights = decision.weights or {}
        if dies <= now < returns and weights["a"] < 0.05:
            left = min(left, (now - dies - BATCH_MS) / 1000)
        if now >= returns and weights["a"] > 0.5:
            return left, (now - returns) / 1000
        chances = [0.0 if dies <= now < returns else 0.98, rival, rival - 0.03]
        rewards = tallies(rng, 200 * BATCH_MS // 1000, decision, chances, now)
    return left, float("inf")


def failovers(seeds: range) -> Iterator[Row]:
    for outage, rival in ((20, 0.9), (20, 0.95), (600, 0.95)):
        left, back = zip(*(failover(seed, outage, rival) for seed in seeds), strict=True)
        case = f"A 98% leader dies for {outage} s, beside a {rival:.0%} rival"
        yield f"{case}: under 5% after", f"{median(left):.2f} s, at worst {max(left):.2f} s"
        yield f"{case}: back after", f"{median(back):.1f} s, at worst {max(back):.1f} s"


def step_cost(seeds: range) -> Iterator[Row]:
    """The engine's CPU time for a step of five arms: its tallies, the policy and the gain."""
    config = parse_config('[experiments.e]\narms = ["a", "b", "c", "d", "e"]\npolicy = "split"', {})
    for trials in (200, 0):
        rng, spent = np.random.default_rng(seeds[0]), []
        experiment, out = new_experiment("e", config.experiments["e"]), Effects()
        experiment.start(0, out)
        for now in range(1000, 5_000_001, 1000):
            chances = [0.95, 0.93, 0.9, 0.9, 0.85]
            rewards, out = tallies(rng, trials, out.decisions[-1], chances, now - 1), Effects()
            began = time.process_time()
            for reward in rewards:
                experiment.reward(reward, now - 1, out)
            experiment.end_batch(now - 1, out)
            experiment.tick(now, now, out)
            spent.append(1e6 * (time.process_time() - began))
        yield (
            f"A step of five arms with {trials} trials",
            f"{fmean(spent[1000:]):.0f} µs; in the first 1,000 steps {fmean(spent[:1000]):.0f} µs",
        )


def under_load(seeds: range) -> Iterator[Row]:
    """Three equal arms, for which an even split is the best."""
    curves: dict[str, Callable[[float], float]] = {
        "0.9 − 0.3 × share": lambda share: 0.9 - 0.3 * share,
        "0.9 − 0.05 × share": lambda share: 0.9 - 0.05 * share,
        "0.95, less its share over 0.5": lambda share: 0.95 - max(0.0, share - 0.5),
    }

    def earned(player_name: str, curve: Callable[[float], float], delay: int, seed: int) -> float:
        rng, player = np.random.default_rng(seed), PLAYERS[player_name](3, seed)
        pending, total = deque(), 0.0
        for _ in range(1000):
            weights, note = player.weigh(200)
            chances = [curve(weight) for weight in weights]
            total += np.dot(weights, chances)
            pending.append((note, *draw(rng, 200, weights, chances)))
            if len(pending) > delay:
                player.learn(*pending.popleft(), delay)
        return total / 1000 / curve(1 / 3)

    for label, curve in curves.items():
        for delay in (0, 1):
            ours = [earned("split", curve, delay, seed) for seed in seeds]
            theirs = fmean(earned("tracker", curve, delay, seed) for seed in seeds)
            yield (
                f"Reward {label}, delay {delay}: share of an even split's reward",
                f"{fmean(ours):.1%}, at worst {min(ours):.1%}; tracker {theirs:.1%}",
            )


def uneven_traffic(seeds: range) -> Iterator[Row]:
    """a succeeds at 90% in steps of 100 and 50% in steps of 1, so 89.6% a request; b at 80%."""
    reports = []
    for seed in seeds:
        rng, player = np.random.default_rng(seed), SplitPlayer(2, seed)
        for busy in rng.random(2000) < 0.5:
            weights, note = player.weigh(0)
            chances = [0.9 if busy else 0.5, 0.8]
            player.learn(note, *draw(rng, 100 if busy else 1, weights, chances), 0)
        reports.append(player.policy.report())
    mean = fmean(report.arms["arm-0"].mean or 0 for report in reports)
    winners = [report.winner for report in reports]
    yield (
        "Steps of 100 or 1; a earns 0.896 a request, and b 0.8",
        f"a's mean {mean:.3f}; a wins {winners.count('arm-0')} runs, b {winners.count('arm-1')}",
    )


def guarded(seeds: range) -> Iterator[Row]:
    means = []
    for seed in seeds:
        rng, player = np.random.default_rng(seed), SplitPlayer(3, seed)
        for _ in range(1000):
            low, _, middle = player.weigh(0)[0]
            weights = [0.8 * low / (low + middle), 0.2, 0.8 * middle / (low + middle)]
            player.learn(weights, *draw(rng, 200, weights, [0.3, 0.6, 0.5]), 0)
        means.append([arm.mean for arm in player.policy.report().arms.values()])
    shown = ", ".join(f"{mean:.3f}" for mean in np.mean(means, axis=0))
    yield "A guard holds the best arm at 20%; true means 0.3, 0.6, 0.5", f"means {shown}"


def outlier(seeds: range) -> Iterator[Row]:
    """Calls of 100, 150 and 300 ms in a range of 30 s, and one timeout of the quickest arm."""
    for trials in (1, 200):
        shares = []
        for seed in seeds:
            rng, player = np.random.default_rng(seed), SplitPlayer(3, seed)
            for step in range(1000):
                weights, _ = player.weigh(0)
                counts = rng.multinomial(trials, weights).tolist()
                for name, count, weight, usual in zip(
                    player.names, counts, weights, (0.1, 0.15, 0.3), strict=True
                ):
                    rewards = 1 - usual * rng.lognormal(0, 0.3, count) / 30
                    if step == 500 and usual == 0.1:
                        rewards = np.append(rewards[1:], 0.0)
                    if len(rewards):
                        sums = float(rewards.sum()), float(rewards.dot(rewards))
                        player.policy.observe([Trials(name, len(rewards), *sums, weight)])
                player.policy.advance(1.0)
                if step > 500:
                    shares.append(weights[0])
        case = f"One 30 s timeout among calls of 100 ms, {trials} a step"
        yield f"{case}: the quickest arm's share afterwards", f"{fmean(shares):.1%}"


def hard_requests(seeds: range) -> Iterator[Row]:
    """Half of the requests pay 0.3 less. The best arm, by 0.05, may take only those."""
    shares, means = [], []
    for seed in seeds:
        rng, player = np.random.default_rng(seed), SplitPlayer(3, seed)
        chances = dict(zip(player.names, (0.9, 0.85, 0.95), strict=True))
        for _ in range(1000):
            for eligible, loss in ((player.names[:2], 0.0), (None, 0.3)):
                weights = player.policy.split(eligible and set(eligible)).weights
                results = draw(rng, 100, [*weights.values()], [chances[a] - loss for a in weights])
                rows = zip(weights.items(), *results, strict=True)
                trials = [Trials(a, n, good, good, p, 0, eligible) for (a, p), n, good in rows if n]
                player.policy.observe(trials)
            player.policy.advance(1.0)
            shares.append(weights["arm-2"])
        means.append([arm.mean for arm in player.policy.report().arms.values()])
    shown = ", ".join(f"{mean:.3f}" for mean in np.mean(means, axis=0))
    yield (
        "The best arm takes only hard requests; true means 0.75, 0.70, 0.80",
        f"it gets {fmean(shares):.1%} of them; means {shown}",
    )


def late_clicks(seeds: range) -> Iterator[Row]:
    """2,000 impressions a step, clicked at 3%, 2.5% and 2%. The clicks come 20 steps later."""
    shares = []
    for seed in seeds:
        rng, player = np.random.default_rng(seed), SplitPlayer(3, seed)
        due = defaultdict(list)
        for step in range(1000):
            weights, _ = player.weigh(0)
            results = draw(rng, 2000, weights, [0.03, 0.025, 0.02])
            for name, weight, count, clicks in zip(player.names, weights, *results, strict=True):
                due[step].append(Trials(name, count, 0, 0, weight))
                due[step + 20].append(Trials(name, 0, clicks, clicks, weight, 20))
            player.policy.observe(due.pop(step))
            player.policy.advance(1.0)
            shares.append(weights[0])
    yield (
        "Clicks come 20 steps after their impressions: the best arm's share",
        f"{fmean(shares):.1%}",
    )


CASES = {
    case.__name__: case
    for case in (
        failovers,
        under_load,
        uneven_traffic,
        guarded,
        outlier,
        hard_requests,
        late_clicks,
        step_cost,
    )
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", help=f"of: {', '.join(CASES)}")
    parser.add_argument("--seeds", type=int, default=20)
    parser.add_argument("--first-seed", type=int, default=FIRST_SEED)
    options = parser.parse_args()
    if unknown := set(options.cases) - set(CASES):
        parser.error(f"no case is named {', '.join(sorted(unknown))}")
    print(table(["Case", "Result"], []))
    for name in options.cases or CASES:
        for row in CASES[name](range(options.first_seed, options.first_seed + options.seeds)):
            print(f"| {' | '.join(row)} |", flush=True)


if __name__ == "__main__":
    main()
