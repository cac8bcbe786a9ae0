"""What a competent user would write in place of the agent. None depends on the rewards' scale."""

from abc import abstractmethod
from collections.abc import Sequence
from typing import Any

import numpy as np

from benchmarks.gauntlet.players import Floats, Ints, Maker, Player, Requests, Setup, Tallies

_GOLDEN = (5**0.5 - 1) / 2


class Rival(Player):
    """It ranks the arms for each request. It ignores context, and hashes a key onto its weights."""

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        self.rng = np.random.default_rng([setup.seed, 1])
        self.sign = -1 if setup.table.get("reward", {}).get("goal") == "minimize" else 1
        self.even = np.full(setup.arms, 1 / setup.arms)

    @abstractmethod
    def scores(self, size: int) -> Floats:
        """A row for each request, in which the arm that it prefers has the highest score."""

    def learn(self, counts: Ints, sums: Floats, squares: Floats) -> None:
        """More is better here."""

    def tally(self, receipt: Any, tallies: Tallies) -> None:
        self.learn(tallies.counts, self.sign * tallies.sums, tallies.squares)

    def draw(self, requests: Requests) -> Ints:
        if requests.keys is not None:
            places = np.multiply(requests.keys, _GOLDEN) % 1
            self.drawn = self.weigh().cumsum()[:-1].searchsorted(places, "right")[:, None]
        else:
            arms = np.array(requests.eligible or range(self.setup.arms))
            order = np.argsort(-self.scores(requests.size)[:, arms], axis=1)
            self.drawn = arms[order[:, : requests.slots]]
        return self.drawn

    def reward(self, rewards: Floats) -> None:
        played = ~np.isnan(rewards)
        arms, values = self.drawn[played], rewards[played]
        sums = (np.bincount(arms, each, self.setup.arms) for each in (None, values, values**2))
        self.tally(None, Tallies(*sums))


class Even(Rival):
    def weigh(self) -> Floats:
        return self.even

    def scores(self, size: int) -> Floats:
        return self.rng.random((size, self.setup.arms))


class FixedOrder(Rival):
    """It is told the order. Arms that the order leaves out come last."""

    def __init__(self, order: Sequence[int], setup: Setup) -> None:
        super().__init__(setup)
        self.ranks = np.zeros(setup.arms)
        self.ranks[list(order)] = np.arange(len(order), 0, -1)

    def weigh(self) -> Floats:
        return (self.ranks == self.ranks.max()).astype(float)

    def scores(self, size: int) -> Floats:
        return np.tile(self.ranks, (size, 1))


class Thompson(Rival):
    """Beta posteriors for successes, and otherwise normal ones with a pooled variance.

    Its sums halve in `steps` steps or in `events` rewards for each arm, whichever takes longer.
    So it remembers enough where traffic is light or rewards are rare.
    """

    DRAWS = 50

    def __init__(self, setup: Setup, steps: float = 5, events: float = 100) -> None:
        super().__init__(setup)
        self.steps, self.events = steps, events * setup.arms
        self.sums = np.zeros((3, setup.arms))
        self.faded_at = self.new_events = 0.0

    def weigh(self) -> Floats:
        return np.bincount(self.scores(self.DRAWS).argmax(1), None, self.setup.arms) / self.DRAWS

    def scores(self, size: int) -> Floats:
        self._fade()
        (counts, sums, _), shape = self.sums, (size, self.setup.arms)
        if self.setup.is_binary:
            return self.rng.beta(1 + sums, 1 + np.maximum(counts - sums, 0), shape)
        mean, deviation = _pooled(self.sums)
        if not deviation:
            return self.rng.random(shape)
        doubts = deviation / np.sqrt(counts + 0.25)
        return (sums + 0.25 * mean) / (counts + 0.25) + doubts * self.rng.standard_normal(shape)

    def learn(self, counts: Ints, sums: Floats, squares: Floats) -> None:
        self.sums += (counts, sums, squares)
        self.new_events += _events(sums, squares)

    def _fade(self) -> None:
        halvings = (self.now - self.faded_at) / self.steps
        if self.events:
            halvings = min(halvings, self.new_events / self.events)
        self.sums *= 0.5**halvings
        self.faded_at, self.new_events = self.now, 0.0


class Breaker(Rival):
    """The arm with the best average whose circuit is closed, and 5% of even probes.

    It splits evenly until it has seen 20 rewards for each arm. A circuit opens when the arm's last
    20 trials or so are clearly below half of its average. Five steps later it starts to count
    probes, and closes once five or more have earned three quarters of that average.
    """

    PROBES, WARM_UP, RECENT, PAUSE, HALF_LIFE = 0.05, 20, 20, 5, 1000

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        self.usual = np.zeros((3, setup.arms))
        self.recent = np.zeros((2, setup.arms))
        self.means = np.zeros(setup.arms)
        self.is_open = np.zeros(setup.arms, bool)
        self.opened_at = np.zeros(setup.arms)
        self.events = self.faded_at = 0.0

    def weigh(self) -> Floats:
        if self._is_unsure():
            return self.even
        weights = self.PROBES * self.even
        weights[self._ranks().argmax()] += 1 - self.PROBES
        return weights

    def scores(self, size: int) -> Floats:
        scores = self.rng.random((size, self.setup.arms))
        if not self._is_unsure():
            scores[self.rng.random(size) >= self.PROBES] = self._ranks()
        return scores

    def learn(self, counts: Ints, sums: Floats, squares: Floats) -> None:
        self.events += _events(sums, squares)
        self.recent *= (1 - 1 / self.RECENT) ** counts
        self.recent += (counts, sums)
        self.recent[:, self.is_open & (self.now < self.opened_at + self.PAUSE)] = 0
        mean, deviation = _pooled(self.usual)
        trials, earned = self.recent
        lack, due = trials * self.means - earned, trials * np.abs(self.means)
        opens = ~self.is_open & (lack > due / 2) & (lack > 3 * deviation * np.sqrt(trials))
        opens &= self.usual[0] >= self.RECENT
        self.opened_at[opens] = self.now
        self.is_open = opens | (self.is_open & ((trials < 4.5) | (lack > due / 4)))
        self.usual *= 0.5 ** ((self.now - self.faded_at) / self.HALF_LIFE)
        self.usual += np.array((counts, sums, squares)) * ~self.is_open
        self.means, self.faded_at = (self.usual[1] + mean) / (self.usual[0] + 1), self.now

    def _is_unsure(self) -> bool:
        return self.events < self.WARM_UP * self.setup.arms or bool(self.is_open.all())

    def _ranks(self) -> Floats:
        return np.where(self.is_open, -np.inf, self.means)


def _pooled(sums: Floats) -> tuple[float, float]:
    """The mean and the standard deviation of all arms' rewards together."""
    count, total, squares = sums.sum(1).tolist()
    if not count:
        return 0.0, 0.0
    return total / count, max(0.0, squares / count - (total / count) ** 2) ** 0.5


def _events(sums: Floats, squares: Floats) -> float:
    """The number of successes or, for rewards of any size, about how many were not zero."""
    of_squares = float(squares.sum())
    return float(sums.sum()) ** 2 / of_squares if of_squares else 0.0


RIVALS: dict[str, Maker] = {"Even split": Even, "Thompson": Thompson, "Breaker": Breaker}
