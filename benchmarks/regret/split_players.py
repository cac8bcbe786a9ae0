"""`split` and its peers behind one small interface, and the loop that plays them on a table."""

from collections import deque
from collections.abc import Callable
from typing import Any, Protocol

import numpy as np
from river import bandit, stats

from benchmarks.regret.split_worlds import Cells
from stream_agent.policies import Arms, NoOptions, Trials
from stream_agent.policies.split.policy import TrafficSplit
from stream_agent.policies.tracker import Tracker


class Player(Protocol):
    def weigh(self, trials: int) -> tuple[list[float], Any]:
        """The weights for a step of so many trials, and a note that comes back with its results."""

    def learn(self, note: Any, counts: list[int], totals: list[float], age: int) -> None:
        """Take a step's results."""


def names(arms: int) -> tuple[str, ...]:
    return tuple(f"arm-{number}" for number in range(arms))


class SplitPlayer:
    def __init__(self, arms: int, seed: int) -> None:
        self.names = names(arms)
        self.policy = TrafficSplit(Arms(self.names), NoOptions(), seed, None)

    def weigh(self, trials: int) -> tuple[list[float], Any]:
        self.split = self.policy.split()
        weights = [self.split.weights[name] for name in self.names]
        return weights, weights

    def learn(self, note: Any, counts: list[int], totals: list[float], age: int) -> None:
        rows = zip(self.names, counts, totals, note, strict=True)
        self.trials = [Trials(arm, n, total, total, p, age) for arm, n, total, p in rows if n]
        self.policy.observe(self.trials)
        self.policy.advance(1.0)


class TrackerPlayer:
    """One arm takes the whole step, and its mean is the step's reward."""

    def __init__(self, arms: int, seed: int) -> None:
        self.names = names(arms)
        self.policy = Tracker(Arms(self.names), NoOptions(), seed, None)

    def weigh(self, trials: int) -> tuple[list[float], Any]:
        choice = self.policy.choose()
        return [float(name == choice.arm) for name in self.names], choice

    def learn(self, note: Any, counts: list[int], totals: list[float], age: int) -> None:
        self.policy.learn(note, sum(totals) / sum(counts))


class DiscountedThompson:
    """Beta Thompson sampling whose counts halve every five steps.

    The weights come from 20 draws, which earn on average what a draw for each trial would.
    """

    def __init__(self, arms: int, seed: int) -> None:
        self.rng = np.random.default_rng(seed)
        self.counts = np.zeros((2, arms))

    def weigh(self, trials: int) -> tuple[list[float], Any]:
        draws, arms = min(trials, 20), self.counts.shape[1]
        chosen = self.rng.beta(*(1 + self.counts), (draws, arms)).argmax(axis=1)
        return (np.bincount(chosen, minlength=arms) / draws).tolist(), None

    def learn(self, note: Any, counts: list[int], totals: list[float], age: int) -> None:
        self.counts *= 0.5 ** (1 / 5)
        self.counts += [totals, np.subtract(counts, totals)]


class River:
    """river's answer to arms that change: ε-greedy on an exponentially weighted mean.

    It is pulled up to five times a step, and updated with each arm's mean in the step.
    """

    def __init__(self, arms: int, seed: int) -> None:
        self.arms = list(range(arms))
        self.bandit = bandit.EpsilonGreedy(epsilon=0.1, reward_obj=stats.EWMean(0.1), seed=seed)

    def weigh(self, trials: int) -> tuple[list[float], Any]:
        pulls = [self.bandit.pull(self.arms) for _ in range(min(trials, 5))]
        return [pulls.count(arm) / len(pulls) for arm in self.arms], None

    def learn(self, note: Any, counts: list[int], totals: list[float], age: int) -> None:
        for arm, count, total in zip(self.arms, counts, totals, strict=True):
            if count:
                self.bandit.update(arm, total / count)


PLAYERS: dict[str, Callable[[int, int], Player]] = {
    "split": SplitPlayer,
    "tracker": TrackerPlayer,
    "Thompson": DiscountedThompson,
    "river": River,
}


def draw(
    rng: np.random.Generator, trials: int, weights: list[float], chances: list[float]
) -> tuple[list[int], list[float]]:
    """Each arm's number of trials and of successes."""
    counts = rng.multinomial(trials, weights).tolist()
    pairs = zip(counts, chances, strict=True)
    return counts, [float(rng.binomial(count, chance)) if count else 0.0 for count, chance in pairs]


def play(player: Player, cells: Cells, trials: int, delay: int, seed: int) -> float:
    """The mean reward that its weights were due. Results come `delay` steps late."""
    rng = np.random.default_rng(seed)
    pending: deque[tuple[Any, list[int], list[float]]] = deque()
    played = []
    for row in cells.tolist():
        weights, note = player.weigh(trials)
        played.append(weights)
        pending.append((note, *draw(rng, trials, weights, row)))
        if len(pending) > delay:
            player.learn(*pending.popleft(), delay)
    return float((cells * played).sum(axis=1).mean())
